//! The platform on the GPU.

use core::arch::asm;

/// Reads a special register that never changes.
macro_rules! register {
    ($name:literal) => {{
        let value: u32;
        // SAFETY: it only reads a register.
        unsafe { asm!(concat!("mov.u32 {}, %", $name, ";"), out(reg32) value, options(pure, nomem, nostack)) };
        value
    }};
}

/// Instructions without operands.
macro_rules! instructions {
    ($($(#[$doc:meta])* $name:ident = $text:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() {
            // SAFETY: each only orders or delays threads, or is a directive.
            unsafe { asm!($text, options(nostack)) };
        }
    )*};
}

instructions! {
    /// At the top of a loop's body: keeps the driver's compiler from unrolling it.
    keep_rolled = ".pragma \"nounroll\";";
    /// Orders this thread's earlier accesses before its later ones, within the block.
    fence_block = "fence.acq_rel.cta;";
    /// Leaves the SM to other warps for a moment.
    relax = "nanosleep.u32 100;";
    /// Orders this thread's earlier accesses before its later writes, for the GPU's other blocks.
    release_to_blocks = "fence.acq_rel.gpu;";
}

/// Nanoseconds on a clock that all blocks share.
#[inline(always)]
pub fn now_ns() -> u64 {
    let now: u64;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) now, options(nostack)) };
    now
}

/// Cycles on this SM's clock.
#[inline(always)]
pub fn cycles() -> u32 {
    let now: u32;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov.u32 {}, %clock;", out(reg32) now, options(nostack)) };
    now
}

/// `value`, hidden from the compiler.
#[inline(always)]
pub fn opaque(value: u32) -> u32 {
    let hidden: u32;
    // SAFETY: it only copies a register.
    unsafe { asm!("mov.u32 {}, {};", out(reg32) hidden, in(reg32) value, options(nomem, nostack)) };
    hidden
}

/// Tells whether `word`, which is in the block state, was `expected` and is now `new`. It acquires within
/// the block, where Rust's own would do so for the whole system.
#[inline(always)]
pub fn compare_exchange(word: &core::sync::atomic::AtomicU32, expected: u32, new: u32) -> bool {
    let old: u32;
    // SAFETY: the word is in shared memory.
    unsafe {
        asm!(
            "{{ .reg .u64 at; cvta.to.shared.u64 at, {}; atom.acquire.cta.shared.cas.b32 {}, [at], {}, {}; }}",
            in(reg64) word.as_ptr(), out(reg32) old, in(reg32) expected, in(reg32) new, options(nostack),
        );
    }
    old == expected
}

/// Ends this thread. Unlike a trap, that leaves CUDA usable.
#[inline(always)]
pub fn exit() -> ! {
    // SAFETY: the callers have left every barrier that they belong to.
    unsafe { asm!("exit;", options(noreturn)) }
}

#[allow(improper_ctypes)]
unsafe extern "C" {
    #[link_name = "llvm.nvvm.isspacep.shared"]
    fn is_shared(address: *const u8) -> bool;
}

/// Orders this thread's writes before the reply, unless `address` is in shared memory, which the host
/// never writes.
#[inline(always)]
pub fn finish_writes(address: *const u8) {
    // SAFETY: the test only looks at the address, and a fence has no operands.
    unsafe {
        if !is_shared(address) {
            asm!("fence.acq_rel.sys;", options(nostack));
        }
    }
}

