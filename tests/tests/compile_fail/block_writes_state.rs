//! All 256 threads would add to the state at once.
use warpmail::{Block, Failure, Shared};

fn run(_: &mut Block<Racy>, _: &(), _: Shared<[u32; 4]>, state: Shared<u32>) -> Result<(), Failure> {
    *state += 1;
    Ok(())
}

warpmail::program! {
    pub struct Racy { state: u32, }
    block Run(()) -> [u32; 4] = run, stateful;
}

fn main() {}
