//! The serve loop on a host thread, which takes the scouts', the control warp's and the workers' turns.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{time::Duration, vec::Vec};

use crate::abi::Native;
use crate::platform::{Exit, THREAD_PER_BLOCK, now_ns, relax};
use crate::serve::execute::leave::finish;
use crate::serve::execute::program::cpu::install_panic_hook;
use crate::serve::execute::workers::Worker;
use crate::serve::grid::members;
use crate::serve::lease::block::BlockState;
use crate::serve::lease::hand_over as lease;
use crate::serve::lease::orders::refresh;
use crate::serve::poll::control::ControlWarp;
use crate::serve::poll::follower;
use crate::serve::poll::scout::{PollResult, Scout};
use crate::wire::{COPY_CELLS, Launch, NARROW_CELLS};

/// How long an idle block yields before it starts to sleep.
const YIELD_NS: u64 = 200_000;
const NAP: Duration = Duration::from_micros(50);

/// Zeroed memory with the alignment of a [`BlockState`].
#[derive(Clone)]
#[repr(align(128))]
struct AlignedBytes(#[expect(dead_code, reason = "it is reached through pointers")] [u8; 128]);

/// Stands in for one thread block.
#[derive(Default)]
pub struct HostBlock {
    /// The block's state, scratch and shard, as in shared memory.
    memory: Vec<AlignedBytes>,
}

impl HostBlock {
    /// Initialises the state of block `index`, and tells whether the initialiser returned.
    ///
    /// # Safety
    /// The states of `launch` are live, zeroed memory that suits `native`.
    pub unsafe fn prepare(native: Native, launch: &Launch, index: u32) -> bool {
        if !cfg!(loom) && !std::thread::panicking() {
            install_panic_hook();
        }
        // SAFETY: the caller's promise.
        catch_unwind(|| unsafe { (native.init)(launch.state(index)) }).is_ok()
    }

    /// Serves one lease as block `index`. Without a `thread_per_block`, the grid's leader does all
    /// its work.
    ///
    /// # Safety
    /// `launch` describes live memory that suits `native`, and whose states have been prepared. All
    /// blocks of a lease get the same other arguments.
    pub unsafe fn serve(
        &mut self,
        native: Native,
        launch: &Launch,
        index: u32,
        thread_per_block: bool,
    ) {
        let bytes = size_of::<BlockState>() + (launch.sizes.scratch + launch.sizes.shard) as usize;
        self.memory.resize(bytes / 128 + 1, AlignedBytes([0; 128]));
        let address = self.memory.as_mut_ptr().expose_provenance();
        // SAFETY: the memory is long enough, and any bytes are a valid block state.
        let block = unsafe { &*core::ptr::with_exposed_provenance::<BlockState>(address) };
        block.native.set(MaybeUninit::new(native));
        THREAD_PER_BLOCK.with(|flag| flag.set(thread_per_block));
        lease::wipe_staging(block, launch);
        // SAFETY: the caller's promise.
        unsafe { lease::set_up(block, launch, index) };
        let follower = index >= launch.lanes;
        if !(if follower {
            members::join(block)
        } else {
            lease::arrive(block)
        }) {
            return;
        }
        let worker = Worker::new(block);
        let started = until_exit(|| Worker::start(block));
        if follower {
            until_exit(|| {
                if !started {
                    return;
                }
                loop {
                    follower::await_job(block);
                    worker.work(block);
                }
            });
            return;
        }
        // A leader that exits after a panic still has to wait for the order to leave.
        while !until_exit(|| poll(block, &worker)) {}
        finish(block);
    }
}

/// Tells whether `body` returned, rather than exited.
fn until_exit(body: impl FnOnce()) -> bool {
    match catch_unwind(AssertUnwindSafe(body)) {
        Err(cause) if !cause.is::<Exit>() => resume_unwind(cause),
        result => result.is_ok(),
    }
}

/// Serves a lane until the order to leave.
fn poll(block: &BlockState, worker: &Worker) {
    let copies = block.info().launch.copies as usize;
    let (mut control, mut copy, mut idle_since) = (ControlWarp::NEW, 0, None);
    loop {
        lease::publish_held_up(block, false);
        let (mut turn, cursor) = (PollResult::Nothing, block.claim.cursor());
        if copies > 0 {
            copy = (copy + 1) % copies;
            // The control warp's turn may be long past, so its orders are read again first.
            refresh(block);
            let mut scout = Scout::new(block, copy);
            turn = match block.polling.width.load(Relaxed) {
                width if width as usize <= NARROW_CELLS => scout.look::<1>(block, width),
                width => scout.look::<{ COPY_CELLS.div_ceil(32) }>(block, width),
            };
        }
        if turn == PollResult::Nothing {
            turn = control.turn(block);
        }
        match turn {
            PollResult::Posted | PollResult::Left if !worker.work(block) => return,
            PollResult::Nothing
                if now_ns().saturating_sub(*idle_since.get_or_insert_with(now_ns)) < YIELD_NS =>
            {
                relax()
            }
            PollResult::Nothing => std::thread::sleep(NAP),
            // The rest of the request is yet to be written, perhaps by a thread without a core.
            _ if block.claim.cursor() == cursor => relax(),
            _ => idle_since = None,
        }
    }
}
