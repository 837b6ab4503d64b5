//! A *remote* lane, whose caller is another process: where its memory is, and the checks that make
//! whatever that process writes safe to serve.
//!
//! A check never fails. It turns a request into one that fits its slot and suits its operation, or else
//! into an empty one for no operation, which is answered and runs nothing.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{BufferArg, Geometry, Head, RequestHead};

/// No program has this operation, so the device answers a request for it without running anything.
pub const NO_OPERATION: u16 = u16::MAX;
/// The most pieces of shared memory that one client's buffers can be in.
pub const CHUNKS: usize = if cfg!(loom) { 0 } else { 64 };
/// The most buffers that a remote request can have.
pub const MAX_BUFFERS: usize = 7;
/// The address of an empty buffer: aligned and not null, as a slice's must be.
pub const NOWHERE: u64 = 256;

/// The low bits of a buffer's handle, which are an offset in its chunk. The rest counts chunks from 1.
const OFFSET_BITS: u32 = 48;

/// One of a client's chunks. Zeroed memory is none.
#[derive(Default)]
#[repr(C, align(16))]
pub struct Chunk {
    /// Where the device has it.
    pub address: AtomicU64,
    /// Its bytes.
    pub len: AtomicU64,
}

impl Chunk {
    /// The handle of the first byte of chunk `index`.
    pub const fn handle(index: usize) -> u64 {
        (index as u64 + 1) << OFFSET_BITS
    }

    /// Its address and its length, unless either is not there yet. Each is written only once.
    #[inline(always)]
    pub fn read(&self) -> Option<(u64, u64)> {
        let (address, len) = (self.address.load(Relaxed), self.len.load(Relaxed));
        ((address != 0) & (len != 0)).then_some((address, len))
    }

    /// The inverse of [`Chunk::read`].
    #[inline(always)]
    pub fn write(&self, (address, len): (u64, u64)) {
        self.address.store(address, Relaxed);
        self.len.store(len, Relaxed);
    }
}

/// The words of a remote lane that its client cannot reach. Addresses are the device's.
#[cfg_attr(loom, derive(Default))]
#[repr(C, align(128))]
pub struct RemoteWords {
    /// The client's request ring.
    pub requests: AtomicU64,
    /// Its reply ring.
    pub replies: AtomicU64,
    /// Its own [`ControlPage`](super::ControlPage), for its stop, its cancellations and the lease's status.
    pub page: AtomicU64,
    /// Written by the device: the packed [`LeaseStatus`](super::LeaseStatus) of a lease that cannot end
    /// before the request at its cursor does.
    pub held_up: AtomicU64,
    /// The chunks of its buffers.
    pub chunks: [Chunk; CHUNKS],
}

/// What a request must be like for one of the operations that clients know.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(16))]
pub struct Rule {
    /// The operation's number in the running program.
    pub op: u32,
    /// The flags that it needs, and [`RequestHead::BATCH`] if it allows that.
    pub flags: u32,
    /// The fewest bytes of buffers and message.
    pub least: u32,
    /// The most.
    pub most: u32,
}

impl Rule {
    /// No request keeps this one.
    pub const NEVER: Self = Self {
        op: NO_OPERATION as u32,
        flags: 0,
        least: 1,
        most: 0,
    };

    /// What is served in place of `request`, in a ring of that `geometry`, if parameters have `params` bytes.
    #[inline(always)]
    pub fn apply(self, request: RequestHead, params: u32, geometry: &Geometry) -> RequestHead {
        let (len, has_params) = (request.0.bytes() as u32, request.has(RequestHead::PARAMS));
        let own = len.wrapping_sub(u32::from(has_params) * params);
        let fenced = |len: u32| u32::from(geometry.fenced(len as usize)) * RequestHead::FENCED;
        let slot = (request.slot() & (geometry.slots() - 1)) as u32;
        let sound = (own >= self.least) & (own <= self.most);
        // These only say how the request is fetched.
        let free = RequestHead::PARAMS | RequestHead::BACKLOG | RequestHead::READS;
        let batch = self.flags & (u32::from(!has_params) * RequestHead::BATCH);
        let flags = request.0.low & (free | batch) | self.flags & !RequestHead::BATCH;
        let (low, op) = core::hint::select_unpredictable(
            sound,
            (len | flags | fenced(len), self.op),
            (fenced(0), NO_OPERATION.into()),
        );
        let high = op | slot << 16;
        RequestHead(Head { low, high })
    }
}

/// The buffers that one operation takes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(16))]
pub struct BufferRules {
    /// How many.
    pub count: u32,
    /// The bytes in an element of each, and [`BufferRules::ROWS`].
    pub elements: [u32; MAX_BUFFERS],
}

impl BufferRules {
    /// The buffer has two dimensions.
    pub const ROWS: u32 = 1 << 31;

    /// `buffer`, of that `element`, with an address in place of its handle. `None` unless all of it is
    /// aligned and within a chunk. `chunk` gives the address and the length of one.
    #[inline(always)]
    pub fn locate(
        element: u32,
        mut buffer: BufferArg,
        chunk: impl FnOnce(usize) -> Option<(u64, u64)>,
    ) -> Option<BufferArg> {
        let size = u64::from(element & !Self::ROWS);
        if element & Self::ROWS == 0 {
            buffer.height = 1;
        }
        let row = buffer.width.checked_mul(size)?;
        // A type's alignment divides its size.
        let misaligned = (1 << (size | NOWHERE).trailing_zeros()) - 1;
        if buffer.height > 1 && (buffer.pitch < row || buffer.pitch & misaligned != 0) {
            return None;
        }
        let before_last = buffer.height.saturating_sub(1).checked_mul(buffer.pitch)?;
        if row == 0 || buffer.height == 0 {
            // The other dimension could be anything, and a handler may loop over it.
            return Some(BufferArg {
                address: NOWHERE,
                width: 0,
                height: 0,
                pitch: 0,
            });
        }
        let index = ((buffer.address >> OFFSET_BITS) as usize).wrapping_sub(1);
        let offset = buffer.address & ((1 << OFFSET_BITS) - 1);
        let (start, len) = chunk(index)?;
        let end = before_last.checked_add(row)?.checked_add(offset)?;
        buffer.address = start.wrapping_add(offset);
        (end <= len && offset & misaligned == 0).then_some(buffer)
    }
}

/// A program's rules in memory: a [`Rule`] for each of `count` operations, and then as many
/// [`BufferRules`], by the operation's number in the program. Each list has one more, for any other number.
#[derive(Clone, Copy)]
pub struct RuleTable {
    /// Where it starts.
    pub address: u64,
    /// The operations that clients know.
    pub count: u32,
}

impl RuleTable {
    /// The rule of the operation that clients know by that number.
    ///
    /// # Safety
    /// The table is there, and is never written.
    #[inline(always)]
    pub unsafe fn rule(self, op: u32) -> Rule {
        let first = self.address as *const Rule;
        // SAFETY: the caller's promise.
        unsafe { first.add(op.min(self.count) as usize).read() }
    }

    /// The buffers of the program's operation `op`.
    ///
    /// # Safety
    /// As for [`RuleTable::rule`].
    #[inline(always)]
    pub unsafe fn buffers<'a>(self, op: u32) -> &'a BufferRules {
        let first = (self.address as *const Rule).wrapping_add(self.count as usize + 1);
        // SAFETY: the caller's promise.
        unsafe { &*first.cast::<BufferRules>().add(op.min(self.count) as usize) }
    }
}
