//! Sharing the grid. It has one lane, and clients share no memory, so each has rings of its own for it.
//! This thread checks what comes there, passes it to the grid's lane, and copies the replies back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::Instant;

use warpmail_device::abi::status;
use warpmail_device::wire::{
    BufferArg, BufferRules, LeaseStatus, MAX_BATCH, NO_OPERATION, RequestHead, Rule, SEQ_MASK,
    acquire, tail_tag,
};

use super::clients::{Client, Clients};
use crate::backend::{self, Code};
use crate::lane::{Lane, Relayed, RequestId, RequestKind};
use crate::mailbox::Mailbox;
use crate::program::Width;
use crate::server::protocol::messages::Culprit;
use crate::settings::Backend;
use crate::sync::{Mutex, NAP, Notify, YIELD_TIME, fence, offer_core};

/// The requests that one client can have on the grid's lane: enough for a batch, and all that any other
/// client waits behind.
const SHARE: usize = MAX_BATCH;
/// Passes between two looks at the clock and at who is awake.
const PASSES: u32 = 256;

pub struct Relay {
    state: Mutex<State>,
    pub wake: Notify,
}

#[derive(Default)]
struct State {
    callers: Vec<Caller>,
    /// In the order of the grid's lane.
    passed_on: VecDeque<PassedOn>,
    /// For each place among the operations.
    rules: Vec<(Rule, BufferRules)>,
    /// Those that the grid's lane has last been given.
    params: Vec<u8>,
    bytes: Vec<u8>,
}

struct Caller {
    client: Arc<Client>,
    rings: Relayed,
    /// Its next request.
    cursor: u32,
    params: Vec<u8>,
    /// The last value of its `cancels`.
    cancels: u64,
    unanswered: usize,
    /// It has stopped or gone, and is dropped once all of its requests are answered.
    leaving: bool,
}

struct PassedOn {
    client: u64,
    seq: u32,
    slot: usize,
    id: RequestId,
}

impl Relay {
    pub fn new(code: &Code) -> Self {
        let state = State {
            params: vec![0; code.launch.sizes.params as usize],
            ..State::default()
        };
        let relay = Self {
            state: Mutex::new(state),
            wake: Notify::default(),
        };
        relay.learn(code);
        relay
    }

    /// Takes requests for the operations that `code` has brought too.
    pub fn learn(&self, code: &Code) {
        let rules = (0..).zip(code.operations.all()).map(|(op, signature)| {
            // The lane knows the flags, and the operation's number in each program.
            let rule = match signature.width {
                Width::Grid => {
                    backend::rule(signature, RequestKind { op, flags: 0 }, &code.launch.sizes)
                }
                _ => Rule::NEVER,
            };
            (rule, backend::buffer_rules(signature).unwrap_or_default())
        });
        self.state.lock().rules = rules.collect();
    }

    pub fn add(&self, client: &Arc<Client>) {
        let (Some(rings), mut state) = (client.grid_rings(), self.state.lock()) else {
            return;
        };
        let caller = Caller {
            client: client.clone(),
            rings,
            cursor: 0,
            params: vec![0; state.params.len()],
            cancels: 0,
            unanswered: 0,
            leaving: false,
        };
        caller.publish(true);
        fence(SeqCst); // E6
        state.callers.push(caller);
    }

    /// Cancels the client's requests. Its handle here is dropped when the grid has finished with them.
    pub fn remove(&self, mailbox: &Mailbox, client: u64) {
        let State {
            callers, passed_on, ..
        } = &mut *self.state.lock();
        if let Some(caller) = callers.iter_mut().find(|caller| caller.client.id == client) {
            caller.leave(grid_lane(mailbox), passed_on);
        }
        callers.retain(|caller| !caller.is_done());
    }

    /// Whose request `seq` of the grid's lane is.
    pub fn culprit(&self, seq: u32) -> Option<Culprit> {
        let state = self.state.lock();
        let request = state
            .passed_on
            .iter()
            .find(|request| request.id.on_device() == seq)?;
        let caller = state
            .callers
            .iter()
            .find(|caller| caller.client.id == request.client)?;
        Some(Culprit {
            client: request.client,
            lane: caller.client.lanes.len() as u32,
            seq: request.seq,
        })
    }

