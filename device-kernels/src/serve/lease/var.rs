//! A plain value in the block state.

use core::cell::UnsafeCell;

/// A value that threads of a block hand to each other across a barrier or the claim.
#[repr(transparent)]
pub struct Var<T>(UnsafeCell<T>);

impl<T> Var<T> {
    #[inline(always)]
    pub fn ptr(&self) -> *mut T {
        self.0.get()
    }

    #[inline(always)]
    pub fn get(&self) -> T
    where
        T: Copy,
    {
        // SAFETY: the serve loop puts a barrier between a write and any other thread's read.
        unsafe { *self.ptr() }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: as in `get`.
        unsafe { self.ptr().write(value) }
    }
}
