//! The exit vote by which lanes agree to leave.
//!
//! A successor starts only when every block has left, so a lane that left alone would be dead
//! while another finished a long handler. Past the deadline each lane therefore *checks in* between
//! two requests and serves on. When all have checked in, each *votes*: it stops taking requests
//! and waits for the rest. If one of them has begun another long handler by then, the vote times
//! out and a new round starts. Later rounds wait twice as long as the lease is overdue, so
//! handlers that keep overlapping cannot hold the GPU, while one that never returns never checks
//! in and so stalls no other lane.
//!
//! Shortly before the deadline each lane *invites* the successor, between two requests. That is
//! then first in line when this lease frees its SMs, where a neighbour's block would otherwise
//! take them.

use core::sync::atomic::Ordering::Relaxed;

use crate::platform::{invite_successor, now_ns, relax};
use crate::serve::lease::block::BlockState;
use crate::wire::atomic::AtomicU64;

/// How long the first vote of a lease waits.
const FIRST_WAIT_NS: u64 = 100_000;

/// How long the GPU takes to put an invited successor in line.
const NOTICE_NS: u64 = if cfg!(target_arch = "nvptx64") {
    20_000
} else {
    0
};

/// Three counts of lanes, the round, and two flags.
#[derive(Clone, Copy, PartialEq)]
pub struct ExitVote(u64);

impl ExitVote {
    const PRESENT: u64 = 1;
    const CHECKED_IN: u64 = 1 << 12;
    const VOTED: u64 = 1 << 24;
    const ROUND: u64 = 1 << 36;
    const OVERTIME: u64 = 1 << 62;
    const AGREED: u64 = 1 << 63;

    fn word(block: &BlockState) -> &AtomicU64 {
        &block.common().exit_votes[block.info().launch.lease as usize % 4]
    }

    #[inline(always)]
    pub fn read(block: &BlockState) -> Self {
        Self(Self::word(block).load(Relaxed))
    }

    fn count(self, unit: u64) -> u64 {
        self.0 / unit % (1 << 12)
    }

    fn round(self) -> u32 {
        (self.0 / Self::ROUND % (1 << 26)) as u32
    }

    fn agreed(self) -> bool {
        self.0 & Self::AGREED != 0
    }

    fn has_me(self, block: &BlockState) -> bool {
        block.ending.checked_in.get() == self.round() + 1
    }

    fn complete(self) -> bool {
        self.count(Self::CHECKED_IN) == self.count(Self::PRESENT)
    }

    /// Applies `change` to the latest vote, for which `self` is a guess.
    fn update(mut self, block: &BlockState, change: impl Fn(Self) -> u64) -> Self {
        loop {
            let mut next = Self(change(self));
            if next.count(Self::VOTED) == next.count(Self::PRESENT) {
                next.0 |= Self::AGREED;
            }
            match Self::word(block).compare_exchange(self.0, next.0, Relaxed, Relaxed) {
                Ok(_) => return next,
                Err(latest) => self = Self(latest),
            }
        }
    }

    /// Counts this lane in. Only lanes that are on the GPU count, so one that waits for an SM
    /// cannot keep the others there.
    pub fn join(block: &BlockState) -> Self {
        block.ending.checked_in.set(0);
        block.ending.answered_at.set(0);
        block.common().exit_votes[(block.info().launch.lease as usize + 2) % 4].store(0, Relaxed);
        Self(Self::word(block).fetch_add(Self::PRESENT, Relaxed) + Self::PRESENT)
    }

    /// Counts this lane out, and hurries the others.
    pub fn resign(self, block: &BlockState) {
        self.update(block, |vote| {
            let checked_in = u64::from(vote.has_me(block)) * Self::CHECKED_IN;
            (vote.0 - Self::PRESENT - checked_in) | Self::OVERTIME
        });
    }

    /// Whether the lane should stop between requests and call [`ExitVote::answer`].
    #[inline(always)]
    pub fn calls(self, block: &BlockState, now: u64) -> bool {
        let notice = u64::from(block.ending.answered_at.get() == 0) * NOTICE_NS;
        self.overtime(block, now + notice)
            && (self.agreed() || !self.has_me(block) || self.complete())
    }

    #[inline(always)]
    fn overtime(self, block: &BlockState, now: u64) -> bool {
        self.0 & Self::OVERTIME != 0 || now >= block.info().deadline
    }

    /// Takes the lane's next step towards leaving. Returns whether the lanes agreed to.
    pub fn answer(self, block: &BlockState) -> bool {
        let (now, retiring) = (now_ns(), block.orders.retiring.load(Relaxed) != 0);
        if block.ending.answered_at.get() == 0 {
            block.ending.answered_at.set(now);
            invite_successor();
        }
        let agreed = (retiring || self.overtime(block, now)) && self.vote(block);
        // After a handler that overran the deadline, the invitation has only just gone out.
        while agreed && !retiring && now_ns() < block.ending.answered_at.get() + NOTICE_NS / 2 {
            relax();
        }
        agreed
    }

    /// Checks in and, if everyone has, votes.
    fn vote(mut self, block: &BlockState) -> bool {
        if !self.agreed() && !self.has_me(block) {
            // The round cannot end before this lane has checked in, unless it joined late.
            self = self.update(block, |vote| (vote.0 + Self::CHECKED_IN) | Self::OVERTIME);
            block.ending.checked_in.set(self.round() + 1);
        }
        if self.agreed() || !self.complete() {
            return self.agreed();
        }
        let (round, start) = (self.round(), now_ns());
        let in_round = |vote: Self| vote.round() == round && !vote.agreed();
        let due = block.info().deadline.min(block.ending.answered_at.get());
        let overdue = u64::from(round > 0) * start.saturating_sub(due);
        let patience = FIRST_WAIT_NS * (1 + u64::from(round)) + 2 * overdue;
        let if_in_round = |vote: Self, next: u64| if in_round(vote) { next } else { vote.0 };
        self = self.update(block, |vote| if_in_round(vote, vote.0 + Self::VOTED));
        while in_round(self) {
            relax();
            self = Self::read(block);
            let stop = block.page().control.stop.load(Relaxed) != 0;
            if stop || now_ns().saturating_sub(start) > patience {
                let counts = (Self::ROUND - 1) & !(Self::CHECKED_IN - 1);
                let next_round = |vote: Self| (vote.0 & !counts) + Self::ROUND;
                self = self.update(block, |vote| if_in_round(vote, next_round(vote)));
            }
        }
        self.agreed()
    }
}
