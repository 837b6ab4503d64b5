//! Getting an accepted request's outcome.

use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use warpmail_device::__private::PanicNote;
use warpmail_device::abi::{EXCHANGE_BYTES, status};
use warpmail_device::wire::{BATCH_BYTES, OVERFLOW_LINE};
use warpmail_device::{InvalidMessage, Payload};

use super::budget;
use super::channel::Channel;
use super::decode::{converting, invalid_output};
use super::wait::Timeout;
use crate::error::{Error, ErrorKind, Result};
use crate::lane::{Arrival, End, Lane, RequestId, Retained};
use crate::settings::{Backend, WaitPolicy};
use crate::sync::{Ordering, fence, offer_core, stamp};

/// Looks at the reply's head between two looks at the clock: a few microseconds' worth. They have
/// no pause instruction between them, which would be a large part of a round trip.
const LOOKS: u32 = 2048;
/// How long after sending a task looks for its reply before it hands its waker to the monitor: as
/// long as a blocking caller would, within these bounds.
const TASK_SPIN: (Duration, Duration) = (Duration::from_micros(10), Duration::from_micros(100));

/// How long a caller that has woken a parked runtime stays awake. To sleep instead would put two
/// more thread wake-ups between the reply and its caller.
const WAKING_BUDGET: Duration = Duration::from_micros(500);

/// An accepted request. Its owner gets one outcome from it, or else abandons it.
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    pub lane: usize,
    pub id: RequestId,
}

impl Pending {
    #[inline(always)]
    pub fn lane(self, channel: &Channel) -> &Lane {
        &channel.mailbox.lanes[self.lane]
    }

    /// The outcome, if the whole reply has come. The slot is then free.
    #[inline(always)]
    fn collect<P: Payload + ?Sized>(
        self,
        channel: &Channel,
        out: &mut P::Owned,
    ) -> Option<Result<()>> {
        let lane = self.lane(channel);
        let arrival = lane.arrival(self.id)?;
        let len = arrival.reply.0.bytes();
        let sound = P::FIXED.map_or(len <= channel.mailbox.settings.max_message_bytes, |fixed| {
            len == fixed
        });
        if arrival.reply.status() != status::OK || !sound {
            return self.collect_failure(channel, &arrival).map(Err);
        }
        let decoded = converting::<P, _>(
            channel.name,
            #[inline(always)]
            || {
                P::__decode(
                    out,
                    len,
                    // SAFETY: the output is at most as long as the reply, and this is the slot's owner.
                    #[inline(always)]
                    |bytes| unsafe { lane.read(self.id, &arrival, bytes) },
                    |bytes| invalid_output::<P>(channel.name, bytes),
                )
            },
        );
        // A slice's blank elements are made first, and the slot is not free before the whole reply.
        let whole = |error: Error| lane.succeeded(self.id).map(|_| Err(error.ran(true)));
        let result = decoded.unwrap_or_else(whole)?;
        lane.release(self.id, result.is_ok());
        Some(result)
    }

