//! Each thread would keep a different total, and only the CPU backend's would be right.
use warpmail::{Block, Failure, Shared};

fn run(cx: &mut Block<Racy>, _: &(), mut out: Shared<[u32; 4]>, _: Shared<u32>) -> Result<(), Failure> {
    let mut total = 0;
    cx.for_each(&mut out.part(|all| &all[..]), |_, element| total += *element);
    Err(Failure::new(total))
}

warpmail::program! {
    pub struct Racy { state: u32, }
    block Run(()) -> [u32; 4] = run, stateful;
}

fn main() {}
