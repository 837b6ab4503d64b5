//! Accepting chains, and ending them when the runtime ends. Nothing here calls the driver.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;

use super::chain::Plan;
use super::external::{Gate, Latches};
use super::status::Status;
use super::worker::Job;
use crate::buffer::Pools;
use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::Mailbox;
use crate::sync::{Bell, Mutex, contain, deadline, poll_until};

/// The chains that can be unfinished at once. The courier looks at each in every pass.
const MOST_CHAINS: usize = 1024;
/// How long transfers that are under way get to finish once the kernel has gone.
const GRACE: Duration = Duration::from_millis(200);

pub struct Dispatch {
    pub mailbox: Arc<Mailbox>,
    pub pools: Arc<Pools>,
    pub(super) latches: Latches,
    pub(super) courier: CachePadded<Bell>,
    /// The jobs that the courier has not seen yet.
    posted: ArrayQueue<Job>,
    tally: CachePadded<Tally>,
    /// The chains that may be holding a stream, submitted or not.
    gated: Mutex<Vec<Weak<Status>>>,
    book: CachePadded<Mutex<Book>>,
}

/// The courier's side.
#[derive(Default)]
struct Tally {
    /// The jobs that have given up their place, which each does before its ticket can tell.
    leaving: AtomicU64,
    /// Those whose ticket has its outcome.
    ended: AtomicU64,
}

/// The callers' side. A busy courier never takes its lock.
#[derive(Default)]
struct Book {
    accepted: u64,
    /// Every unfinished chain, and some that have ended. Being weak, these keep no buffers, but
    /// leave a status's memory for a caller to free. If the courier freed it, the next caller
    /// would wait a microsecond for the allocator.
    chains: Vec<Weak<Status>>,
    /// The length at which `chains` is next swept.
    sweep_at: usize,
    closed: bool,
}

impl Book {
    fn enter(&mut self, chain: Weak<Status>) {
        self.accepted += 1;
        self.chains.push(chain);
        if self.chains.len() >= self.sweep_at {
            self.chains.retain(|chain| chain.strong_count() > 0);
            self.sweep_at = 2 * self.chains.len();
        }
    }
}

impl Dispatch {
    pub fn new(mailbox: &Arc<Mailbox>) -> Arc<Self> {
        let pools = Pools::new(mailbox.id, mailbox.context.clone(), &mailbox.settings);
        Arc::new(Self {
            mailbox: mailbox.clone(),
            pools: Arc::new(pools),
            latches: Latches::default(),
            courier: CachePadded::default(),
            posted: ArrayQueue::new(MOST_CHAINS),
            tally: CachePadded::default(),
            gated: Mutex::default(),
            book: CachePadded::default(),
        })
    }

    pub(super) fn submit(&self, plan: Plan) -> Result<Arc<Status>> {
        if self.mailbox.process.forked() {
            return Err(Error::forked());
        }
        let mut book = self.book.lock();
        if book.closed || self.mailbox.stopping() {
            return Err(self.mailbox.closed_error());
        }
        let full = || {
            let message = format!(
                "{MOST_CHAINS} transfers and chains are unfinished, which is the limit: wait for some"
            );
            Error::new(ErrorKind::Full, message)
        };
        let places = || book.accepted - self.tally.leaving.load(Acquire);
        if book.chains.len() >= MOST_CHAINS && places() >= MOST_CHAINS as u64 {
            return Err(full());
        }
        let (status, chain) = (plan.status.clone(), Arc::downgrade(&plan.status));
        self.posted.push(Job::new(plan)).map_err(|_| full())?;
        book.enter(chain);
        drop(book);
        self.courier.ring();
        Ok(status)
    }

    /// Gives `status` a gate, and has the monitor mind it.
    pub(super) fn add_gate(&self, status: &Arc<Status>, gate: Gate) -> Result<()> {
        status.add_gate(gate);
        self.gated.lock().push(Arc::downgrade(status));
        self.mailbox.monitor.ring();
        if self.mailbox.stopping() {
            return Err(self.mailbox.closed_error());
        }
        Ok(())
    }

    /// Moves the new jobs to `jobs`, and tells whether there may have been any.
    pub(super) fn collect(&self, jobs: &mut Vec<Job>) -> bool {
        let before = jobs.len();
        jobs.extend(std::iter::from_fn(|| self.posted.pop()));
        jobs.len() > before
    }

    /// The courier has finished with a job.
    pub(super) fn finish(&self, status: &Status, result: Result<Vec<u8>>) {
        self.tally.leaving.fetch_add(1, Release);
        status.finish(result);
        self.tally.ended.fetch_add(1, Release);
    }

    /// A job is in the book before its caller lets go of the lock, so this cannot be negative.
    fn unfinished(&self, book: &Book) -> u64 {
        book.accepted - self.tally.ended.load(Acquire)
    }

    /// Refuses new chains.
    pub fn close(&self) {
        self.book.lock().closed = true;
        self.courier.ring();
    }

    pub fn drained(&self) -> bool {
        self.unfinished(&self.book.lock()) == 0
    }

    /// Whether the courier will never have work again.
    pub(super) fn over(&self) -> bool {
        let book = self.book.lock();
        book.closed && self.unfinished(&book) == 0
    }

    /// The monitor's errand: lets go of streams that were held too long. Returns whether any are
    /// still held.
    pub fn mind_gates(&self) -> bool {
        let gated = std::mem::take(&mut *self.gated.lock());
        let holds =
            |status: &Weak<Status>| status.upgrade().is_some_and(|status| status.mind_gates());
        let mut held: Vec<_> = gated.into_iter().filter(holds).collect();
        let mut gated = self.gated.lock();
        gated.append(&mut held);
        !gated.is_empty()
    }

    /// Called once every lane has ended. The courier normally ends its chains itself; this ends
    /// those that it cannot, because the driver or a transfer has not returned.
    pub fn wind_up(&self) {
        self.close();
        poll_until(deadline(GRACE), || self.drained());
        let gated = std::mem::take(&mut *self.gated.lock());
        let chains = std::mem::take(&mut self.book.lock().chains);
        for status in chains.iter().chain(&gated).filter_map(Weak::upgrade) {
            status.finish(Err(self.mailbox.closed_error()));
            contain(|| drop(status));
        }
        self.pools.janitor.dismiss();
    }
}