    #[cold]
    fn collect_failure(self, channel: &Channel, arrival: &Arrival) -> Option<Error> {
        let (lane, mut payload) = (self.lane(channel), [0; BATCH_BYTES]);
        let text = &mut payload[..arrival.reply.0.bytes().min(BATCH_BYTES)];
        lane.succeeded(self.id)?;
        // SAFETY: the text is at most as long as the reply, and this is the slot's owner.
        unsafe { lane.read(self.id, arrival, text) }.then_some(())?;
        lane.release(self.id, false);
        let (name, value, mailbox) = (channel.name, arrival.reply.value(), &channel.mailbox);
        if arrival.reply.status() == status::PANICKED && !mailbox.process.forked() {
            // The lane's lease is over, and the next should not wait for its turn.
            mailbox.launcher.wake.notify();
        }
        let program = || mailbox.program_of(lane, self.id);
        let too_much = |what: &str, limit: usize, fix: &str| {
            Error::new(
                ErrorKind::TooLarge,
                format!(
                    "`{name}` asked for {value} bytes of {what}, and the limit is {limit}: {fix}"
                ),
            )
        };
        let error = match arrival.reply.status() {
            status::CANCELLED => {
                return Some(Error::new(
                    ErrorKind::Cancelled,
                    "the request was cancelled before it ran",
                ));
            }
            status::STOPPED => return Some(mailbox.closed_error()),
            status::UNKNOWN_OPERATION
                if mailbox.programs.catalogue().has_lost(channel.operation) =>
            {
                return Some(Error::new(
                    ErrorKind::UnknownOperation,
                    format!(
                        "the program was replaced by one that has no `{name}` with these types: make a new client"
                    ),
                ));
            }
            status::UNKNOWN_OPERATION => {
                return Some(Error::new(
                    ErrorKind::UnknownOperation,
                    format!("`{name}` has no handler on this backend: give it one in `program!`"),
                ));
            }
            status::INVALID_INPUT => {
                return Some(Error::new(
                    ErrorKind::InvalidMessage,
                    format!(
                        "`{name}.input` holds a value that its type does not have: send a valid one"
                    ),
                ));
            }
            status::INVALID_BUFFER => {
                return Some(Error::new(
                    ErrorKind::InvalidBuffer,
                    format!("the server found a buffer of `{name}` outside this client's memory"),
                ));
            }
            status::INVALID_STORED => Error::new(
                ErrorKind::InvalidMessage,
                format!("`{name}` failed because {InvalidMessage}"),
            ),
            status::NO_SUCH_STREAM => {
                let streams = program()
                    .manifest
                    .model
                    .split
                    .map_or(0, |split| split.streams);
                let message = format!(
                    "`{name}` asked for stream {value}, and the program has {streams}: count from 0, or raise its `streams`"
                );
                Error::new(ErrorKind::OutOfRange, message)
            }
            status::FAILED_WITH => (channel.decode_error)(payload, arrival.reply.0.bytes()),
            status::FAILED => Error::new(
                ErrorKind::Handler,
                format!("`{name}` failed with code {value}"),
            )
            .with_code(value),
            status::INTERRUPTED if mailbox.stopping() => mailbox.closed_error(),
            status::INTERRUPTED => Error::new(
                ErrorKind::Cancelled,
                "the request was cancelled, and its handler gave up",
            ),
            status::PANICKED if value == OVERFLOW_LINE => Error::new(
                ErrorKind::Panicked,
                format!(
                    "`{name}` ran out of its {} bytes of stack: raise `stack_bytes`, or recurse less",
                    program().stack_bytes.unwrap_or(0)
                ),
            ),
            // On the CPU backend, after the application has replaced the panic hook.
            status::PANICKED if text.is_empty() => {
                Error::new(ErrorKind::Panicked, format!("`{name}` panicked"))
            }
            status::PANICKED => Error::new(
                ErrorKind::Panicked,
                format!("`{name}` panicked at {}", PanicNote::describe(text, value)),
            ),
            status::REPLY_TOO_LARGE => too_much(
                "reply",
                mailbox.settings.max_message_bytes,
                "raise `max_message_bytes`",
            ),
            status::SCRATCH_EXHAUSTED => too_much(
                "scratch",
                program().manifest.scratch,
                "raise the program's `scratch`",
            ),
            status::EXCHANGE_TOO_LARGE => too_much(
                "exchange between blocks",
                EXCHANGE_BYTES,
                "gather less at once",
            ),
            other => Error::new(
                ErrorKind::InvalidProgram,
                format!(
                    "`{name}` gave a malformed reply (status {other}, value {value}): rebuild the program"
                ),
            ),
        };
        Some(error.ran(true))
    }

    /// The outcome, if there is one yet.
    ///
    /// After an error, the device has finished with the request's buffers unless the lane's end is
    /// unconfirmed or the process has forked.
    #[inline]
    pub fn try_finish<P: Payload + ?Sized>(
        self,
        channel: &Channel,
        out: &mut P::Owned,
    ) -> Option<Result<()>> {
        if channel.mailbox.process.forked() {
            return Some(Err(Error::forked().ran(true)));
        }
        // The end is read first, since a reply can come just before it (E7).
        let lane = self.lane(channel);
        let end = lane.end_for(self.id, channel.has_buffers);
        self.collect::<P>(channel, out).or_else(|| {
            let end = end?;
            let error =
                (lane.loss_of(self.id)).unwrap_or_else(|| channel.mailbox.end_error(end, self.id));
            match end {
                End::Dying => lane.abandon(self.id, None),
                _ => lane.release(self.id, false),
            }
            Some(Err(error))
        })
    }

    /// After an error, whether the device has certainly finished with the request's buffers.
    pub fn released(self, channel: &Channel) -> bool {
        let lane = self.lane(channel);
        // A lane that has ended takes no request, so a reply in the slot is still there. While its
        // server's process was dying, a request with buffers can have got its error only from a reply.
        !channel.mailbox.process.forked()
            && (lane.end_of(self.id) != Some(End::Unconfirmed) || lane.succeeded(self.id).is_some())
    }

    /// The hot path: a short spin on the reply's head.
    #[inline(always)]
    pub fn spin<P: Payload + ?Sized>(
        self,
        channel: &Channel,
        out: &mut P::Owned,
    ) -> Option<Result<()>> {
        let lane = self.lane(channel);
        if channel.mailbox.process.forked() {
            return None;
        }
        for _ in 0..LOOKS {
            if lane.head_arrived(self.id)
                && let Some(result) = self.collect::<P>(channel, out)
            {
                return Some(result);
            }
        }
        None
    }

