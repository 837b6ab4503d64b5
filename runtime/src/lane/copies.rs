//! Which timed copies a request goes into.

use warpmail_device::wire::{COPY_CELLS, HEAD_CELLS, NARROW_CELLS, RequestHead, WIDE_COPIES};

use super::Writer;

/// The first `count` copies get the request's head.
#[derive(Clone, Copy, Default)]
pub struct Copies {
    pub count: usize,
    /// The request has a tail, and they get that too.
    pub have_tail: bool,
}

impl Writer {
    /// Chooses among the lane's `copies`, and notes how much of them the next wipe must clear.
    #[inline(always)]
    pub(super) fn choose_copies(&mut self, request: RequestHead, copies: usize) -> Copies {
        if request.has(RequestHead::BACKLOG) {
            return Copies::default();
        }
        // A copy that is too small for the message still announces it.
        let cells = match request.0.cells() {
            cells @ ..=COPY_CELLS => cells,
            _ => HEAD_CELLS,
        };
        self.copied_cells = self.copied_cells.max(cells);
        Copies {
            count: match cells {
                ..=NARROW_CELLS => copies,
                _ => copies.min(WIDE_COPIES),
            },
            have_tail: cells > HEAD_CELLS,
        }
    }
}
