//! Who may run a lane's next request.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::platform::{self, warp};
use crate::wire::distance;

/// The lane's cursor and the right to move it, in one word, so that a request has one executor.
pub struct Claim {
    word: AtomicU32,
    /// The request that a scout last waited with.
    held: AtomicU32,
}

impl Claim {
    const BUSY: u32 = 1;
    /// The control warp wants the lane, so no new job may start.
    const WANTED: u32 = 2;

    /// Looks at an idle lane after which no other scout has its next request.
    const IDLE_LOOKS: u32 = 8;

    /// Starts out held.
    pub fn open(&self, cursor: u32) {
        self.held.store(u32::MAX, Relaxed);
        self.word.store(cursor << 2 | Self::BUSY, Relaxed);
    }

    /// The request that is running, or else the next to run.
    #[inline(always)]
    pub fn cursor(&self) -> u32 {
        self.word.load(Relaxed) >> 2
    }

    /// The cursor, unless a job is running.
    #[inline(always)]
    pub fn idle_cursor(&self) -> Option<u32> {
        let word = warp::uniform(self.word.load(Relaxed));
        (word & Self::BUSY == 0).then_some(word >> 2)
    }

    /// The cursor, and whether a job is running.
    #[inline(always)]
    pub fn peek(&self) -> (u32, bool) {
        let word = self.word.load(Relaxed);
        (word >> 2, word & Self::BUSY != 0)
    }

    /// One thread takes the lane for request `seq`, if that is next.
    #[inline(always)]
    pub fn take_alone(&self, seq: u32) -> bool {
        platform::compare_exchange(&self.word, seq << 2, seq << 2 | Self::BUSY)
    }

    /// The same for a whole warp.
    #[inline(always)]
    pub fn take(&self, seq: u32) -> bool {
        warp::by_first(|| self.take_alone(seq))
    }

    /// Like [`Claim::take`], but waits for the fewer than `reach` requests before it, since the
    /// host may overwrite this one's copies meanwhile. Only one warp waits with each request. If
    /// the scouts have missed one of those, it takes the lane for that one instead.
    #[inline(always)]
    pub fn take_in_turn(&self, seq: u32, reach: u32) -> bool {
        warp::by_first(|| {
            let ahead = |word: u32| {
                word & Self::WANTED == 0 && distance(word >> 2, seq).wrapping_sub(1) < reach
            };
            let mut word = self.word.load(Relaxed);
            if ahead(word) && self.held.swap(seq, Relaxed) != seq {
                let mut patience = Self::IDLE_LOOKS;
                while ahead(word) {
                    patience = if word & Self::BUSY == 0 {
                        patience - 1
                    } else {
                        Self::IDLE_LOOKS
                    };
                    if patience == 0 {
                        return self.take_alone(word >> 2);
                    }
                    word = self.word.load(Relaxed);
                }
            }
            self.take_alone(seq)
        })
    }

    /// Moves the cursor past `served` requests, and keeps the lane.
    #[inline(always)]
    pub fn advance(&self, served: u32) {
        self.word.fetch_add(served << 2, Relaxed);
    }

    /// Moves the cursor past `served` requests, and frees the lane.
    #[inline(always)]
    pub fn release(&self, served: u32) {
        platform::fence_block();
        self.word
            .fetch_add((served << 2).wrapping_sub(Self::BUSY), Relaxed);
    }

    /// Keeps new jobs from starting, and tells whether the lane is idle.
    pub fn want(&self) -> bool {
        self.word.fetch_or(Self::WANTED, Relaxed) & Self::BUSY == 0
    }

    pub fn let_go(&self) {
        self.word.fetch_and(!Self::WANTED, Relaxed);
    }

    #[inline(always)]
    pub fn wanted(&self) -> bool {
        self.word.load(Relaxed) & Self::WANTED != 0
    }
}
