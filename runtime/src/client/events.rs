//! Events, which come from the device beside replies.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{Receiver, RecvTimeoutError};
use warpmail_device::Message;

use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::{Catalogue, EventBytes, Mailbox};

/// Receives what handlers send with `cx.emit()`: each lane's events in order, and each event at
/// one receiver.
///
/// Each lane holds 390 or more events and log lines, which the host collects about once a millisecond,
/// and up to 4096 events then wait for a receiver. Any more are dropped, and counted in
/// [`Stats::events_dropped`](crate::Stats::events_dropped).
///
/// ```
/// use std::time::Duration;
/// use warpmail::{Backend, Failure, Program, Runtime, Thread};
///
/// fn count(cx: &mut Thread<Counter>, to: &u32, _: &mut ()) -> Result<(), Failure> {
///     (1..=*to).for_each(|done| cx.emit(&(done * cx.params())));
///     Ok(())
/// }
/// warpmail::program! {
///     struct Counter {
///         params: u32,
///         event: u32,
///     }
///     thread Count(u32) -> () = count;
/// }
///
/// # // SAFETY: the CPU backend runs no GPU code.
/// # let program = unsafe { Program::from_ptx::<Counter>("") };
/// let runtime = Runtime::builder().backend(Backend::Cpu).start(program)?;
/// runtime.params::<Counter>()?.set(&10);
/// runtime.client::<Count>()?.send(&2)?;
/// let events = runtime.events::<Counter>()?;
/// assert_eq!(events.recv_timeout(Duration::from_secs(10))?, 10);
/// # Ok::<(), warpmail::Error>(())
/// ```
#[derive(Clone)]
pub struct Events<T> {
    mailbox: Arc<Mailbox>,
    receiver: Receiver<EventBytes>,
    event: PhantomData<fn() -> T>,
}

impl<T: Message> Events<T> {
    pub(crate) fn open(mailbox: &Arc<Mailbox>) -> Result<Self> {
        let catalogue = mailbox.programs.catalogue_in(mailbox.process)?;
        catalogue.check_type::<T>("event")?;
        Ok(Self::of(mailbox, &catalogue))
    }

    pub(crate) fn of(mailbox: &Arc<Mailbox>, catalogue: &Catalogue) -> Self {
        Self {
            mailbox: mailbox.clone(),
            receiver: catalogue.events.clone(),
            event: PhantomData,
        }
    }

    fn decode(bytes: EventBytes) -> T {
        bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&bytes)[..size_of::<T>()])
    }

    /// The next event, if one has come.
    pub fn try_recv(&self) -> Option<T> {
        self.try_recv_bytes().map(Self::decode)
    }

    fn try_recv_bytes(&self) -> Option<EventBytes> {
        let receiver = &self.receiver;
        let next = receiver.try_recv().or_else(|_| {
            self.mailbox.collect_events();
            receiver.try_recv()
        });
        next.ok()
    }

    /// Waits at most `timeout` for the next event. One that comes during the wait is seen within
    /// about a millisecond.
    ///
    /// # Errors
    /// If none came in time, or all events have been received and no more can come: the runtime has
    /// stopped, or its program has been replaced by one with events of another type.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T> {
        self.recv_bytes(timeout).map(Self::decode)
    }

    pub(crate) fn recv_bytes(&self, timeout: Duration) -> Result<EventBytes> {
        self.mailbox.process.check()?;
        if let Some(event) = self.try_recv_bytes() {
            return Ok(event);
        }
        self.receiver
            .recv_timeout(timeout)
            .map_err(|cause| match cause {
                RecvTimeoutError::Timeout => Error::new(
                    ErrorKind::Timeout,
                    format!("no event came within {timeout:?}"),
                ),
                RecvTimeoutError::Disconnected if self.mailbox.stopping() => self.mailbox.closed_error(),
                RecvTimeoutError::Disconnected => Error::new(
                    ErrorKind::LayoutMismatch,
                    "the program was replaced by one with events of another type: ask the runtime for a new receiver",
                ),
            })
    }
}

impl<T> fmt::Debug for Events<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
