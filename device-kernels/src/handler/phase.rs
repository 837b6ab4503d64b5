//! Which kind of code a thread of a block is running, and so who must agree with whom.

use core::sync::atomic::AtomicU8;

use crate::abi;
use crate::platform::workers;

/// Every block of a grid runs this code, and must compute the same values.
pub const REPLICATED: u8 = 1;
/// A loop's closure: each thread has work of its own.
pub const IN_LOOP: u8 = 2;
/// The steps that join the threads' values of a reduction, which all must compute alike.
pub const COMBINING: u8 = 4;
/// The handler has used a building block that takes most of the registers. It stays set.
pub const LARGE: u8 = 8;

/// One thread's flags. With none set, it is in the body of a block's handler.
///
/// It is a local variable, which the compiler replaces with constants unless a call hides it.
#[derive(Default)]
pub struct Phase {
    flags: Byte,
    /// Set once this thread has learnt in a loop that the request is to stop.
    pub stopped: Byte,
}

impl Phase {
    #[inline(always)]
    pub fn has(&self, flags: u8) -> bool {
        self.flags.get() & flags != 0
    }

    /// Sets `flag` until the matching [`Phase::leave`].
    #[inline(always)]
    pub fn enter(&self, flag: u8) {
        self.flags.set(self.flags.get() | flag);
    }

    #[inline(always)]
    pub fn leave(&self, flag: u8) {
        self.flags.set(self.flags.get() & !flag);
    }

    /// Whether this thread sends events and log lines for all that do the same work.
    #[inline(always)]
    pub fn speaks(&self) -> bool {
        (self.has(IN_LOOP) || workers::thread() == 0)
            // SAFETY: a phase exists only in a running handler.
            && (!self.has(REPLICATED) || unsafe { abi::rank() } == 0)
    }
}

/// A byte that `Sync` closures can capture. Only on the CPU can a second thread come by it.
#[derive(Default)]
pub struct Byte(AtomicU8);

impl Byte {
    #[inline(always)]
    pub fn get(&self) -> u8 {
        #[cfg(target_arch = "nvptx64")]
        // SAFETY: it is on the stack, which no other GPU thread can reach.
        return unsafe { *self.0.as_ptr() };
        #[cfg(not(target_arch = "nvptx64"))]
        self.0.load(core::sync::atomic::Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u8) {
        #[cfg(target_arch = "nvptx64")]
        // SAFETY: as in `get`.
        return unsafe { self.0.as_ptr().write(value) };
        #[cfg(not(target_arch = "nvptx64"))]
        self.0.store(value, core::sync::atomic::Ordering::Relaxed);
    }
}
