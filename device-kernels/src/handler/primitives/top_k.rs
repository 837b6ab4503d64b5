//! The largest of some scores: in a vector that every block has, or among the shards of a grid.
//!
//! Scores are compared as *keys*: bits that sort from the largest score to NaN, above the index.

use super::scratch::Scratch;
use super::select::smallest;
use super::share::Exchange;
use crate::abi::{self, EXCHANGE_BYTES, status};
use crate::handler::barrier::sync;
use crate::handler::phase::{IN_LOOP, LARGE, REPLICATED};
use crate::handler::shared::on_chip;
use crate::handler::{Block, Failure, Grid, Handlers, Shared};
use crate::platform::{keep_rolled, workers};

/// The scratch that selecting from one list needs, in keys.
const ROOM: usize = 66;
const MOST_SCORES: usize = i32::MAX as usize;
const THREADS: u32 = workers::THREADS as u32;
/// The threads that share out the copies of a cell.
const SENDERS: u32 = abi::GRID_COPIES;

crate::message! {
    /// One result of a top-k.
    #[repr(align(8))]
    pub struct Ranked {
        /// Where the score is, or `u32::MAX` if there are too few scores.
        pub index: u32,
        /// The score, or NaN if there are too few.
        pub score: f32,
    }
}

#[inline(always)]
fn order(score: f32) -> u32 {
    // Adding zero makes -0 equal to 0.
    let bits = (score + 0.0).to_bits();
    match score.is_nan() {
        true => u32::MAX,
        false => bits ^ (!(bits as i32 >> 31) as u32 >> 1),
    }
}

#[inline(always)]
fn key(order: u32, index: u32) -> u64 {
    u64::from(order) << 32 | u64::from(index)
}

/// The bits of the [`Ranked`] for `key`.
#[inline(always)]
fn ranked(key: u64) -> u64 {
    let order = (key >> 32) as u32;
    self::key(order ^ (!(order as i32 >> 31) as u32 >> 1), key as u32)
}

/// Calls `body` with each index below `count`, spread over the threads. A constant count makes no loop.
#[inline(always)]
fn spread(count: u32, mut body: impl FnMut(u32)) {
    for round in 0..count.div_ceil(THREADS) {
        keep_rolled();
        let index = round * THREADS + workers::thread() as u32;
        if index < count {
            body(index);
        }
    }
}

/// The scratch that [`Grid::top_k_of_shards`] needs for the `k` best of `lists`, on `blocks` that have
/// `each` entries.
pub const fn top_k_scratch(k: usize, lists: usize, each: usize, blocks: usize) -> usize {
    16 * (2 * (lists * k).div_ceil(2) + lists * ROOM / 2 + (lists * k * blocks).div_ceil(2))
        + (4 * lists * each).next_multiple_of(16)
}

impl<'a, P: Handlers> Block<'a, P> {
    /// The index of the largest of `scores`, and the first of equal ones. NaN counts as the smallest.
    /// `None` if there are none.
    ///
    /// # Panics
    /// If there are 2^31 or more.
    #[inline(always)]
    #[track_caller]
    pub fn arg_max(&mut self, scores: &[f32]) -> Option<usize> {
        assert!(scores.len() <= MOST_SCORES, "there are too many scores");
        let best = self.fold_quickly(
            scores.len(),
            u64::MAX,
            |at| key(order(scores[at]), at as u32),
            u64::min,
        );
        (!scores.is_empty()).then_some(best as u32 as usize)
    }

    /// The `K` largest of `scores`, at most 32, in new scratch. They are ordered as by [`Block::arg_max`].
    ///
    /// # Errors
    /// If the scratch has no room for them, and for 528 bytes more meanwhile.
    ///
    /// # Panics
    /// As for [`Block::arg_max`].
    #[inline(always)]
    #[track_caller]
    pub fn top_k<const K: usize>(
        &mut self,
        scores: &[f32],
    ) -> Result<Shared<'a, [Ranked; K]>, Failure> {
        assert!(scores.len() <= MOST_SCORES, "there are too many scores");
        const { assert!(matches!(K, 1..=32), "a top-k has from 1 to 32 results") };
        // SAFETY: all scratch is written before a barrier and read after it.
        unsafe {
            let (scratch, len) = (Scratch::start(), scores.len() as u32);
            let (best, first) = (scratch.plus(self.used as u32), self.raw_scratch::<u64>(K)?);
            let (used, room) = (self.used, self.keys(scratch, ROOM)?);
            sync();
            let key = |_, at| key(order(*scores.get_unchecked(at as usize)), at);
            smallest::<K, 1>([len, len], key, K as u32, room, best);
            spread(K as u32, |at| best.set_key(at, ranked(best.key(at))));
            sync();
            self.used = used;
            Ok(Shared::new(first.place.cast()))
        }
    }

    /// New scratch for `count` keys.
    ///
    /// # Safety
    /// As for [`Block::raw_scratch`].
    #[inline(always)]
    unsafe fn keys(&mut self, scratch: Scratch, count: usize) -> Result<Scratch, Failure> {
        let first = scratch.plus(self.used as u32);
        // SAFETY: the caller's promise.
        unsafe { self.raw_scratch::<u64>(count) }.map(|_| first)
    }
}

