//! One lane in loom's memory, and a program for its serve loop to run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::thread::{self, JoinHandle};
use warpmail_device::__private::HostBlock;
use warpmail_device::abi::status;
use warpmail_device::wire::{
    BATCH_BYTES, Cell, ControlPage, Geometry, Launch, ReplyHead, RequestHead, Ring, SavedState,
    Sizes,
};
use warpmail_device::{Failure, Thread};

use crate::lane::cells::{pack_head, store_cells};
use crate::lane::{Lane, LaneParts, RequestId, RequestKind};
use crate::program::Program;
use crate::sync::Notify;

/// Four cells of head and one of tail.
pub const LONG: usize = 60;
const LEASE: u32 = 1;

fn echo(
    cx: &mut Thread<Modelled>,
    input: &[u8],
    reply: warpmail_device::Reply<u8>,
    runs: &mut u32,
) -> Result<(), Failure> {
    *runs += 1;
    cx.reply_with(reply, input)
}

fn batched(
    _: &mut Thread<Modelled>,
    input: &[u8; LONG],
    out: &mut [u8; LONG],
) -> Result<(), Failure> {
    *out = *input;
    Ok(())
}

fn hold(cx: &mut Thread<Modelled>, _: &(), _: &mut ()) -> Result<(), Failure> {
    while !cx.should_stop() {
        thread::yield_now();
    }
    Err(Failure::INTERRUPTED)
}

warpmail_device::program! {
    struct Modelled {
        state: u32,
        scratch: 0,
    }
    thread Echo([u8]) -> [u8] = echo, stateful;
    thread Batched([u8; LONG]) -> [u8; LONG] = batched;
    thread Hold(()) -> () = hold;
}

pub const ECHO: RequestKind = RequestKind { op: 0, flags: 0 };
pub const BATCHED: RequestKind = RequestKind {
    op: 1,
    flags: RequestHead::BATCH,
};
pub const HOLD: RequestKind = RequestKind { op: 2, flags: 0 };

/// Runs `body` under every schedule with that many `preemptions`, and every stale read.
pub fn model(preemptions: usize, body: impl Fn() + Send + Sync + Copy + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 5000;
    builder.check(move || spawn(body).join().unwrap());
}

/// loom's own stacks are too small for the serve loop.
fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new()
        .stack_size(1 << 15)
        .spawn(body)
        .unwrap()
}

pub fn join<const N: usize>(threads: [JoinHandle<()>; N]) {
    threads
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
}

#[derive(Clone, Copy)]
pub struct RigShape {
    pub slots: usize,
    pub tagged: bool,
    pub copies: usize,
}

impl RigShape {
    pub const TAGGED: Self = Self {
        slots: 1,
        tagged: true,
        copies: 0,
    };
    pub const COPIED: Self = Self {
        copies: 1,
        ..Self::TAGGED
    };
    pub const FENCED: Self = Self {
        tagged: false,
        ..Self::TAGGED
    };
}

/// Device memory, which loom does not model: only the one block uses it.
#[repr(align(128))]
struct DeviceMemory(std::cell::UnsafeCell<[u8; 1024]>);

pub struct Rig {
    pub lane: Lane,
    pub launcher: Arc<Notify>,
    pub poller: Notify,
    launch: Launch,
    _memory: (Box<[Cell]>, Box<ControlPage>, Box<DeviceMemory>),
}

// SAFETY: only the thread that serves the lane uses the device memory.
unsafe impl Sync for Rig {}

