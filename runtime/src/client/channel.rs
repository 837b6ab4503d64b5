//! Getting a request accepted. Everything here is untyped, so it is compiled once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use warpmail_device::__private::BufferList;
use warpmail_device::wire::{BATCH_BYTES, RequestHead};
use warpmail_device::{Operation, Payload};

use super::pending::Pending;
use super::wait::Timeout;
use crate::error::{Error, ErrorKind, Result};
use crate::lane::RequestKind;
use crate::mailbox::{Mailbox, Refusal, Route, Waiter};
use crate::program::Width;
use crate::sync::{deadline, stamp};

/// Gives a taken lane back when its last client and ticket are gone.
struct TakenLane(Arc<Mailbox>, usize);

impl Drop for TakenLane {
    fn drop(&mut self) {
        self.0.lanes[self.1].give_back();
    }
}

/// One operation, on one route.
#[derive(Clone)]
pub struct Channel {
    pub mailbox: Arc<Mailbox>,
    pub route: Route,
    pub kind: RequestKind,
    pub name: &'static str,
    /// How long after it is accepted a request is cancelled.
    pub lifetime: Option<Duration>,
    taken: Option<Arc<TakenLane>>,
}

impl Channel {
    /// Checks `O` against the running program.
    pub fn open<O: Operation>(mailbox: &Arc<Mailbox>) -> Result<Self> {
        let (op, signature) = mailbox.loaded.manifest.lookup::<O>()?;
        let (name, settings) = (O::NAME, &mailbox.settings);
        let (largest, limit) = (
            O::Input::FIXED.max(O::Output::FIXED).unwrap_or(0),
            settings.max_message_bytes,
        );
        if largest > limit {
            let message = format!(
                "`{name}` has a message of {largest} bytes, and the limit is {limit}: raise `max_message_bytes`"
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let route = match signature.width {
            Width::Grid if settings.grid_blocks == 0 => {
                let message = format!(
                    "`{name}` is a grid operation, and `grid_blocks` is 0: set it to the blocks that it should run on"
                );
                return Err(Error::new(ErrorKind::InvalidSetting, message));
            }
            Width::Grid => Route::Only(settings.lanes),
            Width::Thread | Width::Block => Route::Shared,
        };
        let small = |bytes: Option<usize>| bytes.is_some_and(|bytes| bytes <= BATCH_BYTES);
        let alone = signature.width != Width::Thread || signature.stateful || O::Buffers::COUNT > 0;
        let flags = [
            (RequestHead::BLOCK, signature.width != Width::Thread),
            (
                RequestHead::BATCH,
                !alone && small(O::Input::FIXED) && small(O::Output::FIXED),
            ),
            (RequestHead::READS, O::Buffers::COUNT > 0),
            (RequestHead::WRITES, O::Buffers::WRITES),
        ];
        let flags = flags
            .into_iter()
            .filter(|(_, set)| *set)
            .fold(0, |all, (flag, _)| all | flag);
        Ok(Self {
            mailbox: mailbox.clone(),
            route,
            kind: RequestKind { op, flags },
            name,
            lifetime: None,
            taken: None,
        })
    }

    /// The same operation, on a lane that shared clients no longer use.
    pub fn take_lane(&self) -> Result<Self> {
        let (mailbox, count) = (&self.mailbox, self.mailbox.settings.lanes);
        if self.route == Route::Only(count) {
            return Err(Error::new(
                ErrorKind::NoLane,
                format!(
                    "`{}` is a grid operation, whose one lane cannot be taken: it is in order already",
                    self.name
                ),
            ));
        }
        if mailbox.process.forked() {
            return Err(Error::forked());
        }
        let take = |index: &usize| mailbox.lanes[*index].take();
        let idle = (0..count)
            .rev()
            .filter(|index| mailbox.lanes[*index].drained());
        let index = idle
            .chain((0..count).rev())
            .find(take)
            .ok_or_else(|| self.all_taken())?;
        let taken = Some(Arc::new(TakenLane(mailbox.clone(), index)));
        Ok(Self {
            route: Route::Only(index),
            taken,
            ..self.clone()
        })
    }

    /// Operation `O`, on this channel's lanes.
    pub fn sibling<O: Operation>(&self) -> Result<Self> {
        let other = Self {
            lifetime: self.lifetime,
            ..Self::open::<O>(&self.mailbox)?
        };
        Ok(match &self.taken {
            Some(taken) if other.route == Route::Shared => Self {
                route: self.route,
                taken: Some(taken.clone()),
                ..other
            },
            _ => other,
        })
    }

    fn all_taken(&self) -> Error {
        let message = format!(
            "all {} lanes are taken: drop a client from `take_lane`, or raise `lanes`",
            self.mailbox.settings.lanes
        );
        Error::new(ErrorKind::NoLane, message)
    }

    /// Counts a request that was not accepted.
    #[cold]
    pub fn refuse(&self, error: Error) -> Error {
        self.mailbox
            .favourite(self.route)
            .refused
            .fetch_add(1, Relaxed);
        error
    }

    #[cold]
    fn refusal(&self, refusal: Refusal) -> Error {
        self.refuse(match refusal {
            Refusal::Full => Error::new(
                ErrorKind::Full,
                "every slot is in use: collect some replies, or raise `slots`",
            ),
            Refusal::Closed => self.mailbox.closed_error(),
            Refusal::AllTaken => self.all_taken(),
            Refusal::Forked => Error::forked(),
        })
    }

    #[inline(always)]
    pub fn fits(&self, bytes: &[u8]) -> bool {
        bytes.len() <= self.mailbox.settings.max_message_bytes
    }

    #[cold]
    pub fn too_large(&self, len: usize) -> Error {
        let (name, limit) = (self.name, self.mailbox.settings.max_message_bytes);
        let message = format!(
            "a request to `{name}` has {len} bytes, and the limit is {limit}: raise `max_message_bytes`, or pass a buffer"
        );
        self.refuse(Error::new(ErrorKind::TooLarge, message))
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
                unsafe { guard.push(self.kind, args, bytes, false) }
            },
        ) {
            Ok((lane, id)) => Ok(Some(self.accepted(Pending { lane, id }))),
            Err(Refusal::Full) => Ok(None),
            Err(refusal) => Err(self.refusal(refusal)),
        }
    }

    /// One try that takes no slot from those who wait before `waiter`.
    #[inline(always)]
    unsafe fn attempt(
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

    /// Counting the slots also frees those of dropped tickets with buffers, which a write guard cannot.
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
