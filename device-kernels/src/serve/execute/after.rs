//! The program's work after a reply, and before a lease's first request. The workers keep the lane
//! meanwhile, so no request starts and no lease ends in the middle of it.

use core::hint::cold_path;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{AFTER_FAILED, FIRST_LEASE, IN_GRID, LEASE_BEGINS, status};
use crate::platform::{self, workers};
use crate::serve::execute::events::emit_small;
use crate::serve::execute::program::{self, has_after};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::job::Job;
use crate::wire::{Launch, Sizes};

/// Runs that work for `op`. Returns `false` if it panicked.
#[inline(always)]
pub fn run(block: &BlockState, op: u32) -> bool {
    as_job(
        block,
        Job::ANSWERED,
        #[inline(always)]
        // SAFETY: the workers hold the claim, and a grid's blocks all get here.
        || unsafe { program::after(block, op) },
    )
}

#[inline(always)]
fn as_job(block: &BlockState, flags: u32, work: impl FnOnce() -> u64) -> bool {
    workers::sync();
    if workers::first() {
        let job = block.job.get();
        block.job.set(Job { flags, ..job });
    }
    workers::sync();
    let outcome = work();
    if block.sync_finds_panic(false) {
        return false;
    }
    if !matches!((outcome >> 32) as u32, status::OK | status::INTERRUPTED) {
        cold_path();
        if workers::first() && block.info().rank == 0 {
            emit_small(block, AFTER_FAILED, 8, outcome, 0, 0, 0);
        }
    }
    true
}

/// What the program is told about the start of this lease, if it has work then. A grid's blocks ask
/// before they report to the leader, and so before it can [`begin`].
#[inline(always)]
pub fn beginning(block: &BlockState) -> Option<u32> {
    let launch = &block.info().launch;
    if !has_after(block, LEASE_BEGINS) || launch.weights == Launch::AWAITS_WEIGHTS {
        return None;
    }
    let first = workers::any(block.saved().version.load(Relaxed) != launch.version());
    Some((block.info().in_grid * IN_GRID) | (u32::from(first) * FIRST_LEASE))
}

/// Runs that work. It is noted as done beforehand, or one that panics would end every lease.
#[inline(always)]
pub fn begin(block: &BlockState, beginning: u32) -> bool {
    let (info, launch) = (block.info(), &block.info().launch);
    if workers::first() && info.rank == 0 {
        block.saved().version.store(launch.version(), Relaxed);
    }
    if beginning & FIRST_LEASE != 0 && launch.reset != 0 {
        // The new parameters come only with the first request.
        let (params, len) = (
            info.memory.wrapping_add(Sizes::PARAMS_AT),
            launch.sizes.params,
        );
        // SAFETY: they are this block's, and no handler is running.
        unsafe { platform::copy(params, core::ptr::null(), len as usize) };
    }
    as_job(
        block,
        Job::ANSWERED | Job::BEGINNING,
        #[inline(always)]
        // SAFETY: as in `run`.
        || unsafe { program::begin(block, beginning) },
    )
}
