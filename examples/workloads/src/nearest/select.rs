//! The ten smallest of a block's keys, without sorting them all.
//!
//! The keys are dealt into 32 groups. The tenth smallest of the groups' least distances bounds the
//! answer, and usually only about a dozen keys are within that bound. A warp counts the ones below
//! each of those, which gives its place.

use core::array::from_fn;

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

/// Calls `place(list, rank, key)` for each of the ten smallest keys of `LISTS` lists, each on one
/// thread. A list has `len` keys, and `index(list, at)` finds one in `keys`. The lists share barriers.
///
/// # Safety
/// A list's keys differ from each other, and come in sorted runs of `RUN`: at most `RUNS` for each
/// group. Indices fit 16 bits. `work` is [`work_words`] of scratch for each list, which nothing else
/// uses. Calls of `place` do not race.
#[inline(always)]
pub unsafe fn smallest<const RUN: usize, const RUNS: usize, const LISTS: usize>(
    block: &mut Block<impl Handlers>,
    (keys, len): (*const u64, usize),
    index: impl Fn(usize, usize) -> usize,
    work: *mut u64,
    place: impl Fn(usize, usize, u64),
) {
    const { assert!(WARPS == 1 || WARPS.is_multiple_of(LISTS)) };
    // SAFETY: each list's four areas are apart, within `work`, and read only in a later stage than
    // wrote them. The loops around votes are the same for a whole warp.
    unsafe {
        let distance = |list: usize, at: usize| match at < len {
            true => (*keys.add(index(list, at)) >> 32) as u32,
            false => u32::MAX,
        };
        let minima = |list: usize| work.add(list * work_words::<RUN, RUNS>()).cast::<u32>();
        let (bound, count) = (
            |list| minima(list).add(GROUPS),
            |list| minima(list).add(GROUPS + 1),
        );
        let found = |list| count(list).add(1).cast::<u16>();
        stage::<1>(block, LISTS * GROUPS, |at, _| {
            let (list, group) = (at / GROUPS, at % GROUPS);
            let heads = (0..RUNS).map(|run| distance(list, (run * GROUPS + group) * RUN));
            minima(list)
                .add(group)
                .write(heads.fold(u32::MAX, u32::min));
        });
        stage::<LANES>(block, GROUPS, |group, lane| {
            let mine: [u32; LISTS] = from_fn(|list| *minima(list).add(group));
            // Among equal distances the groups' order decides, so exactly one group is tenth.
            let mut below = [0; LISTS];
            for turn in 0..GROUPS / LANES {
                let other = turn * LANES + lane;
                for list in 0..LISTS {
                    let (mine, theirs) = (mine[list], *minima(list).add(other));
                    below[list] +=
                        warp::votes((theirs < mine) | (theirs == mine) & (other < group));
                }
            }
            for list in 0..LISTS {
                if (below[list] == NEIGHBOURS as u32 - 1) & (lane == 0) {
                    bound(list).write(mine[list]);
                    count(list).write(0);
                }
            }
        });
        let bounds: [u32; LISTS] = from_fn(|list| *bound(list));
        stage::<1>(block, GROUPS * RUNS * RUN, |at, _| {
            let distances: [u32; LISTS] = from_fn(|list| distance(list, at));
            for list in 0..LISTS {
                if (at < len) & (distances[list] <= bounds[list]) {
                    let number = warp::take_number(count(list)) as usize;
                    found(list).add(number).write(index(list, at) as u16);
                }
            }
        });
        let thread = block.raw_thread().0 as u32;
        let (warp, lane) = ((thread / LANES as u32) as usize, thread % LANES as u32);
        for turn in 0..LISTS.div_ceil(WARPS) {
            let list = turn + warp % LISTS;
            let key = |at: u32| *keys.add(usize::from(*found(list).add(at as usize)));
            let (count, mut at) = (*count(list), (warp / LISTS) as u32);
            while at < count {
                let (mine, mut below, mut first) = (key(at), 0, 0);
                while first < count {
                    let other = (first + lane).min(count - 1);
                    below += warp::votes((first + lane < count) & (key(other) < mine));
                    first += LANES as u32;
                }
                if (below < NEIGHBOURS as u32) & (lane == 0) {
                    place(list, below as usize, mine);
                }
                at += WARPS.div_ceil(LISTS) as u32;
            }
        }
    }
}

/// The scratch that [`smallest`] needs for a list.
pub const fn work_words<const RUN: usize, const RUNS: usize>() -> usize {
    GROUPS / 2 + 1 + GROUPS * RUNS * RUN / 4
}
