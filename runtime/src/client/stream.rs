//! Streaming: many requests in flight, and their outcomes in order.

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::fmt;
use std::iter::Fuse;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use warpmail_device::__private::Room;
use warpmail_device::wire::HEAD_BYTES;
use warpmail_device::{Operation, Payload};

use super::Output;
use super::channel::Channel;
use super::decode::invalid_output;
use super::pending::{Pending, timed_out};
use super::wait::Timeout;
use crate::error::Result;
use crate::lane::{BURST, HeadBytes, RequestId, WriteGuard};
use crate::mailbox::Waiter;

/// The iterator of [`Client::stream`](super::Client::stream): one outcome for each input, in order.
///
/// Dropping it abandons the requests in flight, and the few inputs that it has taken but not sent.
#[must_use = "a stream sends nothing until it is iterated"]
pub struct Replies<O, I: Iterator> {
    channel: Arc<Channel>,
    inputs: Fuse<I>,
    /// Inputs taken ahead, since the caller's iterator must not run under a guard.
    staged: Vec<I::Item>,
    /// All on `lane`, so that they run in order.
    in_flight: VecDeque<RequestId>,
    lane: usize,
    /// Replies that have left their slots, of which those in `unread` come next.
    taken: Box<[HeadBytes; BURST]>,
    unread: Range<usize>,
    /// Outcomes to take before it is worth sending more.
    until_refill: usize,
    operation: PhantomData<fn(O) -> O>,
}

impl<O: Operation<Buffers = ()>, I: Iterator<Item: Borrow<O::Input>>> Replies<O, I> {
    pub(super) fn new(channel: Arc<Channel>, inputs: I) -> Self {
        let (staged, in_flight) = (
            Vec::with_capacity(BURST),
            VecDeque::with_capacity(channel.mailbox.settings.slots),
        );
        Self {
            channel,
            inputs: inputs.fuse(),
            staged,
            in_flight,
            lane: 0,
            taken: Box::new([[0; _]; _]),
            unread: 0..0,
            until_refill: 0,
            operation: PhantomData,
        }
    }

    /// Sends bursts until the ring is full or the inputs end.
    #[inline(never)]
    fn refill(&mut self) {
        let slots = self.channel.mailbox.settings.slots;
        while self.in_flight.len() < slots {
            let wanted = BURST - self.staged.len();
            self.staged.extend(self.inputs.by_ref().take(wanted));
            if self.staged.is_empty() || !self.send_burst(slots - self.in_flight.len()) {
                break;
            }
        }
        self.until_refill = BURST.min(self.in_flight.len().div_ceil(4));
    }

    /// Sends up to `room` staged inputs, and tells whether any went.
    #[inline(always)]
    fn send_burst(&mut self, mut room: usize) -> bool {
        let (channel, in_flight) = (&*self.channel, &mut self.in_flight);
        let (mailbox, route) = (&channel.mailbox, channel.route);
        if mailbox.has_waiters(route) {
            room = room.min(mailbox.slots_for(route, &Waiter::default()));
        }
        let (mut encodings, mut inputs) = (Room::default(), [&[][..]; BURST]);
        let staged = &self.staged[..room.min(BURST).min(self.staged.len())];
        let (staged, limit) = (
            staged.iter().map(Borrow::borrow),
            mailbox.settings.max_message_bytes,
        );
        let fits = |bytes: &[u8]| bytes.len() <= limit;
        let count = O::Input::__encode_all(staged, &mut encodings, &mut inputs, fits);
        if count == 0 || mailbox.process.forked() {
            return false;
        }
        let mut ids = [RequestId::default(); BURST];
        let push = |guard: &mut WriteGuard| {
            let kind = guard.kind(channel.operation);
            // SAFETY: those are the operation's inputs, they fit, and there are no buffers.
            let sent = unsafe { guard.push_all(kind, &inputs[..count], O::Input::FIXED, &mut ids) };
            (sent > 0).then_some(sent)
        };
        let offered = match in_flight.is_empty() {
            true => mailbox.offer(route, push),
            false => mailbox.offer_on(self.lane, route, push),
        };
        let Ok((lane, sent)) = offered else {
            return false;
        };
        in_flight.extend(&ids[..sent]);
        self.lane = lane;
        if channel.lifetime.is_some() {
            for id in self.in_flight.iter().rev().take(sent) {
                channel
                    .accepted(Pending { lane, id: *id })
                    .watch(channel, None);
            }
        }
        self.staged.drain(..sent);
        true
    }

