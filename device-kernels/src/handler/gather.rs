//! The methods of a grid in which each block works by itself: on its shard, and on its part of an array.

use core::ptr;

use super::barrier::{Filled, barrier, code, exchange};
use super::message::{Message, zeroed};
use super::phase::REPLICATED;
use super::shared::on_chip;
use super::{Block, Failure, Grid, Handlers, Reply, Shared};
use crate::abi::{self, EXCHANGE_BYTES};

impl<P: Handlers> Grid<'_, P> {
    /// Runs `body` for each rank that this code stands for, and returns the code of the worst result.
    #[inline(always)]
    fn apart(
        &mut self,
        body: impl Fn(&mut Block<'_, P>, usize, Shared<'_, P::Shard>) -> Result<(), Failure>,
    ) -> u64 {
        let (used, phase, mut worst) = (self.block.used, self.block.phase, 0);
        phase.leave(REPLICATED);
        for rank in self.my_ranks() {
            // SAFETY: the shard is this rank's alone.
            let shard = unsafe { Shared::new(on_chip(abi::shard(rank as u32)).cast()) };
            worst = worst.max(code(body(&mut Block::new(used, phase), rank, shard)));
        }
        phase.enter(REPLICATED);
        worst
    }

    /// Has every block read and write its own shard, and waits for them all.
    ///
    /// `body` gets a block's context, its rank and its shard. The shard is the block's private
    /// memory: it starts zeroed, is kept across requests and leases, and is in shared memory while
    /// the kernel is resident.
    ///
    /// # Errors
    /// If `body` fails in any block.
    #[inline(always)]
    pub fn for_each_shard(
        &mut self,
        body: impl Fn(&mut Block<'_, P>, usize, Shared<'_, P::Shard>) -> Result<(), Failure> + Sync,
    ) -> Result<(), Failure> {
        let worst = self.apart(body);
        // SAFETY: nothing is exchanged, and safe code gives all blocks the same control flow.
        unsafe { exchange(ptr::null_mut(), 0, 0, worst) }
    }

    /// Gives every block the value that `read` takes from the shard of block `rank`.
    ///
    /// # Errors
    /// If the scratch has no room for one such value for each block.
    ///
    /// # Panics
    /// If there is no such block.
    #[inline(always)]
    #[track_caller]
    pub fn read_shard<T: Message>(
        &mut self,
        rank: usize,
        read: impl Fn(&P::Shard) -> T + Sync,
    ) -> Result<T, Failure> {
        let (blocks, used) = (self.blocks(), self.block.used);
        assert!(rank < blocks, "the grid has no block of that rank");
        let mut values = self.block.scratch::<T>(blocks)?;
        let result = self.gather(&mut values, |block, own, shard, mut part| {
            if own == rank {
                block.for_each(&mut part, |_, value| *value = read(&shard));
            }
            Ok(())
        });
        let value = values[rank];
        // The scratch is free again once every thread has read it.
        self.block.sync();
        self.block.used = used;
        result.map(|()| value)
    }

    /// Has every block fill its own part of `all`, and then gives every block all the parts.
    ///
    /// `body` gets what that of [`Grid::for_each_shard`] does, and the block's part. Parts have
    /// `all.len().div_ceil(blocks)` elements, except that the last ones may be shorter or empty.
    ///
    /// It is quickest if the parts are equal, aligned to 4 bytes, and have at most 64 KiB together.
    ///
    /// # Errors
    /// If `body` fails in any block. `all` is then zeroed.
    #[inline(always)]
    pub fn gather<T: Message>(
        &mut self,
        all: &mut Shared<'_, [T]>,
        body: impl Fn(
            &mut Block<'_, P>,
            usize,
            Shared<'_, P::Shard>,
            Shared<'_, [T]>,
        ) -> Result<(), Failure>
        + Sync,
    ) -> Result<(), Failure> {
        // SAFETY: every block gets the parts and the failure.
        unsafe { self.share(all, 0, body) }
    }

    /// Makes the reply `len` elements long, and has every block fill its own part, as in
    /// [`Grid::gather`].
    ///
    /// The parts go only to the block that replies, once the handler has returned. So this is
    /// quicker than a gather, and no block waits in it. If `body` fails in any block, the request
    /// fails then; a [`Fixture`](crate::testing::Fixture) returns that failure from here.
    ///
    /// # Errors
    /// As for [`Block::reply`].
    #[inline(always)]
    pub fn gather_reply<T: Message>(
        &mut self,
        reply: Reply<'_, T>,
        len: usize,
        body: impl Fn(
            &mut Block<'_, P>,
            usize,
            Shared<'_, P::Shard>,
            Shared<'_, [T]>,
        ) -> Result<(), Failure>
        + Sync,
    ) -> Result<(), Failure> {
        reply.in_parts(
            #[inline(always)]
            |reply| {
                let mut all = self.block.reply(reply, len)?;
                let filled = self.fill(&mut all, body);
                // The scratch of `body` is free again once every thread has read it.
                self.block.sync();
                if const { P::PLAN.stream_bytes() > 0 } {
                    // No block may keep a recurrent step that another's panic drops.
                    barrier(false, Ok(()))?;
                }
                Ok(filled)
            },
        )
    }

    /// Like [`Grid::gather`], but only the block that replies is sure to get the parts, and only
    /// there is the result `Ok(true)`. That saves most of the traffic of a large gather.
    ///
    /// # Errors
    /// As for [`Grid::gather`], except that the other blocks may learn only of their own failures.
    ///
    /// # Safety
    /// The blocks now differ, so the rest of the handler must not use a method of [`Grid`] itself
    /// or [`Block::should_stop`], and must not change the state. Where the result is `Ok(false)`
    /// it must not panic either, since the reply does not wait for those blocks. A handler that uses a
    /// recurrent layer must not panic in `body` or after it.
    #[inline(always)]
    pub unsafe fn raw_gather_last<T: Message>(
        &mut self,
        all: &mut Shared<'_, [T]>,
        body: impl Fn(
            &mut Block<'_, P>,
            usize,
            Shared<'_, P::Shard>,
            Shared<'_, [T]>,
        ) -> Result<(), Failure>
        + Sync,
    ) -> Result<bool, Failure> {
        // SAFETY: the caller's promise.
        unsafe { self.share(all, abi::TO_LEADER, body)? };
        Ok(self.my_ranks().start == 0)
    }

    /// # Safety
    /// With [`abi::TO_LEADER`], as for [`Grid::raw_gather_last`].
    #[inline(always)]
    unsafe fn share<T: Message>(
        &mut self,
        all: &mut Shared<'_, [T]>,
        flags: u32,
        body: impl Fn(
            &mut Block<'_, P>,
            usize,
            Shared<'_, P::Shard>,
            Shared<'_, [T]>,
        ) -> Result<(), Failure>
        + Sync,
    ) -> Result<(), Failure> {
        // SAFETY: the caller's promise, and `all` is still borrowed.
        let result = unsafe { self.fill(all, body).exchange(flags) };
        if result.is_err() {
            // A block that failed sent nothing, and the copies of `all` must stay the same.
            self.block.for_each(all, |_, element| *element = zeroed());
        }
        result
    }

    /// Has `body` fill this block's part. The copies of `all` then differ, until they are exchanged.
    #[inline(always)]
    fn fill<T: Message>(
        &mut self,
        all: &mut Shared<'_, [T]>,
        body: impl Fn(
            &mut Block<'_, P>,
            usize,
            Shared<'_, P::Shard>,
            Shared<'_, [T]>,
        ) -> Result<(), Failure>
        + Sync,
    ) -> Filled {
        let (first, len, blocks) = (all.place.cast::<T>(), all.len(), self.blocks());
        // SAFETY: a runtime without blocks refuses grid operations.
        unsafe { core::hint::assert_unchecked(blocks > 0) };
        // The first case spares a division, and the GPU divides 32 bits sooner than 64.
        let whole = match u32::try_from(len) {
            _ if len == blocks => 1,
            Ok(len) => (len / blocks as u32) as usize,
            Err(_) => len / blocks,
        };
        let equal = whole * blocks == len;
        let each = whole + usize::from(!equal);
        let worst = self.apart(
            #[inline(always)]
            |block, rank, shard| {
                let (start, count) = match rank * each {
                    start if equal => (start, each),
                    start => (start.min(len), len.saturating_sub(start).min(each)),
                };
                // SAFETY: the part is this rank's alone, and `all` stays borrowed.
                let part =
                    unsafe { Shared::new(ptr::slice_from_raw_parts_mut(first.add(start), count)) };
                body(block, rank, shard, part)
            },
        );
        let bytes = each * size_of::<T>();
        let aligned = align_of::<T>() >= 4 || (first.addr() | bytes).is_multiple_of(4);
        Filled {
            first: first.cast(),
            len: len * size_of::<T>(),
            each: bytes,
            quick: equal && aligned && bytes.next_multiple_of(8) * blocks <= EXCHANGE_BYTES,
            failure: worst,
        }
    }
}
