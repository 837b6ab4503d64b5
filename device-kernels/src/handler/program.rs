//! Programs and operations, and their lines of the manifest.

use core::fmt::Debug;

use super::BufferList;
use super::message::{Described, Message, Payload, Sendable, Text};
use super::primitives::layers::{Layers, describe_weights};
use super::primitives::plan::{Plan, Planned};

/// A set of handlers and the types that they share. [`program!`](crate::program!) implements it.
///
/// # Safety
/// Only that macro may implement it.
pub unsafe trait Handlers: Sized + 'static {
    /// What each lane keeps between requests.
    type State: Message;
    /// What the host can set for all requests.
    type Params: Message;
    /// What handlers can emit.
    type Event: Message;
    /// What each block of the grid keeps in shared memory.
    type Shard: Message;
    /// What the host loads for all requests, as [`weights!`](crate::weights!) declares it.
    type Weights: Layers;

    #[doc(hidden)]
    const SCRATCH: usize;

    /// Zero if the program does not say.
    #[doc(hidden)]
    const GRID_BLOCKS: usize;

    #[doc(hidden)]
    const MAX_BATCH: usize = crate::wire::MAX_BATCH;

    #[doc(hidden)]
    const PLAN: Plan;

    #[doc(hidden)]
    fn describe(text: &mut Text);

    #[doc(hidden)]
    unsafe fn init(state: *mut u8);

    #[doc(hidden)]
    unsafe fn run<const BLOCK: bool>(op: u32, input: *const u8, len: u32, output: *mut u8) -> u64;

    #[doc(hidden)]
    fn has_after(op: u32) -> u32;

    #[doc(hidden)]
    unsafe fn after<const BEGINS: bool>(op: u32) -> u64;
}

/// Gives the plan of `P` to the layers, which know nothing of programs.
pub struct PlanOf<P>(core::marker::PhantomData<P>);

impl<P: Handlers> Planned for PlanOf<P> {
    const PLAN: Plan = P::PLAN;
}

/// A named, typed function on the GPU. [`program!`](crate::program!) implements it.
pub trait Operation: 'static {
    /// The program that declares it.
    type Program: Handlers;
    /// What a request carries.
    type Input: Payload + ?Sized;
    /// What a reply carries.
    type Output: Payload + ?Sized;
    /// What its handler can fail with, besides a [`Failure`](crate::Failure); `()` if it declares
    /// nothing.
    type HandlerError: Sendable + Debug;
    /// The kinds of its buffers, as a tuple; `()` if it has none.
    type Buffers: BufferList;
    /// The name by which host and device match it.
    const NAME: &'static str;

    /// Whether it declares an error.
    #[doc(hidden)]
    const HAS_ERROR: bool;

    /// Only that macro may implement the trait, which can gain items.
    #[doc(hidden)]
    const SEALED: Seal;
}

/// What a sealed trait asks for, where a macro in another crate must implement it.
pub struct Seal;

/// Writes the manifest's lines about the whole program.
pub fn describe_program<P: Handlers>(text: &mut Text) {
    text.str("state ");
    P::State::describe(text);
    text.str("\nparams ");
    P::Params::describe(text);
    text.str("\nevent ");
    P::Event::describe(text);
    text.str("\nshard ");
    P::Shard::describe(text);
    text.str("\nscratch ");
    text.number(const { P::PLAN.scratch_bytes() });
    if P::GRID_BLOCKS > 0 {
        text.str("\ngrid_blocks ");
        text.number(P::GRID_BLOCKS);
    }
    text.str("\n");
    describe_weights::<P::Weights, PlanOf<P>>(text);
}

/// Writes the manifest's lines for `O`. `traits` is its width and whether it has state.
#[inline(always)]
pub fn describe_operation<O: Operation>(text: &mut Text, traits: &str) {
    text.str("op ");
    text.str(O::NAME);
    text.str(traits);
    signature::<O::Input, O::Output, O::Buffers>(text);
    if O::HAS_ERROR {
        text.str("error ");
        O::HandlerError::describe(text);
        text.str("\n");
    }
}

/// Out of line, so that operations of one type share it.
#[inline(never)]
fn signature<I: Payload + ?Sized, O: Payload + ?Sized, B: BufferList>(text: &mut Text) {
    I::describe_payload(text);
    text.str(" ");
    O::describe_payload(text);
    B::describe(text);
    text.str("\n");
}
