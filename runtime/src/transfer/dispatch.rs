//! Accepting chains, and ending them when the runtime ends. Nothing here calls the driver.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};
use std::time::Duration;

use super::chain::Plan;
use super::courier::Job;
use super::external::Latches;
use super::status::Status;
use crate::buffer::Pools;
use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::Mailbox;
use crate::sync::{Bell, Mutex, deadline, poll_until};

/// The chains that can be unfinished at once. The courier looks at each in every pass.
const MOST_CHAINS: usize = 1024;
/// How long transfers that are under way get to finish once the kernel has gone.
const GRACE: Duration = Duration::from_millis(200);

pub struct Dispatch {
    pub mailbox: Arc<Mailbox>,
    pub pools: Arc<Pools>,
    pub(super) latches: Latches,
    pub(super) courier: Bell,
    /// There may be new jobs.
    posted: AtomicBool,
    /// Some chain may be holding a stream.
    gated: AtomicBool,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    new: Vec<Job>,
    /// Every chain that the courier has not finished with, by number.
    unfinished: BTreeMap<u64, Arc<Status>>,
    numbers: u64,
    closed: bool,
}

impl Dispatch {
    pub fn new(mailbox: &Arc<Mailbox>) -> Arc<Self> {
        let pools = Pools::new(mailbox.id, mailbox.context.clone(), &mailbox.settings);
        Arc::new(Self {
            mailbox: mailbox.clone(),
            pools: Arc::new(pools),
            latches: Latches::default(),
            courier: Bell::default(),
            posted: AtomicBool::new(false),
            gated: AtomicBool::new(false),
            book: Mutex::default(),
        })
    }

    pub(super) fn submit(&self, plan: Plan) -> Result<Arc<Status>> {
        if self.mailbox.process.forked() {
            return Err(Error::forked());
        }
        let gated = !plan.gates.is_empty();
        let status = Arc::new(Status::new(plan.gates));
        let mut book = self.book.lock();
        if book.closed || self.mailbox.stopping() {
            return Err(self.mailbox.closed_error());
        }
        if book.unfinished.len() >= MOST_CHAINS {
            let message = format!(
                "{MOST_CHAINS} transfers and chains are unfinished, which is the limit: wait for some"
            );
            return Err(Error::new(ErrorKind::Full, message));
        }
        book.numbers += 1;
        let number = book.numbers;
        book.unfinished.insert(number, status.clone());
        book.new.push(Job::new(number, status.clone(), plan.steps));
        drop(book);
        self.posted.store(true, Release);
        self.courier.ring();
        if gated {
            self.gated.store(true, Release);
            self.mailbox.monitor.ring();
        }
        Ok(status)
    }

    /// Moves the new jobs to `jobs`, and tells whether there may have been any.
    pub(super) fn collect(&self, jobs: &mut Vec<Job>) -> bool {
        let posted = self.posted.load(Relaxed) && self.posted.swap(false, AcqRel);
        if posted {
            jobs.append(&mut self.book.lock().new);
        }
        posted
    }

    pub(super) fn strike_off(&self, number: u64) {
        let status = self.book.lock().unfinished.remove(&number);
        drop(status);
    }

    /// Refuses new chains.
    pub fn close(&self) {
        self.book.lock().closed = true;
        self.courier.ring();
    }

    pub fn drained(&self) -> bool {
        self.book.lock().unfinished.is_empty()
    }

    /// Whether the courier will never have work again.
    pub(super) fn over(&self) -> bool {
        let book = self.book.lock();
        book.closed && book.unfinished.is_empty()
    }

    fn unfinished(&self) -> Vec<Arc<Status>> {
        self.book.lock().unfinished.values().cloned().collect()
    }

    /// The monitor's errand: lets go of streams that were held too long. Returns whether any are
    /// still held.
    pub fn mind_gates(&self) -> bool {
        if !self.gated.load(Acquire) || !self.gated.swap(false, AcqRel) {
            return false;
        }
        let held = self
            .unfinished()
            .iter()
            .filter(|status| status.mind_gates())
            .count()
            > 0;
        self.gated.fetch_or(held, AcqRel);
        held
    }

    /// Called once every lane has ended. The courier normally ends its chains itself; this ends
    /// those that it cannot, because the driver or a transfer has not returned.
    pub fn wind_up(&self) {
        self.close();
        poll_until(deadline(GRACE), || self.drained());
        for status in self.unfinished() {
            status.finish(Err(self.mailbox.closed_error()));
        }
        self.pools.janitor.dismiss();
    }
}
