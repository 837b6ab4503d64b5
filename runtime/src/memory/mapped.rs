//! Memory that both sides address.

use std::ffi::c_uint;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use crate::driver::{Context, PORTABLE_AND_MAPPED, call};
use crate::error::{Error, Result};

const WRITE_COMBINED: c_uint = 4;

/// Zeroed, page-aligned host memory with a device address. On the GPU, dropping it waits for
/// every kernel in the context.
pub struct Mapped {
    host: *mut u8,
    device: u64,
    len: usize,
    /// `None` on the CPU backend.
    context: Option<Arc<Context>>,
}

// SAFETY: it only owns the memory; its users order their own accesses.
unsafe impl Send for Mapped {}
// SAFETY: as above.
unsafe impl Sync for Mapped {}

impl Mapped {
    /// Pinned memory, in `context`, which is current.
    pub fn pinned(context: &Arc<Context>, len: usize, write_combined: bool) -> Result<Self> {
        let flags = PORTABLE_AND_MAPPED | if write_combined { WRITE_COMBINED } else { 0 };
        let mut host = ptr::null_mut();
        // SAFETY: it writes one pointer.
        unsafe { call!(context.api, cuMemHostAlloc(&mut host, len, flags)) }.map_err(|error| {
            let message = format!("could not pin {len} bytes of host memory: {error}");
            error.clone().recast(error.kind(), message)
        })?;
        let mut memory = Self {
            host: host.cast(),
            device: 0,
            len,
            context: Some(context.clone()),
        };
        // SAFETY: the allocation is mapped and that long.
        unsafe {
            memory.device = context.mapped_address(host)?;
            memory.host.write_bytes(0, len);
        }
        flush_write_combining();
        Ok(memory)
    }

    /// The same pages at two addresses, so that code which confuses them fails without a GPU too.
    pub fn emulated(len: usize) -> Result<Self> {
        let failed = || Error::system(&format!("map {len} bytes"), &io::Error::last_os_error());
        // SAFETY: the descriptor is new and checked before it is owned, and each mapping is new,
        // checked, and within the file.
        unsafe {
            let file = match libc::memfd_create(c"warpmail".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(failed()),
                file => OwnedFd::from_raw_fd(file),
            };
            if libc::ftruncate(file.as_raw_fd(), len as libc::off_t) != 0 {
                return Err(failed());
            }
            let map = || match libc::mmap(
                ptr::null_mut(),
                len,
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            ) {
                libc::MAP_FAILED => Err(failed()),
                address => Ok(address),
            };
            let host = map()?;
            let device = map().inspect_err(|_| _ = libc::munmap(host, len))?;
            Ok(Self {
                host: host.cast(),
                device: device.expose_provenance() as u64,
                len,
                context: None,
            })
        }
    }

    pub fn host(&self) -> *mut u8 {
        self.host
    }

    pub fn device(&self) -> u64 {
        self.device
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        match &self.context {
            Some(context) => context.release(|api| {
                // SAFETY: its owner drops it only when the device has finished with it.
                unsafe { call!(api, cuMemFreeHost(self.host.cast())) }
            }),
            // SAFETY: the same, and these are the two mappings.
            None => unsafe {
                libc::munmap(self.host.cast(), self.len);
                libc::munmap(self.device as *mut _, self.len);
            },
        }
    }
}

/// Sends earlier stores to write-combined memory on their way, ahead of any later store.
#[inline(always)]
pub fn flush_write_combining() {
    // SAFETY: a fence has no operands.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("sfence", options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("dsb st", options(nostack, preserves_flags));
    }
}
