// Any client could call it with any input. It is only a warning, since released programs must build.
#![deny(deprecated)]
use warpmail::{Failure, Thread};

unsafe fn peek(_: &mut Thread<Program>, address: &u64, out: &mut u8) -> Result<(), Failure> {
    *out = unsafe { *(*address as *const u8) };
    Ok(())
}

warpmail::program! {
    struct Program;
    thread Peek(u64) -> u8 = peek;
}

fn main() {}
