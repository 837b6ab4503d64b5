//! The least that a user's program can be: one echo. `single.cu` is the same in CUDA C++.

use warpmail::{Failure, Thread};

fn echo(_: &mut Thread<Single>, input: &[u64; 6], output: &mut [u64; 6]) -> Result<(), Failure> {
    *output = *input;
    Ok(())
}

warpmail::program! {
    pub struct Single;
    thread Only([u64; 6]) -> [u64; 6] = echo;
}
