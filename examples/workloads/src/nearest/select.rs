//! The ten smallest of a block's keys, without sorting them all.
//!
//! The keys are dealt into 32 groups. The tenth smallest of the groups' least distances bounds the
//! answer, and usually only about a dozen keys are within that bound. A warp counts the ones below
//! each of those, which gives its place.

use warpmail::{Block, Handlers};

use super::NEIGHBOURS;

const GROUPS: usize = 32;
/// The threads of a warp and of a block. On the CPU one thread stands for all.
const LANES: usize = if cfg!(target_arch = "nvptx64") { 32 } else { 1 };
const THREADS: usize = if cfg!(target_arch = "nvptx64") {
    256
} else {
    1
};
const WARPS: usize = THREADS / LANES;

#[cfg(target_arch = "nvptx64")]
mod warp {
    use core::arch::asm;

    /// How many threads of the warp pass `true`. All call this together.
    #[inline(always)]
    pub unsafe fn votes(vote: bool) -> u32 {
        unsafe extern "C" {
            #[link_name = "llvm.nvvm.vote.ballot.sync"]
            fn ballot(mask: u32, vote: bool) -> u32;
        }
        // SAFETY: the caller's promise.
        unsafe { ballot(!0, vote) }.count_ones()
    }

    /// Adds one to a word of shared memory, atomically, and returns what it was.
    #[inline(always)]
    pub unsafe fn take_number(counter: *mut u32) -> u32 {
        let number;
        // SAFETY: the caller passes such a word.
        unsafe {
            asm!(
                "{{ .reg .u64 at; cvta.to.shared.u64 at, {}; atom.shared.inc.u32 {}, [at], 0xffff; }}",
                in(reg64) counter, out(reg32) number, options(nostack),
            );
        }
        number
    }
}

#[cfg(not(target_arch = "nvptx64"))]
mod warp {
    pub unsafe fn votes(vote: bool) -> u32 {
        vote.into()
    }

    pub unsafe fn take_number(counter: *mut u32) -> u32 {
        // SAFETY: the caller passes a valid word, and there is no other thread.
        unsafe { counter.replace(*counter + 1) }
    }
}

/// Calls `body` with each index below `most`, `EACH` threads to an index, and with the thread's
/// place among those. Then it waits for the block.
///
/// # Safety
/// No two calls of `body` race.
#[inline(always)]
pub unsafe fn stage<const EACH: usize>(
    block: &mut Block<impl Handlers>,
    most: usize,
    body: impl Fn(usize, usize),
) {
    // SAFETY: the caller's promise.
    let (thread, _) = unsafe { block.raw_thread() };
    for turn in 0..most.div_ceil(THREADS / EACH) {
        let index = turn * (THREADS / EACH) + thread / EACH;
        if index < most {
            body(index, thread % EACH);
        }
    }
    block.sync();
}

/// Calls `place(rank, key)` for each of the ten smallest of `len` keys, each on one thread.
///
/// # Safety
/// The keys differ from each other, and come in sorted runs of `RUN`: at most `RUNS` for each group.
/// `work` is [`work_words`] of scratch, which nothing else uses but the call before. Calls of `place` do not race.
#[inline(always)]
pub unsafe fn smallest<const RUN: usize, const RUNS: usize>(
    block: &mut Block<impl Handlers>,
    len: usize,
    key: impl Fn(usize) -> u64,
    work: *mut u64,
    place: impl Fn(usize, u64),
) {
    let key = |at: usize| (at < len).then(|| key(at));
    let distance = |at: usize| key(at).map_or(u32::MAX, |key| (key >> 32) as u32);
    // SAFETY: the four areas are apart, within `work`, and read only in a later stage than wrote
    // them. The loops around votes are the same for a whole warp.
    unsafe {
        let (minima, found) = (work.cast::<u32>(), work.add(work_words(0)));
        let (bound, count) = (minima.add(GROUPS), minima.add(GROUPS + 1));
        stage::<1>(block, GROUPS, |group, _| {
            let heads = (0..RUNS).map(|run| distance((run * GROUPS + group) * RUN));
            minima.add(group).write(heads.fold(u32::MAX, u32::min));
        });
        stage::<LANES>(block, GROUPS, |group, lane| {
            // Among equal distances the groups' order decides, so exactly one group is tenth.
            let (mine, mut below) = (*minima.add(group), 0);
            for turn in 0..GROUPS / LANES {
                let (other, theirs) = (turn * LANES + lane, *minima.add(turn * LANES + lane));
                below += warp::votes((theirs < mine) | (theirs == mine) & (other < group));
            }
            if (below == NEIGHBOURS as u32 - 1) & (lane == 0) {
                bound.write(mine);
                count.write(0);
            }
        });
        let bound = *bound;
        stage::<1>(block, GROUPS * RUNS * RUN, |at, _| {
            if let Some(key) = key(at).filter(|key| (key >> 32) as u32 <= bound) {
                found.add(warp::take_number(count) as usize).write(key);
            }
        });
        let (count, thread) = (*count, block.raw_thread().0 as u32);
        let (mut at, lane) = (thread / LANES as u32, thread % LANES as u32);
        while at < count {
            let (mine, mut below, mut first) = (*found.add(at as usize), 0, 0);
            while first < count {
                let other = (first + lane).min(count - 1);
                below += warp::votes((first + lane < count) & (*found.add(other as usize) < mine));
                first += LANES as u32;
            }
            if (below < NEIGHBOURS as u32) & (lane == 0) {
                place(below as usize, mine);
            }
            at += WARPS as u32;
        }
    }
}

/// The scratch that [`smallest`] needs for `keys` keys.
pub const fn work_words(keys: usize) -> usize {
    GROUPS / 2 + 2 + keys
}
