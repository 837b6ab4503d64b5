//! A runtime on the GPU, under checked traffic, for a program in another language to load.
//!
//! Anything that goes wrong is a panic, which aborts the process.

use std::ffi::c_void;
use std::ptr;

use warpmail::{Program, RemainingSms, Runtime};
use warpmail_tests::{LONG, Traffic};

/// What [`embedded_start`] starts.
#[derive(Debug)]
pub struct Embedded {
    runtime: Runtime,
    traffic: Traffic,
}

/// Starts the runtime and the traffic.
#[unsafe(no_mangle)]
pub extern "C" fn embedded_start(reserve_sms: bool) -> Box<Embedded> {
    let builder = Runtime::builder().reserve_sms(reserve_sms);
    let runtime = builder.start(Program::builtin()).expect("it starts");
    let traffic = Traffic::start(&runtime);
    Box::new(Embedded { runtime, traffic })
}

/// Returns once more replies have come.
#[unsafe(no_mangle)]
pub extern "C" fn embedded_check(embedded: &Embedded) {
    embedded.traffic.flows();
}

/// The stream on the remaining SMs, or null if none are reserved.
#[unsafe(no_mangle)]
pub extern "C" fn embedded_stream(embedded: &Embedded) -> *mut c_void {
    let remaining = embedded.runtime.remaining_sms();
    remaining.map_or(ptr::null_mut(), RemainingSms::raw_stream)
}

/// Stops the traffic and the runtime. The stream stays, since the caller may have cached it.
#[unsafe(no_mangle)]
pub extern "C" fn embedded_stop(embedded: Box<Embedded>) {
    let Embedded { runtime, traffic } = *embedded;
    std::mem::forget(runtime.remaining_sms().cloned());
    traffic.finish().expect("no request failed");
    runtime.shutdown(LONG).expect("it stops");
}
