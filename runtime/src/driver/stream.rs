//! A stream that does not synchronise with the default one.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::Arc;

use super::api::{Api, Handle, call};
use super::context::{Object, object};
use super::{Context, Kernel, Shape};
use crate::error::Result;

const NON_BLOCKING: c_uint = 1;

/// The calls here need the stream's context to be current.
pub struct Stream(Object);

impl Stream {
    /// A stream of the highest priority, whose blocks are first in line for a free SM.
    pub fn urgent(context: &Arc<Context>) -> Result<Self> {
        Self::new(context, |_, greatest| greatest)
    }

    /// A stream of the next priority, since fills and copies on the GPU need SMs too.
    pub fn for_transfers(context: &Arc<Context>) -> Result<Self> {
        Self::new(context, |least, greatest| least.min(greatest + 1))
    }

    /// `priority` chooses from the least and the greatest, which is the lower number.
    fn new(context: &Arc<Context>, priority: fn(c_int, c_int) -> c_int) -> Result<Self> {
        let (api, mut least, mut greatest) = (context.api, 0, 0);
        // SAFETY: it writes two integers.
        unsafe { call!(api, cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        Self::with_priority(context, priority(least, greatest))
    }

    /// A stream of the default priority.
    pub fn ordinary(context: &Arc<Context>) -> Result<Self> {
        Self::with_priority(context, 0)
    }

    fn with_priority(context: &Arc<Context>, priority: c_int) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: it writes one handle.
        unsafe {
            call!(
                context.api,
                cuStreamCreateWithPriority(&mut handle, NON_BLOCKING, priority)
            )
        }?;
        Ok(Self(object!(context, handle, cuStreamDestroy_v2)))
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// `arguments` point at values of the kernel's parameter types, and the memory that they name
    /// lives until the kernel has ended.
    pub unsafe fn launch(
        &self,
        kernel: Kernel,
        shape: Shape,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let attribute = shape.cluster_attribute();
        let config = shape.config(self.handle(), &attribute);
        let (api, arguments, none) = (self.api(), arguments.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        unsafe { call!(api, cuLaunchKernelEx(&config, kernel.0, arguments, none)) }
    }

    /// Queues a store of `value`, which needs no SM.
    ///
    /// # Safety
    /// `address` is the device's for an aligned word that lives until the stream is idle.
    pub unsafe fn write(&self, address: u64, value: u32) -> Result<()> {
        let (api, stream) = (self.api(), self.handle());
        // SAFETY: the caller's promise.
        unsafe { call!(api, cuStreamWriteValue32_v2(stream, address, value, 0)) }
    }

    /// Whether all its work has ended. This is also where a fault shows.
    pub fn idle(&self) -> Result<bool> {
        self.0.context.check()?;
        // SAFETY: the stream is alive.
        unsafe { self.api().idle(self.handle()) }
    }

    pub fn handle(&self) -> Handle {
        self.0.handle
    }

    pub(super) fn api(&self) -> &'static Api {
        self.0.context.api
    }
}
