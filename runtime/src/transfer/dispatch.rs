//! Accepting chains, and ending them when the runtime ends. Nothing here calls the driver.

use std::collections::BTreeMap;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{AcqRel, Relaxed, Release},
};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::chain::Plan;
use super::courier::Job;
use super::external::{Gate, Latches};
use super::status::Status;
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
    pub(super) courier: Bell,
    /// There may be new jobs.
    posted: AtomicBool,
    /// The chains that may be holding a stream, submitted or not.
    gated: Mutex<Vec<Weak<Status>>>,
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
            gated: Mutex::default(),
            book: Mutex::default(),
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
        if book.unfinished.len() >= MOST_CHAINS {
            let message = format!(
                "{MOST_CHAINS} transfers and chains are unfinished, which is the limit: wait for some"
            );
            return Err(Error::new(ErrorKind::Full, message));
        }
        book.numbers += 1;
        let (number, status) = (book.numbers, plan.status);
        book.unfinished.insert(number, status.clone());
        book.new.push(Job::new(number, status.clone(), plan.steps));
        drop(book);
        self.posted.store(true, Release);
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
        let posted = self.posted.load(Relaxed) && self.posted.swap(false, AcqRel);
        if posted {
            jobs.append(&mut self.book.lock().new);
        }
        posted
    }

    pub(super) fn strike_off(&self, number: u64) {
        let status = self.book.lock().unfinished.remove(&number);
        contain(|| drop(status));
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
        let gated = gated.iter().filter_map(Weak::upgrade);
        for status in self.unfinished().into_iter().chain(gated) {
            status.finish(Err(self.mailbox.closed_error()));
        }
        self.pools.janitor.dismiss();
    }
}
