//! The platform on the host.

use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::OnceLock;
use std::time::Instant;

#[cfg(loom)]
pub(crate) use loom::thread_local;
#[cfg(not(loom))]
pub(crate) use std::thread_local;

/// Nanoseconds on a clock that all blocks share; never zero. It stands still in a model.
pub fn now_ns() -> u64 {
    static START: OnceLock<Instant> = OnceLock::new();
    if cfg!(loom) {
        1
    } else {
        START.get_or_init(Instant::now).elapsed().as_nanos() as u64 + 1
    }
}

/// Only the GPU has shared memory to tell apart.
pub unsafe fn in_shared(address: *mut u8) -> *mut u8 {
    address
}

pub unsafe fn aligned(address: *mut u8) -> *mut u8 {
    address
}

pub unsafe fn copy_alone(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller passes two ranges that are apart.
    unsafe { to.copy_from_nonoverlapping(from, len) }
}

pub fn opaque(value: u32) -> u32 {
    value
}

pub fn compare_exchange(word: &AtomicU32, expected: u32, new: u32) -> bool {
    word.compare_exchange(expected, new, Relaxed, Relaxed)
        .is_ok()
}

pub fn finish_writes(_: *const u8) {
    crate::wire::release();
}

pub fn keep_rolled() {}

pub fn fence_block() {}

pub fn relax() {
    #[cfg(loom)]
    loom::thread::yield_now();
    #[cfg(not(loom))]
    std::thread::yield_now();
}

pub use crate::wire::release as release_to_blocks;

thread_local! {
    /// Whether each block of the grid has a thread. Otherwise the leader does all ranks' work.
    pub static THREAD_PER_BLOCK: Cell<bool> = Cell::default();
}

/// Whether the grid's blocks run side by side.
pub fn has_grid() -> bool {
    THREAD_PER_BLOCK.with(Cell::get)
}

pub use has_grid as has_cluster;

/// The CPU has one serve loop for all runtimes.
pub fn has_remote_lanes() -> bool {
    true
}

/// The CPU reads weights where they are.
pub fn cache_bytes() -> u32 {
    0
}

pub mod cluster {
    use crate::wire::Launch;

    /// Where block `rank` has what this block has at `address`, in a cluster's emulated memory.
    pub fn in_block<T>(address: *const T, rank: u32) -> *const T {
        let (all, each) = (Launch::EMULATED_CLUSTER_BYTES, Launch::EMULATED_BLOCK_BYTES);
        address.map_addr(|at| at / all * all + rank as usize * each + at % each)
    }
}

/// What [`exit`] unwinds with.
pub struct Exit;

/// Goes back to where this thread entered the lease. Only a grid with a thread for each block does.
pub fn exit() -> ! {
    std::panic::resume_unwind(std::boxed::Box::new(Exit))
}

pub mod workers {
    pub const THREADS: usize = 1;

    pub fn thread() -> usize {
        0
    }

    pub fn first() -> bool {
        true
    }

    pub fn sync() {}

    pub fn any(vote: bool) -> bool {
        vote
    }

    pub fn wake() {}
}

pub mod warp {
    /// There are no other threads to swap with.
    pub fn swap(value: u32, _: u32) -> u32 {
        value
    }

    pub fn any(vote: bool) -> bool {
        vote
    }

    pub fn uniform(value: u32) -> u32 {
        value
    }

    pub fn sync() {}

    pub fn first(body: impl FnOnce()) {
        body();
    }

    pub fn by_first(test: impl FnOnce() -> bool) -> bool {
        test()
    }

    pub fn spread(count: u32, body: impl Fn(u32)) {
        (0..count).for_each(body);
    }

    pub struct Each<T>([T; 32]);

    impl<T> Each<T> {
        #[inline(always)]
        pub fn new(make: impl Fn(usize) -> T) -> Self {
            Self(core::array::from_fn(make))
        }

        #[inline(always)]
        pub fn word(&self, lane: usize, pick: impl Fn(&T) -> u32) -> u32 {
            pick(&self.0[lane])
        }

        #[inline(always)]
        pub fn all(&self, test: impl Fn(usize, &T) -> bool) -> bool {
            (0..32).all(|lane| test(lane, &self.0[lane]))
        }

        #[inline(always)]
        pub fn visit_with<U>(&self, other: &Each<U>, body: impl Fn(usize, &T, &U)) {
            self.visit(|lane, value| body(lane, value, &other.0[lane]));
        }

        #[inline(always)]
        pub fn map<U>(&self, make: impl Fn(usize, &T) -> U) -> Each<U> {
            Each::new(|lane| make(lane, &self.0[lane]))
        }

        #[inline(always)]
        pub fn visit(&self, body: impl Fn(usize, &T)) {
            (0..32).for_each(|lane| body(lane, &self.0[lane]));
        }
    }
}
