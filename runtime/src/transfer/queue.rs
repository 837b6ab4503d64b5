//! Accepting chains, and ending them when the runtime ends. Nothing here calls the driver.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;

use super::hold::{HoldWords, StreamHold};
use super::plan::ChainPlan;
use super::status::Status;
use crate::buffer::{Pools, ShareChunk};
use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::Mailbox;
use crate::sync::{Mutex, Notify, contain, deadline, poll_until};

/// The chains that can be unfinished at once. The transfer thread looks at each in every pass.
const MOST_CHAINS: usize = 1024;
/// How long transfers that are under way get to finish once the kernel has gone.
const GRACE: Duration = Duration::from_millis(200);

pub struct Transfers {
    pub mailbox: Arc<Mailbox>,
    pub pools: Arc<Pools>,
    pub(super) hold_words: HoldWords,
    pub(super) worker: CachePadded<Notify>,
    /// The transfer thread exists. Until it does, the monitor must hear of each chain.
    pub(super) started: AtomicBool,
    /// The chains that the transfer thread has not seen yet.
    pub(super) posted: ArrayQueue<ChainPlan>,
    finished: CachePadded<Finished>,
    /// The chains that may be holding a stream, submitted or not.
    holding: Mutex<Vec<Weak<Status>>>,
    accepted: CachePadded<Mutex<Accepted>>,
}

/// The transfer thread's side.
#[derive(Default)]
struct Finished {
    /// The jobs that have given up their place, which each does before its ticket can tell.
    leaving: AtomicU64,
    /// Those whose ticket has its outcome.
    ended: AtomicU64,
}

/// The callers' side. A busy transfer thread never takes its lock.
#[derive(Default)]
struct Accepted {
    count: u64,
    /// Every unfinished chain, and some that have ended. Being weak, these keep no buffers, but
    /// leave a status's memory for a caller to free. If the transfer thread freed it, the next caller
    /// would wait a microsecond for the allocator.
    chains: Vec<Weak<Status>>,
    /// The length at which `chains` is next swept.
    sweep_at: usize,
    closed: bool,
}

impl Accepted {
    fn enter(&mut self, chain: Weak<Status>) {
        self.count += 1;
        self.chains.push(chain);
        if self.chains.len() >= self.sweep_at {
            self.chains.retain(|chain| chain.strong_count() > 0);
            self.sweep_at = 2 * self.chains.len();
        }
    }
}

impl Transfers {
    pub fn new(mailbox: &Arc<Mailbox>, share: Option<ShareChunk>) -> Arc<Self> {
        let context = mailbox.loaded.device.gpu().map(|gpu| gpu.context.clone());
        let monitor = mailbox.monitor.wake.clone();
        let pools = Pools::new(mailbox.id, context, share, &mailbox.settings, monitor);
        Arc::new(Self {
            mailbox: mailbox.clone(),
            pools: Arc::new(pools),
            hold_words: HoldWords::default(),
            worker: CachePadded::default(),
            started: AtomicBool::new(false),
            posted: ArrayQueue::new(MOST_CHAINS),
            finished: CachePadded::default(),
            holding: Mutex::default(),
            accepted: CachePadded::default(),
        })
    }

    pub(super) fn submit(&self, plan: ChainPlan) -> Result<Arc<Status>> {
        self.mailbox.process.check()?;
        let mut accepted = self.accepted.lock();
        if accepted.closed || self.mailbox.stopping() {
            return Err(self.mailbox.closed_error());
        }
        let full = || {
            let message = format!(
                "{MOST_CHAINS} transfers and chains are unfinished, which is the limit: wait for some"
            );
            Error::new(ErrorKind::Full, message)
        };
        let places = || accepted.count - self.finished.leaving.load(Acquire);
        if accepted.chains.len() >= MOST_CHAINS && places() >= MOST_CHAINS as u64 {
            return Err(full());
        }
        let (status, chain) = (plan.status.clone(), Arc::downgrade(&plan.status));
        self.posted.push(plan).map_err(|_| full())?;
        accepted.enter(chain);
        drop(accepted);
        self.worker.notify();
        if !self.started.load(Acquire) {
            self.mailbox.monitor.wake.notify();
        }
        Ok(status)
    }

    /// Gives `status` a hold on a stream, and has the monitor mind it.
    pub(super) fn add_hold(&self, status: &Arc<Status>, hold: StreamHold) -> Result<()> {
        status.add_hold(hold);
        self.holding.lock().push(Arc::downgrade(status));
        self.mailbox.monitor.wake.notify();
        if self.mailbox.stopping() {
            return Err(self.mailbox.closed_error());
        }
        Ok(())
    }

    /// Gives an accepted chain its outcome, and its place to another.
    pub(super) fn finish(&self, status: &Status, result: Result<Vec<u8>>) {
        self.finished.leaving.fetch_add(1, Release);
        status.finish(result);
        self.finished.ended.fetch_add(1, Release);
    }

    /// A chain counts as accepted before its caller lets go of the lock, so this is never negative.
    fn unfinished(&self, accepted: &Accepted) -> u64 {
        accepted.count - self.finished.ended.load(Acquire)
    }

    /// Refuses new chains.
    pub fn close(&self) {
        self.accepted.lock().closed = true;
        self.worker.notify();
    }

    pub fn drained(&self) -> bool {
        self.unfinished(&self.accepted.lock()) == 0
    }

    /// Whether the transfer thread will never have work again.
    pub(super) fn over(&self) -> bool {
        let accepted = self.accepted.lock();
        accepted.closed && self.unfinished(&accepted) == 0
    }

    /// The monitor's part: lets go of streams that were held too long. Returns whether any are
    /// still held.
    pub(super) fn expire_holds(&self) -> bool {
        let holding = std::mem::take(&mut *self.holding.lock());
        let holds =
            |status: &Weak<Status>| status.upgrade().is_some_and(|status| status.expire_holds());
        let mut held: Vec<_> = holding.into_iter().filter(holds).collect();
        let mut holding = self.holding.lock();
        holding.append(&mut held);
        !holding.is_empty()
    }

    /// Called after `close`, once every lane has ended. The transfer thread normally ends its chains
    /// itself; this ends those that it cannot, because the driver or a transfer has not returned.
    pub(super) fn finish_all(&self) {
        poll_until(deadline(GRACE), || self.drained());
        let holding = std::mem::take(&mut *self.holding.lock());
        let chains = std::mem::take(&mut self.accepted.lock().chains);
        for status in chains.iter().chain(&holding).filter_map(Weak::upgrade) {
            status.finish(Err(self.mailbox.closed_error()));
            contain(|| drop(status));
        }
    }
}
