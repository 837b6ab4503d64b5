//! The few steps that differ between a thread block on the GPU and one thread on the CPU.
//!
//! Both sides offer the same names. `crew` is the 256 threads that run handlers, and `warp` is 32
//! threads that poll together. On the CPU each is a plain loop.

#[cfg(not(target_arch = "nvptx64"))]
mod cpu;
#[cfg(not(target_arch = "nvptx64"))]
pub(crate) use cpu::*;

#[cfg(target_arch = "nvptx64")]
mod gpu;
#[cfg(target_arch = "nvptx64")]
pub(crate) use gpu::*;

/// Calls `body` with each index below `count`, spread over the crew, without a barrier.
#[inline(always)]
pub(crate) fn spread(count: usize, mut body: impl FnMut(usize)) {
    // Counts that the serve loop uses fit 32 bits, which halves the GPU's index arithmetic.
    let mut index = crew::thread() as u32;
    while index < count as u32 {
        body(index as usize);
        index += crew::THREADS as u32;
    }
}

/// Like [`spread`], but each thread has `DEPTH` loads in flight before it uses the first.
#[inline(always)]
pub(crate) fn pipeline<const DEPTH: usize, T: Copy + Default>(
    count: usize,
    load: impl Fn(usize) -> T,
    mut store: impl FnMut(usize, T),
) {
    let mut first = crew::thread();
    while first < count {
        let mut values = [T::default(); DEPTH];
        for (step, value) in values.iter_mut().enumerate() {
            if first + step * crew::THREADS < count {
                *value = load(first + step * crew::THREADS);
            }
        }
        for (step, value) in values.into_iter().enumerate() {
            if first + step * crew::THREADS < count {
                store(first + step * crew::THREADS, value);
            }
        }
        first += DEPTH * crew::THREADS;
    }
}

/// Copies `len` bytes with the whole crew, without a barrier. A null `from` writes zeros.
///
/// # Safety
/// Both ranges are valid and apart, and nothing else uses `to` before the next barrier.
#[inline(always)]
pub(crate) unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    use crate::wire::Words;

    #[inline(always)]
    unsafe fn units<T: Copy + Default>(to: *mut T, from: *const T, count: usize) {
        pipeline::<4, T>(
            count,
            // SAFETY: the index is inside the range that the caller vouches for.
            |index| {
                if from.is_null() {
                    T::default()
                } else {
                    unsafe { from.add(index).read() }
                }
            },
            // SAFETY: the same, and each index belongs to one thread.
            |index, value| unsafe { to.add(index).write(value) },
        );
    }

    let (unit, whole) = match (to as usize | from as usize) & 15 {
        0 => (16, len & !15),
        4 | 8 | 12 => (4, len & !3),
        _ => (1, 0),
    };
    let rest = if from.is_null() {
        from
    } else {
        from.wrapping_add(whole)
    };
    // SAFETY: the caller's promise, split in two, with the alignment checked above.
    unsafe {
        if unit == 16 {
            units::<Words>(to.cast(), from.cast(), whole / 16);
        } else {
            units::<u32>(to.cast(), from.cast(), whole / 4);
        }
        units::<u8>(to.add(whole), rest, len - whole);
    }
}
