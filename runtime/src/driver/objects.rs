//! Arrays, and memory that the driver did not allocate for this crate. Dropping either kind of
//! object waits for every kernel in the context.

use std::ffi::{c_uint, c_void};
use std::sync::Arc;

use super::Context;
use super::api::{Handle, call};
use crate::error::Result;

const PORTABLE_AND_MAPPED: c_uint = 1 | 2;

pub struct Array {
    context: Arc<Context>,
    handle: Handle,
}

impl Array {
    pub fn new(
        context: &Arc<Context>,
        width: usize,
        height: usize,
        (format, channels): (u32, u32),
    ) -> Result<Self> {
        /// A `CUDA_ARRAY_DESCRIPTOR`.
        #[repr(C)]
        struct Descriptor(usize, usize, c_uint, c_uint);

        let (_entered, mut handle) = (context.enter()?, Handle::NULL);
        let descriptor = Descriptor(width, height, format, channels);
        // SAFETY: it reads the descriptor and writes one handle.
        unsafe {
            call!(
                context.api,
                cuArrayCreate_v2(&mut handle, (&raw const descriptor).cast())
            )
        }
        .map_err(|error| {
            let message = format!(
                "could not make a CUDA array of {width} x {height}: try a smaller one: {error}"
            );
            error.clone().recast(error.kind(), message)
        })?;
        Ok(Self {
            context: context.clone(),
            handle,
        })
    }

    pub fn handle(&self) -> u64 {
        self.handle.0.expose_provenance() as u64
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        // SAFETY: its owner drops it only when the device has finished with it.
        self.context
            .release(|api| unsafe { call!(api, cuArrayDestroy(self.handle)) });
    }
}

/// Keeps host memory pinned and mapped.
pub struct Registration {
    context: Arc<Context>,
    start: Handle,
}

impl Registration {
    /// # Safety
    /// The range is writable memory that outlives the registration.
    pub unsafe fn new(context: &Arc<Context>, start: *mut c_void, bytes: usize) -> Result<Self> {
        let _entered = context.enter()?;
        // SAFETY: the caller's promise.
        unsafe { call!(context.api, cuMemHostRegister_v2(start, bytes, PORTABLE_AND_MAPPED)) }.map_err(|error| {
            let message = format!(
                "could not pin {bytes} bytes where they are: check that they are not pinned already, or copy them to a mapped buffer: {error}"
            );
            error.clone().recast(error.kind(), message)
        })?;
        Ok(Self {
            context: context.clone(),
            start: Handle(start),
        })
    }

    pub fn device(&self) -> Result<u64> {
        let (_entered, mut address) = (self.context.enter()?, 0);
        // SAFETY: the memory is mapped, and it writes one address.
        unsafe {
            call!(
                self.context.api,
                cuMemHostGetDevicePointer_v2(&mut address, self.start.0, 0)
            )
        }?;
        Ok(address)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: its owner drops it only when the device has finished with the memory.
        self.context
            .release(|api| unsafe { call!(api, cuMemHostUnregister(self.start.0)) });
    }
}

/// The context must be current.
#[cfg(feature = "cust")]
impl Context {
    /// The device's address of the memory at a unified `address`, if this context owns it.
    pub fn device_address(&self, address: u64) -> Result<Option<u64>> {
        const CONTEXT: c_uint = 1;
        const DEVICE_POINTER: c_uint = 3;
        let (mut owner, mut device) = (Handle::NULL, 0_u64);
        // SAFETY: those attributes are a handle and an address.
        unsafe {
            call!(
                self.api,
                cuPointerGetAttribute((&raw mut owner).cast(), CONTEXT, address)
            )?;
            // Memory from a stream-ordered pool has no context, and an address only where it is mapped.
            if owner != self.handle && owner != Handle::NULL {
                return Ok(None);
            }
            call!(
                self.api,
                cuPointerGetAttribute((&raw mut device).cast(), DEVICE_POINTER, address)
            )?;
        }
        Ok(Some(device))
    }

    pub fn default_stream_idle(&self) -> Result<bool> {
        // SAFETY: the null stream always exists.
        match unsafe { call!(self.api, cuStreamQuery(Handle::NULL)) } {
            Err(error) if error.driver_code() == Some(super::api::NOT_READY) => Ok(false),
            result => result.map(|()| true),
        }
    }
}
