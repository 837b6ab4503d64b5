//! The context of a handler that runs on a whole block.

use core::fmt;
use core::marker::PhantomData;
use core::ptr;

use super::barrier::{barrier, sync};
use super::message::{Message, Sendable};
use super::phase::{IN_LOOP, Phase, REPLICATED};
use super::shared::on_chip;
use super::{Failure, Handlers, Level, Reply, RowsMut, Shared, Thread, convert, report};
use crate::abi::{self, status};
use crate::platform::{self, workers};

/// The context of a `block` operation: 256 GPU threads serve the request together.
///
/// On the GPU every thread runs the handler's body and computes the same values; on the CPU it
/// runs once. Work is shared out, and [`Shared`] memory written, only by the loops below. Their
/// closures are `Fn + Sync` and cannot reach the context, so loops neither race nor nest. To log
/// or to ask whether to stop, they capture a [`Block::handle`].
///
/// ```
/// # use warpmail_device as warpmail;
/// use warpmail::{Block, Failure, Reply};
///
/// fn center(cx: &mut Block<Stats>, values: &[f32], reply: Reply<f32>) -> Result<(), Failure> {
///     let mean = cx.sum(0..values.len(), |at| values[at]) / values.len() as f32;
///     let mut out = cx.reply(reply, values.len())?;
///     cx.for_each(&mut out, |at, value| *value = values[at] - mean);
///     Ok(())
/// }
/// warpmail::program! {
///     struct Stats;
///     block Center([f32]) -> [f32] = center;
/// }
/// ```
pub struct Block<'a, P> {
    pub(super) thread: Thread<'a, P>,
    /// Bytes of scratch handed out.
    pub(super) used: usize,
    pub(super) phase: &'a Phase,
}

impl<'a, P: Handlers> Block<'a, P> {
    #[inline(always)]
    pub(super) fn new(used: usize, phase: &'a Phase) -> Self {
        Self {
            thread: Thread(PhantomData),
            used,
            phase,
        }
    }

    /// Calls `body` once for each index below `count`, between two barriers.
    #[inline(always)]
    pub(super) fn in_parallel(&mut self, count: usize, body: impl Fn(usize)) {
        sync();
        self.phase.enter(IN_LOOP);
        let mut index = workers::thread();
        while index < count {
            body(index);
            index += workers::THREADS;
        }
        self.phase.leave(IN_LOOP);
        sync();
    }

