//! What a chain's ticket and the runtime's threads share. Nobody holds its lock across a driver
//! call, so a ticket can time out, and a kill end the chain, while a thread is held up in one.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Release},
};
use std::task::Waker;

use super::hold::StreamHold;
use crate::error::{Error, ErrorKind, Result};
use crate::lane::Retained;
use crate::sync::{Mutex, contain, passed};

/// How a chain ended.
pub struct Outcome {
    /// The last call's reply.
    pub result: Result<Vec<u8>>,
    /// The device has finished with the buffers.
    pub released: bool,
}

#[derive(Default)]
pub struct Status {
    finished: AtomicBool,
    cancelled: AtomicBool,
    state: Mutex<ChainState>,
}

#[derive(Default)]
struct ChainState {
    /// The device may be using the buffers now.
    in_use: bool,
    /// Some step has run.
    ran: bool,
    /// Why no further step may start.
    cancellation: Option<Error>,
    outcome: Option<Outcome>,
    waker: Option<Waker>,
    holds: VecDeque<StreamHold>,
    /// The buffers, if the ticket has let go of them. The transfer thread keeps the whole status for as
    /// long as the device may use them.
    retained: Option<Retained>,
}

impl Status {
    pub fn add_hold(&self, hold: StreamHold) {
        self.state.lock().holds.push_back(hold);
    }

    /// Asks leave for the device to use the buffers.
    pub fn begin_use(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.cancellation.clone().map_or(Ok(()), Err)?;
        state.in_use = true;
        Ok(())
    }

    /// The device has finished with a step, which `ran` or did not.
    pub fn end_use(&self, ran: bool) {
        let mut state = self.state.lock();
        state.in_use = false;
        state.ran |= ran;
    }

    /// Lets no further step start.
    pub fn cancel(&self, why: Error) {
        self.state.lock().cancellation.get_or_insert(why);
        self.cancelled.store(true, Release);
    }

    pub fn cancellation(&self) -> Option<Error> {
        self.cancelled
            .load(Acquire)
            .then(|| self.state.lock().cancellation.clone())?
    }

    pub fn release_hold(&self) {
        self.state.lock().holds.pop_front();
    }

    /// Gives up if a stream has been held past its limit. Returns whether any is still held.
    pub fn expire_holds(&self) -> bool {
        let mut state = self.state.lock();
        if let Some(hold) = state.holds.iter().find(|hold| passed(hold.deadline)) {
            let message = format!(
                "a stream was held for {:?}, and was let go before the chain had got that far: raise the limit, free nothing meanwhile, and hold at most four streams at once",
                hold.limit
            );
            state.cancellation = Some(Error::new(ErrorKind::Cancelled, message));
            self.cancelled.store(true, Release);
            state.holds.clear();
        }
        !state.holds.is_empty()
    }

    /// Gives the chain its outcome, unless it has one, and releases all that waits for it.
    pub fn finish(&self, result: Result<Vec<u8>>) {
        let mut state = self.state.lock();
        if self.finished() {
            return;
        }
        let (ran, released) = (state.ran || state.in_use, !state.in_use);
        let result = result.map_err(|error| {
            state.cancellation.get_or_insert_with(|| error.clone());
            match error.kind() {
                ErrorKind::Stopped if !released => Error::new(
                    ErrorKind::Stuck,
                    "the runtime stopped while the device was still using the chain's buffers, so they are not given back",
                ),
                _ => error,
            }
            .ran(ran)
        });
        state.outcome = Some(Outcome { result, released });
        state.holds.clear();
        let waker = state.waker.take();
        self.finished.store(true, Release);
        drop(state);
        contain(|| waker.into_iter().for_each(Waker::wake));
    }

    #[inline]
    pub fn finished(&self) -> bool {
        self.finished.load(Acquire)
    }

    pub fn take_outcome(&self) -> Option<Outcome> {
        self.finished().then(|| self.state.lock().outcome.take())?
    }

    /// Has `waker` woken at the end. Returns `false` if that has come already.
    pub fn watch(&self, waker: &Waker) -> bool {
        // A waker's `clone` and `Drop` are the user's code, so neither runs under the lock.
        let mut waker = Some(waker.clone());
        mem::swap(&mut self.state.lock().waker, &mut waker);
        !self.finished()
    }

    pub fn keep(&self, buffers: Retained) {
        let mut state = self.state.lock();
        state.retained = Some(buffers);
        let waker = state.waker.take();
        drop(state);
        drop(waker);
    }
}
