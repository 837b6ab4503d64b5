//! Handlers that count their runs in the request's buffer, and reply with the input's complement.

use warpmail::{Failure, Grid, Out, Shared, Spread, Thread};

fn mark(
    _: &mut Thread<Marks>,
    input: &u64,
    out: &mut u64,
    runs: &mut [u32],
) -> Result<(), Failure> {
    runs.iter_mut().for_each(|runs| *runs += 1);
    *out = !*input;
    Ok(())
}

fn mark_across(
    cx: &mut Grid<Marks>,
    input: &u64,
    mut out: Shared<u64>,
    mut runs: Spread<u32>,
) -> Result<(), Failure> {
    cx.for_each_across(&mut runs, |_, runs| *runs += 1);
    cx.once(&mut out, |out| *out = !*input);
    Ok(())
}

warpmail::program! {
    pub struct Marks {
        grid_blocks: 2,
    }
    thread Mark(u64, Out<u32>) -> u64 = mark;
    grid MarkAcross(u64, Out<u32>) -> u64 = mark_across;
}
