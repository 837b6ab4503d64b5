//! The serve loop on a host thread, which takes the scouts', the watcher's and the crew's turns.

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
use crate::serve::execute::workers::Crew;
use crate::serve::lease::block::{Desk, Var};
use crate::serve::lease::hand_over as lease;
use crate::serve::poll::control::{Watcher, refresh};
use crate::serve::poll::scout::{Scout, Turn};
use crate::wire::{COPY_CELLS, Launch, NARROW_CELLS, Words};

/// How long an idle block yields before it starts to sleep.
const EAGER_NS: u64 = 200_000;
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
    fn enter(block: &Block) -> Self {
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
pub struct Block {
    desk: Box<Desk>,
    scratch: Box<[Var<Words>]>,
    native: Native,
    lane: u32,
}

// SAFETY: the desk's pointers lead to memory that every thread may use.
unsafe impl Send for Block {}

impl Block {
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
            // SAFETY: any bytes are a valid desk.
            desk: unsafe { Box::new_zeroed().assume_init() },
            scratch: scratch.into_iter().map(Var::new).collect(),
            native,
            lane,
        })
    }

    /// Serves one lease.
    ///
    /// # Safety
    /// `launch` is the one given to [`Block::prepare`] but for its lease, its memory is still
    /// live, and every block has left the lease before.
    pub unsafe fn serve(&mut self, launch: &Launch) {
        let desk = self.desk();
        // SAFETY: the caller's promise.
        unsafe { lease::furnish(desk, launch, self.lane) };
        let _current = Current::enter(self);
        lease::arrive(desk);
        desk.claim.release(0);
        let (crew, mut watcher, mut copy, mut idle_since) =
            (Crew::new(desk), Watcher::NEW, 0, None);
        loop {
            let (mut turn, cursor) = (Turn::Nothing, desk.claim.cursor());
            if launch.copies > 0 {
                copy = (copy + 1) % launch.copies as usize;
                // The watcher's turn may be long past, so its orders are read again first.
                refresh(desk);
                turn = match (Scout::new(desk, copy), desk.width.load(Relaxed)) {
                    (scout, width) if width as usize <= NARROW_CELLS => {
                        scout.look::<1>(desk, width)
                    }
                    (scout, width) => scout.look::<{ COPY_CELLS.div_ceil(32) }>(desk, width),
                };
            }
            if turn == Turn::Nothing {
                turn = watcher.turn(desk);
            }
            match turn {
                Turn::Posted | Turn::Left if !crew.work(desk) => return lease::depart(desk),
                Turn::Nothing
                    if now_ns().saturating_sub(*idle_since.get_or_insert_with(now_ns))
                        < EAGER_NS =>
                {
                    relax()
                }
                Turn::Nothing => std::thread::sleep(NAP),
                // The rest of the request is yet to be written, perhaps by a thread without a core.
                _ if desk.claim.cursor() == cursor => relax(),
                _ => idle_since = None,
            }
        }
    }

    pub(crate) fn desk(&self) -> &Desk {
        &self.desk
    }

    pub(crate) fn scratch(&self) -> *mut u8 {
        self.scratch.as_ptr().cast_mut().cast()
    }

    /// Runs a handler, and reports its panic as the GPU would.
    pub(crate) unsafe fn run(
        &self,
        block: bool,
        op: u32,
        input: *const u8,
        len: u32,
        output: *mut u8,
    ) -> u64 {
        let run = if block {
            self.native.run_block
        } else {
            self.native.run_thread
        };
        // SAFETY: the caller keeps the contract of `Run`.
        std::panic::catch_unwind(AssertUnwindSafe(|| unsafe { run(op, input, len, output) }))
            .unwrap_or_else(|_| {
                let (file, line) = PANIC_SITE.take();
                // SAFETY: the text is that long.
                unsafe { services::panic(self.desk(), file.as_ptr(), file.len() as u32, line) };
                outcome(status::PANICKED, line)
            })
    }
}
