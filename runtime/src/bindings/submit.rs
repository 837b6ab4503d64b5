//! The ways to send a request.

use std::task::{Poll, Waker};

use super::client::Client;
use super::memory::View;
use super::ticket::Ticket;
use crate::client::{Pending, Timeout};
use crate::error::Result;
use crate::mailbox::Waiter;

impl Client {
    /// Sends a request if a slot is free, and otherwise counts no refusal.
    ///
    /// # Errors
    /// Here and below: if the request does not suit the operation, and as for [`crate::Client::submit`].
    #[inline(always)]
    pub fn offer(&self, input: &[u8], views: &[View]) -> Result<Option<Ticket<&Self>>> {
        let mut room = None;
        let args = self.check(input, views, &mut room)?;
        // SAFETY: here and below, the request is checked, and the ticket keeps its buffers.
        let pending = unsafe { self.channel.attempt(args, input, &Waiter::default()) }?;
        Ok(pending.map(|pending| self.ticket(pending, views)))
    }

    /// Sends a request. With no time at all, a full lane is [`crate::ErrorKind::Full`].
    #[inline(always)]
    #[allow(clippy::missing_errors_doc)]
    pub fn submit(
        &self,
        input: &[u8],
        views: &[View],
        timeout: &mut Timeout,
    ) -> Result<Ticket<&Self>> {
        let mut room = None;
        let args = self.check(input, views, &mut room)?;
        // SAFETY: see `offer`.
        let pending = unsafe {
            match timeout.is_zero() {
                true => self.channel.try_submit(args, input),
                false => self.channel.submit(args, input, timeout),
            }
        }?;
        Ok(self.ticket(pending, views))
    }

    /// The same for a task, which has a place in the queue until it is ready or gives that up.
    pub fn poll_submit(
        &self,
        input: &[u8],
        views: &[View],
        waiter: &mut Waiter,
        waker: &Waker,
    ) -> Poll<Result<Ticket<&Self>>> {
        let mut room = None;
        let args = self.check(input, views, &mut room)?;
        // SAFETY: see `offer`.
        let polled = unsafe { self.channel.poll_submit(args, input, waiter, Some(waker)) };
        polled.map_ok(|pending| self.ticket(pending, views))
    }

    /// Gives up a task's place in the queue.
    pub fn leave_queue(&self, waiter: &mut Waiter) {
        self.channel.mailbox.leave_queue(self.channel.route, waiter);
    }

    #[inline(always)]
    fn ticket(&self, pending: Pending, views: &[View]) -> Ticket<&Self> {
        Ticket::new(self, pending, views)
    }
}
