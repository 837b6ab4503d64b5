//! What a chain's ticket, the courier and the monitor share. Nobody holds its lock across a driver
//! call, so a ticket can time out, and a kill end the chain, while the courier is held up in one.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Release},
};
use std::task::Waker;

use super::external::Gate;
use crate::error::{Error, ErrorKind, Result};
use crate::lane::Keepsake;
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
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The device may be using the buffers now.
    exposed: bool,
    /// Some step has run.
    ran: bool,
    /// Why no further step may start.
    objection: Option<Error>,
    outcome: Option<Outcome>,
    waker: Option<Waker>,
    gates: VecDeque<Gate>,
    /// The buffers, if the ticket has let go of them. The courier keeps the whole status for as
    /// long as the device may use them.
    keepsake: Option<Keepsake>,
}

impl Status {
    pub fn add_gate(&self, gate: Gate) {
        self.state.lock().gates.push_back(gate);
    }

    /// Asks leave for the device to use the buffers.
    pub fn expose(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.objection.clone().map_or(Ok(()), Err)?;
        state.exposed = true;
        Ok(())
    }

    /// The device has finished with a step, which `ran` or did not.
    pub fn withdraw(&self, ran: bool) {
        let mut state = self.state.lock();
        state.exposed = false;
        state.ran |= ran;
    }

    /// Lets no further step start.
    pub fn cancel(&self, why: Error) {
        self.state.lock().objection.get_or_insert(why);
        self.cancelled.store(true, Release);
    }

    pub fn objection(&self) -> Option<Error> {
        self.cancelled
            .load(Acquire)
            .then(|| self.state.lock().objection.clone())?
    }

    pub fn open_gate(&self) {
        self.state.lock().gates.pop_front();
    }

    /// Gives up if a stream has been held past its limit. Returns whether any is still held.
    pub fn mind_gates(&self) -> bool {
        let mut state = self.state.lock();
        if let Some(gate) = state.gates.iter().find(|gate| passed(gate.deadline)) {
            let message = format!(
                "a stream was held for {:?}, and was let go before the chain had got that far: raise the limit, free nothing meanwhile, and hold at most four streams at once",
                gate.limit
            );
            state.objection = Some(Error::new(ErrorKind::Cancelled, message));
            self.cancelled.store(true, Release);
            state.gates.clear();
        }
        !state.gates.is_empty()
    }

    /// Gives the chain its outcome, unless it has one, and releases all that waits for it.
    pub fn finish(&self, result: Result<Vec<u8>>) {
        let mut state = self.state.lock();
        if self.finished() {
            return;
        }
        let (ran, released) = (state.ran || state.exposed, !state.exposed);
        let result = result.map_err(|error| {
            state.objection.get_or_insert_with(|| error.clone());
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
        state.gates.clear();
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

    pub fn keep(&self, buffers: Keepsake) {
        let mut state = self.state.lock();
        state.keepsake = Some(buffers);
        let waker = state.waker.take();
        drop(state);
        drop(waker);
    }
}
