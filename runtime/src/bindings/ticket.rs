//! An accepted request, whose reply is bytes.

use std::borrow::Borrow;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::client::Client;
use super::memory::{Memory, View};
use crate::client::{Channel, Pending, Timeout, spent};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Mutex;

thread_local! {
    /// Room for a reply, so that a call allocates nothing.
    static REPLY: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// As a [`crate::BufferTicket`], for the client `C`. Each way to its outcome lends the reply to `read`,
/// and gives `None` while there is none.
pub struct Ticket<C: Borrow<Client>> {
    client: C,
    pending: Option<Pending>,
    buffers: Vec<Arc<Memory>>,
}

impl<'a> Ticket<&'a Client> {
    #[inline(always)]
    pub(super) fn new(client: &'a Client, pending: Pending, views: &[View]) -> Self {
        let buffers = views.iter().map(|view| view.memory.clone()).collect();
        Self {
            client,
            pending: Some(pending),
            buffers,
        }
    }

    /// The same for any thread, with a handle of its own on its client.
    ///
    /// # Panics
    /// If that is another client.
    #[inline]
    pub fn share(mut self, client: &Arc<Client>) -> SharedTicket {
        assert!(std::ptr::eq(self.client, &**client));
        let (pending, buffers) = (self.pending.take(), std::mem::take(&mut self.buffers));
        SharedTicket {
            client: client.clone(),
            pending,
            is_over: AtomicBool::new(false),
            ticket: Mutex::new(Ticket {
                client: client.clone(),
                pending,
                buffers,
            }),
        }
    }
}

/// A ticket that one thread can cancel while another waits for it.
pub struct SharedTicket {
    /// Whose request it is.
    pub client: Arc<Client>,
    pending: Option<Pending>,
    is_over: AtomicBool,
    ticket: Mutex<Ticket<Arc<Client>>>,
}

impl SharedTicket {
    /// Lets `ask` ask for the outcome, unless another thread is doing so.
    #[inline]
    pub fn with<T>(
        &self,
        ask: impl FnOnce(&mut Ticket<Arc<Client>>) -> Option<Result<T>>,
    ) -> Option<Result<T>> {
        let Some(mut ticket) = self.ticket.try_lock() else {
            return Some(Err(Error::new(
                ErrorKind::Timeout,
                "another thread is waiting for this request's outcome: let one thread have it, or ask again",
            )
            .ran(true)));
        };
        ask(&mut ticket).inspect(|_| self.is_over.store(true, Relaxed))
    }

    /// As [`crate::Ticket::cancel`]. The lane ignores a cancellation that the outcome has just overtaken.
    pub fn cancel(&self) {
        let pending = self.pending.filter(|_| !self.is_over.load(Relaxed));
        pending.inspect(|pending| pending.cancel(&self.client.channel));
    }

    /// Gives up the outcome as a drop does, so that the slot comes back.
    pub fn abandon(&self) {
        self.with(|ticket| {
            ticket.abandon();
            Some(Ok(()))
        });
    }
}

impl<C: Borrow<Client>> Ticket<C> {
    #[inline(always)]
    fn settle<T>(
        &mut self,
        get: impl FnOnce(Pending, &Channel, &mut Vec<u8>) -> Option<Result<()>>,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Option<Result<T>> {
        let (client, Some(pending)) = (self.client.borrow(), self.pending) else {
            return Some(Err(spent()));
        };
        let mut reply = REPLY.try_with(Cell::take).unwrap_or_default();
        let outcome = get(pending, &client.channel, &mut reply).map(|result| {
            self.pending = None;
            // Nobody will learn when such a handler returns.
            if result.is_err() && !pending.released(&client.channel) {
                std::mem::forget(std::mem::take(&mut self.buffers));
            }
            self.buffers.clear();
            result.map_err(|error| client.explain(error))?;
            client.check_output(&reply).map(|()| read(&reply))
        });
        _ = REPLY.try_with(|room| room.set(reply));
        outcome
    }

    /// Waits for at most `timeout`.
    #[inline(always)]
    pub fn wait<T>(
        &mut self,
        timeout: &mut Timeout,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Option<Result<T>> {
        self.settle(
            |pending, channel, out| pending.wait::<[u8]>(channel, out, timeout),
            read,
        )
    }

    /// Looks once.
    pub fn try_wait<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<Result<T>> {
        self.settle(Pending::try_finish::<[u8]>, read)
    }

    /// Looks for about `time`, without sleeping, and counts no timeout.
    #[inline(always)]
    pub fn spin<T>(&mut self, time: Duration, read: impl FnOnce(&[u8]) -> T) -> Option<Result<T>> {
        let look = |pending: Pending, channel: &Channel, out: &mut Vec<u8>| {
            let mut since = None;
            loop {
                let outcome = (pending.spin::<[u8]>(channel, out))
                    .or_else(|| pending.try_finish::<[u8]>(channel, out));
                if outcome.is_some() || since.get_or_insert_with(Instant::now).elapsed() >= time {
                    return outcome;
                }
            }
        };
        self.settle(look, read)
    }

    /// Has the monitor wake the task, unless the outcome is there or about to be.
    pub fn poll<T>(
        &mut self,
        cx: &Context<'_>,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Option<Result<T>> {
        let poll = |pending: Pending, channel: &Channel, out: &mut Vec<u8>| match pending
            .poll::<[u8]>(channel, out, false, cx)
        {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        };
        self.settle(poll, read)
    }

    /// As [`crate::Ticket::cancel`].
    pub fn cancel(&self) {
        (self.pending).inspect(|pending| pending.cancel(&self.client.borrow().channel));
    }

    #[inline]
    fn abandon(&mut self) {
        if let Some(pending) = self.pending.take() {
            let buffers = (!self.buffers.is_empty())
                .then(|| Box::new(std::mem::take(&mut self.buffers)) as _);
            pending.abandon(&self.client.borrow().channel, buffers);
        }
    }
}

impl<C: Borrow<Client>> Drop for Ticket<C> {
    #[inline]
    fn drop(&mut self) {
        self.abandon();
    }
}
