//! What a running handler can ask of the serve loop. `abi.rs` documents each service.

use core::sync::atomic::Ordering::Relaxed;

use crate::platform;
use crate::serve::execute::events::{emit, emit_small};
use crate::serve::execute::leave::{exit_after_panic, panic};
use crate::serve::grid::cells::Cells;
use crate::serve::grid::exchange::{self, Parts};
use crate::serve::grid::requests::learn_orders;
use crate::serve::grid::{members, rounds};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::job::Job;
use crate::serve::lease::orders::{cancelled, refresh};
use crate::wire::Sizes;

/// Offers each function below to the program, as `abi` declares it.
macro_rules! offer {
    ($($(#[$doc:meta])* fn $name:ident($($arg:ident: $ty:ty),*) $(-> $ret:ty)?;)*) => {
        #[cfg(target_arch = "nvptx64")]
        mod exports {$(
            #[unsafe(export_name = concat!("warpmail_", stringify!($name)))]
            #[allow(unused_unsafe, reason = "not every service is unsafe")]
            unsafe extern "C" fn $name($($arg: $ty),*) $(-> $ret)? {
                // SAFETY: the handler keeps the service's contract.
                unsafe { super::$name(super::BlockState::current(), $($arg),*) }
            }
        )*}

        #[cfg(not(target_arch = "nvptx64"))]
        #[allow(unused_unsafe, reason = "not every service is unsafe")]
        impl crate::abi::Services for BlockState {$(
            unsafe fn $name(&self, $($arg: $ty),*) $(-> $ret)? {
                // SAFETY: the handler keeps the service's contract.
                unsafe { $name(self, $($arg),*) }
            }
        )*}
    };
}

crate::abi::services!(offer);

fn state(block: &BlockState) -> *mut u8 {
    block.info().state
}

fn params(block: &BlockState) -> *const u8 {
    block.info().memory.wrapping_add(Sizes::PARAMS_AT)
}

fn scratch(block: &BlockState) -> *mut u8 {
    block.scratch()
}

fn shard(block: &BlockState, rank: u32) -> *mut u8 {
    if platform::whole_grid_on_one_thread() {
        return block.info().launch.shard(rank);
    }
    block.shard()
}

fn partials(block: &BlockState) -> *mut u8 {
    block.partials.ptr().cast()
}

fn output(block: &BlockState, len: u32) -> *mut u8 {
    let fits = len <= block.info().launch.sizes.reply;
    core::hint::select_unpredictable(fits, block.output_for(len as usize), core::ptr::null_mut())
}

fn destination(block: &BlockState) -> *mut u8 {
    let (info, slot) = (block.info(), block.job.get().request.slot());
    if info.in_grid == 0 {
        info.replies.body(slot).cast_mut().cast()
    } else {
        core::ptr::null_mut()
    }
}

fn lane(block: &BlockState) -> u32 {
    block.info().lane
}

fn rank(block: &BlockState) -> u32 {
    block.info().rank
}

fn ranks(block: &BlockState) -> u32 {
    block.info().launch.grid_blocks
}

fn sync(block: &BlockState) {
    if block.sync_finds_panic(false) {
        exit_after_panic(block);
    }
}

#[inline(always)]
unsafe fn exchange(block: &BlockState, to: *mut u8, each: u32, flags: u32, failure: u64) -> u64 {
    if platform::whole_grid_on_one_thread() {
        return failure;
    }
    let (first, words) = (to.cast(), each / 4);
    let parts = Parts { first, words };
    let cells = Cells::for_exchange(block, parts.cells() * ranks(block));
    // SAFETY: the handler keeps the service's contract.
    unsafe { exchange::exchange(block, cells, parts, flags, failure, exit_after_panic) }
}

#[inline(never)]
unsafe fn exchange_any(block: &BlockState, all: *mut u8, len: u64, each: u64, failure: u64) -> u64 {
    if platform::whole_grid_on_one_thread() {
        return failure;
    }
    let (block, len, each) = (block.on_chip(), len as usize, each as usize);
    // SAFETY: the handler keeps the service's contract.
    unsafe { rounds::exchange(block, all, len, each, failure, exit_after_panic) }
}

#[inline(always)]
fn should_stop(block: &BlockState) -> u32 {
    refresh(block);
    let job = block.job.get();
    let job = match block.info().rank {
        0 => job,
        _ if members::closed(block) => return 1,
        _ => match learn_orders(block) {
            Some(seq) => Job { seq, ..job },
            None => return 0,
        },
    };
    let (offset, request) = match block.place_in_batch(job) {
        Some((offset, entry)) => (offset, block.entry_request(entry)),
        None => (0, job.request),
    };
    // The host's mark costs a trip over the bus, so it is read once for each new cancellation.
    let seq = job.seq + offset as u32;
    let mark = [seq, block.orders.cancel_count.load(Relaxed)];
    // Each order is read once, since another thread of a follower may put an older copy back.
    if block.orders.stopping.load(Relaxed) != 0 {
        return 1;
    }
    if !block.maybe_cancelled(seq) || block.cleared[offset].get() == mark {
        return 0;
    }
    let stop = cancelled(block, seq, request.slot());
    if !stop {
        block.cleared[offset].set(mark);
    }
    stop.into()
}