impl Rig {
    pub fn new(shape: RigShape) -> Arc<Self> {
        let geometry = Geometry::new(shape.slots, BATCH_BYTES, shape.tagged);
        let cells: Box<[Cell]> = (0..2 * geometry.cells()).map(|_| Cell::default()).collect();
        let (page, memory) = (
            Box::<ControlPage>::default(),
            Box::new(DeviceMemory([0; 1024].into())),
        );
        let limit = BATCH_BYTES as u32;
        let sizes = Sizes {
            state: 16,
            request: limit,
            reply: limit,
            ..Sizes::default()
        };
        assert!(sizes.block_bytes() + sizes.common_bytes(false) <= size_of::<DeviceMemory>());
        let launch = Launch {
            requests: cells.as_ptr() as u64,
            replies: cells[geometry.cells()..].as_ptr() as u64,
            pages: &raw const *page as u64,
            saved_states: memory.0.get() as u64,
            common: memory.0.get() as u64 + sizes.block_bytes() as u64,
            lease_ns: u64::MAX,
            geometry,
            sizes,
            lanes: 1,
            copies: shape.copies as u32,
            lease: LEASE,
            // SAFETY: a launch is all integers.
            ..unsafe { std::mem::zeroed() }
        };
        let launcher = Arc::<Notify>::default();
        // SAFETY: the memory is new, holds two rings, and is dropped after the lane.
        let lane = unsafe {
            Lane::new(LaneParts {
                requests: Ring::new(cells.as_ptr(), 0, geometry),
                replies: Ring::new(cells.as_ptr(), 1, geometry),
                page: &raw const *page,
                copies: shape.copies,
                write_combined: false,
                first_seq: 0,
                launcher: launcher.clone(),
                params: Arc::default(),
            })
        };
        let _memory = (cells, page, memory);
        Arc::new(Self {
            lane,
            launcher,
            poller: Notify::default(),
            launch,
            _memory,
        })
    }

    /// Runs `body` on another thread.
    pub fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        body: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let rig = self.clone();
        spawn(move || body(&rig))
    }

    /// One lease of the serve loop, whose scouts read [`LONG`] bytes. Returns how often `Echo` ran.
    pub fn serve(&self) -> u32 {
        self.serve_from(0)
    }

    /// The same, with the cursor at `first_seq`.
    pub fn serve_from(&self, first_seq: u32) -> u32 {
        let launch = &Launch {
            first_seq,
            ..self.launch
        };
        // SAFETY: the program is used only natively. The memory suits it, and starts with a saved state.
        unsafe {
            let native = Program::from_ptx::<Modelled>("").native;
            let mut block = HostBlock::prepare(native, launch, 0).unwrap();
            (*launch.saved(0).cast::<SavedState>())
                .width
                .store(5, Relaxed);
            block.serve(launch, false);
            *launch.saved(0).add(launch.sizes.state_at()).cast()
        }
    }

    /// Has the lease leave.
    pub fn retire(&self) {
        self.lane.retire(LEASE);
    }

    /// Stands in for the device where a model is about the host alone: writes an empty reply.
    pub fn answer(&self, id: RequestId) {
        let head = pack_head(
            ReplyHead::new(status::OK, 0, 0, false).0,
            id.seq as u32,
            &[],
        );
        store_cells(self.lane.parts.replies.head(id.slot as usize), &head);
    }

    /// `None` if the lane is closed or full.
    pub fn send(&self, kind: RequestKind, bytes: &[u8]) -> Option<RequestId> {
        let burst = kind.flags & RequestHead::BATCH != 0;
        // SAFETY: the models send each operation its own input.
        unsafe { self.lane.guard()?.push(kind, &[], bytes, burst) }
    }

    /// The reply's status and payload, if all of it has come. The slot is then free.
    pub fn collect(&self, id: RequestId) -> Option<(u32, Vec<u8>)> {
        let arrival = self.lane.arrival(id)?;
        let mut bytes = vec![0; arrival.reply.0.bytes().min(BATCH_BYTES)];
        // SAFETY: that is no longer than the reply, and the caller owns the slot.
        unsafe { self.lane.read(id, &arrival, &mut bytes) }.then(|| {
            self.lane.release(id, arrival.reply.status() == status::OK);
            (arrival.reply.status(), bytes)
        })
    }
}

/// Spins until `look` finds something.
pub fn until<T>(mut look: impl FnMut() -> Option<T>) -> T {
    loop {
        match look() {
            Some(found) => return found,
            None => thread::yield_now(),
        }
    }
}
