//! The device's end of a lane, for a host thread that passes its requests on.

use warpmail_device::wire::{
    Cell, Geometry, HEAD_BYTES, Head, ReplyHead, RequestHead, Ring, acquire, release,
};

use super::cells::{load_tail, pack_head, store_cells, store_tail, tail_of, unpack_head};

/// Rings that another process writes and reads.
pub struct Relayed {
    pub requests: Ring,
    pub replies: Ring,
}

impl Relayed {
    /// Request `seq` as `check` has changed it, with its payload in `bytes`, if all of that has come.
    ///
    /// # Safety
    /// `check` returns a request that fits a slot of that geometry.
    #[inline]
    pub unsafe fn receive(
        &self,
        seq: u32,
        bytes: &mut Vec<u8>,
        check: impl FnOnce(RequestHead, &Geometry) -> RequestHead,
    ) -> Option<RequestHead> {
        let (ring, cells) = (
            &self.requests,
            self.requests.head(seq as usize).each_ref().map(Cell::load),
        );
        let head = Head::open(cells.map(|cell| cell.tag()), seq)?; // E1
        acquire(); // E2, E3, E4
        let request = check(RequestHead(head), &ring.geometry);
        bytes.resize(request.0.bytes(), 0);
        if request.0.fenced() {
            // SAFETY: the caller's promise. A client that writes meanwhile spoils only this copy.
            unsafe { Cell::read_bytes(ring.body(request.slot()), bytes) };
            return Some(request);
        }
        unpack_head(&cells, bytes);
        let rest = bytes.get_mut(HEAD_BYTES..).unwrap_or_default();
        load_tail(tail_of(ring, request.slot()), seq, rest).then_some(request)
    }

    /// Answers request `seq`.
    ///
    /// # Safety
    /// `slot` is one of the ring's, and `bytes` fit it.
    #[inline]
    pub unsafe fn reply(&self, seq: u32, slot: usize, (status, value): (u32, u32), bytes: &[u8]) {
        let (ring, fenced) = (&self.replies, self.replies.geometry.fenced(bytes.len()));
        if fenced {
            // SAFETY: the caller's promise.
            unsafe { Cell::write_bytes(ring.body(slot), bytes) };
        }
        release(); // E3, E5
        let rest = bytes.get(HEAD_BYTES..).filter(|_| !fenced);
        store_tail(tail_of(ring, slot), seq, rest.unwrap_or_default());
        let head = ReplyHead::new(status, value, bytes.len(), fenced);
        store_cells(ring.head(slot), &pack_head(head.0, seq, bytes));
    }
}
