//! Starts a resident kernel, calls it once, and stops it.
//!
//!     cargo run --release --example first_call

use std::time::Duration;

use warpmail::builtin::Ping;
use warpmail::{Backend, DeviceInfo, Error, Program, Runtime};

fn main() -> Result<(), Error> {
    // The library never falls back to the CPU by itself. This program chooses to.
    let backend = DeviceInfo::query(0).map_or(Backend::Cpu, |_| Backend::Cuda);
    let runtime = Runtime::builder()
        .backend(backend)
        .start(Program::builtin())?;

    let ping = runtime.client::<Ping>()?;
    let reply = ping.call(&[1, 2, 3, 4, 5, 6])?;
    assert_eq!(reply, [1, 2, 3, 4, 5, 6]);
    println!("the {backend:?} backend answered {reply:?}");

    runtime.shutdown(Duration::from_secs(5))
}
