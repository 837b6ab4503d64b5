//! Memory that only the device addresses.

use std::ffi::{c_int, c_uint};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Arc;

use crate::driver::{Context, Stream, call};
use crate::error::Result;

/// Memory on the GPU. Dropping it waits for every kernel in the context.
pub struct OnDevice {
    pub address: u64,
    len: usize,
    context: Arc<Context>,
}

impl OnDevice {
    /// Memory in `context`, which is current.
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let mut address = 0;
        // SAFETY: it writes one address.
        unsafe { call!(context.api, cuMemAlloc_v2(&mut address, len)) }?;
        Ok(Self {
            address,
            len,
            context: context.clone(),
        })
    }

    /// A dma-buf of all of it, which must be whole pages.
    pub fn export(&self) -> Result<OwnedFd> {
        const DMA_BUF_FD: c_uint = 1;
        let (api, mut file): (_, c_int) = (self.context.api, -1);
        let to = (&raw mut file).cast();
        // SAFETY: the range is this allocation. It writes one descriptor, which is new.
        unsafe {
            call!(
                api,
                cuMemGetHandleForAddressRange(to, self.address, self.len, DMA_BUF_FD, 0)
            )?;
            Ok(OwnedFd::from_raw_fd(file))
        }
    }

    pub fn zero(&self, stream: &Stream) -> Result<()> {
        let (api, stream) = (self.context.api, stream.handle());
        // SAFETY: the range is this allocation, whose free waits for the stream.
        unsafe { call!(api, cuMemsetD8Async(self.address, 0, self.len, stream)) }
    }
}

impl Drop for OnDevice {
    fn drop(&mut self) {
        // SAFETY: its owner drops it only when the device has finished with it.
        self.context
            .release_paused(|api| unsafe { call!(api, cuMemFree_v2(self.address)) });
    }
}
