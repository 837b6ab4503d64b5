//! Handles to memory that a handler writes.

use core::marker::PhantomData;
use core::ops::{Deref, Range};

use super::Failure;
use super::barrier::Filled;
use super::message::{Payload, Sendable, can_hold};
use crate::abi::{self, status};

/// Memory that all threads of a block see: its output, state, scratch or a buffer.
///
/// It reads like a `&T`. It changes only through [`Block::for_each`](super::Block::for_each),
/// [`Block::once`](super::Block::once) and their kin, which give each element to one thread and
/// put barriers around the writes. That is why a safe block-wide handler cannot race.
pub struct Shared<'a, T: ?Sized> {
    pub(super) place: *mut T,
    lifetime: PhantomData<&'a mut T>,
}

// SAFETY: a shared reference to the handle only reads.
unsafe impl<T: ?Sized + Sync> Sync for Shared<'_, T> {}

impl<T: ?Sized> Deref for Shared<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: every write borrows the handle mutably, in all threads, between two barriers.
        unsafe { &*self.place }
    }
}

impl<T: Payload + ?Sized> Shared<'_, T> {
    /// # Safety
    /// `place` is valid for the lifetime, and this is each thread's only way to it.
    #[inline(always)]
    pub(super) unsafe fn new(place: *mut T) -> Self {
        Self {
            place,
            lifetime: PhantomData,
        }
    }

    /// The address, for GPU-only code that keeps its own threads apart.
    #[inline(always)]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.place
    }

    /// A handle to the field or subslice that `pick` returns.
    ///
    /// # Panics
    /// If that is not a part of this value, or is inside an enum or a field that has `via`.
    #[inline(always)]
    #[track_caller]
    pub fn part<U: Payload + ?Sized>(&mut self, pick: impl FnOnce(&T) -> &U) -> Shared<'_, U> {
        // SAFETY: the part is inside this value, which stays borrowed.
        unsafe { Shared::new(self.locate(pick(self))) }
    }

    /// Handles to two parts, so that one can be read while the other is written.
    ///
    /// # Panics
    /// If they overlap, or are not parts of this value.
    #[inline(always)]
    #[track_caller]
    pub fn split<A: Payload + ?Sized, B: Payload + ?Sized>(
        &mut self,
        pick: impl FnOnce(&T) -> (&A, &B),
    ) -> (Shared<'_, A>, Shared<'_, B>) {
        let (a, b) = pick(self);
        let (first, second) = (self.span(a), self.span(b));
        assert!(
            first.end <= second.start || second.end <= first.start,
            "the two parts overlap"
        );
        // SAFETY: the parts are apart and inside this value, which stays borrowed.
        unsafe { (Shared::new(self.locate(a)), Shared::new(self.locate(b))) }
    }

    /// The bytes of this value that `part` is. Offsets, unlike addresses, fold into constants.
    #[inline(always)]
    #[track_caller]
    fn span<U: ?Sized>(&self, part: &U) -> Range<usize> {
        let start = (&raw const *part).addr().wrapping_sub(self.place.addr());
        let (len, whole) = (size_of_val(part), size_of_val::<T>(self));
        assert!(
            start <= whole && len <= whole - start,
            "not a part of the shared value"
        );
        start..start + len
    }

    /// A writable pointer to `part`, derived from this handle's own.
    #[inline(always)]
    #[track_caller]
    fn locate<U: Payload + ?Sized>(&self, part: &U) -> *mut U {
        let bytes = self.span(part);
        assert!(
            can_hold::<T::__Element, U::__Element>(bytes.start, bytes.len()),
            "the part is inside an enum or another crate's type, or is not of the type that is there"
        );
        U::at(
            self.place.cast::<u8>().wrapping_add(bytes.start),
            bytes.len(),
        )
        .cast_mut()
    }
}

/// The reply of an operation whose output is a slice. It is empty until the context's `reply`
/// or `reply_with` gives it a length.
pub struct Reply<'a, T>(Target<'a, T>);

/// What a handler has done with its output.
#[derive(Default)]
pub struct Written {
    pub len: u32,
    /// The blocks of a grid have yet to send their parts of it.
    pub parts: Option<Filled>,
}

