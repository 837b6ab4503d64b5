//! The barriers of a block and of a grid.

use core::ptr;

use super::Failure;
use crate::abi;

#[inline(always)]
pub fn sync() {
    // SAFETY: safe code gives all threads of a block the same control flow.
    unsafe { abi::sync() }
}

/// Shares `each` bytes from every block, and gives all blocks the same failure if any had one.
///
/// # Safety
/// As for the `exchange` service.
#[inline(always)]
pub unsafe fn exchange(
    parts: *mut u8,
    each: usize,
    flags: u32,
    failure: u64,
) -> Result<(), Failure> {
    // SAFETY: the caller's promise.
    result(unsafe { abi::exchange(parts, each as u32, flags, failure) })
}

/// An array of which each block has filled its own part, or failed to.
pub struct Filled {
    pub first: *mut u8,
    /// The bytes in all, and in a whole part.
    pub len: usize,
    pub each: usize,
    /// Whether the `exchange` service can take it.
    pub quick: bool,
    pub failure: u64,
}

// SAFETY: only the unsafe `exchange` follows the pointer. A `Reply` holds one, and is both.
unsafe impl Send for Filled {}
// SAFETY: as above.
unsafe impl Sync for Filled {}

impl Filled {
    /// Shares the parts, as [`exchange`] does.
    ///
    /// # Safety
    /// As for that, or for the `exchange_any` service if it is not `quick`.
    #[inline(always)]
    pub unsafe fn exchange(&self, flags: u32) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.quick {
                return exchange(self.first, self.each, flags, self.failure);
            }
            core::hint::cold_path();
            result(abi::exchange_any(
                self.first,
                self.len as u64,
                self.each as u64,
                self.failure,
            ))
        }
    }
}

#[inline(always)]
fn result(code: u64) -> Result<(), Failure> {
    match code {
        0 => Ok(()),
        failure => Err(Failure(failure)),
    }
}

#[inline(always)]
pub fn code(result: Result<(), Failure>) -> u64 {
    result.err().map_or(0, |failure| failure.0)
}

#[inline(always)]
pub fn barrier(fence: bool, mine: Result<(), Failure>) -> Result<(), Failure> {
    let flags = if fence { abi::FENCE } else { 0 };
    // SAFETY: nothing is exchanged, and safe code gives all blocks the same control flow.
    unsafe { exchange(ptr::null_mut(), 0, flags, code(mine)) }
}
