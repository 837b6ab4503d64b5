//! Memory that belongs to a value of the user's.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, slice};

use warpmail_device::Message;

use super::{Buffer, BufferError, LinearBuffer, Location, Placed, Pools, Span, WritableBuffer};
use crate::driver::{Registration, is_reset};
use crate::error::{Error, Result};

/// A box that can move while pointers into its value are in use, which a `Box` may not.
///
/// It is invariant, since a subtype of the owner could lend elements of another type.
pub struct Anchored<O>(NonNull<O>, PhantomData<fn(O) -> O>);

// SAFETY: it owns its value, as a `Box` does.
unsafe impl<O: Send> Send for Anchored<O> {}
// SAFETY: a shared reference gives no access to the value.
unsafe impl<O> Sync for Anchored<O> {}

impl<O> Anchored<O> {
    /// The value, and the memory that it was in.
    fn vacate(self) -> (O, Box<MaybeUninit<O>>) {
        let place = std::mem::ManuallyDrop::new(self).0.as_ptr();
        // SAFETY: the pointer is from a box, `Drop` does not run, and the value is read once.
        unsafe { (place.read(), Box::from_raw(place.cast())) }
    }
}

impl<O> Drop for Anchored<O> {
    fn drop(&mut self) {
        // SAFETY: the pointer is from a box, and this is its last use.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// Memory that the service already had, such as a `Vec<T>`, pinned and mapped where it is.
/// Handlers use it in place, and on the host it is a slice. See
/// [`Runtime::register`](crate::Runtime::register).
pub struct RegisteredBuffer<O: Send + 'static> {
    span: Span,
    host: u64,
    /// In the order in which they must be dropped. `None` once they have been taken.
    parts: Option<(Option<Registration>, Anchored<O>)>,
    pools: Arc<Pools>,
}

impl<T: Message, O: DerefMut<Target = [T]> + Send + 'static> RegisteredBuffer<O> {
    pub(crate) fn new(pools: &Arc<Pools>, owner: O) -> Result<Self, BufferError<O>> {
        let mut owner = Anchored(NonNull::from(Box::leak(Box::new(owner))), PhantomData);
        // SAFETY: the owner is asked once, and then neither moved nor touched while this is used.
        let elements: &mut [T] = unsafe { owner.0.as_mut() };
        let (len, bytes, start) = (elements.len(), size_of_val(elements), elements.as_mut_ptr());
        let registration = match &pools.context {
            _ if pools.process.forked() => Err(Error::forked()),
            Some(context) if bytes > 0 => {
                // SAFETY: the registration is dropped before the owner.
                unsafe { Registration::new(context, start.cast(), bytes) }
                    .map(Some)
                    .map_err(|error| not_pinned(error, bytes))
            }
            _ => pools.refuse_clients("registered buffers").map(|()| None),
        };
        let registration = match registration {
            Ok(registration) => registration,
            Err(error) => return Err(BufferError::with(error, owner.vacate().0)),
        };
        let host = start.expose_provenance() as u64;
        let device = registration.as_ref().map_or(Ok(host), Registration::device);
        let buffer = |device, registration, owner| Self {
            span: Span::linear::<T>(pools.runtime, Location::Host(host), device, len),
            host,
            parts: Some((registration, owner)),
            pools: pools.clone(),
        };
        match device {
            Ok(device) => Ok(buffer(device, registration, owner)),
            // The memory is pinned, so it cannot go back. Dropping the buffer unpins it.
            Err(error) => {
                drop(buffer(host, registration, owner));
                Err(BufferError::without(error))
            }
        }
    }

    /// Has the memory unpinned, and then `notice` dropped. The owner must live until then.
    pub(crate) fn release(mut self, notice: impl Send + 'static) -> O {
        let (registration, owner) = self.parts.take().expect("only this and `drop` take them");
        // An owner may hold its elements inline, so that it is the box that is pinned.
        let (owner, place) = owner.vacate();
        self.pools.free_queue.dispose((registration, place, notice));
        owner
    }
}

fn not_pinned(error: Error, bytes: usize) -> Error {
    if is_reset(&error) {
        return error;
    }
    let message = format!(
        "could not pin {bytes} bytes where they are: check that they are not pinned already, or copy them to a mapped buffer: {error}"
    );
    error.clone().recast(error.kind(), message)
}

impl<O: Send + 'static> Drop for RegisteredBuffer<O> {
    fn drop(&mut self) {
        if let Some(parts) = self.parts.take() {
            self.pools.free_queue.dispose(parts);
        }
    }
}

impl<T: Message, O: DerefMut<Target = [T]> + Send + 'static> Deref for RegisteredBuffer<O> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: this is the slice that the owner lent, and the device uses it only while a
        // request owns the buffer.
        unsafe { slice::from_raw_parts(self.host as *const T, self.span.width) }
    }
}

impl<T: Message, O: DerefMut<Target = [T]> + Send + 'static> DerefMut for RegisteredBuffer<O> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.host as *mut T, self.span.width) }
    }
}

impl<O: Send + 'static> Placed for RegisteredBuffer<O> {
    #[inline]
    fn span(&self) -> Span {
        self.span
    }
}

impl<T: Message, O: DerefMut<Target = [T]> + Send + 'static> Buffer for RegisteredBuffer<O> {
    type Element = T;
}

impl<T: Message, O: DerefMut<Target = [T]> + Send + 'static> LinearBuffer for RegisteredBuffer<O> {}
impl<T: Message, O: DerefMut<Target = [T]> + Send + 'static> WritableBuffer
    for RegisteredBuffer<O>
{
}

impl<O: Send + 'static> fmt::Debug for RegisteredBuffer<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegisteredBuffer")
            .field("len", &self.span.width)
            .finish()
    }
}
