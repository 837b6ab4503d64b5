//! Tags and headers.
//!
//! Each of a head's four tag words holds a 16-bit tag and a quarter of the 64-bit header, so 48
//! bytes and their header fit one cache line. A tag is 15 bits of the sequence number and a set
//! bit, so zeroed memory reads as empty.

use super::{CELL_BYTES, HEAD_CELLS, HEAD_PERIOD, SEQ_MASK, cells_for};

const HEAD_MASK: u32 = HEAD_PERIOD as u32 - 1;
const LEN_MASK: u32 = (1 << 21) - 1;
const FENCED: u32 = 1 << 24;

/// The low half of each tag word in the head of message `seq`.
#[inline(always)]
pub const fn head_tag(seq: u32) -> u32 {
    (seq & HEAD_MASK) | HEAD_PERIOD as u32
}

/// The tag word of every later cell of message `seq`.
#[inline(always)]
pub const fn tail_tag(seq: u32) -> u32 {
    (seq & SEQ_MASK) | 1 << 31
}

/// The header of a request or a reply: a length, the wire form, and what its direction adds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Head {
    /// The length in bits 0 to 20, then flags.
    pub low: u32,
    /// See [`RequestHead`] and [`ReplyHead`].
    pub high: u32,
}

impl Head {
    /// The header in `tags`, if all four belong to message `seq` (E1).
    #[inline(always)]
    pub const fn open(tags: [u32; HEAD_CELLS], seq: u32) -> Option<Self> {
        let [a, b, c, d] = tags;
        let tag = head_tag(seq);
        if ((a ^ tag) | (b ^ tag) | (c ^ tag) | (d ^ tag)) & 0xffff != 0 {
            return None;
        }
        Some(Self::unpack(tags))
    }

    /// The header in `tags`, which [`Head::open`] has accepted.
    #[inline(always)]
    pub const fn unpack([a, b, c, d]: [u32; HEAD_CELLS]) -> Self {
        Self {
            low: a >> 16 | b & 0xffff_0000,
            high: c >> 16 | d & 0xffff_0000,
        }
    }

    /// How far the message whose head has this tag word is ahead of `seq`, if it is ahead.
    #[inline(always)]
    pub const fn lead(tag: u32, seq: u32) -> u32 {
        tag.wrapping_sub(seq) & HEAD_MASK
    }

    /// The tag word of cell `index` of message `seq`.
    #[inline(always)]
    pub const fn tag(self, seq: u32, index: usize) -> u32 {
        let header = self.low as u64 | (self.high as u64) << 32;
        let quarter = ((header >> (index as u32 % 4 * 16)) as u32) << 16;
        if index < HEAD_CELLS {
            quarter | head_tag(seq)
        } else {
            tail_tag(seq)
        }
    }

    /// The payload's length in bytes.
    #[inline(always)]
    pub const fn bytes(self) -> usize {
        (self.low & LEN_MASK) as usize
    }

    /// Whether the payload is in the slot's body rather than in tagged cells.
    #[inline(always)]
    pub const fn fenced(self) -> bool {
        self.low & FENCED != 0
    }

    /// Whether the message is tagged and has at most `bytes`.
    #[inline(always)]
    pub const fn within(self, bytes: u32) -> bool {
        self.low & (LEN_MASK | FENCED) <= bytes
    }

    /// Whether a tagged message has cell `index`. Unlike [`Head::cells`], it needs no division.
    #[inline(always)]
    pub const fn has_cell(self, index: usize) -> bool {
        (index < HEAD_CELLS) | (((index * CELL_BYTES) as u32) < self.low & LEN_MASK)
    }

    /// The tagged cells of this message.
    #[inline(always)]
    pub const fn cells(self) -> usize {
        if self.fenced() {
            HEAD_CELLS
        } else {
            cells_for(self.bytes())
        }
    }
}

/// A request's header.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct RequestHead(pub Head);

impl RequestHead {
    /// The handler is to read a long payload where it is, in the ring.
    pub const ZERO_COPY: u32 = 1 << 21;
    /// The payload is in the slot's body.
    pub const FENCED: u32 = FENCED;
    /// More requests are probably queued, so the ring is worth reading in bulk.
    pub const BACKLOG: u32 = 1 << 25;
    /// The payload starts with new parameters.
    pub const PARAMS: u32 = 1 << 26;
    /// The handler reads buffers (E4).
    pub const READS: u32 = 1 << 27;
    /// The handler writes buffers (E5).
    pub const WRITES: u32 = 1 << 28;
    /// The request can run beside others: it is small and stateless, or for a grid that takes batches.
    pub const BATCH: u32 = 1 << 29;
    /// All threads of the block run the handler.
    pub const BLOCK: u32 = 1 << 30;

    /// The flag of a lane's first request to the runtime's program number `program`, which also has
    /// [`RequestHead::PARAMS`]. At most two programs are in use, so two flags tell them apart (E13).
    #[inline(always)]
    pub const fn first_of(program: u32) -> u32 {
        1 << (22 + program % 2)
    }

    /// A request for operation `op` that owns `slot`.
    #[inline(always)]
    pub const fn new(op: u16, slot: u16, len: usize, flags: u32) -> Self {
        Self(Head {
            low: len as u32 | flags,
            high: op as u32 | (slot as u32) << 16,
        })
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    pub const fn has(self, flags: u32) -> bool {
        self.0.low & flags != 0
    }

    /// Whether it is for one thread, has nothing but a tagged message, and that is below `bytes`.
    #[inline(always)]
    pub const fn is_plain_below(self, bytes: u32) -> bool {
        self.0.low & !Self::BATCH < bytes
    }

    /// The same for a whole block or grid: it needs nothing but its bytes to start.
    #[inline(always)]
    pub const fn is_for_grid_below(self, bytes: u32) -> bool {
        self.0.low & !(Self::BATCH | Self::BLOCK | Self::WRITES | Self::ZERO_COPY) < bytes
    }

    /// The operation's number.
    #[inline(always)]
    pub const fn op(self) -> u32 {
        self.0.high & 0xffff
    }

    /// The slot that holds the rest of the request and takes the reply.
    #[inline(always)]
    pub const fn slot(self) -> usize {
        (self.0.high >> 16) as usize
    }
}

/// A reply's header.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(transparent)]
pub struct ReplyHead(pub Head);

impl ReplyHead {
    /// A reply with a [`status`](crate::abi::status), its value, and `len` bytes of payload.
    #[inline(always)]
    pub const fn new(status: u32, value: u32, len: usize, fenced: bool) -> Self {
        Self(Head {
            low: len as u32 | if fenced { FENCED } else { 0 } | status << 25,
            high: value,
        })
    }

    /// How the request ended.
    #[inline(always)]
    pub const fn status(self) -> u32 {
        self.0.low >> 25
    }

    /// The value that goes with a status other than success.
    #[inline(always)]
    pub const fn value(self) -> u32 {
        self.0.high
    }
}
