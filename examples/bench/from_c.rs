//! `c`: a call that C code makes through the shared library, beside Rust's.

use std::ffi::{CStr, c_char};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use libloading::Library;
use warpmail_examples::{Case, Harness, Report, echo, measure};

use crate::mailbox::{self, PING_BYTES};

type Start = unsafe extern "C" fn(bool, usize) -> *const c_char;
type Ping = unsafe extern "C" fn(&[u64; 6], &mut [u64; 6]) -> *const c_char;
type Stop = unsafe extern "C" fn();

#[derive(clap::Args)]
pub struct Args {
    /// examples/bench/ping.c, built as a shared library
    library: PathBuf,
}

/// # Safety
/// `message` is null or a string.
#[inline]
unsafe fn check(message: *const c_char) -> Result<()> {
    if message.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    bail!("{}", unsafe { CStr::from_ptr(message) }.to_string_lossy())
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report) -> Result<()> {
        let path = std::path::absolute(&self.library)?;
        // SAFETY: the user has named that library. Here and below, those are its functions' types.
        let library =
            unsafe { Library::new(&path) }.with_context(|| format!("cannot load {path:?}"))?;
        // SAFETY: see above.
        let (start, ping, stop): (Start, Ping, Stop) = unsafe {
            (
                *library.get(b"ping_start")?,
                *library.get(b"ping")?,
                *library.get(b"ping_stop")?,
            )
        };
        // SAFETY: see above, and only one visit is under way at a time.
        let from_c = Case::new("c", PING_BYTES, |timer| unsafe {
            let started = check(start(
                harness.gpu().is_some(),
                harness.options().device.unwrap_or(0),
            ));
            let timed = started.and_then(|()| {
                timer.time(|| Ok(echo([0; 6], |request, reply| check(ping(request, reply)))))
            });
            stop();
            timed
        });
        measure(
            harness,
            report,
            vec![mailbox::blocking(harness, PING_BYTES), from_c],
        )?;
        report.ratio("c", "mailbox");
        Ok(())
    }
}
