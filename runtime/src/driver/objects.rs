//! Arrays, and host memory that is pinned in one piece. Dropping any of these objects waits for
//! every kernel in the context.

use std::ffi::{c_uint, c_void};
use std::sync::Arc;

use super::Context;
use super::api::{Handle, call};
use super::context::{Object, object};
use super::long_call::LongCall;
use crate::error::Result;

const PORTABLE_AND_MAPPED: c_uint = 1 | 2;
const WRITE_COMBINED: c_uint = 4;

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
        Ok(Self(object!(context, handle, cuArrayDestroy, waits: true)))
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
        let (_entered, _long) = (context.enter()?, LongCall::pinning(bytes));
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                context.api,
                cuMemHostRegister_v2(start, bytes, PORTABLE_AND_MAPPED)
            )
        }?;
        Ok(Self(
            object!(context, Handle(start), cuMemHostUnregister, waits: true),
        ))
    }

    pub fn device(&self) -> Result<u64> {
        mapped_address(&self.0)
    }
}

/// Write-combined memory, which only the driver can allocate. A reset of the device unmaps it.
pub struct WriteCombined(Object);

impl WriteCombined {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let (_entered, _long) = (context.enter()?, LongCall::pinning(bytes));
        let (mut host, flags) = (Handle::NULL, PORTABLE_AND_MAPPED | WRITE_COMBINED);
        // SAFETY: it writes one pointer.
        unsafe { call!(context.api, cuMemHostAlloc(&mut host, bytes, flags)) }?;
        Ok(Self(object!(context, host, cuMemFreeHost, waits: true)))
    }

    pub fn host(&self) -> *mut u8 {
        self.0.handle.0.cast()
    }

    pub fn device(&self) -> Result<u64> {
        mapped_address(&self.0)
    }
}

/// The device's address of mapped `memory`, whose handle is the host's. The two may differ.
fn mapped_address(memory: &Object) -> Result<u64> {
    let (api, host, mut address) = (memory.context.api, memory.handle.0, 0);
    let _entered = memory.context.enter()?;
    // SAFETY: the memory is mapped, and it writes one address.
    unsafe { call!(api, cuMemHostGetDevicePointer_v2(&mut address, host, 0)) }?;
    Ok(address)
}

/// The context must be current.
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

    /// The bytes from a unified `address` to the end of its allocation, or of the range reserved for that.
    pub fn bytes_after(&self, address: u64) -> Result<u64> {
        const RANGE_START_ADDR: c_uint = 11;
        const RANGE_SIZE: c_uint = 12;
        let [start, size] = [RANGE_START_ADDR, RANGE_SIZE].map(|attribute| {
            let mut value = 0_u64;
            // SAFETY: those attributes are an address and a size.
            unsafe {
                call!(
                    self.api,
                    cuPointerGetAttribute((&raw mut value).cast(), attribute, address)
                )
            }
            .map(|()| value)
        });
        Ok(start?.saturating_add(size?).saturating_sub(address))
    }

    #[cfg(feature = "cust")]
    pub fn default_stream_idle(&self) -> Result<bool> {
        self.check()?;
        // SAFETY: the null stream always exists.
        unsafe { self.api.idle(Handle::NULL) }
    }
}
