//! An operation on its lanes. A channel is untyped, so its code is compiled once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use warpmail_device::{Operation, Payload};

use super::decode::{DecodeError, converting, handler_error};
use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::{Mailbox, Route};
use crate::program::{Signature, Width};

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
    /// Its place in the lanes' tables, which stays the same when the program is replaced.
    pub operation: usize,
    pub name: &'static str,
    pub decode_error: DecodeError,
    pub has_buffers: bool,
    /// How long after it is accepted a request is cancelled.
    pub lifetime: Option<Duration>,
    taken: Option<Arc<TakenLane>>,
}

impl Channel {
    /// Checks `O` against the running program.
    pub fn open<O: Operation>(mailbox: &Arc<Mailbox>) -> Result<Self> {
        let (place, signature) = mailbox
            .programs
            .catalogue_in(mailbox.process)?
            .lookup::<O>()?;
        let channel = Self::of(mailbox, place, &signature, O::NAME, handler_error::<O>)?;
        // Each call makes a blank output while its request is in flight, so one is tried here.
        converting::<O::Output, _>(O::NAME, || drop(O::Output::blank()))?;
        Ok(channel)
    }

    /// The `operation` at that place, which has `signature`.
    pub fn of(
        mailbox: &Arc<Mailbox>,
        operation: usize,
        signature: &Signature,
        name: &'static str,
        decode_error: DecodeError,
    ) -> Result<Self> {
        let (settings, largest) = (
            &mailbox.settings,
            signature.input.size().max(signature.output.size()),
        );
        let (largest, limit) = (largest.unwrap_or(0), settings.max_message_bytes);
        if largest > limit {
            let message = format!(
                "`{name}` has a message of {largest} bytes, and the limit is {limit}: raise `max_message_bytes`"
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let route = match signature.width {
            Width::Grid if settings.grid_blocks == 0 => {
                let message = format!(
                    "`{name}` is a grid operation, and `grid_blocks` is 0: set it to the blocks that it should run on, in `program!` or on the builder"
                );
                return Err(Error::new(ErrorKind::InvalidSetting, message));
            }
            Width::Grid => Route::Only(settings.lanes),
            Width::Thread | Width::Block => Route::Shared,
        };
        Ok(Self {
            mailbox: mailbox.clone(),
            route,
            operation,
            name,
            decode_error,
            has_buffers: !signature.buffers.is_empty(),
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
        mailbox.process.check()?;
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
        Self::open::<O>(&self.mailbox).map(|other| self.beside(other))
    }

    /// `other`, on this channel's lanes.
    pub fn beside(&self, mut other: Self) -> Self {
        other.lifetime = self.lifetime;
        if self.taken.is_some() && other.route == Route::Shared {
            (other.route, other.taken) = (self.route, self.taken.clone());
        }
        other
    }

    pub(super) fn all_taken(&self) -> Error {
        let message = format!(
            "all {} lanes are taken: use `sibling` on a client from `take_lane` to share its lane and its state, drop that client, or raise `lanes`",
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
}