    /// Sends more if that is due, and takes the short replies that have come. Tells whether any had.
    #[inline(never)]
    fn refill_and_take(&mut self) -> bool {
        if self.until_refill == 0 {
            self.refill();
        }
        let mailbox = &*self.channel.mailbox;
        let (Some(len @ ..=HEAD_BYTES), false) = (O::Output::FIXED, mailbox.process.forked())
        else {
            return false;
        };
        let (ids, room) = (
            self.in_flight.as_slices().0,
            &mut self.taken[..self.until_refill],
        );
        let count = mailbox.lanes[self.lane].take_heads(ids, len, room);
        self.in_flight.drain(..count);
        (self.unread, self.until_refill) = (0..count, self.until_refill - count);
        count > 0
    }

    /// The next outcome, whatever it takes.
    #[inline(never)]
    fn wait(&mut self) -> Option<Result<Output<O>>> {
        self.until_refill = self.until_refill.saturating_sub(1);
        let pending = match self.in_flight.pop_front() {
            Some(id) => Pending {
                lane: self.lane,
                id,
            },
            None => match self.send_alone()? {
                Ok(pending) => pending,
                Err(error) => return Some(Err(error)),
            },
        };
        pending
            .lane(&self.channel)
            .prefetch_replies_after(pending.id);
        let mut out = O::Output::blank();
        let result = pending.wait::<O::Output>(&self.channel, &mut out, &mut { Timeout::ENDLESS });
        Some(result.unwrap_or_else(|| Err(timed_out())).map(|()| out))
    }

    /// With nothing in flight, the next input goes the way of any call: it waits for a slot, or
    /// gets the error that says why it cannot be sent.
    #[cold]
    fn send_alone(&mut self) -> Option<Result<Pending>> {
        let input = (!self.staged.is_empty()).then(|| self.staged.remove(0))?;
        let mut room = Room::default();
        // SAFETY: that is the operation's input, and it has no buffers.
        Some(unsafe {
            self.channel
                .submit(&[], input.borrow().__encode(&mut room), &mut {
                    Timeout::ENDLESS
                })
        })
    }
}

impl<O: Operation<Buffers = ()>, I: Iterator<Item: Borrow<O::Input>>> Iterator for Replies<O, I> {
    type Item = Result<Output<O>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.unread.is_empty() && !self.refill_and_take() {
            return self.wait();
        }
        let (head, mut out) = (&self.taken[self.unread.next()? % BURST], O::Output::blank());
        let copy = |bytes: &mut [u8]| {
            bytes.copy_from_slice(&head[..bytes.len()]);
            true
        };
        let invalid = |bytes: &[u8]| invalid_output::<O::Output>(O::NAME, bytes);
        let result = O::Output::__decode(&mut out, O::Output::FIXED?, copy, invalid)?;
        Some(result.map(|()| out))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let (held, (low, high)) = (
            self.staged.len() + self.in_flight.len() + self.unread.len(),
            self.inputs.size_hint(),
        );
        (
            low.saturating_add(held),
            high.and_then(|high| high.checked_add(held)),
        )
    }
}

impl<O, I: Iterator> Drop for Replies<O, I> {
    fn drop(&mut self) {
        for id in self.in_flight.drain(..) {
            Pending {
                lane: self.lane,
                id,
            }
            .abandon(&self.channel, None);
        }
    }
}

impl<O, I: Iterator> fmt::Debug for Replies<O, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replies")
            .field("operation", &self.channel.name)
            .field("in_flight", &self.in_flight.len())
            .finish()
    }
}
