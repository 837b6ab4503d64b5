//! Device memory that another API has allocated.

use std::ffi::{c_int, c_uint};
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::sync::Arc;

use super::Context;
use super::api::{Handle, call};
use crate::error::Result;

const OPAQUE_FD: c_uint = 1;

/// A `CUDA_EXTERNAL_MEMORY_HANDLE_DESC` for a file descriptor.
#[derive(Default)]
#[repr(C)]
struct Source {
    kind: c_uint,
    _padding: c_uint,
    file: c_int,
    _rest_of_union: [c_uint; 3],
    size: u64,
    _flags_and_reserved: [c_uint; 18],
}

/// A `CUDA_EXTERNAL_MEMORY_BUFFER_DESC`.
#[derive(Default)]
#[repr(C)]
struct Range {
    offset: u64,
    size: u64,
    _flags_and_reserved: [c_uint; 18],
}

/// CUDA's view of the memory. Dropping it waits for every kernel in the context.
pub struct Imported {
    pub address: u64,
    handle: Handle,
    context: Arc<Context>,
}

impl Imported {
    /// Imports the `len` bytes that `file` stands for into `context`, which is current.
    pub fn new(context: &Arc<Context>, file: OwnedFd, len: usize) -> Result<Self> {
        let (api, size, mut handle, mut address) = (context.api, len as u64, Handle::NULL, 0);
        let source = Source {
            kind: OPAQUE_FD,
            file: file.as_raw_fd(),
            size,
            ..Source::default()
        };
        // SAFETY: it reads the description and writes one handle.
        unsafe {
            call!(
                api,
                cuImportExternalMemory(&mut handle, (&raw const source).cast())
            )
        }?;
        // The driver owns the file once it has imported it.
        _ = file.into_raw_fd();
        let range = Range {
            size,
            ..Range::default()
        };
        let range = (&raw const range).cast();
        // SAFETY: it reads the range, which is all of the memory, and writes one address. After an
        // error nothing else has the handle.
        unsafe {
            let mapped = call!(
                api,
                cuExternalMemoryGetMappedBuffer(&mut address, handle, range)
            );
            mapped.inspect_err(|_| {
                context.release(|api| call!(api, cuDestroyExternalMemory(handle)))
            })?;
        }
        Ok(Self {
            address,
            handle,
            context: context.clone(),
        })
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: its owner drops it only when the device has finished with it.
        self.context.release_paused(|api| unsafe {
            let freed = call!(api, cuMemFree_v2(self.address));
            call!(api, cuDestroyExternalMemory(self.handle)).and(freed)
        });
    }
}
