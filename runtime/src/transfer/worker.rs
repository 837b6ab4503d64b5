//! The transfer thread, which takes each chain from one step to the next, and how it starts.
//!
//! It starts a step only when the one before has finished, so nothing ever waits in the ring or in
//! one of its streams, where it would hold up others and be out of reach of a kill. Chains take
//! turns: in each pass, every chain starts at most one transfer or call, and the one that has gone
//! longest without goes first.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Transfers;
use super::moves::Move;
use super::plan::{ChainCall, ChainPlan, Step, Steps};
use super::status::Status;
use super::stream::TransferStream;
use crate::backend::{Device, Gpu};
use crate::client::{Channel, Pending};
use crate::driver::{is_fault, is_reset};
use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::monitor;
use crate::memory::FillKernel;
use crate::sync::{NAP, YIELD_TIME, contain, offer_core, spawn};

/// Enough for a copy each way, a fill and one more. Streams share a few hardware queues.
const STREAMS: usize = 4;
const _: () = assert!(STREAMS <= FillKernel::COMPLETIONS);
/// How long it keeps its core after the last chain has ended.
const LINGER: Duration = Duration::from_micros(200);
/// How long after any news it does not even offer its core, which takes half a microsecond.
const SPIN_TIME: Duration = Duration::from_micros(20);

/// A step that the device has.
enum InFlight {
    /// With the result of queueing it: even after an error, its earlier moves must finish.
    Moving(TransferStream, Result<()>),
    Calling {
        channel: Arc<Channel>,
        pending: Pending,
        cancelled: bool,
    },
}

struct ChainJob {
    status: Arc<Status>,
    /// Those that have not begun, with the next one last.
    steps: Steps,
    in_flight: Option<InFlight>,
    reply: Vec<u8>,
    /// The transfer thread's count of turns when this job came, or last had one.
    turn: u64,
}

impl ChainJob {
    fn new(ChainPlan { status, mut steps }: ChainPlan, turn: u64) -> Self {
        steps.reverse();
        Self {
            status,
            steps,
            in_flight: None,
            reply: Vec::new(),
            turn,
        }
    }

    /// The device may never finish with the buffers, so whoever ends up with them must keep them.
    fn leak(&self) {
        mem::forget(self.status.clone());
    }
}

struct TransferWorker<'a> {
    transfers: &'a Transfers,
    /// Whether the context could be made current.
    entered: Result<()>,
    spare: Vec<TransferStream>,
    streams: usize,
    turns: u64,
    /// Something has happened in this pass.
    news: bool,
}

impl Transfers {
    /// The monitor thread's body. That thread starts the transfer and free threads, since they
    /// would inherit the CPU affinity of a pinned caller, and it ends after them. `also` is as for [`monitor`].
    pub fn monitor(self: Arc<Self>, mut also: impl FnMut() -> bool) {
        let (mut worker, mut free) = (None, None);
        monitor(&self.mailbox, || {
            self.start_worker(&mut worker);
            also() | self.expire_holds() | self.pools.free_queue.tend(&mut free)
        });
        self.close();
        self.start_worker(&mut worker);
        self.finish_all();
        self.pools.free_queue.close();
        (worker.into_iter().chain(free)).for_each(|thread| _ = thread.join());
    }

    /// Starts the transfer `thread` for the first chain. If it cannot, the waiting chains fail.
    fn start_worker(self: &Arc<Self>, thread: &mut Option<JoinHandle<()>>) {
        if thread.is_some() || self.posted.is_empty() {
            return;
        }
        let transfers = self.clone();
        match spawn("transfer", move || transfers.run()) {
            Ok(started) => *thread = Some(started),
            Err(error) => {
                while let Some(ChainPlan { status, mut steps }) = self.posted.pop() {
                    // Only the driver can destroy an event.
                    steps.retain(|step| matches!(step, Step::Await(_)));
                    self.finish(&status, Err(error.clone()));
                    contain(|| drop(status));
                    self.pools.free_queue.dispose(steps);
                }
            }
        }
    }

    fn run(&self) {
        self.started.store(true, Release);
        let (mut jobs, mut entered, mut last_news) = (Vec::new(), None, Instant::now());
        let mut worker = TransferWorker {
            transfers: self,
            entered: Ok(()),
            spare: Vec::new(),
            streams: 0,
            turns: 0,
            news: false,
        };
        loop {
            let known = jobs.len();
            let posted = std::iter::from_fn(|| self.posted.pop());
            jobs.extend(posted.map(|plan| ChainJob::new(plan, worker.turns)));
            worker.news = jobs.len() > known;
            if let Device::Gpu(gpu) = &self.mailbox.loaded.device
                && worker.news
                && entered.is_none()
            {
                worker.entered = gpu.context.enter().map(|guard| entered = Some(guard));
            }
            // A job may have the last word on buffers whose `Drop` is the user's code.
            for phase in [TransferWorker::finish_step, TransferWorker::start_step] {
                jobs.extract_if(.., |job| !worker.attend(job, phase))
                    .for_each(|job| contain(|| drop(job)));
            }
            if worker.news {
                jobs.sort_by_key(|job| job.turn);
                last_news = Instant::now();
                continue;
            }
            let quiet = last_news.elapsed();
            match jobs.is_empty() {
                // The CPU backend's lanes need a core to answer at all.
                _ if quiet < SPIN_TIME && entered.is_some() => std::hint::spin_loop(),
                true if quiet < LINGER && offer_core() => {}
                true if self.over() => return,
                true => _ = self.worker.wait(None),
                false if quiet < YIELD_TIME && offer_core() => {}
                false => _ = self.worker.wait(Some(NAP)),
            }
        }
    }
}