/// Copies `len` bytes on one thread, where the compiler would move one byte at a time.
///
/// # Safety
/// The ranges are apart, and `to` is from the `output` service.
#[inline(always)]
pub unsafe fn copy_alone(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise. In shared memory both inputs and outputs have more of the block state
    // behind them, and an output's staging has room to spare, so the last step can be whole.
    unsafe {
        if !(is_shared(from) & is_shared(to) & from.addr().is_multiple_of(16)) {
            core::hint::cold_path();
            return to.copy_from_nonoverlapping(from, len);
        }
        let mut done = 0;
        while done < len as u32 {
            asm!(
                "{{ .reg .b64 from, to, w<12>;",
                "cvta.to.shared.u64 from, {}; cvta.to.shared.u64 to, {};",
                "ld.shared.v2.b64 {{w0, w1}}, [from]; ld.shared.v2.b64 {{w2, w3}}, [from + 16];",
                "ld.shared.v2.b64 {{w4, w5}}, [from + 32]; ld.shared.v2.b64 {{w6, w7}}, [from + 48];",
                "ld.shared.v2.b64 {{w8, w9}}, [from + 64]; ld.shared.v2.b64 {{w10, w11}}, [from + 80];",
                "st.shared.v2.b64 [to], {{w0, w1}}; st.shared.v2.b64 [to + 16], {{w2, w3}};",
                "st.shared.v2.b64 [to + 32], {{w4, w5}}; st.shared.v2.b64 [to + 48], {{w6, w7}};",
                "st.shared.v2.b64 [to + 64], {{w8, w9}}; st.shared.v2.b64 [to + 80], {{w10, w11}}; }}",
                in(reg64) from.add(done as usize), in(reg64) to.add(done as usize), options(nostack),
            );
            done = opaque(done + 96);
        }
    }
}

/// Shows the compiler that `address` is aligned to 16, so that it uses wide accesses.
#[inline(always)]
pub unsafe fn aligned(address: *mut u8) -> *mut u8 {
    // SAFETY: the caller's promise.
    unsafe { hint(address.addr().is_multiple_of(16)) };
    address
}

/// LLVM drops a hint whose condition has no other use, so a comment takes it too.
#[inline(always)]
unsafe fn hint(fact: bool) {
    // SAFETY: the caller promises the fact.
    unsafe {
        asm!("// {}", in(reg32) u32::from(fact), options(nomem, nostack));
        core::hint::assert_unchecked(fact);
    }
}

/// Tells the compiler that `address` is in shared memory, which spares it generic accesses.
///
/// # Safety
/// It is aligned to 16, and in the block state or the scratch, and so at least 16 bytes into shared memory.
#[inline(always)]
pub unsafe fn in_shared(address: *mut u8) -> *mut u8 {
    let before: *mut u8;
    // SAFETY: the caller's promise. LLVM applies the hint only to offsets from the address that it
    // is about, so that is a step back, which is still inside the shared window.
    unsafe {
        asm!("sub.u64 {}, {}, 16;", out(reg64) before, in(reg64) address, options(pure, nomem, nostack));
        hint(is_shared(aligned(before)));
    }
    before.wrapping_add(16)
}

/// `address`, which is in shared memory, as `ld.shared` takes it.
#[inline(always)]
pub fn shared_offset(address: *const u8) -> u32 {
    let offset: u64;
    // SAFETY: it only converts an address.
    unsafe {
        asm!("cvta.to.shared.u64 {}, {};", out(reg64) offset, in(reg64) address, options(pure, nomem, nostack))
    };
    offset as u32
}

/// Whether the runtime has a grid. The runtime puts a constant in the register's place, so
/// without one the driver's compiler drops the grid's code.
#[inline(always)]
pub fn has_grid() -> bool {
    let value: u32;
    // SAFETY: it only sets a register.
    unsafe {
        asm!("mov.u32 {}, %warpmail_has_grid;", out(reg32) value, options(pure, nomem, nostack))
    };
    value != 0
}

/// The same for whether any lane may be remote.
#[inline(always)]
pub fn has_remote_lanes() -> bool {
    let value: u32;
    // SAFETY: it only sets a register.
    unsafe {
        asm!("mov.u32 {}, %warpmail_has_remote_lanes;", out(reg32) value, options(pure, nomem, nostack))
    };
    value != 0
}

/// The same for whether the grid may be launched as a cluster.
#[inline(always)]
pub fn has_cluster() -> bool {
    let value: u32;
    // SAFETY: it only sets a register.
    unsafe {
        asm!("mov.u32 {}, %warpmail_has_cluster;", out(reg32) value, options(pure, nomem, nostack))
    };
    value != 0
}

/// The same for the shared memory that a block has for weights.
#[inline(always)]
pub fn cache_bytes() -> u32 {
    let bytes: u32;
    // SAFETY: it only sets a register.
    unsafe {
        asm!("mov.u32 {}, %warpmail_cache_bytes;", out(reg32) bytes, options(pure, nomem, nostack))
    };
    bytes
}

