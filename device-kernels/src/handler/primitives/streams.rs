//! What a stack of recurrent layers keeps for each stream, and the work on it that needs no input.
//!
//! A step leaves its outputs in the layers' scratch, and its stream *pending*. After the reply, each
//! block makes that step the stream's state, and works out its units' sums over those outputs. So the
//! next step of any stream finds them ready, and a request that panics leaves no half a step behind.

use core::marker::PhantomData;
use core::ops::Range;

use super::dimensions::{First, Later, Placed};
use super::matrix::Shaped;
use super::multiply::{Held, encode, sums_of};
use super::part::{self, Memory, Stored};
use super::plan::{Split, UNIT_BYTES};
use super::scratch::Scratch;
use crate::abi;
use crate::handler::shared::aligned;
use crate::platform::workers::{self, sync};
use crate::platform::{keep_rolled, spread};

/// What a stream keeps for one unit. Only the block that has the unit writes it.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub struct Unit {
    /// Each gate's sum over the layer's last outputs, plus the biases.
    pub ahead: [f32; 4],
    pub memory: f32,
    /// The memory after the pending step.
    pub next_memory: f32,
    /// The word of its last output.
    output: u32,
}

const _: () = assert!(size_of::<Unit>() == UNIT_BYTES);

/// The memory of stack `L`. All threads of the block use it together.
pub struct Stack<L> {
    scratch: Scratch,
    /// The stack's own of stream 0.
    streams: *mut u8,
    /// Those of its [`Place`](super::plan::Place).
    hot: u32,
    cold: u32,
    work: u32,
    types: PhantomData<L>,
}

impl<L: Placed> Stack<L> {
    #[inline(always)]
    pub fn split() -> Split {
        L::dimensions().split
    }

    #[inline(always)]
    fn depth() -> u32 {
        L::dimensions().depth as u32
    }

    #[inline(always)]
    fn matrix_bytes() -> u32 {
        Later::<L>::matrix().bytes() as u32
    }

    #[inline(always)]
    pub fn ranks() -> Range<u32> {
        part::ranks(L::dimensions().parts, Self::split())
    }

    /// # Safety
    /// That is the stack's memory under the plan, in a running handler.
    #[inline(always)]
    pub unsafe fn new(&Memory { place, scratch }: &Memory) -> Self {
        Self {
            scratch,
            // SAFETY: the caller's promise.
            streams: aligned(unsafe { abi::streams() }).wrapping_add(place.stream),
            hot: place.hot as u32,
            cold: place.cold as u32,
            work: place.work as u32,
            types: PhantomData,
        }
    }

    /// One more than the pending stream, or zero.
    #[inline(always)]
    fn pending(&self) -> u32 {
        // SAFETY: the word is the stack's.
        unsafe { self.scratch.plus(self.work).read::<1>()[0] }
    }

    /// Makes `stream` pending, between two barriers.
    #[inline(always)]
    pub fn set_pending(&self, stream: Option<u32>) {
        // SAFETY: the word is the stack's. Every thread writes the same value, which spares a branch.
        unsafe { (self.scratch.plus(self.work)).write([stream.map_or(0, |stream| stream + 1)]) };
    }

    /// The words of the outputs of `layer`. Those of the padding stay zeros. While a step is pending, the
    /// last layer's are plain floats.
    #[inline(always)]
    pub fn outputs(&self, layer: u32) -> Scratch {
        let each = L::dimensions().outputs_bytes as u32;
        self.scratch.plus(self.work + 16 + layer * each)
    }

    /// Where the products of the [`Later`] matrices leave their sums, so that the first's outlast them.
    #[inline(always)]
    pub fn later_sums(&self) -> Scratch {
        self.outputs(Self::depth())
    }

    /// The units of `layer` in `stream`, from the first of `rank` on.
    #[inline(always)]
    pub fn units(&self, stream: u32, layer: u32, rank: u32) -> *mut Unit {
        let first = self
            .streams
            .wrapping_add((stream * L::dimensions().parts.stream_bytes as u32) as usize);
        let unit = layer * Self::split().units() as u32 + rank * Self::split().each as u32;
        first.cast::<Unit>().wrapping_add(unit as usize)
    }

    /// The version of the weights with which `rank` has worked out its sums for `stream`.
    #[inline(always)]
    fn version(&self, stream: u32, rank: u32) -> *mut u32 {
        (self.units(stream, Self::depth(), 0).cast::<u32>()).wrapping_add(rank as usize)
    }

    /// The matrix that takes the inputs of `layer`.
    #[inline(always)]
    pub fn input_matrix(&self, rank: u32, layer: u32) -> Stored {
        let first = First::<L>::matrix().bytes() as u32;
        let end = |layer: u32| self.hot + first + layer * Self::matrix_bytes();
        let start = if layer == 0 { self.hot } else { end(layer - 1) };
        Stored::new(
            L::dimensions().parts,
            self.scratch,
            rank,
            start..end(layer),
            end(Self::depth() - 1),
        )
    }

