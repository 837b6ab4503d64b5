//! Files in memory, which stand in for device memory that has more than one address.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::ptr;

/// A file of `len` bytes that are not zeros.
pub fn create(len: usize) -> OwnedFd {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"mock".as_ptr(), libc::MFD_CLOEXEC) };
    assert!(descriptor >= 0);
    // SAFETY: the descriptor is new.
    let file = unsafe { File::from_raw_fd(descriptor) };
    (file.write_all_at(&vec![0xa5; len], 0)).expect("there is memory");
    file.into()
}

/// A shared mapping of a file.
pub struct FilePages {
    pub address: usize,
    len: usize,
}

impl FilePages {
    pub fn new(file: &OwnedFd, len: usize) -> Self {
        let (access, file) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the mapping is new.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, file, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        let address = start.expose_provenance();
        Self { address, len }
    }
}

impl Drop for FilePages {
    fn drop(&mut self) {
        // SAFETY: that is the mapping.
        unsafe { libc::munmap(self.address as *mut _, self.len) };
    }
}
