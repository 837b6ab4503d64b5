//! Memory that processes share: memfds, sealed so that nobody can pull pages from under a mapping.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, memfd_create};

use crate::error::{Error, Result};

pub type SharedFile = Arc<OwnedFd>;

fn create(
    fill: impl FnOnce(&mut File) -> io::Result<()>,
    seals: SealFlags,
) -> io::Result<SharedFile> {
    let mut file = File::from(memfd_create(
        "warpmail",
        MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
    )?);
    fill(&mut file)?;
    fcntl_add_seals(
        &file,
        seals | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL,
    )?;
    Ok(Arc::new(file.into()))
}

/// `len` zeros that all can write. They take no memory until they are touched.
pub fn zeroed(len: usize) -> Result<SharedFile> {
    create(|file| file.set_len(len as u64), SealFlags::empty())
        .map_err(|cause| Error::system(&format!("share {len} bytes"), &cause))
}

/// `bytes`, which nobody can change.
pub fn constant(bytes: &[u8]) -> io::Result<SharedFile> {
    create(|file| file.write_all(bytes), SealFlags::WRITE)
}

/// The length of a [`constant`]. Any other file is refused, since a read of it might never return.
pub fn constant_len(file: impl AsFd) -> io::Result<usize> {
    match fcntl_get_seals(&file)?.contains(SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW) {
        true => Ok(fstat(&file)?.st_size as usize),
        false => Err(io::Error::other("a file is not sealed")),
    }
}

/// The contents of a [`constant`] of at most `limit` bytes, padded with zeros to whole `T`s.
pub fn read<T: bytemuck::Pod>(file: &OwnedFd, limit: usize) -> io::Result<Vec<T>> {
    let len = constant_len(file)?;
    if len > limit {
        return Err(io::Error::other(format!(
            "it has {len} bytes, and the limit is {limit}"
        )));
    }
    let mut units = vec![T::zeroed(); len.div_ceil(size_of::<T>())];
    File::from(file.try_clone()?)
        .read_exact_at(&mut bytemuck::cast_slice_mut(&mut units)[..len], 0)?;
    Ok(units)
}
