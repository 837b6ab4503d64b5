//! Grid handlers that show how their requests arrive. `queued.cu` has the batched ones in C++.

#[path = "clock.rs"]
mod clock;

use warpmail::{Failure, Grid, Reply, Shared};

type Cx<'a, 'b> = &'a mut Grid<'b, Queued>;
type Outcome = Result<(), Failure>;

/// Inputs of `Stamp` that make it fail, panic, and wait to be stopped.
pub const FAILS: u32 = u32::MAX;
pub const PANICS: u32 = FAILS - 1;
pub const HOLDS: u32 = FAILS - 2;

/// Gives each number times the blocks, how many came before it, and the size of its batch.
fn stamp(cx: Cx, numbers: &[u32], mut out: Shared<[[u32; 3]]>, mut seen: Shared<u32>) -> Outcome {
    let (blocks, count) = (cx.blocks(), numbers.len() as u32);
    for (at, &number) in numbers.iter().enumerate() {
        assert!(number != PANICS); // site: stamp
        match number {
            FAILS => return Err(Failure::new(count)),
            HOLDS => {
                cx.emit(&count);
                clock::until_stopped(|| cx.should_stop())?;
            }
            _ => {}
        }
        let sum = cx.sum_across(0..blocks, |_| number)?;
        cx.once(&mut out, |out| out[at] = [sum, *seen + at as u32, count]);
    }
    cx.once(&mut seen, |seen| *seen += count);
    Ok(())
}

/// Neither size is a multiple of a word.
fn flip(cx: Cx, inputs: &[[u8; 3]], mut out: Shared<[[u8; 5]]>) -> Outcome {
    cx.for_each(&mut out, |at, out| {
        let [a, b, c] = inputs[at];
        *out = [c, b, a, at as u8, inputs.len() as u8];
    });
    Ok(())
}

/// Fails with the size of its batch if that has a zero.
fn halve(cx: Cx, inputs: &[Option<u16>], mut out: Shared<[Option<u8>]>) -> Result<(), u64> {
    if inputs.contains(&Some(0)) {
        return Err(inputs.len() as u64);
    }
    cx.for_each(&mut out, |at, out| *out = inputs[at].map(|n| (n / 2) as u8));
    Ok(())
}

/// Adds the size of its batch to each word.
fn raise(cx: Cx, inputs: &[[u32; 250]], mut out: Shared<[[u32; 250]]>) -> Outcome {
    for (at, input) in inputs.iter().enumerate() {
        let mut words = out.part(|all| &all[at][..]);
        cx.for_each(&mut words, |at, word| {
            *word = input[at] + inputs.len() as u32
        });
    }
    Ok(())
}

/// Each block gives how many requests it has run, and a weighted sum of the bytes that it got.
fn tally(cx: Cx, bytes: &[u8], reply: Reply<[u32; 2]>) -> Outcome {
    let blocks = cx.blocks();
    cx.gather_reply(reply, blocks, |block, _, mut runs, mut part| {
        let sum = block.sum(0..bytes.len(), |at| {
            u32::from(bytes[at]) * (at as u32 % 7 + 1)
        });
        block.once(&mut runs, |runs| *runs += 1);
        block.once(&mut part, |part| part[0] = [*runs, sum]);
        Ok(())
    })
}

/// Each element gets its block's rank, unless that is `failing`. An exchange follows.
fn ranks(cx: Cx, &[len, failing]: &[u32; 2], reply: Reply<u16>) -> Outcome {
    cx.gather_reply(reply, len as usize, |block, rank, _, mut part| {
        block.for_each(&mut part, |_, element| *element = rank as u16);
        match rank == failing as usize {
            true => Err(Failure::new(failing)),
            false => Ok(()),
        }
    })?;
    cx.sum_across(0..10, |at| at as u32).map(drop)
}

warpmail::program! {
    pub struct Queued {
        state: u32,
        event: u32,
        shard: u32,
    }
    grid Stamp(u32) -> [u32; 3] = stamp, stateful, batched;
    grid Flip([u8; 3]) -> [u8; 5] = flip, batched;
    grid Halve(Option<u16>) -> Option<u8> | u64 = halve, batched;
    grid Raise([u32; 250]) -> [u32; 250] = raise, batched;
    grid Tally([u8]) -> [[u32; 2]] = tally;
    grid Ranks([u32; 2]) -> [u16] = ranks;
}
