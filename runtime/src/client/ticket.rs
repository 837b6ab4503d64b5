//! The handle to one accepted request.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use warpmail_device::{Operation, Payload};

use super::Output;
use super::channel::Channel;
use super::pending::{Pending, timed_out};
use super::wait::Timeout;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::stamp;

/// An accepted request, whose outcome can be waited for, polled or awaited on any thread.
///
/// A ticket holds one slot until it has given its outcome. Dropping it does not cancel the
/// request: the slot is freed when the reply comes. Forgetting it loses that slot and nothing else.
///
/// ```
/// # use warpmail::{Backend, Program, Runtime, builtin::Mix};
/// # let runtime = Runtime::builder().backend(Backend::Cpu).start(Program::builtin())?;
/// let mix = runtime.client::<Mix>()?;
/// let (first, second) = (mix.submit(&1)?, mix.submit(&2)?);
/// assert_eq!((second.wait()?, first.wait()?), (Mix::of(2), Mix::of(1)));
/// # Ok::<(), warpmail::Error>(())
/// ```
#[must_use = "use `Client::send` for a request whose outcome does not matter"]
pub struct Ticket<O> {
    channel: Arc<Channel>,
    pending: Option<Pending>,
    polled: bool,
    operation: PhantomData<fn() -> O>,
}

pub fn spent() -> Error {
    Error::new(
        ErrorKind::Spent,
        "this request's outcome has been taken already",
    )
    .ran(true)
}

impl<O: Operation> Ticket<O> {
    pub(super) fn new(channel: &Arc<Channel>, pending: Pending) -> Self {
        if channel.lifetime.is_some() {
            pending.watch(channel, None);
        }
        Self {
            channel: channel.clone(),
            pending: Some(pending),
            polled: false,
            operation: PhantomData,
        }
    }

    #[inline(always)]
    fn settle(
        &mut self,
        get: impl FnOnce(Pending, &Channel, &mut Output<O>) -> Option<Result<()>>,
    ) -> Option<Result<Output<O>>> {
        let Some(pending) = self.pending else {
            return Some(Err(spent()));
        };
        let mut out = O::Output::blank();
        let result = get(pending, &self.channel, &mut out)?;
        self.pending = None;
        Some(result.map(|()| out))
    }

    /// Waits for the outcome. A kill or a fault ends the wait.
    ///
    /// # Errors
    /// If the request failed, was cancelled, or was cut off by a kill or a fault.
    #[inline]
    pub fn wait(mut self) -> Result<Output<O>> {
        self.wait_with(Timeout::ENDLESS)
    }

    /// Waits for the outcome for at most `timeout`.
    ///
    /// # Errors
    /// As for [`Ticket::wait`]. After [`ErrorKind::Timeout`] the ticket is still good.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Output<O>> {
        self.wait_with(Timeout::of(timeout))
    }

    #[inline(always)]
    fn wait_with(&mut self, mut timeout: Timeout) -> Result<Output<O>> {
        self.settle(|pending, channel, out| pending.wait::<O::Output>(channel, out, &mut timeout))
            .unwrap_or_else(|| Err(timed_out()))
    }

    /// The outcome, if there is one yet.
    #[inline]
    pub fn try_wait(&mut self) -> Option<Result<Output<O>>> {
        self.settle(Pending::try_finish::<O::Output>)
    }

    /// Asks the device not to run the request, or its handler to give up.
    ///
    /// The device decides, and the outcome says what it did: [`ErrorKind::Cancelled`], with
    /// [`Error::may_have_run`] false only if the request never started, or the usual outcome.
    pub fn cancel(&self) {
        self.pending
            .inspect(|pending| pending.cancel(&self.channel));
    }

    /// Cancels the request at `deadline`, even if the ticket has been dropped by then.
    pub fn cancel_at(&self, deadline: Instant) {
        if let Some(pending) = self
            .pending
            .filter(|_| !self.channel.mailbox.process.forked())
        {
            pending
                .lane(&self.channel)
                .set_deadline(pending.id, stamp(deadline));
            pending.watch(&self.channel, None);
        }
    }
}

impl<O: Operation> Future for Ticket<O> {
    type Output = Result<Output<O>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let first = !std::mem::replace(&mut self.polled, true);
        let result = self.settle(|pending, channel, out| {
            match pending.poll::<O::Output>(channel, out, first, cx) {
                Poll::Ready(result) => Some(result),
                Poll::Pending => None,
            }
        });
        result.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<O> Drop for Ticket<O> {
    #[inline]
    fn drop(&mut self) {
        if let Some(pending) = self.pending {
            pending.abandon(&self.channel, None);
        }
    }
}

impl<O> fmt::Debug for Ticket<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket")
            .field("operation", &self.channel.name)
            .field("spent", &self.pending.is_none())
            .finish()
    }
}
