//! All the lanes of a runtime, as its clients and its threads share them.

mod callers;
mod events;
mod monitor;
mod programs;
mod queue;
mod remote;
mod route;
mod stats;
mod switch;
mod waiting;

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use callers::RemoteCallers;
use crossbeam::utils::CachePadded;
pub use events::EventBytes;
use events::EventQueue;
pub use monitor::monitor;
pub use programs::Catalogue;
pub use programs::{Codes, Description, Programs};
use queue::WaitQueue;
pub use queue::Waiter;
pub use route::{Refusal, Route};
pub use stats::{Health, LaneStats, Stats};
use warpmail_device::wire::{ControlPage, Ring};

use crate::backend::{Code, Device, Loaded};
use crate::error::{Error, ErrorKind};
use crate::lane::{End, Lane, LaneParts, ParamStore, RequestId};
use crate::memory::{CombinedStores, discard_aside};
use crate::settings::{Backend, RequestMemory, Settings, Wire};
use crate::sync::{Mutex, Notify, Pauses, Process};

/// How long the last handle's `Drop` waits for the driver to free the rings.
const FREE_TIMEOUT: Duration = Duration::from_millis(250);

static RUNTIMES: AtomicU64 = AtomicU64::new(0);

/// Aligned, so that counting a ticket's handle takes no line from the threads that read this.
#[repr(align(128))]
pub struct Mailbox {
    /// The lanes for threads and blocks, and then the grid's.
    pub lanes: Box<[Lane]>,
    pub process: Process,
    /// Tells this runtime's buffers from those of any other in the process.
    pub id: u64,
    pub settings: Settings,
    pub loaded: ManuallyDrop<Loaded>,
    pub programs: Programs,
    pub params: Arc<ParamStore>,
    pub events: EventQueue,
    /// Who waits for a slot: on each lane alone, and last on any shared lane.
    queues: Box<[WaitQueue]>,
    pub launcher: CachePadded<LauncherState>,
    pub monitor: MonitorState,
    pub remote: Remote,
    ending: Ending,
}

/// How to wake the launcher, and what it reports.
pub struct LauncherState {
    pub wake: Arc<Notify>,
    pub pauses: Arc<Pauses>,
    /// What it is doing, as [`Health`] reports it.
    pub activity: Mutex<Health>,
    /// The leases launched.
    pub leases: AtomicU64,
}

/// The same for the monitor.
#[derive(Default)]
pub struct MonitorState {
    pub wake: Arc<Notify>,
    /// What it has found wrong.
    trouble: Mutex<Option<Health>>,
}

/// What it has if one end of its lanes is in another process.
#[derive(Default)]
pub struct Remote {
    /// In a server, once it is ready for them.
    pub callers: OnceLock<Arc<dyn RemoteCallers>>,
    /// In a client: what its server is doing instead of serving.
    pub recovery: Mutex<Option<Health>>,
    pub failovers: AtomicU64,
}

/// Set once, by whoever ends the runtime.
#[derive(Default)]
struct Ending {
    /// The lanes have been told to stop.
    stopping: AtomicBool,
    /// The error that ended the runtime, if one did.
    failure: OnceLock<Error>,
}

/// How a lane writes its request ring, if that is write-combined.
fn combined_stores(settings: &Settings) -> Option<CombinedStores> {
    match (settings.request_memory, settings.backend) {
        (RequestMemory::WriteBack, _) => None,
        (_, Backend::Cpu) => Some(CombinedStores::shuffled(settings.wire == Wire::Auto)),
        (RequestMemory::WriteCombined, _) => Some(CombinedStores::Plain),
        _ => Some(CombinedStores::for_device()),
    }
}

impl Mailbox {
    pub fn new(settings: Settings, loaded: Loaded, code: Code) -> Self {
        let (regions, launch, (events, receiver)) =
            (&loaded.regions, code.launch, EventQueue::new());
        let (kinds, programs) = (code.kinds.clone(), Programs::new(code, receiver));
        let (monitored, params) = (MonitorState::default(), Arc::<ParamStore>::default());
        // A client has no launcher, so its monitor wakes the server.
        let launcher = match settings.is_client() {
            true => monitored.wake.clone(),
            false => Arc::default(),
        };
        params.reset(launch.sizes.params as usize, launch.program);
        // SAFETY: the regions are new, have that many lanes, and are freed after the last use. A remote
        // lane has no rings here, and gets no request that would touch them.
        let lane = |index: usize| unsafe {
            let ring = index.saturating_sub(settings.remote_lanes());
            let is_relayed = settings.is_client() && index == settings.lanes;
            let lane = Lane::new(LaneParts {
                requests: Ring::new(
                    regions.requests.host().cast(),
                    ring,
                    launch.request_geometry,
                ),
                replies: Ring::new(regions.replies.host().cast(), ring, launch.reply_geometry),
                page: regions.pages.host().cast::<ControlPage>().add(index),
                copies: usize::from(!is_relayed) * launch.copies as usize,
                combined: combined_stores(&settings),
                first_seq: settings.first_seq,
                launcher: launcher.clone(),
                params: params.clone(),
                kinds: kinds.clone(),
            });
            if !settings.is_client() {
                lane.begin_after(launch.lease.wrapping_sub(1), launch.first_seq);
            }
            lane
        };
        let lanes: Box<[Lane]> = (0..launch.lanes as usize).map(lane).collect();
        Self {
            queues: (0..=lanes.len()).map(|_| Default::default()).collect(),
            events,
            lanes,
            process: Process::current(),
            id: RUNTIMES.fetch_add(1, Relaxed),
            settings,
            loaded: ManuallyDrop::new(loaded),
            programs,
            params,
            launcher: CachePadded::new(LauncherState {
                pauses: Pauses::new(launcher.clone()),
                wake: launcher,
                activity: Mutex::new(Health::Serving),
                leases: AtomicU64::new(0),
            }),
            monitor: monitored,
            remote: Remote::default(),
            ending: Ending::default(),
        }
    }

