//! A lease's memory under loom, the host's end of its first lane, and a program to run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic::AtomicU32;
use loom::thread::{self, JoinHandle};
use warpmail_device::__private::HostBlock;
use warpmail_device::abi::status;
use warpmail_device::wire::{
    BATCH_BYTES, Cell, Common, ControlPage, Geometry, Launch, LeaseOrder, Order, ReplyHead,
    RequestHead, Ring, SavedState, Sizes,
};
use warpmail_device::{Failure, Grid, Shared, Thread};

use crate::lane::cells::{pack_head, store_cells};
use crate::lane::{Lane, LaneParts, RequestId, RequestKind};
use crate::memory::CombinedStores;
use crate::program::Program;
use crate::sync::Notify;

/// Four cells of head and one of tail.
pub const LONG: usize = 60;
/// The first lease.
pub const LEASE: u32 = 1;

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

/// Adds one to the word at `address`, with no ordering of its own, and gives what that was.
fn count(_: &mut Thread<Modelled>, address: &u64, out: &mut u32) -> Result<(), Failure> {
    // SAFETY: the model passes its rig's `count`, which outlives the lease.
    let count = unsafe { &*(*address as *const AtomicU32) };
    *out = count.load(Relaxed);
    count.store(*out + 1, Relaxed);
    Ok(())
}

/// Retires the lease, so that the host need not spin: loom can starve one of three threads that do.
fn last_request([page, input]: [u64; 2]) -> u32 {
    // SAFETY: the model passes its rig's control page, which outlives the lease.
    let page = unsafe { &*(page as *const ControlPage) };
    let word = &page.control.lease_order;
    word.store(
        word.load(Relaxed) | LeaseOrder::new(Order::Leave, 0).0,
        Relaxed,
    );
    input as u32
}

/// Three times over, each rank gives the sum so far plus its rank.
fn gather(cx: &mut Grid<Modelled>, input: &[u64; 2], mut out: Shared<u32>) -> Result<(), Failure> {
    let mut sum = last_request(*input);
    for _ in 0..3 {
        sum = cx.sum_across(0..2, |rank| sum + rank as u32)?;
    }
    cx.once(&mut out, |out| *out = sum);
    Ok(())
}

fn trip(cx: &mut Grid<Modelled>, input: &[u64; 2], _: Shared<()>) -> Result<(), Failure> {
    let failing = last_request(*input);
    let mut all = cx.scratch::<u32>(2)?;
    cx.gather(&mut all, |_, rank, _, _| match rank == failing as usize {
        true => Err(Failure::new(7)),
        false => Ok(()),
    })
}

fn visit(
    cx: &mut Grid<Modelled>,
    _: &(),
    _: Shared<()>,
    mut runs: Shared<u32>,
) -> Result<(), Failure> {
    cx.once(&mut runs, |runs| *runs += 1);
    Ok(())
}

warpmail_device::program! {
    struct Modelled {
        state: u32,
        scratch: 16,
    }
    thread Echo([u8]) -> [u8] = echo, stateful;
    thread Batched([u8; LONG]) -> [u8; LONG] = batched;
    thread Hold(()) -> () = hold;
    thread Count(u64) -> u32 = count;
    grid Gather([u64; 2]) -> u32 = gather;
    grid Trip([u64; 2]) -> () = trip;
    grid Visit(()) -> () = visit, stateful;
}

pub const ECHO: RequestKind = RequestKind { op: 0, flags: 0 };
pub const BATCHED: RequestKind = RequestKind {
    op: 1,
    flags: RequestHead::BATCH,
};
pub const HOLD: RequestKind = RequestKind { op: 2, flags: 0 };
pub const COUNT: RequestKind = RequestKind { op: 3, flags: 0 };
pub const GATHER: u16 = 4;
pub const TRIP: u16 = 5;
pub const VISIT: u16 = 6;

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
    /// Requests are written with shuffled stores, and replies are tagged.
    pub pushed: bool,
    pub copies: usize,
    /// The one lane is the grid's, if there are any.
    pub grid_blocks: u32,
}