enum Target<'a, T> {
    /// The request's output.
    Output(&'a mut Written, PhantomData<&'a mut [T]>),
    /// A unit test's vector.
    #[cfg(not(target_arch = "nvptx64"))]
    Vector(&'a mut std::vec::Vec<T>),
}

impl<'a, T: Sendable> Reply<'a, T> {
    /// The reply of the running request, which reports in `written`.
    #[inline(always)]
    pub(super) fn new(written: &'a mut Written) -> Self {
        Self(Target::Output(written, PhantomData))
    }

    /// Lets `fill` write this block's part, and leaves the exchange for the end of the request.
    #[inline(always)]
    pub(super) fn in_parts(
        self,
        fill: impl FnOnce(Reply<'_, T>) -> Result<Filled, Failure>,
    ) -> Result<(), Failure> {
        #[allow(irrefutable_let_patterns, reason = "the GPU has one kind of target")]
        let Target::Output(written, _) = self.0 else {
            // SAFETY: a test's one thread stands for every block, so nothing is sent.
            return unsafe { fill(self)?.exchange(abi::TO_LEADER) };
        };
        written.parts = Some(fill(Reply::new(written))?);
        Ok(())
    }

    #[cfg(not(target_arch = "nvptx64"))]
    pub(super) fn for_test(elements: &'a mut std::vec::Vec<T>) -> Self {
        elements.clear();
        Self(Target::Vector(elements))
    }

    /// Sets the length, and returns the memory, which is not yet written.
    #[inline(always)]
    pub(super) fn reserve(self, count: usize) -> Result<*mut [T], Failure> {
        self.reserve_and(count, |_| ())
    }

    /// The same, but the length is set only once `write` has returned, since that may unwind.
    #[inline(always)]
    pub(super) fn reserve_and(
        self,
        count: usize,
        write: impl FnOnce(*mut T),
    ) -> Result<*mut [T], Failure> {
        let bytes = count.saturating_mul(T::__SHAPE.size);
        let place = output(bytes)?;
        match self.0 {
            Target::Output(written, _) => {
                write(place.cast());
                written.len = bytes as u32;
                Ok(core::ptr::slice_from_raw_parts_mut(place.cast(), count))
            }
            #[cfg(not(target_arch = "nvptx64"))]
            Target::Vector(elements) => {
                elements.resize_with(count, T::__blank);
                write(elements.as_mut_ptr());
                Ok(elements.as_mut_slice())
            }
        }
    }

    /// Like `reserve`, for a plain reply that is written once and never read. A long one then goes
    /// straight to the host.
    #[inline(always)]
    pub(super) fn reserve_to_send(self, count: usize) -> Result<*mut u8, Failure> {
        #[allow(irrefutable_let_patterns, reason = "the GPU has one kind of target")]
        let Target::Output(Written { len, .. }, _) = self.0 else {
            return Ok(self.reserve(count)?.cast());
        };
        let bytes = count * size_of::<T>();
        let staging = output(bytes)?;
        *len = bytes as u32;
        if bytes <= abi::SMALL_BYTES {
            return Ok(staging);
        }
        core::hint::cold_path();
        // SAFETY: only a running handler gets here.
        let destination = unsafe { abi::destination() };
        if destination.is_null() {
            return Ok(staging);
        }
        *len |= abi::DELIVERED;
        Ok(aligned(destination))
    }
}

/// Where an output of `bytes` goes.
#[inline(always)]
pub(super) fn output(bytes: usize) -> Result<*mut u8, Failure> {
    // SAFETY: only a running handler gets here.
    let place = unsafe { abi::output(u32::try_from(bytes).unwrap_or(u32::MAX)) };
    if place.is_null() {
        Err(Failure::of(status::REPLY_TOO_LARGE, bytes))
    } else {
        Ok(aligned(place))
    }
}

/// Shows the compiler that `place` is aligned to 16.
#[inline(always)]
pub(super) fn aligned(place: *mut u8) -> *mut u8 {
    // SAFETY: callers pass only addresses that `abi.rs` documents as aligned.
    unsafe { crate::platform::aligned(place) }
}

/// Shows the compiler that `place` is aligned and in shared memory.
#[inline(always)]
pub(super) fn on_chip(place: *mut u8) -> *mut u8 {
    // SAFETY: callers pass only addresses that `abi.rs` documents as shared memory.
    unsafe { crate::platform::in_shared(place) }
}
