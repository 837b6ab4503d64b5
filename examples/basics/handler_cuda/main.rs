//! Your own handlers in CUDA C++: calls those of `handlers.cu`, and checks their replies.
//!
//!     cargo run --release --example handler_cuda

use std::time::Duration;

use warpmail::{DeviceInfo, Error, Program, Runtime};

warpmail::message! {
    struct Ray {
        x: f32,
        y: f32,
        z: f32,
    }
}

// No handlers here. Start-up checks these names and types against the C++.
warpmail::program! {
    struct Geometry;
    thread Normalize(Ray) -> Ray;
    block Histogram([u8]) -> [u32; 256];
}

fn main() -> Result<(), Error> {
    if let Err(reason) = DeviceInfo::query(0) {
        println!("nothing ran, since C++ handlers need a GPU: {reason}");
        return Ok(());
    }
    // SAFETY: `cargo ptx` compiles the file from `handlers.cu`, which writes only its outputs.
    let program = unsafe { Program::from_ptx::<Geometry>(include_str!("../ptx/handler_cuda.ptx")) };
    let runtime = Runtime::builder().start(program)?;

    let normalize = runtime.client::<Normalize>()?;
    let unit = normalize.call(&Ray {
        x: 3.0,
        y: 0.0,
        z: 4.0,
    })?;
    println!("normalized: {unit:?}");
    assert!((unit.x - 0.6).abs() < 1e-6 && (unit.z - 0.8).abs() < 1e-6);
    let refusal = normalize.call(&Ray::default()).unwrap_err();
    println!("a ray of no length: {refusal}");
    assert_eq!(refusal.handler_code(), Some(1));

    let text = "a resident kernel answers without a launch. ".repeat(100);
    let counts = runtime.client::<Histogram>()?.call(text.as_bytes())?;
    println!(
        "{} of {} bytes are an 'e'",
        counts[usize::from(b'e')],
        text.len()
    );
    for (byte, count) in (0..=u8::MAX).zip(counts) {
        assert_eq!(
            count as usize,
            text.bytes().filter(|&other| other == byte).count()
        );
    }

    runtime.shutdown(Duration::from_secs(5))
}