impl RigShape {
    pub const TAGGED: Self = Self {
        slots: 1,
        tagged: true,
        pushed: false,
        copies: 0,
        grid_blocks: 0,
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

/// What blocks share: their words, and then the cells of a grid.
#[derive(Default)]
#[repr(C)]
struct SharedMemory(Common, [Cell; 25]);

/// The blocks' own device memory and then their states. loom models only the first saved state.
#[repr(C, align(128))]
struct DeviceMemory(SavedState, std::cell::UnsafeCell<[u8; 1280]>);

pub struct Rig {
    pub lane: Lane,
    pub launcher: Arc<Notify>,
    pub monitor: Notify,
    pub launch: Launch,
    pub count: AtomicU32,
    pub pages: Box<[ControlPage]>,
    _memory: (Box<[Cell]>, Box<SharedMemory>, Box<DeviceMemory>),
}

// SAFETY: a block's device memory is its own thread's, and the protocol guards the rest.
unsafe impl Sync for Rig {}

impl Rig {
    pub fn new(shape: RigShape) -> Arc<Self> {
        let geometry = |tagged| Geometry::new(shape.slots, BATCH_BYTES, tagged);
        let request_geometry = geometry(shape.tagged);
        let reply_geometry = geometry(shape.tagged || shape.pushed);
        let ring_cells = request_geometry.cells();
        let all_cells = ring_cells + reply_geometry.cells();
        let cells: Box<[Cell]> = (0..all_cells).map(|_| Cell::default()).collect();
        let pages: Box<[_]> = Box::new([ControlPage::default()]);
        let shared = Box::<SharedMemory>::default();
        let memory = Box::new(DeviceMemory(SavedState::default(), [0; _].into()));
        let limit = BATCH_BYTES as u32;
        let sizes = Sizes {
            state: 16,
            scratch: 16,
            request: limit,
            reply: limit,
            ..Sizes::default()
        };
        let states_at = 2 * sizes.block_bytes();
        assert!(states_at + 2 * sizes.state_stride() <= size_of::<DeviceMemory>());
        memory.0.width.store(5, Relaxed);
        assert_eq!(
            sizes.common_bytes(true) - size_of::<Common>(),
            16 * shared.1.len()
        );
        let launch = Launch {
            requests: cells.as_ptr() as u64,
            replies: cells[ring_cells..].as_ptr() as u64,
            pages: pages.as_ptr() as u64,
            saved_states: &raw const *memory as u64,
            states: &raw const *memory as u64 + states_at as u64,
            common: &raw const *shared as u64,
            lease_ns: u64::MAX,
            patience_ns: u64::MAX,
            request_geometry,
            reply_geometry,
            sizes,
            lanes: 1,
            grid_blocks: shape.grid_blocks,
            copies: shape.copies as u32,
            pushed: shape.pushed.into(),
            lease: LEASE,
            // SAFETY: a launch is all integers.
            ..unsafe { std::mem::zeroed() }
        };
        let launcher = Arc::<Notify>::default();
        // SAFETY: the memory is new, holds two rings, and is dropped after the lane.
        let lane = unsafe {
            Lane::new(LaneParts {
                requests: Ring::new(cells.as_ptr(), 0, request_geometry),
                replies: Ring::new(cells[ring_cells..].as_ptr(), 0, reply_geometry),
                page: pages.as_ptr(),
                copies: shape.copies,
                combined: shape.pushed.then(|| CombinedStores::shuffled(shape.tagged)),
                first_seq: 0,
                launcher: launcher.clone(),
                params: Arc::default(),
                kinds: Arc::default(),
            })
        };
        lane.order(Order::Serve, LEASE);
        let _memory = (cells, shared, memory);
        Arc::new(Self {
            lane,
            launcher,
            monitor: Notify::default(),
            launch,
            count: AtomicU32::new(0),
            pages,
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

    /// One lease of the serve loop, whose scouts read [`LONG`] bytes. Returns how often `Echo` or `Visit` ran.
    pub fn serve(&self) -> u32 {
        self.serve_from(0)
    }

    /// The same, with the cursor at `first_seq`.
    pub fn serve_from(&self, first_seq: u32) -> u32 {
        self.serve_block(
            0,
            Launch {
                first_seq,
                ..self.launch
            },
        )
    }

    /// The same, for any block of any lease.
    pub fn serve_block(&self, index: u32, launch: Launch) -> u32 {
        // SAFETY: the program is used only natively. The memory suits it, and its state starts as zeros.
        unsafe {
            let native = Program::from_ptx::<Modelled>("").native.unwrap();
            HostBlock::default().serve(native, &launch, index, true);
            *launch.state(index).cast()
        }
    }

    /// Has the first lease leave.
    pub fn retire(&self) {
        self.lane.order(Order::Leave, LEASE);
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