/// The runtime replaces the placeholders here, with harmless instructions on a GPU without clusters.
pub mod cluster {
    use super::asm;

    /// Where block `rank` of the cluster has what this block has at `address`, in shared memory.
    #[inline(always)]
    pub fn in_block<T>(address: *const T, rank: u32) -> *const T {
        let theirs;
        // SAFETY: it only works out an address.
        unsafe {
            asm!("warpmail.map {}, {}, {};", out(reg64) theirs, in(reg64) address, in(reg32) rank, options(pure, nomem, nostack))
        };
        theirs
    }

    instructions! {
        /// Waits until every thread of the cluster is here or has exited, and orders their accesses.
        sync = "warpmail.arrive; warpmail.wait;";
    }
}

/// The index of this block.
#[inline(always)]
pub fn block_index() -> u32 {
    register!("ctaid.x")
}

/// Whether this thread is in the half of the block that polls.
#[inline(always)]
pub fn polls() -> bool {
    register!("tid.y") != 0
}

// The serve loop's part of shared memory is dynamic, which leaves all 48 KiB of static shared memory
// to C++ programs. It has 128 bytes, whose first word the guards of the stack use, and then the block state.
#[cfg(warpmail_serve)]
core::arch::global_asm!(".extern .shared .align 128 .b8 warpmail_shared[];");

/// The address that is `offset` bytes into the block's dynamic shared memory.
#[cfg(warpmail_serve)]
#[inline(always)]
pub fn shared_address(offset: usize) -> *mut u8 {
    let address: *mut u8;
    // SAFETY: it only takes the address of the variable declared above.
    unsafe {
        asm!("cvta.shared.u64 {}, warpmail_shared;", out(reg64) address, options(pure, nomem, nostack))
    };
    address.wrapping_add(offset)
}

pub mod workers {
    use super::asm;

    pub const THREADS: usize = crate::wire::BLOCK_THREADS;

    #[inline(always)]
    pub fn thread() -> usize {
        let thread = register!("tid.x") as usize;
        // SAFETY: every kernel of the serve loop is launched at most this wide.
        unsafe { core::hint::assert_unchecked(thread < THREADS) };
        thread
    }

    /// Whether this is thread 0. Were the compiler to match two such tests, it would copy the
    /// barrier between them into both branches.
    #[inline(always)]
    pub fn first() -> bool {
        super::opaque(thread() as u32) == 0
    }

    instructions! {
        sync = "barrier.sync 15, 256;";
        /// Sleeps until one polling warp calls [`wake`]. The barrier counts the workers and a warp.
        await_job = "barrier.sync 14, 288;";
        /// Called by a whole polling warp that holds the lane's claim, so by one for each job.
        wake = "barrier.arrive 14, 288;";
    }

    /// A barrier that tells every thread whether any passed `true`. Threads may reach it from
    /// different places, but a warp that does so runs the instructions of only one place, so its
    /// other threads may not get the result.
    #[inline(always)]
    pub fn any(vote: bool) -> bool {
        let result: u32;
        // SAFETY: all workers run the serve loop in step.
        unsafe {
            asm!(
                "{{ .reg .pred vote; setp.ne.u32 vote, {}, 0; barrier.red.or.pred vote, 13, 256, vote; selp.u32 {}, 1, 0, vote; }}",
                in(reg32) u32::from(vote), out(reg32) result, options(nostack),
            );
        }
        result != 0
    }

    /// Like [`any`], but right for a warp that comes from two places too, since ptxas keeps the
    /// result of a warp's own vote. Reading a flag instead would cost three times as much.
    #[inline(always)]
    pub fn any_from_anywhere(vote: bool) -> bool {
        let in_warp: u32;
        // SAFETY: every thread of the warp calls this, from some place.
        unsafe {
            asm!(
                "{{ .reg .pred vote; setp.ne.u32 vote, {}, 0; vote.sync.any.pred vote, vote, 0xffffffff; selp.u32 {}, 1, 0, vote; }}",
                in(reg32) u32::from(vote), out(reg32) in_warp, options(nostack),
            );
        }
        any(vote) | (in_warp != 0)
    }
}

