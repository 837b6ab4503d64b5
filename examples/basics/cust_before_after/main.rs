//! One cust program twice: with a launch for each call, and with the mailbox. It needs a GPU, and
//! the CUDA toolkit to build.
//!
//!     cargo run --release --features cust --example cust_before_after

mod handlers;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cust::prelude::{DeviceBuffer, Module, Stream, StreamFlags, launch};
use handlers::{Blas, Saxpy};
use warpmail::{Program, Runtime};

const LEN: u32 = 512;
const CALLS: u32 = 10_000;

type Vector = DeviceBuffer<f32>;

fn before(x: Vector, y: Vector) -> Result<(Duration, Vector)> {
    let module = Module::from_ptx(include_str!("../ptx/cust_saxpy.ptx"), &[])?;
    let (saxpy, stream) = (
        module.get_function("saxpy")?,
        Stream::new(StreamFlags::DEFAULT, None)?,
    );
    let start = Instant::now();
    for _ in 0..CALLS {
        // SAFETY: those are the kernel's parameters, and both vectors have `LEN` elements.
        unsafe {
            launch!(saxpy<<<LEN / 256, 256, 0, stream>>>(2.0_f32, x.as_device_ptr(), y.as_device_ptr(), LEN))
        }?;
        stream.synchronize()?;
    }
    Ok((start.elapsed(), y))
}

fn after(x: Vector, y: Vector) -> Result<(Duration, Vector)> {
    // SAFETY: `cargo ptx` compiles the file from `handlers.rs`, which is safe Rust.
    let program = unsafe { Program::from_ptx::<Blas>(include_str!("../ptx/cust_handlers.ptx")) };
    let runtime = Runtime::builder().start(program)?;
    let (saxpy, mut vectors) = (
        runtime.client::<Saxpy>()?,
        (runtime.adopt(x)?, runtime.adopt(y)?),
    );
    let start = Instant::now();
    for _ in 0..CALLS {
        ((), vectors) = saxpy.call_with(&2.0, vectors)?;
    }
    Ok((start.elapsed(), vectors.1.into_inner()))
}

fn main() -> Result<()> {
    let _context = cust::quick_init()?;
    let x: Vec<f32> = (0..LEN).map(|n| n as f32).collect();
    let expected: Vec<f32> = x.iter().map(|x| 2.0 * x * CALLS as f32).collect();
    for (name, run) in [
        ("a launch and a sync", before as fn(_, _) -> _),
        ("the mailbox", after),
    ] {
        let (took, y) = run(Vector::from_slice(&x)?, Vector::zeroed(x.len())?)?;
        ensure!(
            y.as_host_vec()? == expected,
            "the result of {name} is wrong"
        );
        println!(
            "{name:20}{:6.2} us a call",
            took.as_secs_f64() * 1e6 / f64::from(CALLS)
        );
    }
    Ok(())
}
