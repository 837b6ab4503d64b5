//! Streams and events that belong to other libraries.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Release};
use std::time::{Duration, Instant};

use super::Dispatch;
use super::status::Status;
use crate::buffer::{Block, Memory};
use crate::driver::{Event, Handle, Stream};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Permit, TRUCE};
use crate::sync::{Mutex, deadline, poll_until};

const WHAT: &str = "CUDA streams or events";

/// Another library's CUDA stream or event, for [`Chain::after`](crate::Chain::after) and
/// [`Chain::before`](crate::Chain::before). With the `cust` feature, a reference to cust's
/// `Stream` or `Event` converts to it.
#[derive(Clone, Copy, Debug)]
pub struct External<'a> {
    handle: Handle,
    is_event: bool,
    borrow: PhantomData<&'a ()>,
}

impl External<'_> {
    /// A `CUstream` or `cudaStream_t`. Null is the default stream.
    ///
    /// # Safety
    /// It belongs to the primary context of the runtime's GPU, and is alive and not being captured
    /// whenever this value is passed to a chain. It is not needed after that call.
    pub unsafe fn stream(raw: *mut c_void) -> Self {
        Self {
            handle: Handle(raw),
            is_event: false,
            borrow: PhantomData,
        }
    }

    /// A `CUevent` or `cudaEvent_t`.
    ///
    /// # Safety
    /// As for [`External::stream`].
    pub unsafe fn event(raw: *mut c_void) -> Self {
        Self {
            handle: Handle(raw),
            is_event: true,
            borrow: PhantomData,
        }
    }

    /// An event of our own for its work so far, which no later record or destruction changes.
    pub(super) fn snapshot(self, dispatch: &Dispatch) -> Result<Event> {
        let context = dispatch.pools.gpu(WHAT)?;
        let _entered = context.enter()?;
        // SAFETY: the handle is alive, and the driver lets a dropped stream finish.
        unsafe {
            if !self.is_event {
                return Event::at_end_of(context, self.handle);
            }
            let relay = Stream::ordinary(context)?;
            context.hold_for_event(relay.handle, self.handle)?;
            Event::at_end_of(context, relay.handle)
        }
    }

    /// Holds it behind a new gate of `status`.
    pub(super) fn hold(
        self,
        dispatch: &Dispatch,
        status: &Arc<Status>,
        limit: Duration,
    ) -> Result<()> {
        let context = dispatch.pools.gpu(WHAT)?;
        let _entered = context.enter()?;
        let permit = await_frees(dispatch, limit)?;
        let spare = dispatch.latches.lock().pop();
        let latch = spare.map_or_else(|| dispatch.pools.allocate::<u32>(Memory::Mapped, 1), Ok)?;
        let (address, value) = (
            latch.span.base,
            word(&latch)
                .load(std::sync::atomic::Ordering::Relaxed)
                .wrapping_add(1),
        );
        let gate = Gate {
            latch: Some(latch),
            value,
            spares: dispatch.latches.clone(),
            deadline: deadline(limit),
            limit,
            _permit: permit,
        };
        // First, since from here on a free anywhere can block this thread until the gate opens.
        dispatch.add_gate(status, gate)?;
        // SAFETY: as in `snapshot`. The word stays mapped until its pool is freed, which waits for
        // every stream.
        unsafe {
            if self.is_event {
                let relay = Stream::ordinary(context)?;
                context.hold_for_word(relay.handle, address, value)?;
                context.record(self.handle, relay.handle)?;
            } else {
                context.hold_for_word(self.handle, address, value)?;
            }
        }
        Ok(())
    }
}

/// Waits until no runtime is in the middle of a free, which would then wait for the held stream.
fn await_frees(dispatch: &Dispatch, limit: Duration) -> Result<Permit<'static>> {
    let (mailbox, mut permit) = (&dispatch.mailbox, None);
    poll_until(deadline(limit), || {
        permit = TRUCE.hold();
        permit.is_some() || mailbox.stopping()
    });
    permit.ok_or_else(|| match mailbox.stopping() {
        true => mailbox.closed_error(),
        false => Error::new(
            ErrorKind::Timeout,
            format!("a dropped buffer or runtime was still being freed after {limit:?}, so the stream could not be held: raise the limit"),
        ),
    })
}

#[cfg(feature = "cust")]
impl<'a> From<&'a cust::stream::Stream> for External<'a> {
    fn from(stream: &'a cust::stream::Stream) -> Self {
        // SAFETY: the borrow keeps it alive, and the driver refuses one of another context.
        unsafe { Self::stream(stream.as_inner().cast()) }
    }
}

#[cfg(feature = "cust")]
impl<'a> From<&'a cust::event::Event> for External<'a> {
    fn from(event: &'a cust::event::Event) -> Self {
        const { assert!(size_of::<cust::event::Event>() == size_of::<cust::sys::CUevent>()) };
        // SAFETY: as for a stream. cust has no getter, but the handle is all that its event holds.
        unsafe { Self::event(std::mem::transmute_copy(event)) }
    }
}

/// Words of mapped memory that streams have waited on. They only ever count up, and never go back
/// to the pool while it is in use, so a stream that looks late still gets through.
pub type Latches = Arc<Mutex<Vec<Block>>>;

fn word(latch: &Block) -> &AtomicU32 {
    // SAFETY: the block is one aligned word of host memory, which is only accessed atomically.
    unsafe { AtomicU32::from_ptr(latch.host()) }
}

/// Holds a stream until it is dropped, which takes no driver call.
pub struct Gate {
    latch: Option<Block>,
    value: u32,
    spares: Latches,
    pub deadline: Option<Instant>,
    pub limit: Duration,
    _permit: Permit<'static>,
}

impl Drop for Gate {
    fn drop(&mut self) {
        if let Some(latch) = self.latch.take() {
            word(&latch).store(self.value, Release);
            self.spares.lock().push(latch);
        }
    }
}
