//! A program for servers. It has every kind of request on a lane and on the grid, and handlers that
//! hang or fault, but only for an input that garbage does not hit.

#[path = "suite/clock.rs"]
mod clock;

use warpmail::nn::{Activation, Dense, Table};
use warpmail::{
    Block, Failure, Grid, In, Level, Out, Out2d, Reply, RowsMut, Shared, Spread, Thread,
};

type Outcome = Result<(), Failure>;

/// The first word of an input that may hang or fault.
pub const KEY: u64 = 0x5eed_0123_4567_89ab;
/// A new lane's total.
pub const FIRST: u64 = 1000;

warpmail::weights! {
    pub struct Net {
        bonus: Table<[f32; 2]>,
        head: Dense<f32, 2, 1>,
    }
}

fn first(total: &mut u64) {
    *total = FIRST;
}

fn add(_: &mut Thread<Served>, amount: &u64, out: &mut u64, total: &mut u64) -> Outcome {
    *total = total.wrapping_add(*amount);
    *out = *total;
    Ok(())
}

fn scale(cx: &mut Thread<Served>, number: &u64, out: &mut [u64; 2]) -> Outcome {
    *out = [
        number.wrapping_mul(*cx.params()),
        cx.weights().bonus[1] as u64,
    ];
    Ok(())
}

fn announce(cx: &mut Thread<Served>, number: &u64, _: &mut ()) -> Outcome {
    cx.emit(number);
    cx.log(Level::Info, format_args!("announced"));
    Ok(())
}

fn echo(cx: &mut Block<Served>, bytes: &[u8], reply: Reply<u8>) -> Outcome {
    cx.reply_with(reply, bytes)
}

fn double(
    cx: &mut Block<Served>,
    _: &(),
    _: Shared<()>,
    from: &[u32],
    mut to: Shared<[u32]>,
) -> Outcome {
    cx.for_each(&mut to, |at, to| {
        *to = from.get(at).map_or(0, |word| word.wrapping_mul(2))
    });
    Ok(())
}

fn paint(cx: &mut Thread<Served>, value: &u16, _: &mut (), mut rows: RowsMut<u16>) -> Outcome {
    (0..rows.height()).for_each(|y| rows.row_mut(cx, y).fill(*value));
    Ok(())
}

#[inline(always)]
fn stay(&[key, micros]: &[u64; 2], should_stop: impl FnMut() -> bool) -> Outcome {
    match (key, micros) {
        (KEY, 0) => clock::until_stopped(should_stop)?,
        (KEY, _) => clock::busy(micros as u32),
        _ => {}
    }
    Ok(())
}

fn hang(cx: &mut Thread<Served>, input: &[u64; 2], _: &mut (), _: &mut u64) -> Outcome {
    stay(input, || cx.should_stop())
}

/// Counts in its buffer for five seconds or more.
fn scribble(_: &mut Thread<Served>, key: &u64, _: &mut (), words: &mut [u32]) -> Outcome {
    for count in (1..50_000).take_while(|_| *key == KEY) {
        // SAFETY: it is a reference. Volatile, so that every count is written.
        words
            .iter_mut()
            .for_each(|word| unsafe { (&raw mut *word).write_volatile(count) });
        clock::busy(100);
    }
    Ok(())
}

fn fault(_: &mut Thread<Served>, key: &u64, out: &mut u64) -> Outcome {
    if *key == KEY {
        // SAFETY: none; the tests are about what an illegal access does to a server.
        *out = unsafe {
            (*key as usize as *const u64)
                .map_addr(|at| at & 8)
                .read_volatile()
        };
    }
    Ok(())
}

fn count(
    cx: &mut Grid<Served>,
    amounts: &[u64],
    mut out: Shared<[u64]>,
    mut total: Shared<u64>,
) -> Outcome {
    for (at, amount) in amounts.iter().enumerate() {
        cx.once(&mut total, |total| *total = total.wrapping_add(*amount));
        cx.once(&mut out, |out| out[at] = *total);
    }
    Ok(())
}

fn infer(cx: &mut Grid<Served>, input: &[f32; 2], mut out: Shared<[f32; 1]>) -> Outcome {
    let (net, factor) = (cx.weights(), *cx.params());
    net.head
        .forward_into(cx, input, Activation::None, &mut out)?;
    cx.once(&mut out, |out| out[0] += factor as f32);
    Ok(())
}

fn echo_across(cx: &mut Grid<Served>, bytes: &[u8], reply: Reply<u8>) -> Outcome {
    cx.emit(&(bytes.len() as u64));
    cx.reply_with(reply, bytes)
}

fn double_across(
    cx: &mut Grid<Served>,
    _: &(),
    _: Shared<()>,
    from: &[u32],
    mut to: Spread<u32>,
) -> Outcome {
    cx.for_each_across(&mut to, |at, to| {
        *to = from.get(at).map_or(0, |word| word.wrapping_mul(2))
    });
    Ok(())
}

fn hang_across(cx: &mut Grid<Served>, input: &[u64; 2], _: Shared<()>) -> Outcome {
    stay(input, || cx.should_stop())
}

fn refuse_zero(_: &mut Grid<Served>, numbers: &[u64], _: Shared<[u64]>) -> Outcome {
    if numbers.contains(&0) {
        Err(Failure::INTERRUPTED)
    } else {
        Ok(())
    }
}

warpmail::program! {
    pub struct Served {
        state: u64 = first,
        params: u64,
        event: u64,
        weights: Net,
        grid_blocks: 3,
    }
    thread Add(u64) -> u64 = add, stateful;
    /// The number times the parameter, and the second bonus.
    thread Scale(u64) -> [u64; 2] = scale;
    thread Announce(u64) -> () = announce;
    block Echo([u8]) -> [u8] = echo, zero_copy;
    block Double((), In<u32>, Out<u32>) -> () = double;
    thread Paint(u16, Out2d<u16>) -> () = paint;
    /// Keeps its lane for that many microseconds, or with zero until it is stopped.
    thread Hang([u64; 2]) -> () = hang, stateful;
    thread Scribble(u64, Out<u32>) -> () = scribble;
    thread Fault(u64) -> u64 = fault;
    /// `Add` on the grid, whose total all clients share.
    grid Count(u64) -> u64 = count, stateful, batched;
    /// The layer's output plus the parameter.
    grid Infer([f32; 2]) -> [f32; 1] = infer;
    /// It also emits the length.
    grid EchoAcross([u8]) -> [u8] = echo_across;
    grid DoubleAcross((), In<u32>, Out<u32>) -> () = double_across;
    grid HangAcross([u64; 2]) -> () = hang_across;
    /// A zero fails its whole batch.
    grid RefuseZero(u64) -> u64 = refuse_zero, batched;
}