impl TransferWorker<'_> {
    /// Takes a job through `phase`, which tells whether it has ended. Returns whether it goes on.
    fn attend(
        &mut self,
        job: &mut ChainJob,
        phase: fn(&mut Self, &mut ChainJob) -> Result<bool>,
    ) -> bool {
        let result = match phase(self, job) {
            Ok(false) => return true,
            Ok(true) => Ok(mem::take(&mut job.reply)),
            Err(error) => Err(error),
        };
        if let Some(fault) = result
            .as_ref()
            .err()
            .filter(|error| is_fault(error) || is_reset(error))
        {
            // A launcher that is parked would not find out.
            if self.transfers.mailbox.failure().is_none() {
                self.transfers.mailbox.fail(fault.clone());
            }
        }
        // A client with a lane of its own gives it back before the ticket's owner goes on.
        job.steps.retain(|step| matches!(step, Step::Await(_)));
        self.transfers.finish(&job.status, result);
        self.news = true;
        false
    }

    fn finish_step(&mut self, job: &mut ChainJob) -> Result<bool> {
        Ok(self.poll_step(job)? && job.steps.is_empty())
    }

    fn start_step(&mut self, job: &mut ChainJob) -> Result<bool> {
        if job.in_flight.is_none() && !job.steps.is_empty() {
            if self.transfers.mailbox.stopping() {
                return Err(self.transfers.mailbox.closed_error());
            }
            job.status.cancellation().map_or(Ok(()), Err)?;
            if self.begin(job)? {
                job.steps.pop();
                self.turns += 1;
                (job.turn, self.news) = (self.turns, true);
            }
        }
        Ok(false)
    }

    /// Starts the job's next step, unless that must wait.
    fn begin(&mut self, job: &mut ChainJob) -> Result<bool> {
        let status = &job.status;
        let next = job.steps.len() - 1;
        match &mut job.steps[next] {
            Step::Open => status.release_hold(),
            Step::Await(event) => return self.entered.clone().and_then(|()| event.reached()),
            Step::Move(moves) => {
                let gpu = self.transfers.mailbox.loaded.device.gpu();
                let Some(gpu) = gpu.filter(|_| !moves.iter().all(Move::is_host_fill)) else {
                    status.begin_use()?;
                    // SAFETY: the buffers are kept, and not touched, for as long as they are in use.
                    moves
                        .iter()
                        .for_each(|piece| unsafe { piece.run_on_host() });
                    status.end_use(true);
                    return Ok(true);
                };
                let Some(mut stream) = self.stream(gpu)? else {
                    return Ok(false);
                };
                if let Err(error) = status.begin_use() {
                    self.spare.push(stream);
                    return Err(error);
                }
                // SAFETY: as above. `poll_step` leaks them if it cannot tell that the moves have ended.
                let queued = unsafe { stream.queue(moves) };
                job.in_flight = Some(InFlight::Moving(stream, queued));
            }
            Step::Call(request) => {
                let ChainCall {
                    channel,
                    args,
                    input,
                    waiter,
                } = &mut **request;
                status.begin_use()?;
                // SAFETY: as above, and the chain checked them against the operation.
                let pending =
                    match unsafe { channel.poll_submit(args.bytes(), input, waiter, None) } {
                        Poll::Ready(Ok(pending)) => pending,
                        refused => {
                            status.end_use(false);
                            return Ok(refused?.is_ready());
                        }
                    };
                if channel.lifetime.is_some() {
                    pending.watch(channel, None);
                }
                job.in_flight = Some(InFlight::Calling {
                    channel: channel.clone(),
                    pending,
                    cancelled: false,
                });
            }
        }
        Ok(true)
    }

    fn stream(&mut self, gpu: &Arc<Gpu>) -> Result<Option<TransferStream>> {
        self.entered.clone()?;
        gpu.context.check()?;
        if self.spare.is_empty() && self.streams < STREAMS {
            self.spare.push(TransferStream::new(gpu, self.streams)?);
            self.streams += 1;
        }
        Ok(self.spare.pop())
    }

    /// Whether the device has finished with the job's last step.
    fn poll_step(&mut self, job: &mut ChainJob) -> Result<bool> {
        let (result, released) = match &mut job.in_flight {
            None => return Ok(true),
            Some(InFlight::Moving(stream, queued)) => match stream.ended() {
                Ok(false) => return Ok(false),
                Ok(true) => (queued.clone().map_err(|error| error.ran(true)), true),
                Err(error) => (Err(error.clone().ran(true)), stream.ended_by(&error)),
            },
            Some(InFlight::Calling {
                channel,
                pending,
                cancelled,
            }) => {
                if !*cancelled && job.status.cancellation().is_some() {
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
        if let Some(InFlight::Moving(stream, _)) = job.in_flight.take() {
            self.spare.push(stream);
        }
        self.news = true;
        match released {
            true => job
                .status
                .end_use(result.as_ref().err().is_none_or(Error::may_have_run)),
            false => job.leak(),
        }
        result.map(|()| true).map_err(|error| match error.kind() {
            ErrorKind::Cancelled => job.status.cancellation().unwrap_or(error),
            _ => error,
        })
    }
}
