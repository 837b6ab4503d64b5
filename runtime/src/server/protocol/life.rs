//! Learning at once that a process is dying.
//!
//! Its socket hangs up only after the system has torn down its memory, which with a GPU takes tens of
//! milliseconds. A robust mutex that it holds is released first of all.

use std::mem::{self, MaybeUninit};

use super::files::{self, SharedFile};
use crate::error::{Error, Result};
use crate::memory::Mapped;

const BYTES: usize = size_of::<libc::pthread_mutex_t>();

pub fn new_file() -> Result<SharedFile> {
    files::zeroed(BYTES)
}

/// Holds the mutex in a new `file` for as long as the calling thread lives.
pub fn hold(file: &SharedFile) -> Result<()> {
    let (memory, mut attributes) = (Mapped::shared(None, file, BYTES)?, MaybeUninit::uninit());
    let (mutex, attributes) = (memory.host().cast(), attributes.as_mut_ptr());
    mem::forget(memory);
    // SAFETY: the memory stays mapped, and nobody else uses the mutex before this has returned.
    let code = unsafe {
        libc::pthread_mutexattr_init(attributes);
        libc::pthread_mutexattr_setpshared(attributes, libc::PTHREAD_PROCESS_SHARED);
        libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST);
        match libc::pthread_mutex_init(mutex, attributes) {
            0 => libc::pthread_mutex_lock(mutex),
            code => code,
        }
    };
    match code {
        0 => Ok(()),
        code => Err(Error::system(
            "lock a robust mutex",
            &std::io::Error::from_raw_os_error(code),
        )),
    }
}

/// Returns when the thread that [`hold`]s the mutex in `file` has begun to exit.
pub fn await_end(file: &SharedFile) -> Result<()> {
    let memory = Mapped::shared(None, file, BYTES)?;
    // SAFETY: it is a mutex. Unlocking takes it off this thread's list before its memory goes.
    unsafe {
        if let 0 | libc::EOWNERDEAD = libc::pthread_mutex_lock(memory.host().cast()) {
            libc::pthread_mutex_unlock(memory.host().cast());
        }
    }
    Ok(())
}
