//! Device memory, and pinned host memory that the GPU can reach.

use std::ffi::c_uint;
use std::ptr;
use std::sync::atomic::AtomicU32;

use anyhow::Result;

use super::{Gpu, call};

const CU_MEMHOSTALLOC_DEVICEMAP: c_uint = 2;

/// Uninitialised memory on the GPU.
pub struct DeviceMemory {
    gpu: Gpu,
    address: u64,
}

impl DeviceMemory {
    /// Allocates at least `bytes` bytes.
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        gpu.bind()?;
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(gpu, cuMemAlloc_v2(&mut address, bytes.max(1)))? };
        let gpu = gpu.clone();
        Ok(Self { gpu, address })
    }

    /// The address for kernels and copies.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        let _ = self.gpu.bind();
        // SAFETY: `new` allocated it.
        let _ = unsafe { call!(self.gpu, cuMemFree_v2(self.address)) };
    }
}

/// Zeroed, pinned host memory that is mapped into the GPU's address space.
pub struct MappedMemory {
    gpu: Gpu,
    host: *mut u8,
    address: u64,
    bytes: usize,
}

// SAFETY: it owns its allocation, and safe code reaches that only through atomics.
unsafe impl Send for MappedMemory {}
// SAFETY: as above.
unsafe impl Sync for MappedMemory {}

impl MappedMemory {
    /// Allocates at least `bytes` bytes, in whole pages so that nothing else shares a line.
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        gpu.bind()?;
        let bytes = bytes.max(1).next_multiple_of(4096);
        let mut host = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe {
            call!(
                gpu,
                cuMemHostAlloc(&mut host, bytes, CU_MEMHOSTALLOC_DEVICEMAP)
            )?
        };
        let mut memory = Self {
            gpu: gpu.clone(),
            host: host.cast(),
            address: 0,
            bytes,
        };
        // SAFETY: `host` is a fresh, mapped allocation of `bytes` bytes.
        unsafe {
            memory.host.write_bytes(0, bytes);
            call!(
                gpu,
                cuMemHostGetDevicePointer_v2(&mut memory.address, host, 0)
            )?;
        }
        Ok(memory)
    }

    /// The address for kernels.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The address for the host and for copies.
    pub fn host(&self) -> *mut u8 {
        self.host
    }

    /// All of it, as words.
    #[inline]
    pub fn words(&self) -> &[AtomicU32] {
        // SAFETY: the allocation is aligned, initialised and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.host.cast(), self.bytes / 4) }
    }

    /// Copies `data` in, `offset` bytes from the start.
    ///
    /// # Safety
    /// Nothing else, the GPU included, uses that range meanwhile.
    #[inline]
    pub unsafe fn write(&self, offset: usize, data: &[u8]) {
        let to = self.range(offset, data.len());
        // SAFETY: the range is in bounds, and the caller has it to itself.
        unsafe { ptr::copy_nonoverlapping(data.as_ptr(), to, data.len()) };
    }

    /// Fills `data` from `offset` bytes after the start.
    ///
    /// # Safety
    /// Nothing else, the GPU included, writes that range meanwhile.
    #[inline]
    pub unsafe fn read(&self, offset: usize, data: &mut [u8]) {
        let from = self.range(offset, data.len());
        // SAFETY: the range is in bounds, and nobody writes it.
        unsafe { ptr::copy_nonoverlapping(from, data.as_mut_ptr(), data.len()) };
    }

    #[inline]
    fn range(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset);
        self.host.wrapping_add(offset)
    }
}

impl Drop for MappedMemory {
    fn drop(&mut self) {
        let _ = self.gpu.bind();
        // SAFETY: `new` allocated it.
        let _ = unsafe { call!(self.gpu, cuMemFreeHost(self.host.cast())) };
    }
}
