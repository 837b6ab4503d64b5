//! Who owns a slot, and who is to be woken for it.

use std::task::Waker;

use super::slot::{Slot, SlotExtras, state};
use super::{End, Lane, RequestId, Retained};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::contain;

impl Lane {
    #[inline(always)]
    pub(super) fn slot(&self, id: RequestId) -> &Slot {
        &self.slots[id.slot as usize]
    }

    fn extras_of(&self, id: RequestId) -> &SlotExtras {
        &self.extras[id.slot as usize]
    }

    /// The slot's latest request, and its state.
    #[inline(always)]
    pub(super) fn look(&self, slot: usize) -> (RequestId, u64) {
        let word = self.slots[slot].state.load(Acquire);
        (
            RequestId {
                slot: slot as u32,
                seq: word >> state::BITS,
            },
            word & state::MASK,
        )
    }

    pub(super) fn look_all(&self) -> impl Iterator<Item = (RequestId, u64)> {
        (0..self.slots.len()).map(|slot| self.look(slot))
    }

    #[inline(always)]
    pub(super) fn mark(&self, id: RequestId, state: u64) {
        self.slot(id)
            .state
            .store(id.seq << state::BITS | state, Release);
    }

    /// Frees the slot of a request that has its whole reply, or whose lane has ended.
    #[inline(always)]
    pub fn release(&self, id: RequestId, succeeded: bool) {
        self.slot(id).free(id.seq, succeeded);
    }

    /// Gives up the request. Its slot is reaped, and `retained` dropped, after its reply.
    pub fn abandon(&self, id: RequestId, retained: Option<Retained>) {
        let mut state = state::ABANDONED;
        if let Some(retained) = retained {
            state = state::RETAINING;
            // One that is still there belongs to a handler that may be running.
            std::mem::forget(self.extras_of(id).retained.lock().replace(retained));
        }
        self.mark(id, state);
        self.note_abandoned();
        // Nobody sweeps a lane that is paused, parked or closed, and its reply may have come.
        if state == state::RETAINING {
            self.reap(id, state);
        }
    }

    /// A swap, so that the sweep which takes the flag sees the slots of all who raised it.
    fn note_abandoned(&self) {
        self.has_abandoned.swap(true, Release);
    }

    /// Frees an abandoned slot if its request is over, and tells whether this thread did.
    pub(super) fn reap(&self, id: RequestId, state: u64) -> bool {
        // The end is read first, since a reply can come just before it (E7).
        let (end, succeeded) = (self.end_of(id), self.succeeded(id));
        if succeeded.is_none() && matches!(end, None | Some(End::Dying)) {
            return false;
        }
        let (slot, word) = (self.slot(id), |state| id.seq << state::BITS | state);
        if slot
            .state
            .compare_exchange(word(state), word(state::HELD), AcqRel, Relaxed)
            .is_err()
        {
            return false;
        }
        // If the kernel may still be running, the retained value stays until the lane is dropped.
        let safe = succeeded.is_some() || end.is_some_and(End::confirmed);
        let retained = if state == state::RETAINING && safe {
            self.extras_of(id).retained.lock().take()
        } else {
            None
        };
        self.release(id, succeeded == Some(true));
        contain(|| drop(retained));
        true
    }

    /// Reaps every abandoned slot whose request is over.
    pub fn sweep(&self) {
        if !self.has_abandoned.load(Relaxed) || !self.has_abandoned.swap(false, AcqRel) {
            return;
        }
        for (id, state) in self.look_all() {
            if state >= state::ABANDONED && !self.reap(id, state) {
                self.note_abandoned();
            }
        }
    }

    /// The slots that a new request could take, after reaping. The caller holds no guard.
    pub fn free_slots(&self) -> usize {
        let free = |&(id, state): &(RequestId, u64)| {
            state == state::FREE || state >= state::ABANDONED && self.reap(id, state)
        };
        self.look_all().filter(free).count()
    }

    /// Whether every slot holds an outcome that waits for its owner.
    pub fn exhausted(&self) -> bool {
        let is_over = |id| self.head_arrived(id) || self.is_gone(id);
        (self.look_all()).all(|(id, state)| state == state::HELD && is_over(id))
    }

    /// Requests that succeeded, and requests that did not.
    pub fn finished(&self) -> (u64, u64) {
        let add = |(completed, failed), slot: &Slot| {
            (
                completed + slot.completed.load(Relaxed),
                failed + slot.failed.load(Relaxed),
            )
        };
        self.slots.iter().fold((0, 0), add)
    }

    /// Has the monitor wake `waker` when the request is over, and cancel it at its deadline. The
    /// caller then notifies the monitor.
    pub fn watch(&self, id: RequestId, has_buffers: bool, waker: Option<&Waker>) {
        self.extras_of(id).has_buffers.store(has_buffers, Relaxed);
        // A waker's `clone` and `Drop` are the user's code, so neither runs under the lock.
        let mut waker = waker.cloned();
        let mut current = self.extras_of(id).waker.lock();
        if waker.is_some() {
            std::mem::swap(&mut *current, &mut waker);
        }
        self.watched[id.slot as usize / 64].fetch_or(1 << (id.slot % 64), AcqRel);
        drop(current);
    }

    /// Undoes [`Lane::watch`]'s waker, for an owner that goes away.
    pub fn forget_waker(&self, id: RequestId) {
        let waker = self.extras_of(id).waker.lock().take();
        drop(waker);
    }

    /// One pass of the monitor over the watched slots, at time `now`. Returns how many it woke, and
    /// how many are still watched.
    pub fn wake_ready(&self, now: u64) -> (usize, usize) {
        let (mut woken, mut left) = (0, 0);
        for (index, word) in self.watched.iter().enumerate() {
            let mut bits = word.load(Acquire);
            while bits != 0 {
                let bit = bits.trailing_zeros();
                bits &= bits - 1;
                let (id, state) = self.look(index * 64 + bit as usize);
                let has_ended = || {
                    self.end_for(id, self.extras_of(id).has_buffers.load(Relaxed))
                        .is_some()
                };
                if state != state::FREE && !self.head_arrived(id) && !has_ended() {
                    self.expire(id, now);
                    left += 1;
                    continue;
                }
                let mut current = self.extras_of(id).waker.lock();
                // A later request in this slot may have asked to be watched meanwhile.
                if self.look(id.slot as usize).0 != id {
                    left += 1;
                    continue;
                }
                word.fetch_and(!(1 << bit), AcqRel);
                let waker = current.take();
                drop(current);
                contain(|| waker.into_iter().for_each(Waker::wake));
                woken += 1;
            }
        }
        (woken, left)
    }
}
