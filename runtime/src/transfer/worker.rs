//! The courier: the thread that takes each chain from one step to the next.
//!
//! It starts a step only when the one before has finished, so nothing ever waits in the ring or in
//! one of its streams, where it would hold up others and be out of reach of a kill. Chains take
//! turns: in each pass, every chain starts at most one transfer or call, and the one that has gone
//! longest without goes first.

use std::mem;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::Dispatch;
use super::chain::Plan;
use super::moves::Moves;
use super::status::Status;
use super::stream::Belt;
use crate::buffer::Lead;
use crate::client::{Channel, Pending};
use crate::driver::{Event, Stream, is_fault};
use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::Waiter;
use crate::memory::Filler;
use crate::sync::{contain, offer_core};

/// Enough for a copy each way, a fill and one more. Streams share a few hardware queues.
const STREAMS: usize = 4;
const _: () = assert!(STREAMS <= Filler::RECEIPTS);
/// How long it keeps its core while its chains get nowhere, and after the last has ended.
const EAGER: Duration = Duration::from_millis(2);
const LINGER: Duration = Duration::from_micros(200);
const NAP: Duration = Duration::from_micros(50);
/// How long after any news it does not even offer its core, which takes half a microsecond.
const SELFISH: Duration = Duration::from_micros(20);

pub struct Request {
    pub channel: Arc<Channel>,
    pub lead: Lead,
    pub input: Vec<u8>,
    pub waiter: Waiter,
}

impl Drop for Request {
    fn drop(&mut self) {
        (self.channel.mailbox).leave_queue(self.channel.route, &mut self.waiter);
    }
}

pub enum Step {
    Move(Moves),
    Call(Box<Request>),
    Await(Event),
    /// Opens the chain's next gate.
    Open,
}

/// A lone step stays off the heap, as a lone move does.
pub type Steps = SmallVec<[Step; 1]>;

/// A step that the device has.
enum Flight {
    /// With the result of queueing it: even after an error, its earlier moves must finish.
    Moving(Belt, Result<()>),
    Calling {
        channel: Arc<Channel>,
        pending: Pending,
        cancelled: bool,
    },
}

pub struct Job {
    status: Arc<Status>,
    /// Those that have not begun, with the next one last.
    steps: Steps,
    flight: Option<Flight>,
    reply: Vec<u8>,
    /// The courier's count of turns when this job came, or last had one.
    turn: u64,
}

impl Job {
    pub fn new(Plan { status, mut steps }: Plan) -> Self {
        steps.reverse();
        Self {
            status,
            steps,
            flight: None,
            reply: Vec::new(),
            turn: 0,
        }
    }

    /// The device may never finish with the buffers, so whoever ends up with them must keep them.
    fn leak(&self) {
        mem::forget(self.status.clone());
    }
}

struct Courier<'a> {
    dispatch: &'a Dispatch,
    /// Whether the context could be made current.
    entered: Result<()>,
    spare: Vec<Belt>,
    streams: usize,
    turns: u64,
    /// Something has happened in this pass.
    news: bool,
}

impl Dispatch {
    /// The courier's body. It sleeps, and makes no driver call, until there is a chain.
    pub fn run(&self) {
        let (mut jobs, mut entered, mut last_news) = (Vec::new(), None, None::<Instant>);
        let mut courier = Courier {
            dispatch: self,
            entered: Ok(()),
            spare: Vec::new(),
            streams: 0,
            turns: 0,
            news: false,
        };
        loop {
            let known = jobs.len();
            courier.news = self.collect(&mut jobs);
            (jobs[known..].iter_mut()).for_each(|job: &mut Job| job.turn = courier.turns);
            if let Some(context) = self
                .mailbox
                .context
                .as_ref()
                .filter(|_| courier.news && entered.is_none())
            {
                courier.entered = context.enter().map(|guard| entered = Some(guard));
            }
            // A job may have the last word on buffers whose `Drop` is the user's code.
            for phase in [Courier::finish_step, Courier::start_step] {
                jobs.extract_if(.., |job| !courier.attend(job, phase))
                    .for_each(|job| contain(|| drop(job)));
            }
            if courier.news {
                jobs.sort_by_key(|job| job.turn);
                last_news = Some(Instant::now());
                continue;
            }
            let quiet = last_news.map_or(Duration::MAX, |at| at.elapsed());
            match jobs.is_empty() {
                // The CPU backend's lanes need a core to answer at all.
                _ if quiet < SELFISH && entered.is_some() => std::hint::spin_loop(),
                true if quiet < LINGER && offer_core() => {}
                true if self.over() => return,
                true => self.courier.wait(None),
                false if quiet < EAGER && offer_core() => {}
                false => self.courier.wait(Some(NAP)),
            }
        }
    }
}