pub mod warp {
    // Intrinsics rather than `asm!`, which the compiler does not treat as convergent.
    #[allow(improper_ctypes)]
    unsafe extern "C" {
        #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
        fn shuffle(mask: u32, value: u32, lane: u32, clamp: u32) -> u32;
        #[link_name = "llvm.nvvm.shfl.sync.bfly.i32"]
        fn butterfly(mask: u32, value: u32, bits: u32, clamp: u32) -> u32;
        #[link_name = "llvm.nvvm.bar.warp.sync"]
        fn meet(mask: u32);
        #[link_name = "llvm.nvvm.vote.all.sync"]
        fn vote_all(mask: u32, vote: bool) -> bool;
        #[link_name = "llvm.nvvm.vote.ballot.sync"]
        fn ballot(mask: u32, vote: bool) -> u32;
    }

    /// Whether any thread passes `true`. The compiler can tell that all get one answer.
    #[inline(always)]
    pub fn any(vote: bool) -> bool {
        votes(vote) != 0
    }

    /// A bit for each thread that passes `true`.
    #[inline(always)]
    pub fn votes(vote: bool) -> u32 {
        // SAFETY: the whole warp calls this together.
        unsafe { ballot(!0, vote) }
    }

    #[inline(always)]
    fn lane() -> usize {
        super::workers::thread() % 32
    }

    /// `value` of the thread whose index differs from this one's in `bits`.
    #[inline(always)]
    pub fn swap(value: u32, bits: u32) -> u32 {
        // SAFETY: the whole warp calls this together.
        unsafe { butterfly(!0, value, bits, 31) }
    }

    /// Thread 0's `value`.
    #[inline(always)]
    pub fn uniform(value: u32) -> u32 {
        Each(value).word(0, |word| *word)
    }

    /// Waits for the warp's threads that have not exited, and orders their accesses.
    #[inline(always)]
    pub fn sync() {
        // SAFETY: the whole warp calls this together.
        unsafe { meet(!0) }
    }

    /// Runs `body` on thread 0, while the others wait.
    #[inline(always)]
    pub fn first(body: impl FnOnce()) {
        if super::opaque(lane() as u32) == 0 {
            body();
        }
        sync();
    }

    /// Runs `test` on thread 0, and gives all its answer.
    #[inline(always)]
    pub fn by_first(test: impl FnOnce() -> bool) -> bool {
        let refused = super::opaque(lane() as u32) == 0 && !test();
        Each(refused).all(|_, refused| !refused)
    }

    /// Calls `body` with each index below `count`, spread over the warp.
    #[inline(always)]
    pub fn spread(count: u32, body: impl Fn(u32)) {
        let mut index = lane() as u32;
        while index < count {
            super::keep_rolled();
            body(index);
            index = super::opaque(index + 32);
        }
    }

    /// One value for each thread of a warp.
    pub struct Each<T>(T);

    impl<T> Each<T> {
        #[inline(always)]
        pub fn new(make: impl Fn(usize) -> T) -> Self {
            Self(make(lane()))
        }

        #[inline(always)]
        pub fn word(&self, lane: usize, pick: impl Fn(&T) -> u32) -> u32 {
            // SAFETY: the whole warp calls this together.
            unsafe { shuffle(!0, pick(&self.0), lane as u32, 31) }
        }

        #[inline(always)]
        pub fn all(&self, test: impl Fn(usize, &T) -> bool) -> bool {
            // SAFETY: the whole warp calls this together.
            unsafe { vote_all(!0, test(lane(), &self.0)) }
        }

        #[inline(always)]
        pub fn map<U>(&self, make: impl Fn(usize, &T) -> U) -> Each<U> {
            Each(make(lane(), &self.0))
        }

        #[inline(always)]
        pub fn visit(&self, body: impl Fn(usize, &T)) {
            body(lane(), &self.0);
        }

        #[inline(always)]
        pub fn visit_with<U>(&self, other: &Each<U>, body: impl Fn(usize, &T, &U)) {
            body(lane(), &self.0, &other.0);
        }
    }
}