impl<'a, P: Handlers> Grid<'a, P> {
    /// For each of `LISTS`, at most 8, the `K` largest scores among all shards, in new scratch. They are
    /// ordered as by [`Block::arg_max`].
    ///
    /// Every shard has `each` entries. `scores` gets a shard and an entry, and gives that entry's score
    /// in every list. It must give the same if it is called again. The index of entry `at` of block
    /// `rank` is `rank * each + at`.
    ///
    /// Blocks first send only their few best. It takes twice as long if more of the results than that
    /// are in one shard, so spread similar entries over the shards.
    ///
    /// # Errors
    /// If the scratch has no room for [`top_k_scratch`], or `K` times `LISTS` times the blocks is over 8192.
    ///
    /// # Panics
    /// If there are 2^31 or more entries in all.
    #[inline(always)]
    #[track_caller]
    pub fn top_k_of_shards<const K: usize, const LISTS: usize>(
        &mut self,
        each: usize,
        scores: impl Fn(&P::Shard, usize) -> [f32; LISTS] + Sync,
    ) -> Result<Shared<'a, [[Ranked; K]; LISTS]>, Failure> {
        const { assert!(matches!(K, 1..=32), "a top-k has from 1 to 32 results") };
        const { assert!(matches!(LISTS, 1..=8), "a top-k has from 1 to 8 lists") };
        let (blocks, phase) = (self.blocks(), self.block.phase);
        assert!(
            each.saturating_mul(blocks) <= MOST_SCORES,
            "there are too many entries"
        );
        if 8 * K * LISTS * blocks > EXCHANGE_BYTES {
            return Err(Failure::of(
                status::EXCHANGE_TOO_LARGE,
                8 * K * LISTS * blocks,
            ));
        }
        // SAFETY: all scratch is written before a barrier and read after it. Each entry has one thread, and
        // each cell one thread of one block. All blocks get the same cells, and so go round as often.
        unsafe {
            let scratch = Scratch::start();
            let (results, first) = (
                scratch.plus(self.block.used as u32),
                self.raw_scratch::<u64>(LISTS * K)?,
            );
            let (used, best) = (self.block.used, self.keys(scratch, LISTS * K)?);
            let rooms = self.keys(scratch, LISTS * ROOM)?;
            let orders = self.keys(scratch, (LISTS * each).div_ceil(2))?;
            let all = self.keys(scratch, LISTS * K * blocks)?;
            let [k, lists, each, blocks] = [K, LISTS, each, blocks].map(|count| count as u32);
            let mut few = match blocks {
                _ if blocks >= 8 * k => k.min(3),
                _ if blocks >= 2 * k => k.min(5),
                _ => k,
            };
            phase.enter(LARGE);
            sync();
            loop {
                keep_rolled();
                let exchange = Exchange::next(blocks, lists * few * blocks, [all; 2]);
                for rank in self.my_ranks().map(|rank| rank as u32) {
                    let shard = &*on_chip(abi::shard(rank)).cast::<P::Shard>();
                    phase.leave(REPLICATED);
                    phase.enter(IN_LOOP);
                    spread(
                        each,
                        #[inline(always)]
                        |at| {
                            for (list, score) in scores(shard, at as usize).into_iter().enumerate()
                            {
                                orders.word(list as u32 * each + at).write([order(score)]);
                            }
                        },
                    );
                    phase.leave(IN_LOOP);
                    phase.enter(REPLICATED);
                    sync();
                    let key = |list, at| {
                        key(
                            orders.word(list * each + at).read::<1>()[0],
                            rank * each + at,
                        )
                    };
                    smallest::<K, LISTS>([each, each], key, few, rooms, best);
                    // All blocks' best come first, and then their second best.
                    spread(
                        lists * k * SENDERS,
                        #[inline(always)]
                        |at| {
                            let (at, copy) = (at / SENDERS, at % SENDERS);
                            let (index, mut copy) = ((at / k * few + at % k) * blocks + rank, copy);
                            while (at % k < few) & (copy < exchange.copies()) {
                                keep_rolled();
                                exchange
                                    .send(exchange.target(index, copy), best.plus(8 * at).read());
                                copy += SENDERS;
                            }
                        },
                    );
                }
                exchange.receive();
                let key = |list: u32, at: u32| all.key(list * few * blocks + at);
                let leading = if blocks >= 32 { blocks } else { few * blocks };
                smallest::<K, LISTS>([leading, few * blocks], key, k, rooms, best);
                // A block whose last key beats a result may have kept a better one back.
                let mut in_doubt = false;
                spread(
                    blocks,
                    #[inline(always)]
                    |rank| {
                        for list in 0..lists {
                            in_doubt |=
                                key(list, (few - 1) * blocks + rank) < best.key(list * k + k - 1);
                        }
                    },
                );
                spread(lists * k, |at| results.set_key(at, ranked(best.key(at))));
                if !workers::any(in_doubt & (few < k)) {
                    break;
                }
                few = k;
            }
            self.block.used = used;
            Ok(Shared::new(first.place.cast()))
        }
    }
}
