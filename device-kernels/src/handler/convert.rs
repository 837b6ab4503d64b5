//! Turning a request's encodings into values, and a reply's values into encodings, where they lie.
//!
//! `BLOCK` says whether all threads of a block call a function together, or one thread alone.

use core::mem::{ManuallyDrop, MaybeUninit};

use super::barrier::sync;
use super::message::{Described, Sendable, encode};
use crate::abi;
use crate::platform::{self, workers};
use crate::wire::BATCH_BYTES;

/// This thread's index among those that run the handler, and their number.
#[inline(always)]
fn threads<const BLOCK: bool>() -> (usize, usize) {
    if BLOCK {
        (workers::thread(), workers::THREADS)
    } else {
        (0, 1)
    }
}

#[inline(always)]
fn meet<const BLOCK: bool>() {
    if BLOCK {
        sync();
    }
}

/// Calls `body` once for each index below `count`, without a barrier.
#[inline(always)]
fn each<const BLOCK: bool>(count: usize, mut body: impl FnMut(usize)) {
    let (mut index, step) = threads::<BLOCK>();
    while index < count {
        body(index);
        index += step;
    }
}

/// Whether `mine` holds in every thread.
#[inline(always)]
fn in_all<const BLOCK: bool>(mine: bool) -> bool {
    if !BLOCK {
        return mine;
    }
    // SAFETY: no reduction is under way, and barriers part the writes of different values from each
    // other and from the reads.
    unsafe {
        let all = platform::in_shared(abi::partials());
        all.write_volatile(1);
        sync();
        if !mine {
            all.write_volatile(0);
        }
        sync();
        let holds = all.read_volatile() != 0;
        sync();
        holds
    }
}

/// Gives each of `count` elements the value of `make`, and waits until all have one.
///
/// # Safety
/// `first` has room for them, which no thread uses meanwhile.
#[inline(always)]
pub unsafe fn fill<const BLOCK: bool, T>(first: *mut T, count: usize, make: impl Fn(usize) -> T) {
    // SAFETY: the caller's promise, and each index belongs to one thread.
    each::<BLOCK>(count, |index| unsafe {
        first.add(index).write(make(index))
    });
    meet::<BLOCK>();
}

/// Whether the encoding at `from` is valid. Each thread checks it, and if it is not in place, decodes
/// it into its own `room`.
///
/// # Safety
/// `from` is a whole encoding in a staging area, which is aligned to 16 and ends in a whole cell.
#[inline(always)]
pub unsafe fn decode_one<T: Sendable>(
    mut from: *const u8,
    room: &mut MaybeUninit<T::__Decoded>,
) -> bool {
    // SAFETY: the caller's promise, and a type that is not in place has room for itself.
    unsafe {
        // One wide load for all of a small encoding is quicker than one for each check and field.
        let mut units = [0_u128; BATCH_BYTES / 16];
        if const { !T::__SHAPE.in_place && T::__SHAPE.size <= BATCH_BYTES } {
            for (index, unit) in units[..T::__SHAPE.size.div_ceil(16)].iter_mut().enumerate() {
                *unit = from.cast::<u128>().add(index).read();
            }
            from = units.as_ptr().cast();
        }
        let valid = T::__is_valid(from);
        if const { !T::__SHAPE.in_place } && valid {
            room.as_mut_ptr().cast::<T>().write(T::__read(from));
        }
        valid
    }
}

/// Turns `count` encodings into values that start at the same address, unless one is invalid.
///
/// # Safety
/// They are at `start`, which is aligned to 16 and this request's to write, and no `T` is larger
/// than its encoding.
#[inline(always)]
pub unsafe fn decode_slice<const BLOCK: bool, T: Sendable>(start: *mut u8, count: usize) -> bool {
    let ((thread, step), mut valid) = (threads::<BLOCK>(), true);
    // SAFETY: the caller's promise. A round's values end before the next round's encodings start.
    unsafe {
        let encoding = |index: usize| start.add(index * T::__SHAPE.size);
        each::<BLOCK>(count, |index| valid &= T::__is_valid(encoding(index)));
        if !in_all::<BLOCK>(valid) {
            return false;
        }
        if const { !T::__SHAPE.in_place } {
            for round in 0..count.div_ceil(step) {
                let index = round * step + thread;
                let value = (index < count).then(|| T::__read(encoding(index)));
                meet::<BLOCK>();
                if let Some(value) = value {
                    start.cast::<T>().add(index).write(value);
                }
            }
            // E16: a long input may be in its slot, which the host writes again after the reply.
            platform::finish_writes(start);
            meet::<BLOCK>();
        }
    }
    true
}

/// Turns `count` values into encodings that start at the same address. A barrier must follow.
///
/// # Safety
/// They are at `start`, which is aligned to 16 and has room for the encodings. Unless there is only
/// one, no `T` is larger than its encoding.
#[inline(always)]
pub unsafe fn encode_slice<const BLOCK: bool, T: Described>(start: *mut u8, count: usize) {
    let (thread, step) = threads::<BLOCK>();
    // The handler may still be reading the values in another thread.
    meet::<BLOCK>();
    // SAFETY: the caller's promise. A round's encodings start after the earlier rounds' values end.
    unsafe {
        let encoding = |index: usize| start.add(index * T::__SHAPE.size);
        if const { T::__SHAPE.in_place } {
            return each::<BLOCK>(count, |index| T::__clear_padding(encoding(index)));
        }
        for round in (0..count.div_ceil(step)).rev() {
            let index = round * step + thread;
            let value =
                (index < count).then(|| ManuallyDrop::new(start.cast::<T>().add(index).read()));
            meet::<BLOCK>();
            if let Some(value) = value {
                encode::<T>(&value, encoding(index));
            }
        }
    }
}
