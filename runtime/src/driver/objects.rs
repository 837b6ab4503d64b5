//! Arrays, and memory that the driver did not allocate for this crate. Dropping either kind of
//! object waits for every kernel in the context.

use std::ffi::{c_uint, c_void};
use std::sync::Arc;

use super::Context;
use super::api::{Handle, call};
use super::context::{Object, object};
use crate::error::Result;

pub const PORTABLE_AND_MAPPED: c_uint = 1 | 2;

pub struct Array(Object);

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
        Ok(Self(object!(context, handle, cuArrayDestroy)))
    }

    pub fn handle(&self) -> u64 {
        self.0.handle.0.expose_provenance() as u64
    }
}

/// Keeps host memory pinned and mapped.
pub struct Registration(Object);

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
        Ok(Self(object!(context, Handle(start), cuMemHostUnregister)))
    }

    pub fn device(&self) -> Result<u64> {
        let (_entered, host) = (self.0.context.enter()?, self.0.handle.0);
        // SAFETY: the memory is mapped.
        unsafe { self.0.context.mapped_address(host) }
    }
}

impl Context {
    /// The device's address of mapped memory, which may differ from the `host`'s.
    pub unsafe fn mapped_address(&self, host: *mut c_void) -> Result<u64> {
        let (api, mut address) = (self.api, 0);
        // SAFETY: the caller has mapped it and made the context current, and it writes one address.
        unsafe { call!(api, cuMemHostGetDevicePointer_v2(&mut address, host, 0)) }?;
        Ok(address)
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
        unsafe { self.api.idle(Handle::NULL) }
    }
}
