//! Giving each lane its next lease.
//!
//! One launch serves a run of lanes, but is *for* only those whose order names it. A lane gets no
//! further lease until the last has arrived, so a stuck lane or a full GPU collects none.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

use warpmail_device::wire::{Launch, Order};

use super::leaving::Leaving;
use super::pace::{Pace, backoff};
use crate::backend::{Code, Engine, scouts_among};
use crate::driver::LongCall;
use crate::error::Result;
use crate::lane::Lane;
use crate::mailbox::{Codes, Mailbox};

/// This far from the latest lease is a number that no lane's order can name.
const UNNAMED: u32 = 1 << 29;

pub struct Leases {
    pub engine: Box<dyn Engine>,
    mailbox: Arc<Mailbox>,
    lanes: Vec<LaneLeases>,
    /// The number of the latest lease.
    latest: u32,
    pace: Pace,
    /// Since when a lane has been between two leases or two programs.
    unsettled_since: Option<Instant>,
    /// The newest program whose predecessor has been reported as finished.
    settled_program: u32,
}

#[derive(Clone, Copy)]
struct LaneLeases {
    /// The latest lease for this lane, and the number of its program.
    newest: u32,
    program: u32,
    /// The number of the program that its next lease must have, if it is due for one.
    due: Option<u32>,
    /// A lease has reached it since it was last asked to leave.
    reached: bool,
    /// It needs no lease, while the others do.
    idle: bool,
}

/// What [`Leases::tend`] has found.
pub struct Found {
    /// No lease is queued or running.
    pub off_gpu: bool,
    /// For how long the GPU has had no free SM, if all lanes are on it.
    pub full_for: Option<Duration>,
    pub nap: Duration,
}

impl Leases {
    pub fn new(engine: Box<dyn Engine>, mailbox: Arc<Mailbox>) -> Self {
        let latest = mailbox.settings.first_lease.wrapping_sub(1);
        let lane = LaneLeases {
            newest: latest,
            program: 0,
            due: None,
            reached: false,
            idle: false,
        };
        Self {
            engine,
            lanes: vec![lane; mailbox.lanes.len()],
            latest,
            pace: Pace::new(&mailbox.settings),
            unsettled_since: None,
            settled_program: 0,
            mailbox,
        }
    }

    /// Whether lane `index` has no lease, and none is on its way.
    pub fn is_vacant(&self, index: usize) -> bool {
        let lane = &self.mailbox.lanes[index];
        lane.has_seen(self.lanes[index].newest) && !lane.lease_status().resident
    }

    /// Whether every lane has had a lease since the runtime last left the GPU.
    pub fn have_arrived(&self) -> bool {
        self.lanes.iter().all(|lane| lane.reached || lane.idle)
    }

    /// Gives the lanes their orders, and launches what is due.
    pub fn tend(&mut self, leaving: &Leaving) -> Result<Found> {
        let (mailbox, began) = (self.mailbox.clone(), Instant::now());
        let codes = self.codes();
        self.pace.crowded = self.engine.sms().is_none_or(|sms| !sms.fits_twice());
        // No successor could get in, for a reason that does not wait for the running leases.
        let assembling = |lane: &Lane| lane.lease_status().assembling;
        let stay = LongCall::under_way() || mailbox.lanes.iter().any(assembling);
        let paced = !stay && self.pace.is_due(began);
        self.find_due(&codes, leaving, paced);
        let any_due = self.lanes.iter().any(|lane| lane.due.is_some());
        let all_vacant = (0..self.lanes.len()).all(|index| self.is_vacant(index));
        if paced || all_vacant {
            self.pace.began_at = began;
        }
        let (in_driver, after) = match stay {
            true => (Order::Stay, Order::Stay),
            false if self.pace.is_dedicated() => (Order::Serve, Order::Serve),
            false => (Order::Launching, Order::Serve),
        };
        self.order(in_driver, leaving);
        let (mut off_gpu, mut full_for, mut finished) = (false, None, false);
        if !stay || any_due || all_vacant {
            let running = self.engine.running()?;
            finished = codes.previous.as_ref().is_some_and(|code| {
                let is_due = |lane: &LaneLeases| lane.due == Some(code.launch.program);
                !running.has(code)
                    && !self.lanes.iter().any(is_due)
                    && mailbox.lanes.iter().all(Lane::has_switched)
            });
            off_gpu = running.is_empty() && !any_due;
            if !stay && self.any_successor_is_late() && self.engine.is_draining()? {
                (mailbox.lanes.iter()).for_each(|lane| lane.make_way_for(self.latest));
            }
            for code in codes.previous.iter().chain([&codes.current]) {
                // A grid is launched apart and last, since it waits for many SMs.
                let count = mailbox.settings.lanes;
                self.launch(code, 0..count, in_driver)?;
                self.launch(code, count..self.lanes.len(), in_driver)?;
            }
            if self.have_arrived() && !self.pace.is_dedicated() {
                let lease = self.latest.wrapping_add(UNNAMED);
                let launch = Launch {
                    lease,
                    ..codes.current.launch
                };
                full_for = Some(self.engine.full_for(&codes.current, &launch)?);
            }
            self.order(after, leaving);
        }
        let program = codes.current.launch.program;
        // The monitor frees the previous program, so this thread's handle must be gone by then.
        drop(codes);
        if finished && std::mem::replace(&mut self.settled_program, program) != program {
            mailbox.programs.previous_finished.store(true, Release);
            mailbox.monitor.wake.notify();
        }
        let now = Instant::now();
        self.pace.note_calls(began, now);
        let nap = self.nap(now, self.settled_program != program);
        Ok(Found {
            off_gpu,
            full_for,
            nap,
        })
    }

