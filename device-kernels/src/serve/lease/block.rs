//! A block's working memory: shared memory on the GPU, and a heap box on the CPU.

use core::hint::select_unpredictable;
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::abi::{PARTIAL_BYTES, SMALL_BYTES};
use crate::platform::{self, workers};
use crate::serve::lease::claim::Claim;
use crate::serve::lease::grid_state::{GridRoom, GridState};
use crate::serve::lease::job::Job;
use crate::serve::lease::var::Var;
use crate::wire::{
    BATCH_BYTES, CELL_BYTES, COPIES, Common, ControlPage, EventCursor, Head, Launch, LeaseOrder,
    NARROW_CELLS, PanicSite, RequestHead, Ring, SavedState, Sizes, Words,
};

/// The most requests that the workers read at once. The CPU runs a batch one request after another,
/// so it keeps them short.
pub const WINDOW: usize = if cfg!(target_arch = "nvptx64") {
    128
} else {
    8
};
/// Cells of staging for each request of a batch. The odd count spreads threads over the banks.
pub const ENTRY_CELLS: usize = BATCH_BYTES / 16 + 1;
/// Cells of staging for one request, or for a whole batch. A tagged message ends in a whole cell.
const STAGE_CELLS: usize = max(SMALL_BYTES / 16 + 1, WINDOW * ENTRY_CELLS);

const fn max(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}

/// Where a scout runs a request.
pub struct ScoutStaging<'a> {
    pub input: &'a ScoutInput,
    pub outcome: &'a Var<u64>,
}

type ScoutInput = Var<[Words; NARROW_CELLS * CELL_BYTES / 16]>;

/// What stays the same for a whole lease.
#[derive(Clone, Copy)]
pub struct LeaseInfo {
    pub launch: Launch,
    pub requests: Ring,
    pub replies: Ring,
    pub page: *const ControlPage,
    /// The page that the lane's caller has. It is the same one unless the lane is remote.
    pub callers_page: *const ControlPage,
    /// This block's device memory.
    pub memory: *mut u8,
    pub state: *mut u8,
    pub streams: *mut u8,
    /// Where a short request is staged. As a constant it would take a register, and then be spilled.
    pub small_input: *mut u8,
    /// Its area for replies that are too long for shared memory.
    pub large_output: *mut u8,
    /// The device memory of the block that polls this lane.
    pub saved: *const SavedState,
    pub lane: u32,
    /// This block's place in the grid, and zero outside it.
    pub rank: u32,
    pub in_grid: u32,
}

/// The control warp's copies of the host's words.
pub struct Orders {
    pub stopping: AtomicU32,
    /// The runtime is stopping, or the launcher has told the lease to leave.
    pub retiring: AtomicU32,
    pub cancel_until: AtomicU32,
    pub cancel_count: AtomicU32,
}

/// How the scouts poll.
pub struct Polling {
    /// Cells that scouts read, and the cells of the last request.
    pub width: AtomicU32,
    pub last_cells: Var<u32>,
    /// The last request that is better off with no reads of the host's memory beside it.
    pub paused_for: AtomicU32,
    /// Turns for each scout in 2^32 cycles.
    #[cfg(target_arch = "nvptx64")]
    pub rate: AtomicU32,
}

/// How far the lane is on its way out of the lease.
pub struct Departure {
    /// A handler has panicked, at `panic_site`.
    pub panicked: AtomicU32,
    pub panic_site: Var<PanicSite>,
    /// The workers will serve nothing more in this lease.
    pub quitting: AtomicU32,
    /// The lease is to end as soon as it can.
    pub closing: AtomicU32,
    /// The polling warps are to exit.
    pub leaving: AtomicU32,
    /// The block has no part in this lease after all.
    #[cfg(target_arch = "nvptx64")]
    pub turned_away: Var<u32>,
    /// When the lease got the baton.
    pub began_at: Var<u64>,
    /// The launcher's latest order, and since when that has been a reason to leave soon.
    pub order: Var<LeaseOrder>,
    pub pressed_since: Var<u64>,
}

/// The window of a backlog, which the workers read at once.
pub struct Backlog {
    /// The first entry that is not whole, and the first that cannot be batched.
    pub first_missing: AtomicU32,
    pub first_alone: AtomicU32,
    /// The request of a batch that is running, where the CPU runs a batch one by one.
    pub entry: Var<u32>,
    /// For each entry: the tag words of its head, the header of its reply, and its request.
    pub tags: [Var<Words>; WINDOW],
    pub results: [Var<Head>; WINDOW],
    inputs: Var<[Words; WINDOW * ENTRY_CELLS]>,
}

/// A block uses only one of these, by the kind of its lane.
#[repr(C)]
union Room {
    backlog: ManuallyDrop<Backlog>,
    grid: ManuallyDrop<GridRoom>,
}

