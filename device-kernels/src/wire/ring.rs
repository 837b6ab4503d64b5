//! Where things are in a ring: heads, then timed copies, then tails, then bodies.

use super::{COPIES, COPY_CELLS, Cell, HEAD_CELLS, TAGGED_BYTES, cells_for};

/// Tails and bodies start on the GPU's 128-byte lines.
const LINE_CELLS: usize = if cfg!(loom) { 1 } else { 8 };

/// The shape that a runtime's rings of one direction share.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Geometry {
    slots: u32,
    tail_cells: u32,
    body_cells: u32,
    /// Messages shorter than this are tagged.
    tagged_below: u32,
}

impl Geometry {
    /// Rings of `slots`, a power of two, for messages of up to `max_bytes`.
    pub fn new(slots: usize, max_bytes: usize, tagged: bool) -> Self {
        let longest = max_bytes.min(TAGGED_BYTES);
        let tail = if tagged {
            cells_for(longest) - HEAD_CELLS
        } else {
            0
        };
        let body = if tagged && max_bytes == longest {
            0
        } else {
            max_bytes.div_ceil(16)
        };
        Self {
            slots: slots as u32,
            tail_cells: tail.next_multiple_of(LINE_CELLS) as u32,
            body_cells: body.next_multiple_of(LINE_CELLS) as u32,
            tagged_below: if tagged { longest as u32 + 1 } else { 0 },
        }
    }

    /// Slots in a ring.
    #[inline(always)]
    pub const fn slots(&self) -> usize {
        self.slots as usize
    }

    /// Whether a message of `len` bytes takes the fenced form.
    #[inline(always)]
    pub const fn fenced(&self, len: usize) -> bool {
        len as u32 >= self.tagged_below
    }

    /// Cells in a slot's tail.
    pub const fn tail_cells(&self) -> usize {
        self.tail_cells as usize
    }

    #[inline(always)]
    const fn copies_at(&self) -> usize {
        (self.slots() * HEAD_CELLS).next_multiple_of(LINE_CELLS)
    }

    #[inline(always)]
    const fn tails_at(&self) -> usize {
        self.copies_at() + COPIES * COPY_CELLS
    }

    #[inline(always)]
    const fn bodies_at(&self) -> usize {
        self.tails_at() + self.slots() * self.tail_cells()
    }

    /// Cells in a whole ring.
    pub const fn cells(&self) -> usize {
        self.bodies_at() + self.slots() * self.body_cells as usize
    }
}

/// One cell of a tagged message, in every slot.
#[derive(Clone, Copy)]
pub struct Column {
    first: *const Cell,
    stride: u32,
}

impl Column {
    /// The cell in `slot`.
    #[inline(always)]
    pub fn at(self, slot: usize) -> *const Cell {
        self.first
            .wrapping_add((slot as u32).wrapping_mul(self.stride) as usize)
    }
}

/// One ring, as one side addresses it.
///
/// A request's head is at its sequence number, so heads are read in order. Everything else is at
/// the slot that the request names, so a slot that nobody collects holds up no other.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Ring {
    base: *const Cell,
    tails: *const Cell,
    bodies: *const Cell,
    /// The ring's shape.
    pub geometry: Geometry,
}

// SAFETY: a ring is a view of cells, which are `Sync`.
unsafe impl Send for Ring {}
// SAFETY: as above.
unsafe impl Sync for Ring {}

impl Ring {
    /// The ring of `lane`, among the rings that start at `first`.
    ///
    /// # Safety
    /// There are more than `lane` such rings, and they outlive every use of this one.
    #[inline(always)]
    pub const unsafe fn new(first: *const Cell, lane: usize, geometry: Geometry) -> Self {
        let base = first.wrapping_add(lane * geometry.cells());
        Self {
            base,
            tails: base.wrapping_add(geometry.tails_at()),
            bodies: base.wrapping_add(geometry.bodies_at()),
            geometry,
        }
    }

    #[inline(always)]
    fn cells<const N: usize>(&self, at: usize) -> &[Cell; N] {
        // SAFETY: both callers wrap their index to the area, and `new` vouches for the memory.
        unsafe { &*self.base.add(at).cast() }
    }

    /// The head at `index`, which wraps.
    #[inline(always)]
    pub fn head(&self, index: usize) -> &[Cell; HEAD_CELLS] {
        self.cells((index & (self.geometry.slots() - 1)) * HEAD_CELLS)
    }

    /// The timed copy at `index`, or the last one.
    #[inline(always)]
    pub fn copy(&self, index: usize) -> &[Cell; COPY_CELLS] {
        let index = if index < COPIES { index } else { COPIES - 1 };
        self.cells(self.geometry.copies_at() + index * COPY_CELLS)
    }

    /// The first cell after the head of the tagged message in `slot`.
    #[inline(always)]
    pub fn tail(&self, slot: usize) -> *const Cell {
        self.column(HEAD_CELLS).at(slot)
    }

    /// Cell `index` of the tagged replies.
    #[inline(always)]
    pub fn column(&self, index: usize) -> Column {
        let (first, stride) = if index < HEAD_CELLS {
            (self.base, HEAD_CELLS as u32)
        } else {
            let first = self.tails.wrapping_sub(HEAD_CELLS);
            (first, self.geometry.tail_cells)
        };
        let first = first.wrapping_add(index);
        Column { first, stride }
    }

    /// The first cell of the fenced payload in `slot`. Bodies are apart from tails, so that no
    /// payload is ever taken for a tag.
    #[inline(always)]
    pub fn body(&self, slot: usize) -> *const Cell {
        self.bodies
            .wrapping_add(slot * self.geometry.body_cells as usize)
    }
}
