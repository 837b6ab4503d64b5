//! A stream that does not synchronise with the default one.

use std::ffi::{c_uint, c_void};
use std::ptr;
use std::sync::Arc;

use super::api::{Handle, NOT_READY, call};
use super::{Context, Function};
use crate::error::Result;

const NON_BLOCKING: c_uint = 1;

/// The size of a launch.
#[derive(Clone, Copy)]
pub struct Shape {
    pub blocks: u32,
    pub threads: (u32, u32),
    pub shared_bytes: u32,
}

/// The calls here need the stream's context to be current.
pub struct Stream {
    context: Arc<Context>,
    pub handle: Handle,
}

impl Stream {
    /// A stream of the highest priority, whose blocks are first in line for a free SM.
    pub fn urgent(context: &Arc<Context>) -> Result<Self> {
        let (mut least, mut greatest, mut handle) = (0, 0, Handle::NULL);
        // SAFETY: they write two integers and one handle.
        unsafe {
            call!(
                context.api,
                cuCtxGetStreamPriorityRange(&mut least, &mut greatest)
            )?;
            call!(
                context.api,
                cuStreamCreateWithPriority(&mut handle, NON_BLOCKING, greatest)
            )?;
        }
        Ok(Self {
            context: context.clone(),
            handle,
        })
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// `arguments` point at values of the kernel's parameter types, and the memory that they name
    /// lives until the kernel has ended.
    pub unsafe fn launch(
        &self,
        kernel: Function,
        shape: Shape,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let Shape {
            blocks,
            threads: (x, y),
            shared_bytes,
        } = shape;
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        unsafe {
            call!(
                self.context.api,
                cuLaunchKernel(
                    kernel.0,
                    blocks,
                    1,
                    1,
                    x,
                    y,
                    1,
                    shared_bytes,
                    self.handle,
                    arguments.as_mut_ptr(),
                    ptr::null_mut()
                )
            )
        }
    }

    /// Whether all its work has ended. This is also where a fault shows.
    pub fn idle(&self) -> Result<bool> {
        let api = self.context.api;
        // SAFETY: the stream is alive.
        match api.cuStreamQuery.map(|query| unsafe { query(self.handle) }) {
            Some(NOT_READY) => Ok(false),
            code => api.check("cuStreamQuery", code).map(|()| true),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is alive, and the driver lets its work finish.
        self.context
            .release(|api| unsafe { call!(api, cuStreamDestroy_v2(self.handle)) });
    }
}
