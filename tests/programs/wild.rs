//! A handler that faults the GPU, beside two that do not.

use warpmail::{Failure, Grid, Shared, Thread};

fn double(_: &mut Thread<Wild>, number: &u64, out: &mut u64) -> Result<(), Failure> {
    *out = number.wrapping_mul(2);
    Ok(())
}

fn sum(cx: &mut Grid<Wild>, count: &u64, mut out: Shared<u64>) -> Result<(), Failure> {
    let total = cx.sum_across(0..*count as usize, |term| term as u64)?;
    cx.once(&mut out, |out| *out = total);
    Ok(())
}

/// A read, since a stray write faults only later, when its request may have been answered.
fn peek(_: &mut Thread<Wild>, address: &u64, out: &mut u64, _: &mut u64) -> Result<(), Failure> {
    if cfg!(target_arch = "nvptx64") {
        // SAFETY: none; the test is about what an illegal access does to its own process.
        *out = unsafe { (*address as *const u64).read_volatile() };
    }
    Ok(())
}

warpmail::program! {
    pub struct Wild {
        state: u64,
    }
    thread Double(u64) -> u64 = double;
    grid Sum(u64) -> u64 = sum;
    thread Peek(u64) -> u64 = peek, stateful;
}