    fn any_successor_is_late(&self) -> bool {
        let mut lanes = self.mailbox.lanes.iter().zip(&self.lanes);
        lanes.any(|(lane, state)| !lane.has_seen(state.newest) && lane.lease_status().resident)
    }

    /// The programs in use. A previous one that has finished is the monitor's.
    fn codes(&self) -> Codes {
        let codes = self.mailbox.programs.codes.lock();
        let Codes { current, previous } = codes.as_ref().expect("only the launcher takes them");
        let switching = current.launch.program != self.settled_program;
        Codes {
            current: current.clone(),
            previous: previous.as_ref().filter(|_| switching).cloned(),
        }
    }

    /// Decides which lanes get a lease now.
    fn find_due(&mut self, codes: &Codes, leaving: &Leaving, paced: bool) {
        for (index, (lane, state)) in self.mailbox.lanes.iter().zip(&mut self.lanes).enumerate() {
            let previous = codes.previous.as_ref().filter(|_| !lane.has_switched());
            let program = previous.unwrap_or(&codes.current).launch.program;
            let (seen, status) = (lane.has_seen(state.newest), lane.lease_status());
            let wanted = !status.resident || paced || program != state.program;
            let stays = !leaving.includes(index);
            state.due = (stays && seen && wanted && !status.assembling).then_some(program);
            state.idle = leaving.stays_without(index);
            state.reached = stays && (state.reached || status.resident);
        }
    }

    /// Launches one lease for those of `lanes` that are due for one of `code`.
    fn launch(&mut self, code: &Code, lanes: Range<usize>, order: Order) -> Result<()> {
        let (program, lease) = (code.launch.program, self.latest.wrapping_add(1));
        let mut due = lanes.filter(|index| self.lanes[*index].due == Some(program));
        let Some(first) = due.next().filter(|_| self.engine.has_room()) else {
            return Ok(());
        };
        let last = due.next_back().unwrap_or(first);
        for (lane, state) in (self.mailbox.lanes[first..=last].iter()).zip(&mut self.lanes[first..])
        {
            if state.due == Some(program) {
                (state.newest, state.program) = (lease, program);
                lane.order(order, lease);
            }
        }
        let scouts = match code.launch.remote_lanes {
            0 => code.launch.scouts,
            _ => scouts_among(self.lanes.iter().filter(|lane| !lane.idle).count()),
        };
        let launch = Launch {
            lease,
            scouts,
            first_block: first as u32,
            patience_ns: self.pace.patience().as_nanos() as u64,
            ..code.launch
        };
        let blocks = match launch.is_grid(launch.first_block) {
            true => launch.grid_blocks,
            false => (last - first + 1) as u32,
        };
        self.latest = lease;
        self.mailbox.launcher.leases.fetch_add(1, Relaxed);
        self.engine.launch(code, &launch, blocks)
    }

    fn order(&self, order: Order, leaving: &Leaving) {
        for (index, (lane, state)) in self.mailbox.lanes.iter().zip(&self.lanes).enumerate() {
            let leaves = leaving.includes(index);
            lane.order(if leaves { Order::Leave } else { order }, state.newest);
        }
    }

    fn nap(&mut self, now: Instant, switching: bool) -> Duration {
        // Where successors give up soon, a lane can be left with none.
        let mut lanes =
            (self.mailbox.lanes.iter().zip(&self.lanes)).filter(|(_, state)| !state.idle);
        let may_be_left = |(lane, state): (&Lane, &LaneLeases)| {
            let status = lane.lease_status();
            !status.resident && status.lease == state.newest
                || self.pace.crowded && status.lease != state.newest
        };
        let unsettled = switching || lanes.any(may_be_left);
        self.unsettled_since = unsettled.then(|| self.unsettled_since.unwrap_or(now));
        let nap = self.pace.nap(now);
        (self.unsettled_since).map_or(nap, |since| nap.min(backoff(now - since)))
    }
}
