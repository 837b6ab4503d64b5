//! Who may add requests to a lane.
//!
//! One thread at a time has the lane's *guard*, taken with one compare-exchange on the tail. The
//! tail also holds the closed, parked, taken and held flags, so none can race with a request.

use std::time::Instant;

use crossbeam::utils::Backoff;

use super::{FLAG_BITS, Lane, Writer};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{fence, snooze, stamp};

const BUSY: u64 = 1;
const CLOSED: u64 = 2;
const PARKED: u64 = 4;
/// A client has the lane to itself.
const TAKEN: u64 = 8;
/// A server is failing over, so callers wait as they would for a slot.
const HELD: u64 = 16;

/// The right to add requests to a lane. No user code may run while it is held.
pub struct WriteGuard<'a> {
    pub(super) lane: &'a Lane,
    pub(super) writer: &'a mut Writer,
    first: u64,
    /// The requests from here to `next` have no time of sending yet.
    pub(super) stamped: u64,
    pub(super) next: u64,
}

fn this_thread() -> u64 {
    // SAFETY: it has no arguments, and cannot fail.
    unsafe { libc::pthread_self() as u64 }
}

impl Lane {
    /// The sequence number of the next request.
    #[inline(always)]
    pub(super) fn tail(&self) -> u64 {
        self.producer.tail.load(Acquire) >> FLAG_BITS
    }

    /// The requests accepted so far.
    pub fn submitted(&self) -> u64 {
        (self.tail() - self.parts.first_seq).saturating_sub(self.losses.skipped.load(Relaxed))
    }