/// Any bytes are valid, and the start of a lease sets every field that is read before written.
#[repr(C)]
#[cfg_attr(not(target_arch = "nvptx64"), repr(align(128)))]
pub struct BlockState {
    pub job: Var<Job>,
    /// The outcome of a request that is served alone.
    pub outcome: Var<u64>,
    pub claim: Claim,
    pub orders: Orders,
    pub polling: Polling,
    pub ending: Departure,
    pub grid: GridState,
    pub events: EventCursor,
    pub info: Var<LeaseInfo>,
    pub partials: Var<[Words; 8 * PARTIAL_BYTES / 16]>,
    /// For each running request: its number, and the count of cancellations at which it was last
    /// found wanted.
    pub cleared: [Var<[u32; 2]>; WINDOW],
    scout_outcomes: [Var<u64>; COPIES],
    scout_inputs: [ScoutInput; COPIES],
    pub input: Var<[Words; SMALL_BYTES / 16 + 1]>,
    room: Room,
    pub output: Var<[Words; STAGE_CELLS]>,
    /// The program, which the GPU's kernel has spliced in.
    #[cfg(not(target_arch = "nvptx64"))]
    pub native: Var<core::mem::MaybeUninit<crate::abi::Native>>,
}

/// Where the state is in shared memory. The guards of the stack use the first word.
#[cfg(target_arch = "nvptx64")]
const STATE_AT: usize = 16;
#[cfg(target_arch = "nvptx64")]
const _: () = assert!(STATE_AT + size_of::<BlockState>() <= crate::wire::SERVE_SHARED_BYTES);

