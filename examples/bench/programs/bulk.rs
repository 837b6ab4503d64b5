//! Handlers that read buffers and parameters.

use warpmail::{Block, Failure, Grid, In, Shared, Thread};

/// A thread takes two words at a time, so that both reads cross the bus together.
pub type Pair = [u64; 2];

fn sum(cx: &mut Block<Bulk>, _: &(), mut out: Shared<u64>, pairs: &[Pair]) -> Result<(), Failure> {
    let total = cx.sum(0..pairs.len(), |index| pairs[index][0] + pairs[index][1]);
    cx.once(&mut out, |out| *out = total);
    Ok(())
}

fn sum_across(
    cx: &mut Grid<Bulk>,
    _: &(),
    mut out: Shared<u64>,
    pairs: &[Pair],
) -> Result<(), Failure> {
    let total = cx.sum_across(0..pairs.len(), |index| pairs[index][0] + pairs[index][1])?;
    cx.once(&mut out, |out| *out = total);
    Ok(())
}

fn mask(cx: &mut Thread<Bulk>, words: &[u64; 6], out: &mut [u64; 6]) -> Result<(), Failure> {
    let key = cx.params();
    *out = core::array::from_fn(|index| words[index] ^ key[index]);
    Ok(())
}

warpmail::program! {
    /// The program of `transfers`.
    pub struct Bulk {
        params: [u64; 6],
    }
    /// Sums a buffer on a block.
    block Sum((), In<Pair>) -> u64 = sum;
    /// Sums a buffer on the grid.
    grid SumAcross((), In<Pair>) -> u64 = sum_across;
    /// Its input, exclusive-or the parameters.
    thread Mask([u64; 6]) -> [u64; 6] = mask;
}
