//! One thread would read an element while another writes it.
use warpmail::{Block, Failure, Shared};

fn run(cx: &mut Block<Racy>, _: &(), mut out: Shared<[u32; 4]>, _: Shared<u32>) -> Result<(), Failure> {
    let mut all = out.part(|all| &all[..]);
    cx.for_each(&mut all, |index, element| *element = all[(index + 1) % 4]);
    Ok(())
}

warpmail::program! {
    pub struct Racy { state: u32, }
    block Run(()) -> [u32; 4] = run, stateful;
}

fn main() {}
