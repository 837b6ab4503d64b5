//! Getting a request accepted.

use std::task::{Poll, Waker};
use std::time::Instant;

use super::{Channel, Pending, Timeout};
use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::{Refusal, Waiter};
use crate::sync::{deadline, stamp};

impl Channel {
    #[cold]
    fn refusal(&self, refusal: Refusal) -> Error {
        self.refuse(match refusal {
            Refusal::Full if !self.mailbox.favourite(self.route).held() => Error::new(
                ErrorKind::Full,
                "every slot is in use: collect some replies, or raise `slots`",
            ),
            Refusal::Full | Refusal::Held => self.mailbox.outage().unwrap_or_else(|| {
                Error::new(
                    ErrorKind::Full,
                    "the server is failing over, and takes no request until it has: try again",
                )
            }),
            Refusal::Closed => self.mailbox.closed_error(),
            Refusal::AllTaken => self.all_taken(),
            Refusal::Forked => Error::forked(),
        })
    }

    /// Starts the clock of a request that this channel cancels when its time is up.
    #[inline(always)]
    pub fn accepted(&self, pending: Pending) -> Pending {
        if let Some(deadline) = self.lifetime.and_then(deadline) {
            pending.lane(self).set_deadline(pending.id, stamp(deadline));
        }
        pending
    }

    /// One try, whoever else is waiting. `Ok(None)` means that every slot is in use.
    ///
    /// # Safety
    /// For this and the functions below: `bytes` is the operation's input, and `args` its buffers,
    /// which stay valid until the device has finished with the request.
    #[inline(always)]
    unsafe fn offer(&self, args: &[u8], bytes: &[u8]) -> Result<Option<Pending>> {
        match self.mailbox.offer(
            self.route,
            #[inline(always)]
            |guard| {
                // SAFETY: the caller's promise, and the rings have room for buffers and parameters.
                unsafe { guard.push(guard.kind(self.operation), args, bytes, false) }
            },
        ) {
            Ok((lane, id)) => Ok(Some(self.accepted(Pending { lane, id }))),
            Err(Refusal::Full) => Ok(None),
            Err(Refusal::Held) if self.mailbox.outage().is_none() => Ok(None),
            Err(refusal) => Err(self.refusal(refusal)),
        }
    }

    /// One try that takes no slot from those who wait before `waiter`.
    #[inline(always)]
    pub unsafe fn attempt(
        &self,
        args: &[u8],
        bytes: &[u8],
        waiter: &Waiter,
    ) -> Result<Option<Pending>> {
        if !self.fits(bytes) {
            return Err(self.too_large(bytes.len()));
        }
        // SAFETY: the caller's promise.
        unsafe {
            if !self.mailbox.has_waiters(self.route)
                && let Some(pending) = self.offer(args, bytes)?
            {
                return Ok(Some(pending));
            }
            self.attempt_in_turn(args, bytes, waiter)
        }
    }

    /// Counting the slots also frees those of dropped tickets with buffers, which a push cannot.
    #[cold]
    #[inline(never)]
    unsafe fn attempt_in_turn(
        &self,
        args: &[u8],
        bytes: &[u8],
        waiter: &Waiter,
    ) -> Result<Option<Pending>> {
        match self.mailbox.slots_for(self.route, waiter) {
            0 => Ok(None),
            // SAFETY: the caller's promise.
            _ => unsafe { self.offer(args, bytes) },
        }
    }

    #[inline(always)]
    pub unsafe fn try_submit(&self, args: &[u8], bytes: &[u8]) -> Result<Pending> {
        // SAFETY: the caller's promise.
        unsafe { self.attempt(args, bytes, &Waiter::default()) }?
            .ok_or_else(|| self.refusal(Refusal::Full))
    }

    /// Waits for a slot if it must.
    #[inline(always)]
    pub unsafe fn submit(
        &self,
        args: &[u8],
        bytes: &[u8],
        timeout: &mut Timeout,
    ) -> Result<Pending> {
        // SAFETY: the caller's promise.
        unsafe {
            self.attempt(args, bytes, &Waiter::default())?
                .map_or_else(|| self.submit_when_free(args, bytes, timeout), Ok)
        }
    }

    #[cold]
    unsafe fn submit_when_free(
        &self,
        args: &[u8],
        bytes: &[u8],
        timeout: &mut Timeout,
    ) -> Result<Pending> {
        let (mailbox, mut waiter) = (&self.mailbox, Waiter::default());
        loop {
            // SAFETY: the caller's promise.
            if let Poll::Ready(result) = unsafe { self.poll_submit(args, bytes, &mut waiter, None) }
            {
                return result;
            }
            let register = |waker: &_| {
                mailbox.queue_up(self.route, &mut waiter, Some(waker));
                !self.closed()
            };
            if !timeout.pass(&mailbox.settings, Instant::now(), register) {
                mailbox.leave_queue(self.route, &mut waiter);
                return Err(self.refuse(Error::new(
                    ErrorKind::Timeout,
                    "no slot came free in time, so the request was not sent",
                )));
            }
        }
    }

    /// One try of a caller that is prepared to wait, unless that would be for ever. Until it is
    /// ready, `waiter` is in the queue: call `leave_queue` to give up.
    #[inline(always)]
    pub unsafe fn poll_submit(
        &self,
        args: &[u8],
        bytes: &[u8],
        waiter: &mut Waiter,
        waker: Option<&Waker>,
    ) -> Poll<Result<Pending>> {
        // SAFETY: the caller's promise.
        let result = unsafe { self.attempt(args, bytes, waiter) }
            .transpose()
            .or_else(|| {
                self.mailbox
                    .exhausted(self.route)
                    .then(|| Err(self.exhaustion()))
            })
            .or_else(|| {
                self.mailbox.queue_up(self.route, waiter, waker);
                self.closed().then(|| Err(self.refusal(Refusal::Closed)))
            });
        result.map_or(Poll::Pending, |result| {
            self.mailbox.leave_queue(self.route, waiter);
            Poll::Ready(result)
        })
    }

    /// Read after asking to be woken, since the monitor leaves once the runtime has ended.
    fn closed(&self) -> bool {
        crate::sync::fence(crate::sync::Ordering::SeqCst);
        self.mailbox.favourite(self.route).closed()
    }

    #[cold]
    fn exhaustion(&self) -> Error {
        let slots = self.mailbox.settings.slots;
        let message = format!(
            "all {slots} slots of each lane hold replies that nobody collects: wait on or drop some tickets, or raise `slots`"
        );
        self.refuse(Error::new(ErrorKind::TicketsExhausted, message))
    }
}