impl BlockState {
    /// The state of the calling thread's block.
    #[cfg(target_arch = "nvptx64")]
    #[inline(always)]
    pub fn current() -> &'static Self {
        // SAFETY: every kernel that runs a program has room for one, and any bytes are valid.
        unsafe { &*platform::in_shared(platform::shared_address(STATE_AT)).cast() }
    }

    /// `self`, for a function that is not inlined: the compiler sees that it is in shared memory.
    #[inline(always)]
    pub fn on_chip(&self) -> &Self {
        #[cfg(target_arch = "nvptx64")]
        return Self::current();
        #[cfg(not(target_arch = "nvptx64"))]
        self
    }

    /// The block's scratch memory, which follows this state.
    #[inline(always)]
    pub fn scratch(&self) -> *mut u8 {
        #[cfg(target_arch = "nvptx64")]
        return platform::shared_address(crate::wire::SERVE_SHARED_BYTES);
        #[cfg(not(target_arch = "nvptx64"))]
        core::ptr::with_exposed_provenance_mut((&raw const *self).addr() + size_of::<Self>())
    }

    /// The block's shard while it is resident, which follows the scratch.
    #[inline(always)]
    pub fn shard(&self) -> *mut u8 {
        self.scratch()
            .wrapping_add(self.info().launch.sizes.scratch as usize)
    }

    /// A barrier for the workers that tells whether a handler has panicked. A thread that is
    /// `panicking` joins the barrier that the others reach next, so all learn of it at the same one.
    #[inline(always)]
    pub fn sync_finds_panic(&self, _panicking: bool) -> bool {
        #[cfg(target_arch = "nvptx64")]
        return workers::any_from_anywhere(_panicking);
        #[cfg(not(target_arch = "nvptx64"))]
        return self.ending.panicked.load(Relaxed) != 0;
    }

    #[inline(always)]
    pub fn info(&self) -> &LeaseInfo {
        // SAFETY: the info is written once, before the barrier that starts the lease.
        unsafe { &*self.info.ptr() }
    }

    #[inline(always)]
    pub fn page(&self) -> &ControlPage {
        // SAFETY: the host keeps a lease's memory until it has left, here and below.
        unsafe { &*self.info().page }
    }

    /// Only a lease that the lane's order has named may use it, since a remote caller may be gone.
    #[inline(always)]
    pub fn callers_page(&self) -> &ControlPage {
        if !platform::has_remote_lanes() {
            return self.page();
        }
        // SAFETY: see `page`.
        unsafe { &*self.info().callers_page }
    }

    /// Whether the lane's caller is another process, which is not trusted.
    #[inline(always)]
    pub fn is_remote(&self) -> bool {
        platform::has_remote_lanes() && self.info().lane < self.info().launch.remote_lanes.into()
    }

    /// What is served for a header in the lane's ring: see [`Rule::apply`](crate::wire::Rule::apply).
    #[inline(always)]
    pub fn checked(&self, request: RequestHead) -> RequestHead {
        if !self.is_remote() {
            return request;
        }
        let launch = &self.info().launch;
        // SAFETY: a remote lane's program has a table.
        let rule = unsafe { launch.rule_table().rule(request.op()) };
        rule.apply(request, launch.sizes.params, &launch.request_geometry)
    }

    #[inline(always)]
    pub fn saved(&self) -> &SavedState {
        // SAFETY: see `page`.
        unsafe { &*self.info().saved }
    }

    #[inline(always)]
    pub fn common(&self) -> &Common {
        // SAFETY: see `page`.
        unsafe { &*(self.info().launch.common as *const Common) }
    }

    /// Whether this block is the grid's leader or one of its followers.
    #[inline(always)]
    pub fn in_grid(&self) -> bool {
        platform::has_grid() && self.info().in_grid != 0
    }

    /// Whether it is, and the grid has other blocks.
    #[inline(always)]
    pub fn has_peers(&self) -> bool {
        self.in_grid() & (self.info().launch.grid_blocks > 1)
    }

    /// Whether this block's lane is the grid's, which has a queue and no backlog.
    #[inline(always)]
    pub fn has_queue(&self) -> bool {
        (workers::THREADS == 1 || platform::has_grid()) && self.info().in_grid != 0
    }

    /// Whether this block's grid is one cluster.
    #[inline(always)]
    pub fn clustered(&self) -> bool {
        platform::has_cluster() && self.info().launch.clustered != 0
    }

    /// Whether the control warp is waiting to end the lease.
    #[inline(always)]
    pub fn is_closing(&self) -> bool {
        self.claim.wanted() | (self.ending.closing.load(Relaxed) != 0)
    }

    #[inline(always)]
    pub fn backlog(&self) -> &Backlog {
        // SAFETY: any bytes are valid as either.
        unsafe { &self.room.backlog }
    }

    #[inline(always)]
    pub fn grid_room(&self) -> &GridRoom {
        // SAFETY: as above.
        unsafe { &self.room.grid }
    }

    #[inline(always)]
    pub fn scout(&self, scout: usize) -> ScoutStaging<'_> {
        ScoutStaging {
            input: &self.scout_inputs[scout.min(COPIES - 1)],
            outcome: &self.scout_outcomes[scout.min(COPIES - 1)],
        }
    }

    /// Whether this block uses `request` where the host has put it. A copy of a long pushed one would
    /// only be in device memory again, so that needs no [`RequestHead::ZERO_COPY`].
    #[inline(always)]
    pub fn reads_in_place(&self, request: RequestHead) -> bool {
        let info = self.info();
        let wanted = request.has(RequestHead::ZERO_COPY) | (info.launch.pushed != 0);
        (request.0.bytes() > SMALL_BYTES) & wanted & (info.rank == 0)
    }

    /// Where `request` is staged.
    #[inline(always)]
    pub fn input_for(&self, request: RequestHead) -> *mut u8 {
        if self.reads_in_place(request) {
            return self.info().requests.body(request.slot()).cast_mut().cast();
        }
        let large = self.info().memory.wrapping_add(Sizes::INPUT_AT);
        let small = self.input.ptr().cast();
        select_unpredictable(request.0.bytes() <= SMALL_BYTES, small, large)
    }

    /// Where a reply of `len` bytes is staged.
    #[inline(always)]
    pub fn output_for(&self, len: usize) -> *mut u8 {
        let large = self.info().large_output;
        select_unpredictable(len <= SMALL_BYTES, self.output.ptr().cast(), large)
    }

    /// Where the request of a window entry is staged.
    #[inline(always)]
    pub fn entry_input(&self, entry: usize) -> *mut u8 {
        let first = self.backlog().inputs.ptr().cast::<u8>();
        first.wrapping_add(entry * ENTRY_CELLS * 16)
    }

    /// Where the reply of a window entry is staged.
    #[inline(always)]
    pub fn entry_output(&self, entry: usize) -> *mut u8 {
        let first = self.output.ptr().cast::<u8>();
        first.wrapping_add(entry * ENTRY_CELLS * 16)
    }

    /// The header of a window entry that is known to be whole.
    #[inline(always)]
    pub fn entry_request(&self, entry: usize) -> RequestHead {
        RequestHead(Head::unpack(self.backlog().tags[entry % WINDOW].get().0))
    }

    /// The calling thread's place in the running batch, and its window entry.
    #[inline(always)]
    pub fn place_in_batch(&self, job: Job) -> Option<(usize, usize)> {
        let offset = if workers::THREADS == 1 {
            self.backlog().entry.get() as usize
        } else {
            workers::thread()
        };
        (job.flags & Job::BATCH != 0)
            .then(|| (offset % WINDOW, (job.entries().0 + offset) % WINDOW))
    }

    /// Keeps a copy of [`HostWords::cancels`](crate::wire::HostWords::cancels).
    #[inline(always)]
    pub fn note_cancels(&self, cancels: u64) {
        self.orders.cancel_until.store(cancels as u32, Relaxed);
        self.orders
            .cancel_count
            .store((cancels >> 32) as u32, Relaxed);
    }

    /// The inverse of [`BlockState::note_cancels`].
    #[inline(always)]
    pub fn cancels(&self) -> u64 {
        let (until, count) = (&self.orders.cancel_until, &self.orders.cancel_count);
        u64::from(count.load(Relaxed)) << 32 | u64::from(until.load(Relaxed))
    }

    /// Whether request `seq` is old enough for a cancellation to mean it.
    #[inline(always)]
    pub fn maybe_cancelled(&self, seq: u32) -> bool {
        let ahead = crate::wire::distance(seq, self.orders.cancel_until.load(Relaxed));
        ahead.wrapping_sub(1) < crate::wire::MAX_SLOTS as u32
    }
}
