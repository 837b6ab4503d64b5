//! Only the threads that got an element would reach the inner loop's barrier.
use warpmail::{Block, Failure, Shared};

fn run(cx: &mut Block<Racy>, _: &(), mut out: Shared<[u32; 4]>, _: Shared<u32>) -> Result<(), Failure> {
    // The trait object only keeps the standard library's source out of the recorded error.
    let inner: &mut dyn FnMut() -> u32 = &mut || cx.sum(0..4, |_| 1);
    cx.for_each(&mut out.part(|all| &all[..]), |_, element| *element = inner());
    Ok(())
}

warpmail::program! {
    pub struct Racy { state: u32, }
    block Run(()) -> [u32; 4] = run, stateful;
}

fn main() {}
