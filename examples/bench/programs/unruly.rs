//! An echo, beside handlers that take long, panic or fault.

use warpmail::{Failure, Thread};

#[cfg(target_arch = "nvptx64")]
fn wait(micros: u32) {
    let now_ns = || {
        let now: u64;
        // SAFETY: it only reads a register.
        unsafe { core::arch::asm!("mov.u64 {}, %globaltimer;", out(reg64) now) };
        now
    };
    let end = now_ns() + u64::from(micros) * 1000;
    while now_ns() < end {}
}

/// A lane on a GPU takes no core from the others, so this one sleeps.
#[cfg(not(target_arch = "nvptx64"))]
fn wait(micros: u32) {
    std::thread::sleep(std::time::Duration::from_micros(micros.into()));
}

fn echo(_: &mut Thread<Unruly>, input: &[u64; 6], output: &mut [u64; 6]) -> Result<(), Failure> {
    *output = *input;
    Ok(())
}

fn slow(_: &mut Thread<Unruly>, micros: &u32, _: &mut (), _: &mut ()) -> Result<(), Failure> {
    wait(*micros);
    Ok(())
}

fn panics(_: &mut Thread<Unruly>, _: &(), _: &mut ()) -> Result<(), Failure> {
    // On the CPU, `panic!` would print two lines each time.
    #[cfg(not(target_arch = "nvptx64"))]
    std::panic::resume_unwind(Box::new(()));
    #[cfg(target_arch = "nvptx64")]
    panic!()
}

fn fault(_: &mut Thread<Unruly>, address: &u64, word: &mut u64) -> Result<(), Failure> {
    // SAFETY: none. It is called only in a server's GPU process, to end that.
    *word = unsafe { (*address as usize as *const u64).read_volatile() };
    Ok(())
}

warpmail::program! {
    pub struct Unruly;
    thread Quick([u64; 6]) -> [u64; 6] = echo;
    /// Keeps its lane for that many microseconds. It is stateful so that no two run at once.
    thread Slow(u32) -> () = slow, stateful;
    thread Panic(()) -> () = panics;
    /// Reads the word at that address.
    thread Fault(u64) -> u64 = fault;
}
