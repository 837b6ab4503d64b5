//! Ordering against streams that belong to other libraries.

use std::ffi::c_uint;
use std::sync::Arc;

use super::Context;
use super::api::{Handle, NOT_READY, call};
use crate::error::Result;

const DISABLE_TIMING: c_uint = 2;
const CYCLIC_GREATER_OR_EQUAL: c_uint = 0;

/// A point in a stream. The calls here need its context to be current.
pub struct CudaEvent {
    context: Arc<Context>,
    handle: Handle,
}

impl CudaEvent {
    /// The end of the work that `stream` has now.
    ///
    /// # Safety
    /// `stream` is alive.
    pub unsafe fn at_end_of(context: &Arc<Context>, stream: Handle) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: it writes one handle.
        unsafe { call!(context.api, cuEventCreate(&mut handle, DISABLE_TIMING)) }?;
        let event = Self {
            context: context.clone(),
            handle,
        };
        // SAFETY: the caller's promise.
        unsafe { context.record(handle, stream) }?;
        Ok(event)
    }

    pub fn reached(&self) -> Result<bool> {
        let api = self.context.api;
        // SAFETY: the event is alive.
        match api.cuEventQuery.map(|query| unsafe { query(self.handle) }) {
            Some(NOT_READY) => Ok(false),
            code => api.check("cuEventQuery", code).map(|()| true),
        }
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: the event is alive, and the driver keeps what it needs until it is reached.
        self.context
            .release(|api| unsafe { call!(api, cuEventDestroy_v2(self.handle)) });
    }
}

/// The context must be current, and the handles alive.
impl Context {
    pub unsafe fn record(&self, event: Handle, stream: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuEventRecord(event, stream)) }
    }

    pub unsafe fn hold_for_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api, cuStreamWaitEvent(stream, event, 0)) }
    }

    /// Holds `stream` until the word at `address`, which must stay mapped, has reached `value`.
    pub unsafe fn hold_for_word(&self, stream: Handle, address: u64, value: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                self.api,
                cuStreamWaitValue32_v2(stream, address, value, CYCLIC_GREATER_OR_EQUAL)
            )
        }
    }
}
