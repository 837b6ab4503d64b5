//! What a running handler can ask of the serve loop. `abi.rs` documents each service.

use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{LEASE_BEGINS, REPLIED, TO_LEADER};
use crate::platform::{self, workers};
use crate::serve::execute::events::{emit, emit_small};
use crate::serve::execute::leave::{exit_after_panic, panic};
use crate::serve::execute::program::has_after;
use crate::serve::execute::reply::{ReplyWriter, is_merged, quick_below, staged};
use crate::serve::grid::cells::Cells;
use crate::serve::grid::exchange::{self, Parts};
use crate::serve::grid::requests::{learn_orders, needs_join};
use crate::serve::grid::steps::{self, Copies};
use crate::serve::grid::{members, rounds};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::job::Job;
use crate::serve::lease::orders::{cancelled, refresh};
use crate::wire::{RequestHead, Sizes};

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

fn weights(block: &BlockState) -> *const u8 {
    block.info().launch.weights as *const u8
}

fn weights_version(block: &BlockState) -> u32 {
    block.info().launch.version()
}

fn cache_bytes(_: &BlockState) -> u32 {
    platform::cache_bytes()
}

fn streams(block: &BlockState) -> *mut u8 {
    block.info().streams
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
    // The work after a reply opens with another exchange, which must not overtake this one's readers.
    let flags = flags & !(u32::from(has_after(block, LEASE_BEGINS)) * TO_LEADER);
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

fn exchange_tag(block: &BlockState) -> u64 {
    block.grid.tag.get() + 1
}

fn exchange_target(block: &BlockState, tag: u64, count: u32, index: u32, copy: u32) -> *mut u8 {
    let target = Copies::new(block, tag, count).target(index, copy);
    target.cast_mut().cast()
}

fn exchange_send(_: &BlockState, target: *mut u8, tag: u64, data: u64) {
    Cells::single(target.cast(), tag).post(0, [data as u32, (data >> 32) as u32]);
}

#[inline(always)]
unsafe fn exchange_receive(block: &BlockState, tag: u64, count: u32, to: u32, also: u32) {
    // SAFETY: the handler keeps the service's contract.
    unsafe { steps::receive(block, tag, count, [to, also], exit_after_panic) }
}

/// After a large handler the way back to `Worker::answer` takes half a microsecond, most of it for
/// registers that were spilled. This keeps none.
#[inline(always)]
fn reply(block: &BlockState, len: u32) -> u32 {
    let (info, job, thread) = (block.info(), block.job.get(), workers::thread());
    let waits = (info.rank > 0) | (block.has_peers() & needs_join(block, job.request));
    let unusual =
        job.request.has(RequestHead::WRITES) | is_merged(job) | (len >= quick_below(block));
    let column = info.replies.column(thread);
    sync(block);
    if waits | unusual {
        return 0;
    }
    // SAFETY: as in `Worker::answer`.
    unsafe {
        let payload = staged(block.output.ptr().cast(), thread);
        ReplyWriter::tagged(job, len as usize).put(column, thread, payload);
    }
    REPLIED
}

#[inline(always)]
fn should_stop(block: &BlockState) -> u32 {
    refresh(block);
    let job = block.job.get();
    let running = match block.info().rank {
        0 => Some(job.seq),
        _ if members::closed(block) => return 1,
        _ => learn_orders(block),
    };
    if job.flags & Job::ANSWERED != 0 {
        return block.orders.stopping.load(Relaxed);
    }
    let Some(job) = running.map(|seq| Job { seq, ..job }) else {
        return 0;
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
