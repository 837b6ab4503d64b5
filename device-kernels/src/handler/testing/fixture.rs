//! What a lane keeps between requests, for a test to set and to inspect.

use core::fmt;
use core::marker::PhantomData;
use std::{boxed::Box, string::String, vec::Vec};

use super::arguments::shared;
use super::services::{Lane, zeroed_slice};
use crate::handler::phase::Phase;
use crate::handler::primitives::tensors::Tensors;
use crate::handler::{Block, Grid, Handlers, Level, Shared, Thread};

/// The state, parameters, shards, events and log of program `P`, and contexts that use them.
///
/// [`Fixture::thread`], [`Fixture::block`] and [`Fixture::grid`] each stand for one request. They
/// run their closure on the calling thread, with a context and the state, and return what it does.
/// A handler's panic is the test's. They panic themselves inside a handler or another such closure.
pub struct Fixture<P: Handlers> {
    /// One element, made on the heap since it may be too large for a stack.
    state: Box<[P::State]>,
    lane: Lane<P>,
}

impl<P: Handlers> Default for Fixture<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Handlers> Fixture<P> {
    /// A lane as a runtime starts it: the state is initialised, and everything else zeroed.
    pub fn new() -> Self {
        let mut state = zeroed_slice::<P::State>(1);
        // SAFETY: that is this program's zeroed state.
        unsafe { P::init(state.as_mut_ptr().cast()) };
        let lane = Lane::new();
        Self { state, lane }
    }

    /// Gives the grid this many blocks, each with a zeroed shard. The default is the program's
    /// `grid_blocks`, or 1.
    ///
    /// # Panics
    /// Unless that is from 1 to 1024.
    #[must_use]
    #[track_caller]
    pub fn grid_blocks(mut self, blocks: usize) -> Self {
        assert!(
            (1..=1024).contains(&blocks),
            "`grid_blocks` is {blocks}: set it to between 1 and 1024"
        );
        self.lane.shards = zeroed_slice(blocks);
        self
    }

    /// Sets the longest reply. The default is a runtime's, 64 KiB.
    #[must_use]
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.lane.max_message_bytes = bytes;
        self
    }

    /// Sets what a context's `lane` returns. The default is 0.
    #[must_use]
    pub fn lane(mut self, index: u32) -> Self {
        self.lane.index = index;
        self
    }

    /// Cancels the next request: `should_stop` says `false` this many times, and `true` from then on.
    pub fn stop_after(&mut self, checks: u64) {
        self.lane.stop_after = Some(checks);
    }

    /// Calls `body` with the context of a `thread` operation, and the state.
    #[track_caller]
    pub fn thread<R>(&mut self, body: impl FnOnce(&mut Thread<'_, P>, &mut P::State) -> R) -> R {
        let state = &mut self.state[0];
        self.lane.serve(|| body(&mut Thread(PhantomData), state))
    }

    /// Calls `body` with the context of a `block` operation, and the state.
    #[track_caller]
    pub fn block<R>(
        &mut self,
        body: impl FnOnce(&mut Block<'_, P>, Shared<'_, P::State>) -> R,
    ) -> R {
        let (state, phase) = (shared(&mut self.state[0]), Phase::default());
        self.lane.serve(|| body(&mut Block::new(0, &phase), state))
    }

    /// Calls `body` with the context of a `grid` operation, and the state.
    #[track_caller]
    pub fn grid<R>(&mut self, body: impl FnOnce(&mut Grid<'_, P>, Shared<'_, P::State>) -> R) -> R {
        let (state, phase) = (shared(&mut self.state[0]), Phase::default());
        self.lane.serve(|| body(&mut Grid::new(&phase), state))
    }

    /// The state.
    pub fn state(&self) -> &P::State {
        &self.state[0]
    }

    /// The state, to set it up.
    pub fn state_mut(&mut self) -> &mut P::State {
        &mut self.state[0]
    }

    /// Sets the parameters of the requests that follow.
    pub fn set_params(&mut self, params: &P::Params) {
        self.lane.params[0] = *params;
    }

    /// Sets the weights of the requests that follow, from a `Weights`. They are zeros at first.
    ///
    /// # Panics
    /// If they are another model's.
    #[track_caller]
    pub fn set_weights(&mut self, weights: &impl AsRef<Tensors>) {
        let packed = weights.as_ref().pack(&P::PLAN);
        self.lane.weights = packed.expect("these are not the weights that the program declares");
        self.lane.weights_version += 1;
    }

    /// Each block's shard, in the order of their ranks.
    pub fn shards(&self) -> &[P::Shard] {
        &self.lane.shards
    }

    /// The shards, to set them up.
    pub fn shards_mut(&mut self) -> &mut [P::Shard] {
        &mut self.lane.shards
    }

    /// Every event so far, oldest first. None is dropped.
    pub fn events(&self) -> &[P::Event] {
        &self.lane.events
    }

    /// Every log line so far, oldest first, as `tracing` would get it.
    pub fn log(&self) -> Vec<(Level, &str)> {
        let lines = self.lane.log.iter();
        Vec::from_iter(lines.map(|(level, text)| (*level, String::as_str(text))))
    }
}

impl<P: Handlers> fmt::Debug for Fixture<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fixture").finish_non_exhaustive()
    }
}
