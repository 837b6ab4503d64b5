//! A `Cell` would let the threads' values, and so their paths through the barriers, differ.
use warpmail::{Block, Failure, Shared};

fn run(cx: &mut Block<Racy>, _: &(), mut out: Shared<[u32; 4]>, _: Shared<u32>) -> Result<(), Failure> {
    let last = core::cell::Cell::new(0);
    cx.for_each(&mut out.part(|all| &all[..]), |index, _| last.set(index as u32));
    Err(Failure::new(last.get()))
}

warpmail::program! {
    pub struct Racy { state: u32, }
    block Run(()) -> [u32; 4] = run, stateful;
}

fn main() {}
