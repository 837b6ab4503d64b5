//! A chain as the transfer thread gets it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::moves::Moves;
use super::status::Status;
use crate::buffer::BufferArgs;
use crate::client::Channel;
use crate::driver::CudaEvent;
use crate::mailbox::Waiter;

#[derive(Default)]
pub struct ChainPlan {
    /// Has a hold for each [`Step::Open`], in order. It is dropped before the steps, whose driver
    /// calls could wait for a held stream.
    pub status: Arc<Status>,
    pub steps: Steps,
}

pub struct ChainCall {
    pub channel: Arc<Channel>,
    pub args: BufferArgs,
    pub input: Vec<u8>,
    pub waiter: Waiter,
}

impl Drop for ChainCall {
    fn drop(&mut self) {
        (self.channel.mailbox).leave_queue(self.channel.route, &mut self.waiter);
    }
}

pub enum Step {
    Move(Moves),
    Call(Box<ChainCall>),
    Await(CudaEvent),
    /// Lets go of the next stream that the chain holds.
    Open,
}

/// A lone step stays off the heap, as a lone move does.
pub type Steps = SmallVec<[Step; 1]>;