    /// Runs for as long as the process does. It keeps a core while any client is awake.
    pub fn run(&self, mailbox: &Mailbox, clients: &Clients) {
        let (mut last_news, on_gpu) = (Instant::now(), mailbox.settings.backend == Backend::Cuda);
        loop {
            let (serving, mut news) = (clients.is_serving(), false);
            let mut state = self.state.lock();
            // Before the passes, so that they see the stop of a client that is not awake for that reason.
            let awake = (state.callers.iter()).any(|caller| caller.client.is_awake(caller.index()));
            for _ in 0..u32::from(serving) * if on_gpu { PASSES } else { 1 } {
                news |= state.pass(mailbox);
            }
            let needed = serving && (awake || !state.passed_on.is_empty());
            drop(state);
            if news {
                last_news = Instant::now();
            }
            if !needed {
                self.wake.wait(None);
            } else if !on_gpu && (last_news.elapsed() >= YIELD_TIME || !offer_core()) {
                // The CPU backend's lanes need a core to answer at all.
                self.wake.wait(Some(NAP));
            }
        }
    }
}

fn grid_lane(mailbox: &Mailbox) -> &Lane {
    &mailbox.lanes[mailbox.lanes.len() - 1]
}

impl State {
    /// Takes up to its share from each client, and then the replies that have come.
    #[inline]
    fn pass(&mut self, mailbox: &Mailbox) -> bool {
        let mut news = false;
        for at in 0..self.callers.len() {
            self.callers[at].obey(grid_lane(mailbox), &self.passed_on);
            news |= (0..SHARE).map_while(|_| self.pass_on(mailbox, at)).count() > 0;
        }
        // The first turn goes round, or a lane with few slots would always be full for the last client.
        if news && self.callers.len() > 1 {
            self.callers.rotate_left(1);
        }
        while self.copy_reply(mailbox).is_some() {
            news = true;
        }
        self.callers.retain(|caller| !caller.is_done());
        news
    }

    #[inline]
    fn pass_on(&mut self, mailbox: &Mailbox, at: usize) -> Option<()> {
        let (caller, bytes) = (&mut self.callers[at], &mut self.bytes);
        if caller.leaving || caller.unanswered >= SHARE {
            return None;
        }
        let (seq, params_len) = (caller.cursor, caller.params.len());
        let check = |request: RequestHead, geometry: &_| {
            let rule = self
                .rules
                .get(request.op() as usize)
                .map_or(Rule::NEVER, |rules| rules.0);
            rule.apply(request, params_len as u32, geometry)
        };
        // SAFETY: a rule makes a request fit.
        let request = unsafe { caller.rings.receive(seq, bytes, check) }?;
        let (params, message) =
            bytes.split_at_mut(usize::from(request.has(RequestHead::PARAMS)) * params_len);
        caller.params[..params.len()].copy_from_slice(params);
        let (op, slot) = (request.op() as usize, request.slot());
        let refusal = if op == usize::from(NO_OPERATION) {
            Some(status::UNKNOWN_OPERATION)
        } else if caller.has_cancelled(seq, slot) {
            Some(status::CANCELLED)
        } else {
            (caller.locate_buffers(&self.rules[op].1, message).is_none())
                .then_some(status::INVALID_BUFFER)
        };
        if let Some(reason) = refusal {
            // SAFETY: the rule has made it one of the ring's slots.
            unsafe { caller.rings.reply(seq, slot, (reason, 0), &[]) };
        } else {
            if self.params != caller.params {
                self.params.clone_from(&caller.params);
                mailbox.params.set(&self.params, 0);
            }
            let mut guard = grid_lane(mailbox).guard()?;
            let (mut kind, client) = (guard.kind(op), caller.client.id);
            // A batch shares its failure, so it has one client's requests.
            if self
                .passed_on
                .back()
                .is_some_and(|last| last.client != client)
            {
                kind.flags &= !RequestHead::BATCH;
            }
            // SAFETY: the request suits its operation, and its buffers are kept until it is answered.
            let id = unsafe { guard.push(kind, &[], message, false) }?;
            self.passed_on.push_back(PassedOn {
                client,
                seq,
                slot,
                id,
            });
            caller.unanswered += 1;
        }
        caller.cursor = (seq + 1) & SEQ_MASK;
        Some(())
    }

