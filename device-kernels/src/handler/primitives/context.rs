//! How a handler reaches its model, and what layers need of its context.

use core::marker::PhantomData;
use core::ops::Deref;

use super::layers::{HasLayers, Layers};
use super::part::Memory;
use super::plan::Split;
use super::scratch::Scratch;
use crate::handler::phase::LARGE;
use crate::handler::program::PlanOf;
use crate::handler::{Block, Failure, Grid, Handlers, Shared, Thread};

/// The model `L`, as a handler has it. It reads like a `&L`.
pub struct Loaded<'a, L>(L, PhantomData<&'a L>);

impl<L> Deref for Loaded<'_, L> {
    type Target = L;

    #[inline(always)]
    fn deref(&self) -> &L {
        &self.0
    }
}

impl<'a, P: Handlers> Thread<'a, P> {
    /// The version of the weights that this request sees. One thread can use only the tables.
    #[inline(always)]
    pub fn weights(&self) -> Loaded<'a, P::Weights>
    where
        P::Weights: HasLayers,
    {
        // SAFETY: a context exists only in a running handler of `P`.
        Loaded(
            unsafe { P::Weights::open::<PlanOf<P>>(Scratch::NONE) },
            PhantomData,
        )
    }
}

impl<'a, P: Handlers> Block<'a, P> {
    /// The version of the weights that this request sees.
    #[inline(always)]
    pub fn weights(&self) -> Loaded<'a, P::Weights>
    where
        P::Weights: HasLayers,
    {
        // SAFETY: a context exists only in a running handler of `P`, and all threads have it.
        unsafe {
            let has_layers = const { P::PLAN.part_bytes() > 0 };
            let scratch = if has_layers {
                Scratch::start()
            } else {
                Scratch::NONE
            };
            Loaded(P::Weights::open::<PlanOf<P>>(scratch), PhantomData)
        }
    }
}

mod sealed {
    use super::{Block, Handlers};

    pub trait Sealed<'a> {
        type Program: Handlers;
        const GRID: bool;

        fn block(&mut self) -> &mut Block<'a, Self::Program>;
    }
}

/// A context that can run layers: a [`Grid`], or a [`Block`] in a program that has no `grid` operation.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot run a layer",
    note = "make the operation `grid` or `block`, and pass its context"
)]
pub trait Context<'a>: sealed::Sealed<'a> {}

impl<'a, P: Handlers> sealed::Sealed<'a> for Block<'a, P> {
    type Program = P;
    const GRID: bool = false;

    #[inline(always)]
    fn block(&mut self) -> &mut Block<'a, P> {
        self
    }
}

impl<'a, P: Handlers> sealed::Sealed<'a> for Grid<'a, P> {
    type Program = P;
    const GRID: bool = true;

    #[inline(always)]
    fn block(&mut self) -> &mut Block<'a, P> {
        self
    }
}

impl<'a, P: Handlers> Context<'a> for Block<'a, P> {}
impl<'a, P: Handlers> Context<'a> for Grid<'a, P> {}

/// The plan of a context's program.
pub type PlanIn<'a, C> = PlanOf<<C as sealed::Sealed<'a>>::Program>;

/// The block of a context that can run the layer in `memory`.
#[inline(always)]
pub fn whole<'a, 'c, C: Context<'a>>(
    cx: &'c mut C,
    memory: &Memory,
) -> &'c mut Block<'a, C::Program> {
    const {
        assert!(
            C::GRID == C::Program::PLAN.in_grid,
            "in a program that has a `grid` operation, layers are split over the grid: pass them the `Grid`"
        )
    };
    // Only a test, with a second fixture, can come by another.
    // SAFETY: a context exists only in a running handler.
    let is_own = cfg!(target_arch = "nvptx64") || memory.scratch == unsafe { Scratch::start() };
    assert!(
        is_own,
        "a layer runs only with the context that it came from"
    );
    cx.block().phase.enter(LARGE);
    cx.block()
}

/// Scratch for the `N` outputs of a layer, with the padding of its `split` behind them, and how far
/// into the scratch that is.
///
/// # Safety
/// Each is written before it is read.
#[inline(always)]
pub unsafe fn outputs<'a, const N: usize>(
    cx: &mut impl Context<'a>,
    memory: &Memory,
    split: Split,
) -> Result<(Shared<'a, [f32; N]>, u32), Failure> {
    let offset = whole(cx, memory).used as u32;
    // SAFETY: the caller's promise, and a split has room for all its units.
    unsafe {
        let all = whole(cx, memory).raw_scratch::<f32>(split.units())?;
        Ok((Shared::new(all.place.cast()), offset))
    }
}
