//! Mappings straight from the operating system.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::{io, ptr};

use crate::error::{Error, Result};

/// No page is smaller.
const PAGE_BYTES: usize = 4096;

/// A mapping of zeroed pages. It is a shared one, since after a fork a write to a private page
/// could move it away from where the GPU looks.
pub struct Pages {
    start: *mut u8,
    len: usize,
}

fn failed(len: usize) -> Error {
    Error::system(&format!("map {len} bytes"), &io::Error::last_os_error())
}

impl Pages {
    /// They take no memory until they are touched.
    pub fn new(len: usize) -> Result<Self> {
        Self::map(len, libc::MAP_ANONYMOUS, -1)
    }

    /// The same pages at two addresses.
    pub fn twice(len: usize) -> Result<[Self; 2]> {
        // SAFETY: the descriptor is new, and is checked before it is owned.
        let file = unsafe {
            match libc::memfd_create(c"warpmail".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(failed(len)),
                file => OwnedFd::from_raw_fd(file),
            }
        };
        // SAFETY: the file is open.
        if unsafe { libc::ftruncate(file.as_raw_fd(), len as libc::off_t) } != 0 {
            return Err(failed(len));
        }
        let map = || Self::map(len, 0, file.as_raw_fd());
        Ok([map()?, map()?])
    }

    /// The first `len` bytes of `file`, with whatever they hold.
    pub fn of_file(file: &OwnedFd, len: usize) -> Result<Self> {
        Self::map(len, 0, file.as_raw_fd())
    }

    fn map(len: usize, flags: libc::c_int, file: RawFd) -> Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | flags);
        // SAFETY: the mapping is new, at an address of the system's choice.
        match unsafe { libc::mmap(ptr::null_mut(), len, access, flags, file, 0) } {
            libc::MAP_FAILED => Err(failed(len)),
            start => Ok(Self {
                start: start.cast(),
                len,
            }),
        }
    }

    /// Makes the mapping one of `file`, or of zeros, in one step: other threads may be using it.
    pub fn replace(&self, file: Option<&OwnedFd>) -> Result<()> {
        let (flags, file) = file.map_or((libc::MAP_ANONYMOUS, -1), |file| (0, file.as_raw_fd()));
        let (access, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED | libc::MAP_FIXED | flags,
        );
        // SAFETY: the range is this mapping, whose contents another process could change just as well.
        match unsafe { libc::mmap(self.start.cast(), self.len, access, flags, file, 0) } {
            libc::MAP_FAILED => Err(failed(self.len)),
            _ => Ok(()),
        }
    }

    /// Like [`Pages::touch`], for pages that may be in use.
    pub fn touch_in_use(&self) {
        for offset in (0..self.len).step_by(PAGE_BYTES) {
            // SAFETY: the byte is in the mapping, and its value is not used.
            unsafe { AtomicU8::from_ptr(self.start.add(offset)) }.load(Relaxed);
        }
    }

    /// Puts memory behind every page, which the driver would otherwise do under its lock. The pages
    /// are not yet in use.
    pub fn touch(&mut self) {
        // SAFETY: the range is this mapping, and the advice changes no contents. Huge pages are
        // quicker to pin, but a system may refuse them.
        unsafe { libc::madvise(self.start.cast(), self.len, libc::MADV_HUGEPAGE) };
        for offset in (0..self.len).step_by(PAGE_BYTES) {
            // SAFETY: the byte is in the mapping, and is zero already.
            unsafe { self.start.add(offset).write_volatile(0) };
        }
    }

    pub fn all(&self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.start, self.len)
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: that is the mapping, and its owner drops it after the last use.
        unsafe { libc::munmap(self.start.cast(), self.len) };
    }
}
