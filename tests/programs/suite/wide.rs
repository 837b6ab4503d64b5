//! Handlers that run on a block. A `// site:` comment names a line that tests expect to panic.

#[path = "clock.rs"]
mod clock;

use warpmail::{Block, Failure, Level, Reply, Shared};

type Cx<'a, 'b> = &'a mut Block<'b, Wide>;
type Outcome = Result<(), Failure>;

/// Nearly all that a T4 has.
pub const SCRATCH: usize = 20_000;

warpmail::message! {
    pub struct Summary {
        pub sum: u64,
        pub least: u32,
        pub most: u32,
    }

    /// A number whose addition panics at 100.
    pub struct Capped {
        pub value: u32,
    }
}

impl core::ops::Add for Capped {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let value = self.value + other.value;
        assert!(value < 100); // site: add
        Self { value }
    }
}

fn summarise(cx: Cx, input: &[u32], mut out: Shared<Summary>) -> Outcome {
    let sum = cx.sum(0..input.len(), |at| u64::from(input[at]));
    let widen = |a: [u32; 2], b: [u32; 2]| [a[0].min(b[0]), a[1].max(b[1])];
    let [least, most] = cx.reduce(0..input.len(), [u32::MAX, 0], |at| [input[at]; 2], widen);
    cx.once(&mut out, |out| *out = Summary { sum, least, most });
    Ok(())
}

/// Running totals, by doubling steps, each of which reads what other threads wrote in the last.
fn scan(cx: Cx, input: &[u32], reply: Reply<u32>) -> Outcome {
    let (len, mut step) = (input.len(), 1);
    let mut both = cx.scratch::<u32>(2 * len)?;
    let (mut old, mut new) = both.split(|both| both.split_at(len));
    cx.copy(input, &mut old);
    while step < len {
        let back = |at: usize| at.checked_sub(step).map_or(0, |at| old[at]);
        cx.for_each(&mut new, |at, new| *new = old[at].wrapping_add(back(at)));
        (old, new, step) = (new, old, 2 * step);
    }
    cx.reply_with(reply, &old)
}

/// The input is the numbers of rows and columns, a vector, and a matrix.
fn multiply(cx: Cx, input: &[i32], reply: Reply<i32>) -> Outcome {
    let (vector, matrix) = input[2..].split_at(input[1] as usize);
    let mut out = cx.reply(reply, input[0] as usize)?;
    cx.sum_rows(&mut out, matrix, vector, |m, v| m * v); // site: shape
    Ok(())
}

/// Takes two pieces of scratch, counts what is not zero in them, and then fills them.
fn soil(cx: Cx, lens: &[u32; 2], mut out: Shared<u32>) -> Outcome {
    for len in lens.map(|len| len as usize) {
        let mut piece = cx.scratch::<u8>(len)?;
        let dirty = cx.sum(0..len, |at| u32::from(piece[at] != 0));
        cx.once(&mut out, |out| *out += dirty);
        cx.for_each(&mut piece, |_, byte| *byte = 0xff);
    }
    Ok(())
}

fn shift(cx: Cx, input: &[u32; 4000], mut out: Shared<[u32; 4000]>) -> Outcome {
    cx.copy(&input[..3999], &mut out.part(|out| &out[1..]));
    Ok(())
}

/// Adds the parameter and the state's first word to each element.
fn offset(cx: Cx, input: &[u32], reply: Reply<u32>, state: Shared<[u32; 300]>) -> Outcome {
    let (by, mut out) = (cx.params() + state[0], cx.reply(reply, input.len())?);
    cx.for_each(&mut out, |at, out| *out = input[at].wrapping_add(by));
    Ok(())
}

fn tally(cx: Cx, by: &u32, mut out: Shared<u32>, mut state: Shared<[u32; 300]>) -> Outcome {
    cx.for_each(&mut state.part(|all| &all[..]), |_, count| *count += by);
    let sum = cx.sum(0..300, |at| state[at]) + cx.params();
    cx.once(&mut out, |out| *out = sum);
    Ok(())
}

/// Replies with the lane, and then with the index of each thread's neighbour.
fn neighbours(cx: Cx, _: &(), reply: Reply<u32>) -> Outcome {
    // SAFETY: all threads take the same steps, and each writes only its own element.
    let mut out = unsafe {
        let (thread, threads) = cx.raw_thread();
        let mut out = cx.reply(reply, 1 + threads)?;
        let place = out.as_mut_ptr().cast::<u32>().add(1 + thread);
        place.write(cx.raw_shuffle_xor(thread as u32, 1));
        out
    };
    cx.sync();
    let lane = cx.lane() as u32;
    cx.once(&mut out, |out| out[0] = lane);
    Ok(())
}

fn refuse(cx: Cx, code: &u32, reply: Reply<u64>) -> Outcome {
    cx.reply(reply, *code as usize)?;
    Err(Failure::new(*code))
}

fn hold(cx: Cx, name: &u32, _: Shared<()>) -> Outcome {
    cx.emit(name);
    cx.log(Level::Info, format_args!("the block is holding"));
    clock::until_stopped(|| cx.should_stop())
}

/// Panics in the step that the input names, at the element that it names. Any other step is none.
fn trip(cx: Cx, &[step, at]: &[u32; 2], mut out: Shared<u32>) -> Outcome {
    let hit = |this: u32, index: usize| step == this && index == at as usize;
    // Two of these, 16 apart, are too much only when their threads' values meet.
    let pair = |this: u32, index: usize| Capped {
        value: 60 * u32::from(hit(this, index) || hit(this, index ^ 16)),
    };
    let mut items = cx.scratch::<u32>(1024)?;
    assert!(step != 0); // site: body
    cx.for_each(&mut items, |index, item| {
        assert!(!hit(1, index)); // site: for_each
        *item = index as u32;
    });
    cx.once(&mut out, |_| assert!(step != 2)); // site: once
    let term = |index| items[index + 1024 * usize::from(hit(3, index))]; // site: term
    let sum = cx.sum(0..1024, term);
    cx.reduce(0..1024, pair(9, 0), |index| pair(4, index), |a, b| a + b);
    cx.sum(0..1024, |index| pair(5, index));
    let mut rows = cx.scratch::<Capped>(16)?;
    cx.sum_rows(&mut rows, &items, &items[..64], |index, _| {
        assert!(!hit(6, index as usize)); // site: sum_rows
        pair(7, index as usize)
    });
    cx.once(&mut out, |out| *out = sum);
    Ok(())
}

warpmail::program! {
    pub struct Wide {
        state: [u32; 300],
        params: u32,
        event: u32,
        scratch: SCRATCH,
    }
    block Summarise([u32]) -> Summary = summarise;
    block Scan([u32]) -> [u32] = scan;
    block Multiply([i32]) -> [i32] = multiply;
    block Soil([u32; 2]) -> u32 = soil;
    block Shift([u32; 4000]) -> [u32; 4000] = shift;
    block Tally(u32) -> u32 = tally, stateful;
    block Neighbours(()) -> [u32] = neighbours;
    block Refuse(u32) -> [u64] = refuse;
    /// Emits its input, and runs until it is told to stop.
    block Hold(u32) -> () = hold;
    block Trip([u32; 2]) -> u32 = trip;
    block Offset([u32]) -> [u32] = offset, stateful, zero_copy;
}