    /// Waits for the outcome. `None` means that time ran out, and the request is still pending.
    #[inline(always)]
    pub fn wait<P: Payload + ?Sized>(
        self,
        channel: &Channel,
        out: &mut P::Owned,
        timeout: &mut Timeout,
    ) -> Option<Result<()>> {
        self.spin::<P>(channel, out)
            .or_else(|| self.wait_long::<P>(channel, out, timeout))
    }

    #[inline(never)]
    fn wait_long<P: Payload + ?Sized>(
        self,
        channel: &Channel,
        out: &mut P::Owned,
        timeout: &mut Timeout,
    ) -> Option<Result<()>> {
        let lane = self.lane(channel);
        let awake_until = (channel.mailbox.waking(lane)).then(|| Instant::now() + WAKING_BUDGET);
        loop {
            if let Some(result) = self.try_finish::<P>(channel, out) {
                return Some(result);
            }
            let now = Instant::now();
            lane.expire(self.id, stamp(now));
            if !timeout.pass(&channel.mailbox.settings, now, |waker| {
                let stays_awake = awake_until.is_some_and(|until| now < until) && offer_core();
                !stays_awake && self.watch(channel, Some(waker))
            }) {
                lane.timed_out.fetch_add(1, Relaxed);
                return None;
            }
        }
    }

    /// Hands the request to the monitor. Returns `false` if the lane has ended, since the monitor
    /// may then be gone.
    pub fn watch(self, channel: &Channel, waker: Option<&Waker>) -> bool {
        let lane = self.lane(channel);
        lane.watch(self.id, channel.has_buffers, waker);
        channel.mailbox.monitor.wake.notify();
        fence(Ordering::SeqCst);
        lane.end().is_none()
    }

    /// The same as `wait` for a task, which takes the hot path only the `first` time.
    #[inline(always)]
    pub fn poll<P: Payload + ?Sized>(
        self,
        channel: &Channel,
        out: &mut P::Owned,
        first: bool,
        cx: &Context<'_>,
    ) -> Poll<Result<()>> {
        ready!(budget::spend(budget::POLL, cx));
        if first && let Some(result) = self.spin::<P>(channel, out) {
            return Poll::Ready(result);
        }
        self.poll_long::<P>(channel, out, cx)
    }

    #[inline(never)]
    fn poll_long<P: Payload + ?Sized>(
        self,
        channel: &Channel,
        out: &mut P::Owned,
        cx: &Context<'_>,
    ) -> Poll<Result<()>> {
        let (settings, mut looked_at, mut until) =
            (&channel.mailbox.settings, Instant::now(), None);
        loop {
            if let Some(result) = self.try_finish::<P>(channel, out) {
                return Poll::Ready(result);
            }
            let now = Instant::now();
            if stamp(now) < *until.get_or_insert_with(|| self.spin_until(channel)) {
                ready!(budget::spend(
                    now - std::mem::replace(&mut looked_at, now),
                    cx
                ));
                // The CPU backend's lanes need a core to answer at all.
                if settings.backend == Backend::Cpu {
                    std::thread::yield_now();
                }
            } else if self.watch(channel, Some(cx.waker())) {
                return budget::suspend();
            }
        }
    }

    /// The [`stamp`] until which a task looks for the reply itself.
    fn spin_until(self, channel: &Channel) -> u64 {
        let (lane, (least, most)) = (self.lane(channel), TASK_SPIN);
        let spin = match channel.mailbox.settings.wait_policy {
            WaitPolicy::Spin => most,
            WaitPolicy::SpinThenSleep(spin) => spin.clamp(least, most),
        };
        // Behind a backlog or a pause the reply is far off, and the executor has better things to do.
        let next = (lane.oldest_unanswered()).is_none_or(|oldest| oldest == self.id);
        match next && lane.lease_status().resident {
            true => lane.sent(self.id).0 + spin.as_nanos() as u64,
            false => 0,
        }
    }

    pub fn cancel(self, channel: &Channel) {
        if !channel.mailbox.process.forked() {
            self.lane(channel).cancel(self.id);
        }
    }

    /// Gives up the outcome. `retained` is dropped when the device has finished with the request.
    pub fn abandon(self, channel: &Channel, retained: Option<Retained>) {
        if channel.mailbox.process.forked() {
            return std::mem::forget(retained);
        }
        let lane = self.lane(channel);
        lane.forget_waker(self.id);
        lane.abandon(self.id, retained);
        // The monitor rests while the runtime is parked or paused, and ends with it.
        if lane.parked() || lane.closed() {
            lane.sweep();
        }
    }
}

/// The error of a wait for a reply that ran out of time.
pub fn timed_out() -> Error {
    Error::new(
        ErrorKind::Timeout,
        "no reply came in time, and the request may still run",
    )
    .ran(true)
}
