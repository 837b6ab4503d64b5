//! The ten smallest of a block's keys, without sorting them all.
//!
//! The keys are dealt into 32 groups. The tenth smallest of the groups' minima bounds the answer,
//! and usually only about a dozen keys are within that bound. Each of those counts the ones below
//! it, which gives its place.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use warpmail::{Block, Failure, Message, Shared};

use super::{Index, NEIGHBOURS};

const GROUPS: usize = 32;
const THREADS: usize = if cfg!(target_arch = "nvptx64") {
    256
} else {
    1
};

/// Calls `body` with each index below `count`, of which there are at most `most`, and then waits
/// for the block. Unlike `for_each`, it lets `body` choose where to write.
///
/// # Safety
/// No two calls of `body` race.
#[inline(always)]
unsafe fn stage(block: &mut Block<Index>, most: usize, count: usize, body: impl Fn(usize)) {
    // SAFETY: the caller's promise.
    let (thread, _) = unsafe { block.raw_thread() };
    for turn in 0..most.div_ceil(THREADS) {
        if turn * THREADS + thread < count {
            body(turn * THREADS + thread);
        }
    }
    block.sync();
}

/// Sets `out` to `convert` of the ten smallest `keys`, in order.
///
/// The keys differ from each other, and come in sorted runs of `RUN`.
///
/// # Panics
/// If there are more than `RUNS` runs for each group, or `out` does not have ten elements.
#[inline(always)]
pub fn smallest<const RUN: usize, const RUNS: usize, T: Message>(
    block: &mut Block<Index>,
    keys: &[u64],
    out: &mut Shared<[T]>,
    convert: impl Fn(u64) -> T,
) -> Result<(), Failure> {
    let (most, room) = (
        GROUPS * RUNS * RUN,
        (NEIGHBOURS * RUNS * RUN).next_multiple_of(16),
    );
    assert!(keys.len() <= most && out.len() == NEIGHBOURS);
    let work = block
        .scratch::<u64>(GROUPS + 2 + room)?
        .as_mut_ptr()
        .cast::<u64>();
    let out = out.as_mut_ptr().cast::<T>();
    // SAFETY: the four areas are apart, within `work`, and read only in a later stage than wrote
    // them. Keys differ, so one thread writes the bound and each place. Only ten groups have keys
    // within the bound, and `room` holds all of theirs.
    unsafe {
        let (minima, slack, found) = (work, work.add(GROUPS), work.add(GROUPS + 2));
        let count = work.add(GROUPS + 1).cast::<u32>();
        stage(block, GROUPS, GROUPS, |group| {
            let heads = (0..RUNS).map(|run| {
                keys.get((run * GROUPS + group) * RUN)
                    .map_or(u64::MAX, |&key| key)
            });
            minima.add(group).write(heads.fold(u64::MAX, u64::min));
        });
        stage(block, GROUPS, GROUPS, |group| {
            let mine = *minima.add(group);
            let below: u32 = (0..GROUPS)
                .map(|other| u32::from(*minima.add(other) < mine))
                .sum();
            // With fewer than ten groups the slack stays zero, and every key is within the bound.
            if below == NEIGHBOURS as u32 - 1 && mine != u64::MAX {
                slack.write(u64::MAX - mine);
            }
        });
        let bound = u64::MAX - *slack;
        stage(block, most, keys.len(), |at| {
            if keys[at] <= bound {
                let place = AtomicU32::from_ptr(count).fetch_add(1, Relaxed);
                // Zero then stands for a key above all others.
                found.add(place as usize).write(!keys[at]);
            }
        });
        let count = *count;
        stage(block, room, count as usize, |at| {
            let (mine, mut below) = (*found.add(at), 0);
            for others in 0..count.div_ceil(16) {
                let others = found.cast::<[u64; 16]>().add(others as usize).read();
                below += others
                    .iter()
                    .map(|&other| u32::from(other > mine))
                    .sum::<u32>();
            }
            if (below as usize) < NEIGHBOURS {
                out.add(below as usize).write(convert(!mine));
            }
        });
    }
    Ok(())
}
