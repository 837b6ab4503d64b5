//! The few steps that differ between a thread block on the GPU and one thread on the CPU.
//!
//! Shared code uses the names that both sides offer. The `workers` are the 256 threads that run
//! handlers, and a `warp` is 32 that poll together. On the CPU there is one worker, and a warp is a
//! loop over 32 values.

#[cfg(not(target_arch = "nvptx64"))]
mod cpu;
#[cfg(not(target_arch = "nvptx64"))]
pub(crate) use cpu::*;

#[cfg(target_arch = "nvptx64")]
mod gpu;
#[cfg(target_arch = "nvptx64")]
pub(crate) use gpu::*;

/// Whether this thread does the work of every block of a grid, as on the CPU backend.
#[inline(always)]
pub(crate) fn whole_grid_on_one_thread() -> bool {
    workers::THREADS == 1 && !has_grid()
}

/// Calls `body` with each number below `count`, which is a constant. Up to three calls are unrolled, so
/// that their addresses are constants too.
#[inline(always)]
pub(crate) fn repeat(count: u32, mut body: impl FnMut(u32)) {
    // There the count is not known yet, and every form would be compiled. This one unrolls up to two.
    if cfg!(warpmail_sequence) {
        if count > 0 {
            body(0);
        }
        for number in 1..count {
            keep_rolled();
            body(number);
        }
        return;
    }
    if count > 3 || workers::THREADS == 1 {
        for number in 0..count {
            keep_rolled();
            body(number);
        }
        return;
    }
    if count > 0 {
        body(0);
    }
    if count > 1 {
        body(1);
    }
    if count > 2 {
        body(2);
    }
}

/// Calls `body` with each index below `count`, spread over the workers, without a barrier.
#[inline(always)]
pub(crate) fn spread(count: usize, mut body: impl FnMut(usize)) {
    pipeline::<1, ()>(
        count,
        |_| (),
        #[inline(always)]
        |index, ()| body(index),
    );
}

/// Like [`spread`], but each thread has `DEPTH` loads in flight before it uses the first.
#[inline(always)]
pub(crate) fn pipeline<const DEPTH: usize, T: Copy + Default>(
    count: usize,
    load: impl Fn(usize) -> T,
    store: impl FnMut(usize, T),
) {
    pipeline_on::<DEPTH, T>(workers::THREADS, count, load, store);
}

/// [`pipeline`] for the first `threads` workers, which alone call it.
#[inline(always)]
pub(crate) fn pipeline_on<const DEPTH: usize, T: Copy + Default>(
    threads: usize,
    count: usize,
    load: impl Fn(usize) -> T,
    mut store: impl FnMut(usize, T),
) {
    // Counts that the serve loop uses fit 32 bits, which halves the GPU's index arithmetic.
    let (count, threads) = (count as u32, threads as u32);
    let mut first = workers::thread() as u32;
    while first < count {
        // Most of these loops run once, so the set-up of an unrolled one would be most of their time.
        keep_rolled();
        let index = |step: usize| first + step as u32 * threads;
        let mut values = [T::default(); DEPTH];
        for (step, value) in values.iter_mut().enumerate() {
            if step == 0 || index(step) < count {
                *value = load(index(step) as usize);
            }
        }
        for (step, &value) in values.iter().enumerate() {
            if step == 0 || index(step) < count {
                store(index(step) as usize, value);
            }
        }
        first = opaque(index(DEPTH));
    }
}

/// Copies `len` bytes with all workers, without a barrier. A null `from` writes zeros.
///
/// # Safety
/// Both ranges are valid and apart, and nothing else uses `to` before the next barrier.
#[inline(always)]
pub(crate) unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    let aligned = (to.addr() | from.addr()).is_multiple_of(16);
    // SAFETY: the caller's promise, for indices inside the range, each of which has one thread.
    unsafe {
        if workers::THREADS == 1 {
            return if from.is_null() {
                to.write_bytes(0, len)
            } else {
                to.copy_from_nonoverlapping(from, len)
            };
        }
        if !aligned || len > 16 * workers::THREADS {
            core::hint::cold_path();
            return copy_any(to, from, len);
        }
        let (thread, len) = (workers::thread() as u32, len as u32);
        if thread < len / 16 {
            to.cast::<u128>()
                .add(thread as usize)
                .write(read_or_zero(from.cast(), thread as usize));
        }
        if thread < len % 16 {
            let at = (len / 16 * 16 + thread) as usize;
            to.add(at).write(read_or_zero(from, at));
        }
    }
}

#[inline(always)]
unsafe fn read_or_zero<T: Default>(from: *const T, index: usize) -> T {
    if from.is_null() {
        T::default()
    } else {
        // SAFETY: the caller passes an index inside its range.
        unsafe { from.add(index).read() }
    }
}

/// [`copy`] for any length and alignment. It is out of line, so that each handler stays small.
#[inline(never)]
unsafe fn copy_any(to: *mut u8, from: *const u8, len: usize) {
    /// Copies the whole units from byte `start` on, and returns the byte after them.
    #[inline(always)]
    unsafe fn units<const DEPTH: usize, T: Copy + Default>(
        to: *mut u8,
        from: *const u8,
        start: usize,
        len: usize,
    ) -> usize {
        let mut done = start / size_of::<T>();
        // In pieces, since a buffer can have more units than `pipeline` counts.
        while done < len / size_of::<T>() {
            let count = (len / size_of::<T>() - done).min(1 << 30);
            pipeline::<DEPTH, T>(
                count,
                // SAFETY: the index is inside the range that the caller vouches for.
                |index| unsafe { read_or_zero(from.cast::<T>(), done + index) },
                // SAFETY: the same, and each index belongs to one thread.
                |index, value| unsafe { to.cast::<T>().add(done + index).write(value) },
            );
            done += count;
        }
        done * size_of::<T>()
    }

    // SAFETY: the caller's promise, split in two, with the alignment checked.
    unsafe {
        let done = match (to.addr() | from.addr()) % 16 {
            0 => units::<8, u128>(to, from, 0, len),
            4 | 8 | 12 => units::<8, u32>(to, from, 0, len),
            _ => 0,
        };
        units::<4, u8>(to, from, done, len);
    }
}
