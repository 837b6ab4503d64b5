//! The file that has warpmail's code: this process's executable, or a shared library.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::{io, mem};

/// An address in that file.
pub fn anchor() -> usize {
    static ANCHOR: u8 = 1;
    (&raw const ANCHOR).expose_provenance()
}

/// Whether `address` is in that file, and not in one that another process would lack.
pub fn contains(address: usize) -> bool {
    base(address) == base(anchor())
}

/// Where the file that has `address` is loaded.
fn base(address: usize) -> usize {
    // SAFETY: zeros are a valid `Dl_info`, which is all that `dladdr` writes. It only compares the address.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        libc::dladdr(address as *const _, &mut info);
        info.dli_fbase.addr()
    }
}

/// The open `library`, for `LD_PRELOAD`. Only under its own path does it find those beside it.
pub fn preload_name(library: impl AsRawFd) -> OsString {
    let descriptor = format!("/proc/self/fd/{}", library.as_raw_fd());
    let is_usable = |path: &OsString| {
        let found = fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        found == identity() && !path.as_bytes().iter().any(|byte| b" :$".contains(byte))
    };
    let path = fs::read_link(&descriptor).ok().map(OsString::from);
    path.filter(is_usable).unwrap_or(descriptor.into())
}

/// The path of the mapping that has [`anchor`]. That of a file which has been replaced names none.
fn open_mapped() -> io::Result<File> {
    let maps = fs::read("/proc/self/maps")?;
    let path = maps.split(|byte| *byte == b'\n').find_map(|line| {
        let range = str::from_utf8(line.split(|byte| *byte == b' ').next()?).ok()?;
        let [start, end] =
            <[_; 2]>::from(range.split_once('-')?).map(|at| usize::from_str_radix(at, 16).ok());
        (start?..end?)
            .contains(&anchor())
            .then(|| line.get(line.iter().position(|byte| *byte == b'/')?..))?
    });
    File::open(OsStr::from_bytes(path.unwrap_or_default()))
}

/// The file, if it is a shared library. It stays open, so that an upgrade does not change it.
pub fn library() -> io::Result<Option<&'static File>> {
    static LIBRARY: OnceLock<File> = OnceLock::new();
    // SAFETY: it only reads what the kernel gave the process.
    if contains(unsafe { libc::getauxval(libc::AT_PHDR) } as usize) {
        return Ok(None);
    }
    if LIBRARY.get().is_none() {
        _ = LIBRARY.set(open_mapped()?);
    }
    Ok(LIBRARY.get())
}

/// The file's device and inode.
pub fn identity() -> Option<(u64, u64)> {
    let file = library()
        .ok()?
        .map_or_else(|| fs::metadata("/proc/self/exe"), File::metadata);
    file.ok().map(|file| (file.dev(), file.ino()))
}
