//! From the serve loop's call after a reply to the work that is due. Only `program!` uses this.

use core::marker::PhantomData;

use super::barrier::{barrier, code, sync};
use super::call::HandlerWidth;
use super::phase::Phase;
use super::primitives::layers::catch_up;
use super::primitives::part;
use super::program::PlanOf;
use super::shared::aligned;
use super::{Failure, Handlers};
use crate::abi::{self, FIRST_LEASE, IN_GRID, LEASE_BEGINS};
use crate::platform::workers;

/// One call of [`abi::After`] or [`abi::HasAfter`].
pub struct AfterCall<P> {
    /// The operation, or the flags if a lease `begins`.
    op: u32,
    begins: bool,
    outcome: u64,
    program: PhantomData<P>,
}

impl<P: Handlers> AfterCall<P> {
    /// `op` is that call's argument.
    #[inline(always)]
    pub fn new(op: u32, begins: bool) -> Self {
        Self {
            op,
            begins,
            outcome: 0,
            program: PhantomData,
        }
    }

    /// Whether a lease begins, with all of `flags`, on a lane that is the `grid`'s or is not.
    #[inline(always)]
    fn begins(&self, grid: bool, flags: u32) -> bool {
        self.begins && self.op & (flags | IN_GRID) == flags | if grid { IN_GRID } else { 0 }
    }

    /// Whether the layers have work when a lease begins.
    #[inline(always)]
    pub fn has_own_work(&self) -> bool {
        self.op == LEASE_BEGINS && const { P::PLAN.part_bytes() > 0 }
    }

    /// Whether there is work for operation `number`, which may have an `after` `function`.
    #[inline(always)]
    pub fn has_work<W: HandlerWidth>(&self, number: u32, function: bool) -> bool {
        let steps = const { P::PLAN.stream_bytes() > 0 && W::BLOCK && W::GRID == P::PLAN.in_grid };
        (function || steps) && (self.op == number || self.op == LEASE_BEGINS)
    }

    /// Does the layers' work, on a lane that can use them.
    ///
    /// # Safety
    /// This is a call of [`abi::After`].
    #[inline(always)]
    pub unsafe fn do_own_work(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            if const { P::PLAN.part_bytes() == 0 } {
            } else if !self.begins {
                catch_up::<P::Weights, PlanOf<P>>();
            } else {
                part::begin_lease(
                    const { P::PLAN.parts() },
                    self.begins(const { P::PLAN.in_grid }, 0),
                );
            }
        }
    }

    /// Runs the `after` `function` of operation `number`, if that is due.
    ///
    /// # Safety
    /// This is a call of [`abi::After`].
    #[inline(always)]
    pub unsafe fn run<W: HandlerWidth>(
        &mut self,
        number: u32,
        function: impl Fn(&mut W::Context<'_, P>) -> Result<(), Failure>,
    ) {
        if (self.begins || self.op != number) && !self.begins(W::GRID, FIRST_LEASE) {
            return;
        }
        // A block's panic must fail neither the request before it nor the one behind it.
        let meet = || match W::GRID {
            true => drop(barrier(false, Ok(()))),
            false => sync(),
        };
        meet();
        if W::BLOCK || workers::thread() == 0 {
            let phase = Phase::default();
            // SAFETY: the caller's promise, and there is no other context.
            let result = function(&mut unsafe { W::context(&phase) });
            self.outcome = self.outcome.max(code(result));
        }
        meet();
        // SAFETY: the caller's promise.
        unsafe { catch_up::<P::Weights, PlanOf<P>>() };
    }

    /// The same for a `stateful` operation.
    ///
    /// # Safety
    /// As for [`AfterCall::run`].
    #[inline(always)]
    pub unsafe fn run_with_state<W: HandlerWidth>(
        &mut self,
        number: u32,
        function: impl Fn(&mut W::Context<'_, P>, W::Place<'_, P::State>) -> Result<(), Failure>,
    ) {
        // SAFETY: the caller's promise, so no request is using the state.
        unsafe {
            self.run::<W>(
                number,
                #[inline(always)]
                |context| function(context, W::place(aligned(abi::state()).cast(), false)),
            )
        }
    }

    /// What [`abi::After`] returns.
    #[inline(always)]
    pub fn outcome(self) -> u64 {
        self.outcome
    }
}
