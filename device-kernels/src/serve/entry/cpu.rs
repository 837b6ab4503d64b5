//! The serve loop on a host thread, which takes the scouts', the control warp's and the workers' turns.

use core::cell::RefCell;
use core::panic::AssertUnwindSafe;
use core::sync::atomic::Ordering::Relaxed;
use std::boxed::Box;
use std::string::String;
use std::sync::Once;
use std::time::Duration;
use std::vec;

use crate::abi::{Init, Run, outcome, status};
use crate::platform::{CURRENT, now_ns, relax};
use crate::serve::execute::services;
use crate::serve::execute::workers::Worker;
use crate::serve::lease::block::{BlockState, Var};
use crate::serve::lease::hand_over as lease;
use crate::serve::poll::control::{ControlWarp, refresh};
use crate::serve::poll::scout::{PollResult, Scout};
use crate::wire::{COPY_CELLS, Launch, NARROW_CELLS, Words};

/// How long an idle block yields before it starts to sleep.
const YIELD_NS: u64 = 200_000;
const NAP: Duration = Duration::from_micros(50);

/// A program compiled for the host.
#[derive(Clone, Copy, Debug)]
pub struct Native {
    /// Runs `thread` operations.
    pub run_thread: Run,
    /// Runs `block` and `grid` operations.
    pub run_block: Run,
    /// Initialises a lane's state.
    pub init: Init,
}

std::thread_local! {
    static PANIC_SITE: RefCell<(String, u32)> = const { RefCell::new((String::new(), 0)) };
}

/// Only a hook learns where a panic happened. The hook that was there may end the process, so it
/// gets only the other panics.
fn install_panic_hook() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| match info.location() {
            Some(place) if !CURRENT.get().is_null() => {
                std::eprintln!("a warpmail handler {info}");
                PANIC_SITE.set((place.file().into(), place.line()));
            }
            _ => previous(info),
        }));
    });
}

/// Makes a block the current one until it is dropped.
struct Current;

impl Current {
    fn enter(block: &HostBlock) -> Self {
        CURRENT.set(block);
        Self
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        CURRENT.set(core::ptr::null());
    }
}

/// Stands in for one lane's thread block. The grid's lane also does its followers' work.
pub struct HostBlock {
    block: Box<BlockState>,
    scratch: Box<[Var<Words>]>,
    native: Native,
    lane: u32,
}

// SAFETY: the block state's pointers lead to memory that every thread may use.
unsafe impl Send for HostBlock {}

impl HostBlock {
    /// The block of `lane`, with its state initialised; `None` if the initialiser panicked.
    ///
    /// # Safety
    /// `launch` describes live, zeroed memory that suits `native`.
    pub unsafe fn prepare(native: Native, launch: &Launch, lane: u32) -> Option<Self> {
        if !cfg!(loom) && !std::thread::panicking() {
            install_panic_hook();
        }
        // SAFETY: the caller's promise.
        std::panic::catch_unwind(|| unsafe { (native.init)(lease::prepare(launch, lane)) }).ok()?;
        let scratch = vec![Words::default(); launch.sizes.scratch as usize / 16 + 1];
        Some(Self {
            // SAFETY: any bytes are a valid block state.
            block: unsafe { Box::new_zeroed().assume_init() },
            scratch: scratch.into_iter().map(Var::new).collect(),
            native,
            lane,
        })
    }

    /// Serves one lease.
    ///
    /// # Safety
    /// `launch` is the one given to [`HostBlock::prepare`] but for its lease, its memory is still
    /// live, and every block has left the lease before.
    pub unsafe fn serve(&mut self, launch: &Launch) {
        let block = self.block();
        // SAFETY: the caller's promise.
        unsafe { lease::set_up(block, launch, self.lane) };
        let _current = Current::enter(self);
        lease::arrive(block);
        block.claim.release(0);
        let (worker, mut control, mut copy, mut idle_since) =
            (Worker::new(block), ControlWarp::NEW, 0, None);
        loop {
            let (mut turn, cursor) = (PollResult::Nothing, block.claim.cursor());
            if launch.copies > 0 {
                copy = (copy + 1) % launch.copies as usize;
                // The control warp's turn may be long past, so its orders are read again first.
                refresh(block);
                turn = match (Scout::new(block, copy), block.width.load(Relaxed)) {
                    (scout, width) if width as usize <= NARROW_CELLS => {
                        scout.look::<1>(block, width)
                    }
                    (scout, width) => scout.look::<{ COPY_CELLS.div_ceil(32) }>(block, width),
                };
            }
            if turn == PollResult::Nothing {
                turn = control.turn(block);
            }
            match turn {
                PollResult::Posted | PollResult::Left if !worker.work(block) => {
                    return lease::depart(block);
                }
                PollResult::Nothing
                    if now_ns().saturating_sub(*idle_since.get_or_insert_with(now_ns))
                        < YIELD_NS =>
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

    pub(crate) fn block(&self) -> &BlockState {
        &self.block
    }

    pub(crate) fn scratch(&self) -> *mut u8 {
        self.scratch.as_ptr().cast_mut().cast()
    }

    /// Runs a handler, and reports its panic as the GPU would.
    pub(crate) unsafe fn run(
        &self,
        whole_block: bool,
        op: u32,
        input: *const u8,
        len: u32,
        output: *mut u8,
    ) -> u64 {
        let run = if whole_block {
            self.native.run_block
        } else {
            self.native.run_thread
        };
        // SAFETY: the caller keeps the contract of `Run`.
        std::panic::catch_unwind(AssertUnwindSafe(|| unsafe { run(op, input, len, output) }))
            .unwrap_or_else(|_| {
                let (file, line) = PANIC_SITE.take();
                // SAFETY: the text is that long.
                unsafe { services::panic(self.block(), file.as_ptr(), file.len() as u32, line) };
                outcome(status::PANICKED, line)
            })
    }
}
