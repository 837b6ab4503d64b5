//! The thread's index would let safe code send threads to different barriers.
use warpmail::{Block, Failure, Shared};

fn run(cx: &mut Block<Racy>, _: &(), _: Shared<[u32; 4]>, _: Shared<u32>) -> Result<(), Failure> {
    if cx.raw_thread().0 == 0 {
        cx.sync();
    }
    Ok(())
}

warpmail::program! {
    pub struct Racy { state: u32, }
    block Run(()) -> [u32; 4] = run, stateful;
}

fn main() {}
