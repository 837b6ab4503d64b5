//! Serves `tests/programs/bindings.rs` on the CPU backend, at the socket that its argument names, until its
//! standard input ends. C and Python can run Rust handlers without a GPU only in this way.

#[path = "../../programs/bindings.rs"]
mod program;

use std::{env, io};

use warpmail::{Backend, Program, Runtime};

fn main() -> warpmail::Result<()> {
    let socket = env::args_os().nth(1).expect("usage: serve-bindings SOCKET");
    // SAFETY: the CPU backend runs no GPU code.
    let program = unsafe { Program::from_ptx::<program::Bindings>("") };
    let _server = (Runtime::builder().backend(Backend::Cpu).lanes(4)).serve(program, socket)?;
    println!("serving");
    io::stdin().lines().for_each(drop);
    Ok(())
}
