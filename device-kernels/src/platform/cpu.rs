//! The platform on the host.

use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::OnceLock;
use std::time::Instant;

use crate::serve::BlockState;
use crate::serve::entry::cpu::HostBlock;
#[cfg(not(loom))]
use crate::wire::Words;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("warpmail supports x86-64 and aarch64 hosts");

/// Inline assembly, because the compiler may split or repeat a plain access.
#[cfg(not(loom))]
#[inline(always)]
pub unsafe fn load16(from: *const Words) -> Words {
    // SAFETY: the caller passes a valid, aligned address, and both types are 16 plain bytes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            let value: core::arch::x86_64::__m128i;
            core::arch::asm!("movdqa {}, [{}]", out(xmm_reg) value, in(reg) from, options(readonly, nostack, preserves_flags));
            core::mem::transmute::<core::arch::x86_64::__m128i, Words>(value)
        }
        #[cfg(target_arch = "aarch64")]
        {
            let (low, high): (u64, u64);
            core::arch::asm!("ldp {}, {}, [{}]", out(reg) low, out(reg) high, in(reg) from, options(readonly, nostack, preserves_flags));
            core::mem::transmute::<[u64; 2], Words>([low, high])
        }
    }
}

#[cfg(not(loom))]
#[inline(always)]
pub unsafe fn store16(to: *mut Words, value: Words) {
    // SAFETY: as in `load16`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            let value = core::mem::transmute::<Words, core::arch::x86_64::__m128i>(value);
            core::arch::asm!("movdqa [{}], {}", in(reg) to, in(xmm_reg) value, options(nostack, preserves_flags));
        }
        #[cfg(target_arch = "aarch64")]
        {
            let [low, high] = core::mem::transmute::<Words, [u64; 2]>(value);
            core::arch::asm!("stp {}, {}, [{}]", in(reg) low, in(reg) high, in(reg) to, options(nostack, preserves_flags));
        }
    }
}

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

pub fn keep_rolled() {}

pub fn fence_block() {}

pub fn relax() {
    #[cfg(loom)]
    loom::thread::yield_now();
    #[cfg(not(loom))]
    std::thread::yield_now();
}

/// A thread keeps its core from one lease to the next.
pub fn invite_successor() {}

std::thread_local! {
    /// The block that this thread is standing in for, if any.
    pub static CURRENT: Cell<*const HostBlock> = const { Cell::new(core::ptr::null()) };
}

/// # Safety
/// This thread is inside a method of [`HostBlock`], as is true of the three functions below.
unsafe fn current() -> &'static HostBlock {
    // SAFETY: those methods point `CURRENT` at themselves while they run.
    unsafe { &*CURRENT.get() }
}

pub unsafe fn block() -> &'static BlockState {
    // SAFETY: the caller's promise.
    unsafe { current() }.block()
}

pub fn scratch() -> *mut u8 {
    // SAFETY: only services call this.
    unsafe { current() }.scratch()
}

pub unsafe fn run_thread(op: u32, input: *const u8, len: u32, output: *mut u8) -> u64 {
    // SAFETY: the caller keeps the contract of `abi::Run`.
    unsafe { current().run(false, op, input, len, output) }
}

pub use run_thread as run_inlined;

pub unsafe fn run_block(op: u32, input: *const u8, len: u32, output: *mut u8) -> u64 {
    // SAFETY: the caller keeps the contract of `abi::Run`.
    unsafe { current().run(true, op, input, len, output) }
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
            self.0
                .iter()
                .enumerate()
                .all(|(lane, value)| test(lane, value))
        }

        #[inline(always)]
        pub fn visit_with<U>(&self, other: &Each<U>, body: impl Fn(usize, &T, &U)) {
            self.visit(|lane, value| body(lane, value, &other.0[lane]));
        }

        #[inline(always)]
        pub fn visit(&self, body: impl Fn(usize, &T)) {
            self.0
                .iter()
                .enumerate()
                .for_each(|(lane, value)| body(lane, value));
        }
    }
}
