//! The built-in operations, for first steps, tests and benchmarks.

use crate::platform::now_ns;
use crate::{Block, Failure, Reply, Thread};

fn ping(_: &mut Thread<Builtin>, input: &[u64; 6], output: &mut [u64; 6]) -> Result<(), Failure> {
    *output = *input;
    Ok(())
}

fn echo(cx: &mut Block<Builtin>, input: &[u8], reply: Reply<u8>) -> Result<(), Failure> {
    cx.reply_with(reply, input)
}

fn short_echo(cx: &mut Thread<Builtin>, input: &[u8], reply: Reply<u8>) -> Result<(), Failure> {
    cx.reply_with(reply, input)
}

fn mix(_: &mut Thread<Builtin>, input: &u64, output: &mut u64) -> Result<(), Failure> {
    *output = Mix::of(*input);
    Ok(())
}

fn accumulate(
    _: &mut Thread<Builtin>,
    amount: &u64,
    output: &mut u64,
    total: &mut u64,
) -> Result<(), Failure> {
    *total = total.wrapping_add(*amount);
    *output = *total;
    Ok(())
}

fn spin(_: &mut Thread<Builtin>, micros: &u32, _: &mut (), _: &mut u64) -> Result<(), Failure> {
    let start = now_ns();
    while now_ns().saturating_sub(start) < u64::from(*micros) * 1000 {
        crate::platform::relax();
    }
    Ok(())
}

crate::program! {
    /// The program of the built-in operations.
    pub struct Builtin {
        state: u64,
        scratch: 0,
    }
    /// Returns its 48 bytes.
    thread Ping([u64; 6]) -> [u64; 6] = ping;
    /// Returns its bytes, however many.
    block Echo([u8]) -> [u8] = echo, zero_copy;
    /// The same on one thread, which is quicker up to 384 bytes.
    thread ShortEcho([u8]) -> [u8] = short_echo;
    /// Returns [`Mix::of`] its number.
    thread Mix(u64) -> u64 = mix;
    /// Adds to the lane's total, which starts at zero and wraps, and returns the new total.
    thread Accumulate(u64) -> u64 = accumulate, stateful;
    /// Keeps its lane busy for that many microseconds, and cannot be interrupted.
    thread Spin(u32) -> () = spin, stateful;
}

impl Mix {
    /// Scrambles `number`, so that a reply shows that the GPU did some work.
    pub const fn of(number: u64) -> u64 {
        let stirred = (number ^ number >> 32)
            .wrapping_add(1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        stirred ^ stirred >> 29
    }
}