    #[inline(always)]
    fn try_guard(&self, tail: u64) -> Option<WriteGuard<'_>> {
        self.producer
            .tail
            .compare_exchange(tail, tail & !PARKED | BUSY, Acquire, Relaxed)
            .ok()?;
        if tail & PARKED != 0 {
            self.parts.launcher.notify();
        }
        let seq = tail >> FLAG_BITS;
        Some(WriteGuard {
            lane: self,
            // SAFETY: `BUSY` was clear, so no other guard exists until this one clears it again.
            writer: unsafe { &mut *self.producer.writer.get() },
            first: seq,
            stamped: seq,
            next: seq,
        })
    }

    /// Waits for the guard, which is only ever held for a few writes. `None` if the lane is closed
    /// or held.
    #[inline(always)]
    pub fn guard(&self) -> Option<WriteGuard<'_>> {
        self.guard_unless(CLOSED | HELD)
    }

    /// The same for a thread that sends nothing.
    pub fn guard_despite_hold(&self) -> Option<WriteGuard<'_>> {
        self.guard_unless(CLOSED)
    }

    /// The same even if the lane is closed.
    pub fn guard_regardless(&self) -> WriteGuard<'_> {
        self.guard_unless(0).expect("no flag refuses it")
    }

    /// The same for a client that shares the lanes, which gets `None` from a taken one too.
    #[inline(always)]
    pub fn shared_guard(&self) -> Option<WriteGuard<'_>> {
        self.guard_unless(CLOSED | TAKEN | HELD)
    }

    #[inline(always)]
    fn guard_unless(&self, flags: u64) -> Option<WriteGuard<'_>> {
        let backoff = Backoff::new();
        loop {
            let tail = self.producer.tail.load(Relaxed);
            if tail & flags != 0 && (tail & flags != HELD || !self.is_restoring()) {
                return None;
            }
            if tail & BUSY == 0
                && let Some(guard) = self.try_guard(tail)
            {
                return Some(guard);
            }
            snooze(&backoff);
        }
    }

    /// The tail, if no request is being written or waiting for its reply.
    #[inline(always)]
    fn idle_tail(&self) -> Option<u64> {
        let tail = self.producer.tail.load(Acquire);
        (tail & BUSY == 0 && self.answered((tail >> FLAG_BITS).wrapping_sub(1))).then_some(tail)
    }

    /// A shared guard, only if the next request will not queue behind another.
    #[inline(always)]
    pub fn guard_if_idle(&self) -> Option<WriteGuard<'_>> {
        self.idle_tail()
            .filter(|tail| tail & (CLOSED | TAKEN | HELD) == 0)
            .and_then(|tail| self.try_guard(tail))
    }

    /// Refuses shared guards, unless the lane is taken already. Returns once none is held.
    pub fn take(&self) -> bool {
        let (tail, backoff) = (&self.producer.tail, Backoff::new());
        if tail.fetch_or(TAKEN, AcqRel) & TAKEN != 0 {
            return false;
        }
        while tail.load(Acquire) & BUSY != 0 {
            snooze(&backoff);
        }
        true
    }

    #[inline(always)]
    pub fn taken(&self) -> bool {
        self.producer.tail.load(Relaxed) & TAKEN != 0
    }

    pub fn give_back(&self) {
        self.producer.tail.fetch_and(!TAKEN, AcqRel);
    }

    /// Refuses every later guard for now.
    pub fn hold(&self) {
        self.losses.admits_restorer.store(false, Relaxed);
        self.producer.tail.fetch_or(HELD, AcqRel);
    }

    pub fn end_hold(&self) {
        self.producer.tail.fetch_and(!HELD, AcqRel);
    }

    /// Makes the calling thread the one that restores the lane's state.
    pub fn become_restorer(&self) {
        self.losses.restorer.store(this_thread(), Relaxed);
    }

    pub fn forget_restorer(&self) {
        self.losses.restorer.store(0, Relaxed);
    }

    /// Lets that thread send in spite of the hold, until the next one.
    pub fn let_restorer_in(&self) {
        self.losses.admits_restorer.store(true, Release);
    }

    #[cold]
    pub fn is_restoring(&self) -> bool {
        self.is_restorer() && self.admits_restorer()
    }

    pub fn is_restorer(&self) -> bool {
        self.losses.restorer.load(Relaxed) == this_thread()
    }

    pub fn admits_restorer(&self) -> bool {
        // The caller has read the tail, and must not pair a new hold with the last one's admission.
        fence(Acquire);
        self.losses.admits_restorer.load(Acquire)
    }

    /// Whether it is held against the calling thread.
    pub fn held(&self) -> bool {
        self.producer.tail.load(Acquire) & HELD != 0 && !self.is_restoring()
    }

    /// Refuses every later guard. One that is held still adds its requests.
    pub fn close(&self) {
        self.producer.tail.fetch_or(CLOSED, AcqRel);
    }

    pub fn closed(&self) -> bool {
        self.producer.tail.load(Acquire) & CLOSED != 0
    }

    /// Whether every accepted request has its reply, or is known never to get one.
    pub fn drained(&self) -> bool {
        self.producer.tail.load(Acquire) & BUSY == 0
            && self.oldest_unanswered().is_none()
            && !self.has_unconfirmed_losses()
    }

    /// Has the next request wake the launcher. Fails unless the lane is idle.
    pub fn park(&self) -> bool {
        self.idle_tail().is_some_and(|tail| {
            self.producer
                .tail
                .compare_exchange(tail, tail | PARKED, AcqRel, Relaxed)
                .is_ok()
        })
    }

    pub fn parked(&self) -> bool {
        self.producer.tail.load(Acquire) & PARKED != 0
    }

    pub fn unpark(&self) {
        self.producer.tail.fetch_and(!PARKED, AcqRel);
    }
}

impl WriteGuard<'_> {
    /// Notes that the requests so far were sent now, and returns that time.
    #[inline(always)]
    pub(super) fn stamp(&mut self) -> u64 {
        let (lane, now) = (self.lane, stamp(Instant::now()));
        for seq in std::mem::replace(&mut self.stamped, self.next)..self.next {
            lane.slots[lane.slot_of(seq)].sent_at.store(now, Relaxed);
        }
        now
    }
}

impl Drop for WriteGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let lane = self.lane;
        if let Some(stores) = &lane.parts.combined {
            stores.flush(); // E14
        }
        if self.next != self.stamped {
            self.stamp();
        }
        // An addition, because the lane may have been closed meanwhile.
        lane.producer.tail.fetch_add(
            ((self.next - self.first) << FLAG_BITS).wrapping_sub(BUSY),
            Release,
        );
    }
}