    #[inline]
    fn copy_reply(&mut self, mailbox: &Mailbox) -> Option<()> {
        let (lane, request) = (grid_lane(mailbox), self.passed_on.front()?);
        let arrival = lane.arrival(request.id)?;
        self.bytes.resize(arrival.reply.0.bytes(), 0);
        // SAFETY: that is the reply's length, and this thread owns the request.
        unsafe { lane.read(request.id, &arrival, &mut self.bytes) }.then_some(())?;
        let caller = self
            .callers
            .iter_mut()
            .find(|caller| caller.client.id == request.client)?;
        let code = match arrival.reply.status() {
            status::CANCELLED if caller.leaving => status::STOPPED,
            code => code,
        };
        // SAFETY: the slot was checked, and both reply rings have one shape.
        unsafe {
            (caller.rings).reply(
                request.seq,
                request.slot,
                (code, arrival.reply.value()),
                &self.bytes,
            )
        };
        lane.release(request.id, code == status::OK);
        if code == status::PANICKED {
            mailbox.launcher.wake.notify();
        }
        caller.unanswered -= 1;
        caller.publish_if_done();
        self.passed_on.pop_front().map(drop)
    }
}

impl Caller {
    fn index(&self) -> usize {
        self.client.lanes.len()
    }

    fn is_done(&self) -> bool {
        self.leaving && self.unanswered == 0
    }

    /// Says on its page what a lease would.
    fn publish(&self, resident: bool) {
        let status = LeaseStatus {
            lease: 1,
            resident,
            assembling: false,
            cursor: self.cursor,
        };
        (self.client.page(self.index()).lease_status).store(status.pack(), Release); // E7
    }

    fn publish_if_done(&self) {
        if self.is_done() {
            self.publish(false);
        }
    }

    fn has_cancelled(&self, seq: u32, slot: usize) -> bool {
        self.client.page(self.index()).cancelled[slot].load(Relaxed) == tail_tag(seq)
    }

    fn own<'a>(&self, passed_on: &'a VecDeque<PassedOn>) -> impl Iterator<Item = &'a PassedOn> {
        passed_on
            .iter()
            .filter(|request| request.client == self.client.id)
    }

    fn leave(&mut self, lane: &Lane, passed_on: &VecDeque<PassedOn>) {
        self.leaving = true;
        self.own(passed_on)
            .for_each(|request| lane.cancel(request.id));
        self.publish_if_done();
    }

    /// Passes its stop and its new cancellations on.
    #[inline]
    fn obey(&mut self, lane: &Lane, passed_on: &VecDeque<PassedOn>) {
        let (stop, _, cancels) = self.client.page(self.index()).control.read();
        if stop != 0 && !self.leaving {
            self.leave(lane, passed_on);
        } else if std::mem::replace(&mut self.cancels, cancels) != cancels {
            acquire(); // E8
            let cancelled = self
                .own(passed_on)
                .filter(|request| self.has_cancelled(request.seq, request.slot));
            cancelled.for_each(|request| lane.cancel(request.id));
        }
    }

    /// Puts addresses in place of the handles that open `message`, unless one is not the client's.
    fn locate_buffers(&self, rules: &BufferRules, message: &mut [u8]) -> Option<()> {
        let places = message.chunks_exact_mut(size_of::<BufferArg>());
        for (place, element) in places.zip(&rules.elements[..rules.count as usize]) {
            let [address, width, height, pitch] = bytemuck::pod_read_unaligned::<[u64; 4]>(place);
            let handle = BufferArg {
                address,
                width,
                height,
                pitch,
            };
            let found = BufferRules::locate(*element, handle, |index| {
                self.client.chunks.get(index)?.read()
            })?;
            place.copy_from_slice(bytemuck::bytes_of(&[
                found.address,
                found.width,
                found.height,
                found.pitch,
            ]));
        }
        Some(())
    }
}
