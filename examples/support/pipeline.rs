//! The mailbox as the open loop sees it.

use std::collections::VecDeque;

use anyhow::Result;
use warpmail::builtin::Ping;
use warpmail::{Client, ErrorKind, Ticket};

use crate::{Pipeline, are_words, words};

/// Checked [`Ping`]s in flight on one client.
pub struct PingPipeline {
    client: Client<Ping>,
    tickets: VecDeque<Ticket<Ping>>,
}

impl PingPipeline {
    /// Starts with nothing in flight.
    pub fn new(client: Client<Ping>) -> Self {
        let tickets = VecDeque::with_capacity(1024);
        Self { client, tickets }
    }
}

impl Pipeline for PingPipeline {
    #[inline]
    fn try_send(&mut self, number: u64) -> Result<bool> {
        match self.client.try_submit(&words(number)) {
            Ok(ticket) => self.tickets.push_back(ticket),
            Err(error) if error.kind() == ErrorKind::Full => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    #[inline]
    fn try_receive(&mut self, number: u64) -> Result<Option<bool>> {
        let Some(reply) = self.tickets.front_mut().and_then(Ticket::try_wait) else {
            return Ok(None);
        };
        self.tickets.pop_front();
        Ok(Some(are_words(reply?, number)))
    }
}