    /// Refuses new requests.
    pub fn close(&self) {
        self.lanes.iter().for_each(Lane::close);
        self.monitor.wake.notify();
    }

    /// Refuses new requests, and lets no queued one start.
    pub fn stop(&self) {
        self.lanes.iter().for_each(Lane::close);
        self.lanes.iter().for_each(Lane::stop);
        self.ending.stopping.store(true, Release);
        self.launcher.wake.notify();
        self.monitor.wake.notify();
    }

    pub fn stopping(&self) -> bool {
        self.ending.stopping.load(Acquire)
    }

    /// Whether a request on `lane` has to wait for the launcher to wake up and launch.
    pub fn waking(&self, lane: &Lane) -> bool {
        !self.process.forked()
            && !lane.lease_status().resident
            && *self.launcher.activity.lock() == Health::Parked
    }

    /// Whether the first lease has reached every lane that is not remote.
    pub fn started(&self) -> bool {
        let before = self.settings.first_lease.wrapping_sub(1);
        let own = &self.lanes[self.settings.remote_lanes()..];
        own.iter().all(|lane| lane.lease_status().lease != before)
    }

    /// Whether every accepted request has its reply.
    pub fn drained(&self) -> bool {
        self.lanes.iter().all(Lane::drained)
    }

    /// Whether every lane has ended.
    pub fn ended(&self) -> bool {
        self.lanes.iter().all(|lane| lane.end().is_some())
    }

    /// Ends the lanes that have not ended by themselves.
    pub fn end_with(&self, end: End) {
        let open = self.lanes.iter().filter(|lane| lane.end().is_none());
        open.for_each(|lane| lane.end_with(end));
        self.monitor.wake.notify();
    }

    /// Stops the runtime because of `error`, which every caller then gets.
    pub fn fail(&self, error: Error) {
        tracing::error!(%error, "the runtime has failed");
        _ = self.ending.failure.set(error);
        self.stop();
    }

    /// The same where the lanes' pages can no longer say how far the kernel got.
    pub fn fail_with(&self, error: Error, end: End) {
        _ = self.ending.failure.set(error.clone());
        self.close();
        self.end_with(end);
        self.fail(error);
    }

    pub fn failure(&self) -> Option<&Error> {
        self.ending.failure.get()
    }

    /// Why a new request is refused, once the lanes are closed.
    #[cold]
    pub fn closed_error(&self) -> Error {
        self.failure().cloned().unwrap_or_else(|| {
            Error::new(
                ErrorKind::Stopped,
                "the runtime has stopped: start a new one",
            )
        })
    }

    /// The outcome of a request whose lane ended without a reply to it.
    #[cold]
    pub fn end_error(&self, end: End, id: RequestId) -> Error {
        let error = match end {
            End::Unconfirmed if self.failure().is_none() => Error::new(
                ErrorKind::Stuck,
                "the runtime was stopped while a handler on this lane had not returned",
            ),
            _ => self.closed_error(),
        };
        error.ran(end.may_have_run(id))
    }

    pub fn collect_events(&self) {
        if !self.process.forked() {
            self.events.collect(&self.lanes, self.remote.callers.get());
        }
    }

    pub fn stats(&self) -> Stats {
        // A sweep reads the reply rings, which a forked child may not have.
        if !self.process.forked() {
            self.lanes.iter().for_each(Lane::sweep);
        }
        let leases = self.launcher.leases.load(Relaxed);
        let (dropped, failovers) = (&self.events.dropped, &self.remote.failovers);
        Stats::of(
            &self.lanes,
            leases,
            dropped.load(Relaxed),
            failovers.load(Acquire),
        )
    }

    pub fn health(&self) -> Health {
        // A thread of the parent may have held a lock at the fork.
        if self.process.forked() {
            return Health::Stopped;
        }
        if self.failure().is_some() {
            return Health::Failed;
        }
        if let Some(recovery) = self
            .remote
            .recovery
            .lock()
            .clone()
            .filter(|_| !self.lanes[0].closed())
        {
            return recovery;
        }
        let trouble = self.monitor.trouble.lock().clone();
        match trouble {
            Some(stuck @ Health::Stuck { .. })
                if !self.lanes.iter().all(|lane| !lane.lease_status().resident) =>
            {
                stuck
            }
            _ if self.lanes[0].closed() => Health::Stopped,
            Some(Health::Stalled) => Health::Stalled,
            _ => self.launcher.activity.lock().clone(),
        }
    }

    /// The program that `id` on `lane` is for.
    pub fn program_of(&self, lane: &Lane, id: RequestId) -> Description {
        let catalogue = self.programs.catalogue();
        match lane.is_for_older_program(id) {
            true => catalogue.previous.clone(),
            false => catalogue.current.clone(),
        }
    }

    /// The name of the operation that `id` on `lane` asks for.
    pub fn operation(&self, lane: &Lane, id: RequestId) -> String {
        self.program_of(lane, id)
            .name_of(lane.sent(id).1)
            .to_owned()
    }
}

impl Drop for Mailbox {
    /// The launcher holds a handle until the kernel's exit is confirmed, so the memory is idle.
    fn drop(&mut self) {
        if self.process.forked() {
            return;
        }
        // SAFETY: this is the field's last use, and dropping a lane touches no ring.
        let loaded = unsafe { ManuallyDrop::take(&mut self.loaded) };
        match loaded.device {
            Device::Cpu => drop(loaded),
            Device::Gpu(_) => discard_aside(loaded, FREE_TIMEOUT),
        }
    }
}