impl Courier<'_> {
    /// Takes a job through `phase`, which tells whether it has ended, and returns whether it needs more.
    fn attend(&mut self, job: &mut Job, phase: fn(&mut Self, &mut Job) -> Result<bool>) -> bool {
        let result = match phase(self, job) {
            Ok(false) => return true,
            Ok(true) => Ok(mem::take(&mut job.reply)),
            Err(error) => Err(error),
        };
        if let Some(fault) = result.as_ref().err().filter(|error| is_fault(error)) {
            // A keeper that is parked would not find out.
            if self.dispatch.mailbox.failure().is_none() {
                self.dispatch.mailbox.fail(fault.clone());
            }
        }
        // A client with a lane of its own gives it back before the ticket's owner goes on.
        job.steps.retain(|step| matches!(step, Step::Await(_)));
        self.dispatch.finish(&job.status, result);
        self.news = true;
        false
    }

    fn finish_step(&mut self, job: &mut Job) -> Result<bool> {
        Ok(self.land(job)? && job.steps.is_empty())
    }

    fn start_step(&mut self, job: &mut Job) -> Result<bool> {
        if job.flight.is_none() && !job.steps.is_empty() {
            if self.dispatch.mailbox.stopping() {
                return Err(self.dispatch.mailbox.closed_error());
            }
            job.status.objection().map_or(Ok(()), Err)?;
            if self.begin(job)? {
                job.steps.pop();
                self.turns += 1;
                (job.turn, self.news) = (self.turns, true);
            }
        }
        Ok(false)
    }

    /// Starts the job's next step, unless that must wait.
    fn begin(&mut self, job: &mut Job) -> Result<bool> {
        let status = &job.status;
        let next = job.steps.len() - 1;
        match &mut job.steps[next] {
            Step::Open => status.open_gate(),
            Step::Await(event) => return self.entered.clone().and_then(|()| event.reached()),
            Step::Move(moves) => {
                let Some(filler) = &self.dispatch.mailbox.filler else {
                    status.expose()?;
                    // SAFETY: the buffers are kept, and not touched, for as long as they are exposed.
                    moves.iter().for_each(|piece| unsafe { piece.emulate() });
                    status.withdraw(true);
                    return Ok(true);
                };
                let Some(mut belt) = self.belt(filler)? else {
                    return Ok(false);
                };
                if let Err(error) = status.expose() {
                    self.spare.push(belt);
                    return Err(error);
                }
                // SAFETY: as above. `land` leaks them if it cannot tell that the moves have ended.
                let queued = unsafe { belt.queue(moves) };
                job.flight = Some(Flight::Moving(belt, queued));
            }
            Step::Call(request) => {
                let Request {
                    channel,
                    lead,
                    input,
                    waiter,
                } = &mut **request;
                status.expose()?;
                // SAFETY: as above, and the chain checked them against the operation.
                let pending =
                    match unsafe { channel.poll_submit(lead.bytes(), input, waiter, None) } {
                        Poll::Ready(Ok(pending)) => pending,
                        refused => {
                            status.withdraw(false);
                            return Ok(refused?.is_ready());
                        }
                    };
                if channel.lifetime.is_some() {
                    pending.watch(channel, None);
                }
                job.flight = Some(Flight::Calling {
                    channel: channel.clone(),
                    pending,
                    cancelled: false,
                });
            }
        }
        Ok(true)
    }

    fn belt(&mut self, filler: &Arc<Filler>) -> Result<Option<Belt>> {
        self.entered.clone()?;
        match &self.dispatch.mailbox.context {
            Some(context) if self.spare.is_empty() && self.streams < STREAMS => {
                let belt = Belt::new(
                    Stream::for_transfers(context)?,
                    filler.clone(),
                    self.streams,
                );
                self.streams += 1;
                Ok(Some(belt))
            }
            _ => Ok(self.spare.pop()),
        }
    }

    /// Whether the device has finished with the job's last step.
    fn land(&mut self, job: &mut Job) -> Result<bool> {
        let (result, released) = match &mut job.flight {
            None => return Ok(true),
            Some(Flight::Moving(belt, queued)) => match belt.ended() {
                Ok(false) => return Ok(false),
                Ok(true) => (queued.clone().map_err(|error| error.ran(true)), true),
                Err(error) => (Err(error.clone().ran(true)), is_fault(&error)),
            },
            Some(Flight::Calling {
                channel,
                pending,
                cancelled,
            }) => {
                if !*cancelled && job.status.objection().is_some() {
                    pending.cancel(channel);
                    *cancelled = true;
                }
                let Some(result) = pending.try_finish::<[u8]>(channel, &mut job.reply) else {
                    return Ok(false);
                };
                let released = result.is_ok() || pending.released(channel);
                (result, released)
            }
        };
        if let Some(Flight::Moving(belt, _)) = job.flight.take() {
            self.spare.push(belt);
        }
        self.news = true;
        match released {
            true => job
                .status
                .withdraw(result.as_ref().err().is_none_or(Error::may_have_run)),
            false => job.leak(),
        }
        result.map(|()| true).map_err(|error| match error.kind() {
            ErrorKind::Cancelled => job.status.objection().unwrap_or(error),
            _ => error,
        })
    }
}