    /// The matrix that takes the last outputs of `layer`, and its biases.
    #[inline(always)]
    fn own_matrix(&self, rank: u32, layer: u32) -> (Stored, Stored) {
        let each = Self::matrix_bytes() + L::dimensions().bias_bytes as u32;
        let (start, all) = (self.cold + layer * each, self.cold + Self::depth() * each);
        let from = |at: u32| {
            Stored::new(
                L::dimensions().parts,
                self.scratch,
                rank,
                at..start + each,
                all,
            )
        };
        (from(start), from(start + Self::matrix_bytes()))
    }

    /// Zero if a step of `stream` can use its sums. All threads of the block get one answer.
    ///
    /// # Safety
    /// The program has that stream, here and below.
    #[inline(always)]
    pub unsafe fn unready(&self, stream: u32, rank: u32) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.pending() | (*self.version(stream, rank) ^ abi::weights_version()) }
    }

    /// Makes that so, for a second step in one request, or the stream's first with these weights.
    /// With `reset` it makes zeros the pending step instead.
    #[inline(always)]
    pub unsafe fn make_ready(&self, stream: u32, reset: bool) {
        // SAFETY: the caller's promise.
        unsafe {
            Self::get_ready(
                self.streams,
                self.hot,
                self.cold,
                self.work,
                stream,
                reset.into(),
            )
        }
    }

    /// Takes only scalars, which keeps its callers off the stack.
    #[inline(never)]
    unsafe fn get_ready(streams: *mut u8, hot: u32, cold: u32, work: u32, stream: u32, reset: u32) {
        // SAFETY: the caller's promise, and each index belongs to one thread. No block has written the
        // stream in this lease unless all have, so the other blocks' outputs are from before it began.
        unsafe {
            let (scratch, types, ranks) = (Scratch::start(), PhantomData, Self::ranks());
            let this = Self {
                scratch,
                streams,
                hot,
                cold,
                work,
                types,
            };
            loop {
                sync();
                let pending = this.pending().checked_sub(1);
                if pending.is_none() && (reset != 0 || this.unready(stream, ranks.start) == 0) {
                    break;
                }
                for layer in (0..Self::depth()).filter(|_| pending.is_none()) {
                    let (from, to) = (this.units(stream, layer, 0), this.outputs(layer));
                    spread(L::dimensions().units, |at| {
                        to.word(at as u32).write([(*from.add(at)).output])
                    });
                }
                this.work_ahead(pending.unwrap_or(stream), pending.is_some());
            }
            sync();
            if reset != 0 {
                for layer in 0..Self::depth() {
                    spread(L::dimensions().units, |at| {
                        this.outputs(layer).word(at as u32).write([0])
                    });
                    for units in ranks.clone().map(|rank| this.units(stream, layer, rank)) {
                        spread(Self::split().each, |at| (*units.add(at)).next_memory = 0.0);
                    }
                }
                this.set_pending(Some(stream));
                sync();
            }
        }
    }

    /// Makes the pending step, if there is one, its stream's state.
    #[inline(always)]
    pub fn catch_up(&self) {
        if let Some(stream) = self.pending().checked_sub(1) {
            // SAFETY: a step has checked that stream.
            unsafe { self.work_ahead(stream, true) };
        }
    }

    /// Works out the sums of `stream` from the outputs in scratch, which are `new` or its own.
    #[inline(always)]
    unsafe fn work_ahead(&self, stream: u32, new: bool) {
        let (sums, each) = (self.later_sums(), Self::split().each as u32);
        // SAFETY: the caller's promise. Barriers part the writes of the sums from their reads, and each
        // unit belongs to one thread.
        unsafe {
            if new {
                let last = self.outputs(Self::depth() - 1);
                spread(L::dimensions().units, |at| {
                    let [output] = last.word(at as u32).read().map(f32::from_bits);
                    last.word(at as u32).write([encode(L::NUMBER, output)]);
                });
            }
            for rank in Self::ranks() {
                let mut held = Held::<Later<L>>::load(self.own_matrix(rank, 0).0);
                for layer in 0..Self::depth() {
                    keep_rolled();
                    let (units, biases) = (
                        self.units(stream, layer, rank),
                        self.own_matrix(rank, layer).1,
                    );
                    let fetch =
                        |at: u32| (biases.floats(at), (*units.add(at as usize)).next_memory);
                    let mut fetched = fetch((workers::thread() as u32).min(each - 1));
                    sync();
                    held.times_outputs(self.outputs(layer), sums);
                    if layer + 1 < Self::depth() {
                        held = Held::load(self.own_matrix(rank, layer + 1).0);
                    }
                    sync();
                    spread(
                        each as usize,
                        #[inline(always)]
                        |at| {
                            if at >= workers::THREADS {
                                fetched = fetch(at as u32);
                            }
                            let (unit, at) = (units.add(at), at as u32);
                            let sums = sums_of::<Later<L>>(sums, at, L::dimensions().gates as u32);
                            (*unit).ahead =
                                core::array::from_fn(|gate| fetched.0[gate] + sums[gate]);
                            if new {
                                (*unit).memory = fetched.1;
                                [(*unit).output] =
                                    self.outputs(layer).word(rank * each + at).read();
                            }
                        },
                    );
                }
                if workers::thread() == 0 {
                    *self.version(stream, rank) = abi::weights_version();
                }
            }
        }
        self.set_pending(None);
        sync();
    }
}