    /// See [`Thread::params`].
    #[inline(always)]
    pub fn params(&self) -> &'a P::Params {
        self.thread.params()
    }

    /// See [`Thread::lane`].
    #[inline(always)]
    pub fn lane(&self) -> usize {
        self.thread.lane()
    }

    /// Calls `body` with each index of `out` and its element, in parallel.
    #[inline(always)]
    pub fn for_each<T: Sendable>(
        &mut self,
        out: &mut Shared<'_, [T]>,
        body: impl Fn(usize, &mut T) + Sync,
    ) {
        let first = out.place.cast::<T>();

        self.in_parallel(out.place.len(), |index| {
            // SAFETY: each element goes to one thread, and `out` is borrowed in all of them.
            body(index, unsafe { &mut *first.add(index) })
        });
    }

    /// Calls `body` with each column and row of `out` and the element there, in parallel.
    #[inline(always)]
    pub fn for_each_2d<T: Message>(
        &mut self,
        out: &mut RowsMut<'_, T>,
        body: impl Fn(usize, usize, &mut T) + Sync,
    ) {
        let (width, height) = (out.width(), if out.width() == 0 { 0 } else { out.height() });
        sync();
        self.phase.enter(IN_LOOP);
        // Stepping avoids a division for each element.
        let (mut x, mut y) = (workers::thread(), 0);
        loop {
            while x >= width && y < height {
                (x, y) = (x - width, y + 1);
            }
            if y >= height {
                break;
            }
            // SAFETY: as in `for_each`.
            body(x, y, unsafe { &mut *out.start_of(y).add(x) });
            x += workers::THREADS;
        }
        self.phase.leave(IN_LOOP);
        sync();
    }

    /// Lets one thread change `value`.
    #[inline(always)]
    pub fn once<T: ?Sized>(&mut self, value: &mut Shared<'_, T>, body: impl Fn(&mut T) + Sync) {
        // SAFETY: one thread writes, and `value` is borrowed in all of them.
        self.in_parallel(1, |_| body(unsafe { &mut *value.place }));
    }

    /// Copies `from` over `to`.
    ///
    /// # Panics
    /// If their lengths differ.
    #[inline(always)]
    #[track_caller]
    pub fn copy<T: Message>(&mut self, from: &[T], to: &mut Shared<'_, [T]>) {
        assert!(to.len() == from.len(), "the lengths differ");
        sync();
        // SAFETY: the borrows keep the two apart, and the barriers keep others off `to`.
        unsafe { platform::copy(to.place.cast(), from.as_ptr().cast(), size_of_val(from)) };
        sync();
    }

    /// `len` zeroed elements of shared memory, which last until the handler returns.
    ///
    /// # Errors
    /// If the request has then asked for more than the program's `scratch` in all.
    #[inline(always)]
    pub fn scratch<T: Message>(&mut self, len: usize) -> Result<Shared<'a, [T]>, Failure> {
        // SAFETY: it is zeroed at once, and a barrier has passed since any earlier use.
        unsafe {
            let place = self.raw_scratch::<T>(len)?.place;
            Ok(zeroed(place, len * size_of::<T>()))
        }
    }

    /// Like [`Block::scratch`], but it holds whatever was there, which saves a barrier.
    ///
    /// # Errors
    /// As for [`Block::scratch`].
    ///
    /// # Safety
    /// Each element is written before it is read.
    #[inline(always)]
    pub unsafe fn raw_scratch<T: Message>(
        &mut self,
        len: usize,
    ) -> Result<Shared<'a, [T]>, Failure> {
        let end = self.used.saturating_add(len.saturating_mul(size_of::<T>()));
        if end > P::SCRATCH {
            return Err(Failure::of(status::SCRATCH_EXHAUSTED, end));
        }
        // SAFETY: the range is within the scratch that the manifest asks for, and not handed out.
        unsafe {
            let place = on_chip(abi::scratch().add(self.used));
            self.used = end.next_multiple_of(16);
            Ok(Shared::new(ptr::slice_from_raw_parts_mut(
                place.cast(),
                len,
            )))
        }
    }

    /// Makes the reply `len` zeroed elements long, and returns them.
    ///
    /// # Errors
    /// If that is over the runtime's `max_message_bytes`.
    #[inline(always)]
    pub fn reply<'r, T: Sendable>(
        &mut self,
        reply: Reply<'r, T>,
        len: usize,
    ) -> Result<Shared<'r, [T]>, Failure> {
        // SAFETY: the memory is this request's, and `reply` is used up.
        unsafe {
            if const { !T::__SHAPE.in_place } {
                let blank = |first| convert::fill::<true, T>(first, len, |_| T::__blank());
                return Ok(Shared::new(reply.reserve_and(len, blank)?));
            }
            Ok(zeroed(reply.reserve(len)?, len * size_of::<T>()))
        }
    }

    /// Makes the reply a copy of `elements`.
    ///
    /// # Errors
    /// As for [`Block::reply`].
    #[inline(always)]
    pub fn reply_with<T: Sendable + Copy>(
        &mut self,
        reply: Reply<'_, T>,
        elements: &[T],
    ) -> Result<(), Failure> {
        if const { !T::__SHAPE.plain } {
            let to = reply.reserve(elements.len())?.cast();
            // SAFETY: nothing else can reach the reply.
            unsafe { convert::fill::<true, T>(to, elements.len(), |at| elements[at]) };
            return Ok(());
        }
        let to = reply.reserve_to_send(elements.len())?;
        // SAFETY: nothing else can reach the reply, and a barrier follows the handler.
        unsafe { platform::copy(to, elements.as_ptr().cast(), size_of_val(elements)) };
        Ok(())
    }

    /// See [`Thread::should_stop`]. All threads get the same answer, at the cost of a barrier,
    /// which in the body of a grid handler spans the grid.
    #[inline(always)]
    pub fn should_stop(&mut self) -> bool {
        let mine = u32::from(workers::thread() == 0 && self.thread.should_stop());
        // A thread that has panicked waits at a barrier, and would never reach a shuffle.
        sync();
        let stop = self.combine(mine, |a, b| a | b, false) != 0;
        if !self.phase.has(REPLICATED) {
            return stop;
        }
        let mine = if stop {
            Err(Failure::INTERRUPTED)
        } else {
            Ok(())
        };
        barrier(false, mine).is_err()
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn __speaks(&self) -> bool {
        self.phase.speaks()
    }

    /// See [`Thread::emit`]. The event is sent once.
    #[inline(always)]
    pub fn emit(&mut self, event: &P::Event) {
        if self.phase.speaks() {
            self.thread.emit(event);
        }
    }

    /// See [`Thread::log`]. The line is sent once.
    #[inline(always)]
    pub fn log(&mut self, level: Level, message: fmt::Arguments<'_>) {
        // Every thread formats, since a `Display` may change a `Cell` that the handler branches on.
        report::log(level, message, self.phase.speaks());
    }

    /// This thread's index and the number of threads: one of 256 on the GPU, and 0 of 1 on the
    /// CPU.
    ///
    /// # Safety
    /// Values that depend on the index must not decide whether a thread calls a method of the
    /// context, nor be passed to one, and writes through [`Shared::as_mut_ptr`] must not race.
    #[inline(always)]
    pub unsafe fn raw_thread(&self) -> (usize, usize) {
        // Hidden, or the compiler would copy a barrier between two tests of it into both branches.
        (
            platform::opaque(workers::thread() as u32) as usize & (workers::THREADS - 1),
            workers::THREADS,
        )
    }

    /// `value` of the thread in this warp whose index differs from this one's in `bits`. The CPU
    /// returns `value` itself.
    ///
    /// # Safety
    /// All 32 threads of the warp call this together, and `bits` is below 32.
    #[inline(always)]
    pub unsafe fn raw_shuffle_xor(&self, value: u32, bits: u32) -> u32 {
        platform::warp::swap(value, bits)
    }

    /// A barrier for the block, to order writes made through [`Shared::as_mut_ptr`].
    #[inline(always)]
    pub fn sync(&mut self) {
        sync();
    }
}

/// Zeroes `place`, which is `bytes` long, and returns its handle.
///
/// # Safety
/// As for [`Shared::new`], and no thread is still reading the memory.
#[inline(always)]
pub(super) unsafe fn zeroed<'a, T: crate::Payload + ?Sized>(
    place: *mut T,
    bytes: usize,
) -> Shared<'a, T> {
    // SAFETY: the caller's promise.
    unsafe {
        if bytes > 0 {
            platform::copy(place.cast(), ptr::null(), bytes);
            sync();
        }
        Shared::new(place)
    }
}
