//! A program of the first release: state, parameters, events, a panic, recursion and a grid.

use warpmail::{Failure, Grid, Level, Reply, Thread};

fn open(total: &mut u64) {
    *total = 100;
}

fn add(
    cx: &mut Thread<Counter>,
    amount: &u64,
    out: &mut u64,
    total: &mut u64,
) -> Result<(), Failure> {
    assert!(*amount != 13);
    *total += amount * cx.params();
    *out = *total;
    cx.emit(out);
    cx.log(Level::Debug, format_args!("added"));
    Ok(())
}

#[inline(never)]
fn fibonacci(n: u32) -> u32 {
    if n < 2 {
        n
    } else {
        fibonacci(n - 1) + fibonacci(n - 2)
    }
}

fn rabbits(cx: &mut Thread<Counter>, month: &u32, out: &mut u32) -> Result<(), Failure> {
    if cx.should_stop() || *month > 30 {
        return Err(Failure::new(*month));
    }
    *out = fibonacci(*month);
    Ok(())
}

/// Each block adds its rank and the step to its shard, and the reply has every shard.
fn visit(cx: &mut Grid<Counter>, step: &u32, reply: Reply<u32>) -> Result<(), Failure> {
    let blocks = cx.blocks();
    let mut all = cx.scratch::<u32>(blocks)?;
    cx.gather(&mut all, |block, rank, mut shard, mut part| {
        block.once(&mut shard, |sum| *sum += rank as u32 + step);
        block.for_each(&mut part, |_, out| *out = *shard);
        Ok(())
    })?;
    cx.reply_with(reply, &all)
}

warpmail::program! {
    pub struct Counter {
        state: u64 = open,
        params: u64,
        event: u64,
        shard: u32,
        scratch: 1024,
    }
    thread Add(u64) -> u64 = add, stateful;
    thread Rabbits(u32) -> u32 = rabbits;
    grid Visit(u32) -> [u32] = visit;
}
