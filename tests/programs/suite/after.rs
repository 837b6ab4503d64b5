//! Handlers of each width that work on after their replies. `after.cu` has the same in C++.

#[path = "clock.rs"]
mod clock;

use warpmail::nn::Table;
use warpmail::{Block, Failure, Grid, Reply, Shared, Thread};

type Outcome = Result<(), Failure>;

/// Inputs that make the work after the reply fail, panic, and wait to be stopped.
pub const FAILS: u32 = u32::MAX;
pub const PANICS: u32 = FAILS - 1;
pub const HOLDS: u32 = FAILS - 2;

warpmail::message! {
    pub struct Counts {
        pub requests: u32,
        pub afters: u32,
        /// The last input times the factor, as the work after its reply left it.
        pub prepared: u32,
        pub input: u32,
    }
}

warpmail::weights! {
    pub struct Scale {
        factor: Table<u32>,
    }
}

fn take(counts: &mut Counts, input: u32) {
    (counts.requests, counts.input) = (counts.requests + 1, input);
}

fn prepare(counts: &mut Counts, factor: u32) {
    (counts.afters, counts.prepared) = (counts.afters + 1, counts.input.wrapping_mul(factor));
}

fn misbehave(input: u32, should_stop: impl FnMut() -> bool) -> Outcome {
    assert!(input != PANICS); // site: after
    match input {
        FAILS => Err(Failure::new(7)),
        HOLDS => clock::until_stopped(should_stop),
        _ => Ok(()),
    }
}

fn narrow(
    _: &mut Thread<Later>,
    &input: &u32,
    out: &mut Counts,
    state: &mut [Counts; 2],
) -> Outcome {
    take(&mut state[0], input);
    *out = state[0];
    Ok(())
}

fn after_narrow(cx: &mut Thread<Later>, state: &mut [Counts; 2]) -> Outcome {
    prepare(&mut state[0], *cx.weights().factor);
    misbehave(state[0].input, || cx.should_stop())
}

fn wide(
    cx: &mut Block<Later>,
    &input: &u32,
    mut out: Shared<Counts>,
    mut state: Shared<[Counts; 2]>,
) -> Outcome {
    cx.once(&mut state, |state| take(&mut state[1], input));
    cx.once(&mut out, |out| *out = state[1]);
    Ok(())
}

fn after_wide(cx: &mut Block<Later>, mut state: Shared<[Counts; 2]>) -> Outcome {
    let factor = cx.sum(0..*cx.weights().factor as usize, |_| 1);
    cx.once(&mut state, |state| prepare(&mut state[1], factor));
    misbehave(state[1].input, || cx.should_stop())
}

fn whole(
    cx: &mut Grid<Later>,
    input: &u32,
    out: Shared<Counts>,
    state: Shared<[Counts; 2]>,
) -> Outcome {
    wide(cx, input, out, state)
}

/// Only the last block panics.
fn after_whole(cx: &mut Grid<Later>, mut state: Shared<[Counts; 2]>) -> Outcome {
    let (factor, input, last) = (*cx.weights().factor, state[1].input, cx.blocks() - 1);
    let factor = cx.sum_across(0..factor as usize, |_| 1)?;
    cx.once(&mut state, |state| prepare(&mut state[1], factor));
    if input != PANICS {
        return misbehave(input, || cx.should_stop());
    }
    cx.for_each_shard(|_, rank, _| misbehave(if rank == last { input } else { 0 }, || true))
}

/// Followers do not otherwise wait in its last exchange.
fn ranks(cx: &mut Grid<Later>, _: &(), reply: Reply<u32>) -> Outcome {
    let blocks = cx.sum_across(0..cx.blocks(), |_| 1_u32)?;
    cx.gather_reply(reply, blocks as usize, |block, rank, _, mut part| {
        block.once(&mut part, |part| part[0] = rank as u32);
        Ok(())
    })
}

fn rest(_: &mut Grid<Later>) -> Outcome {
    Ok(())
}

fn echo(_: &mut Thread<Later>, input: &u32, out: &mut u32) -> Outcome {
    *out = *input;
    Ok(())
}

fn announce(cx: &mut Thread<Later>) -> Outcome {
    cx.emit(&(*cx.weights().factor + cx.params()));
    Ok(())
}

warpmail::program! {
    pub struct Later {
        state: [Counts; 2],
        params: u32,
        event: u32,
        weights: Scale,
        grid_blocks: 3,
    }
    thread Narrow(u32) -> Counts = narrow, stateful, after = after_narrow;
    block Wide(u32) -> Counts = wide, stateful, after = after_wide;
    grid Whole(u32) -> Counts = whole, stateful, after = after_whole;
    thread Echo(u32) -> u32 = echo, after = announce;
    grid Ranks(()) -> [u32] = ranks, after = rest;
}
