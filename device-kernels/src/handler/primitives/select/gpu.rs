//! The smallest of some keys, without sorting them all. Each list has a *team* of warps.
//!
//! The keys are dealt into 32 groups. The `count`th smallest of the groups' least ones bounds the answer,
//! and usually only a few more than `count` keys are within that bound. A warp counts the ones below each
//! of those, which gives its place.

use crate::handler::primitives::scratch::Scratch;
use crate::platform::warp::{self, Each};
use crate::platform::{keep_rolled, workers};

/// The keys within the bound that are placed at once. A list's room has those, the bound and their count.
const FOUND: u32 = 64;
const ROOM_BYTES: u32 = 8 * FOUND + 16;

/// Adds one to a word, atomically, and returns what it was.
#[inline(always)]
unsafe fn take_number(counter: Scratch) -> u32 {
    let number;
    // SAFETY: the caller passes a word of its own.
    unsafe {
        core::arch::asm!("atom.shared.inc.u32 {}, [{}], 0xffffffff;", out(reg32) number, in(reg32) counter.address(), options(nostack));
    }
    number
}

/// Keeps the key that has that `number`, or past [`FOUND`] may put it in another's place. So the keys that
/// are kept are a fair sample, in whatever order they come.
#[inline(always)]
unsafe fn offer(found: Scratch, number: u32, key: u64) {
    let drawn = (u64::from(number.wrapping_mul(0x9e37_79b9)) * u64::from(number + 1)) >> 32;
    let place = if number < FOUND { number } else { drawn as u32 };
    if place < FOUND {
        // SAFETY: the caller passes room for that many. Of two such stores to one place, one stays whole.
        unsafe {
            core::arch::asm!("st.volatile.shared.b64 [{}], {};", in(reg32) found.plus(8 * place).address(), in(reg64) key, options(nostack));
        }
    }
}

/// Calls `visit` with every `stride`th of `len` keys from `first` on, `DEPTH` at a time. It may also get
/// `u64::MAX`.
#[inline(always)]
fn each_key<const DEPTH: usize>(
    [mut first, stride, len]: [u32; 3],
    key: impl Fn(u32) -> u64,
    mut visit: impl FnMut(u64),
) {
    loop {
        keep_rolled();
        let mut keys = [u64::MAX; DEPTH];
        for (step, place) in keys.iter_mut().enumerate() {
            if first + step as u32 * stride < len {
                *place = key(first + step as u32 * stride);
            }
        }
        for key in keys {
            visit(key);
        }
        first += DEPTH as u32 * stride;
        if len <= DEPTH as u32 * stride || first >= len {
            return;
        }
    }
}

/// For each list, leaves the `count` smallest of its `len` keys in order, and then as many `u64::MAX` as
/// it needs. The bound comes from the `leading` keys alone. It ends with a barrier.
///
/// # Safety
/// All threads call this. A list's keys other than `u64::MAX` differ, `len` is below 2^31, and `count` is
/// from 1 to `K`, which is at most 32. `out` has room for `K` keys of each of at most 8 lists, and `rooms`
/// has 528 bytes for each.
#[inline(always)]
pub unsafe fn smallest<const K: usize, const LISTS: usize>(
    [leading, len]: [u32; 2],
    key: impl Fn(u32, u32) -> u64,
    count: u32,
    rooms: Scratch,
    out: Scratch,
) {
    let (thread, warps) = (
        workers::thread() as u32,
        8 / LISTS.next_power_of_two() as u32,
    );
    let (lane, warp, team) = (thread % 32, thread / 32 % warps, thread / 32 / warps);
    // A team without a list reads the last one's, and writes nothing.
    let (list, writes) = (team.min(LISTS as u32 - 1), team < LISTS as u32);
    let (key, out) = (|at| key(list, at), out.plus(list * 8 * K as u32));
    let found = rooms.plus(list * ROOM_BYTES);
    let (limit, counter) = (found.plus(8 * FOUND), found.plus(8 * FOUND + 4));

    let mut least = u32::MAX;
    each_key::<8>([lane, 32, leading], key, |key| {
        least = least.min((key >> 32) as u32)
    });
    // The group's number makes them differ, and the bound only a little looser.
    let (least, mut high) = (least & !31 | lane, 0);
    for turn in 0..32 / warps {
        let other = Each::new(|_| least).word((turn * warps + warp) as usize, |least| *least);
        if warp::votes(least < other).count_ones() == count - 1 {
            high = other | 31;
        }
    }
    // SAFETY: the caller's promise. A barrier parts the writes of each place from its reads.
    unsafe {
        if (high != 0) & writes & (lane < count) {
            limit.write([high, 0]);
            out.set_key(lane, u64::MAX);
        }
        workers::sync();
        let mut bound =
            (u64::from(limit.read::<1>()[0]) << 32 | u64::from(u32::MAX)).min(u64::MAX - 1);
        loop {
            keep_rolled();
            each_key::<2>(
                [32 * warp + lane, 32 * warps, len],
                key,
                #[inline(always)]
                |key| {
                    if (key <= bound) & writes {
                        offer(found, take_number(counter), key);
                    }
                },
            );
            workers::sync();
            let ([within], low, high) = (counter.read(), found.key(lane), found.key(32 + lane));
            let (kept, mut at) = (within.min(FOUND), warp);
            while at < kept {
                keep_rolled();
                // Two at a time, since a turn is all waiting.
                for at in [at, at + warps] {
                    let mine = found.key(at % FOUND);
                    let below = |index: u32, other: u64| {
                        warp::votes((index < kept) & (other < mine)).count_ones()
                    };
                    let place = below(lane, low) + below(32 + lane, high);
                    if (at < kept) & (place < count) & writes & (lane == 0) {
                        out.set_key(place, mine);
                    }
                }
                at += 2 * warps;
            }
            if !workers::any(within > FOUND) {
                return;
            }
            // There were too many, as when scores are equal. The best of the sample give a tighter bound.
            bound = bound.min(out.key(count - 1));
            counter.write([0]);
            workers::sync();
        }
    }
}
