//! Handlers that take every kind of buffer, and read parameters.

use warpmail::{Block, Failure, Grid, In, In2d, Out, Out2d, Rows, RowsMut, Shared, Spread, Thread};

/// Every word of one version holds that version's number.
pub type Knobs = [u64; 32];

warpmail::message! {
    /// Keeps a handler running until the word at `flag` is set, for at most `looks` reads of it.
    pub struct Leash {
        pub flag: u64,
        pub looks: u64,
    }
}

type Outcome = Result<(), Failure>;

fn add(
    cx: &mut Block<Data>,
    _: &(),
    _: Shared<()>,
    a: &[u32],
    b: &[u32],
    mut sum: Shared<[u32]>,
) -> Outcome {
    if a.len() != sum.len() || b.len() != sum.len() {
        return Err(Failure::new(1));
    }
    cx.for_each(&mut sum, |index, sum| {
        *sum = a[index].wrapping_add(b[index])
    });
    Ok(())
}

fn sum(cx: &mut Block<Data>, _: &(), mut out: Shared<u64>, words: &[u32]) -> Outcome {
    let total = cx.sum(0..words.len(), |index| u64::from(words[index]));
    cx.once(&mut out, |out| *out = total);
    Ok(())
}

fn sum_across(cx: &mut Grid<Data>, _: &(), mut out: Shared<u64>, words: &[u32]) -> Outcome {
    let total = cx.sum_across(0..words.len(), |index| u64::from(words[index]))?;
    cx.once(&mut out, |out| *out = total);
    Ok(())
}

fn peek(_: &mut Thread<Data>, index: &u64, out: &mut u32, words: &[u32]) -> Outcome {
    *out = words[*index as usize];
    Ok(())
}

fn peek_2d(_: &mut Thread<Data>, at: &[u32; 2], out: &mut u32, rows: Rows<u32>) -> Outcome {
    *out = rows.row(at[1] as usize)[at[0] as usize];
    Ok(())
}

fn raise(cx: &mut Block<Data>, by: &u32, _: Shared<()>, mut words: Shared<[u32]>) -> Outcome {
    cx.for_each(&mut words, |_, word| *word = word.wrapping_add(*by));
    Ok(())
}

fn raise_across(cx: &mut Grid<Data>, by: &u32, _: Shared<()>, mut words: Spread<u32>) -> Outcome {
    cx.for_each_across(&mut words, |_, word| *word = word.wrapping_add(*by));
    Ok(())
}

fn transpose(
    cx: &mut Block<Data>,
    _: &(),
    _: Shared<()>,
    from: Rows<u32>,
    mut to: RowsMut<u32>,
) -> Outcome {
    cx.for_each_2d(&mut to, |x, y, word| *word = from.row(x)[y]);
    Ok(())
}

#[allow(clippy::too_many_arguments, reason = "six buffers are the most")]
fn six(
    _: &mut Thread<Data>,
    first: &u8,
    _: &mut (),
    a: &[u8],
    b: &[u16],
    c: &[u32],
    d: &[u64],
    e: &[f32],
    all: &mut [u64],
) -> Outcome {
    let values = [
        *first as u64,
        a[0] as u64,
        b[0] as u64,
        c[0] as u64,
        d[0],
        e[0] as u64,
    ];
    all.iter_mut()
        .zip(values)
        .for_each(|(place, value)| *place = value);
    Ok(())
}

/// Emits an event when it starts, ignores any stop, and writes its buffer last of all.
fn hold(cx: &mut Thread<Data>, leash: &Leash, _: &mut (), words: &mut [u32]) -> Outcome {
    cx.emit(&1);
    for _ in 0..leash.looks {
        // SAFETY: the test keeps the flag mapped.
        if unsafe { (leash.flag as *const u32).read_volatile() } != 0 {
            break;
        }
    }
    words.iter_mut().for_each(|word| *word = 0xdead_beef);
    cx.emit(&2);
    Ok(())
}

fn version(cx: &mut Thread<Data>, _: &(), range: &mut [u64; 2]) -> Outcome {
    let widen = |[low, high]: [u64; 2], word: &u64| [low.min(*word), high.max(*word)];
    *range = cx.params().iter().fold([u64::MAX, 0], widen);
    Ok(())
}

fn version_across(cx: &mut Grid<Data>, _: &(), mut out: Shared<[u64; 2]>) -> Outcome {
    let knobs = cx.params();
    let range = cx.reduce_across(
        0..4096,
        [u64::MAX, 0],
        |index| [knobs[index % knobs.len()]; 2],
        |a, b| [a[0].min(b[0]), a[1].max(b[1])],
    )?;
    cx.once(&mut out, |out| *out = range);
    Ok(())
}

warpmail::program! {
    /// The handlers of the tests of buffers, transfers and parameters.
    pub struct Data {
        params: Knobs,
        event: u32,
    }
    /// Adds two buffers, or fails with 1 if the lengths differ.
    block Add((), In<u32>, In<u32>, Out<u32>) -> () = add;
    /// Sums a buffer.
    block Sum((), In<u32>) -> u64 = sum;
    /// The same on the grid.
    grid SumAcross((), In<u32>) -> u64 = sum_across;
    /// Reads the element at an index.
    thread Peek(u64, In<u32>) -> u32 = peek;
    /// Reads the element at a column and a row.
    thread Peek2d([u32; 2], In2d<u32>) -> u32 = peek_2d;
    /// Adds its input to every element.
    block Raise(u32, Out<u32>) -> () = raise;
    /// The same on the grid.
    grid RaiseAcross(u32, Out<u32>) -> () = raise_across;
    /// Writes the transpose of its first buffer to its second.
    block Transpose((), In2d<u32>, Out2d<u32>) -> () = transpose;
    /// Writes its input, and the first element of five buffers, to a sixth.
    thread Six(u8, In<u8>, In<u16>, In<u32>, In<u64>, In<f32>, Out<u64>) -> () = six;
    /// Stays on its leash, and then overwrites its buffer.
    thread Hold(Leash, Out<u32>) -> () = hold;
    /// The lowest and the highest word of the parameters.
    thread Version(()) -> [u64; 2] = version;
    /// The same, over every block of the grid.
    grid VersionAcross(()) -> [u64; 2] = version_across;
}
