//! The launcher thread, once it has loaded the program. It decides whether the kernel is to be on
//! the GPU, and watches for faults.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::aside::Aside;
use super::leases::Leases;
use super::leaving::Leaving;
use super::pace::backoff;
use super::parking::Parking;
use crate::backend::Engine;
use crate::driver::{is_fault, is_reset};
use crate::error::{Error, Result};
use crate::lane::End;
use crate::mailbox::{Health, Mailbox};
use crate::sync::{deadline, poll_driver, poll_for, poll_until, sleep_exactly};

/// How often it looks while other work has the SMs.
const SM_TICK: Duration = Duration::from_micros(200);
/// How long a kernel has to leave after the driver has failed.
const FAILURE_GRACE: Duration = Duration::from_millis(500);

pub struct Launcher {
    mailbox: Arc<Mailbox>,
    leases: Leases,
    leaving: Leaving,
    parking: Parking,
    aside: Aside,
}

impl Launcher {
    pub fn new(engine: Box<dyn Engine>, mailbox: Arc<Mailbox>) -> Self {
        Self {
            leases: Leases::new(engine, mailbox.clone()),
            leaving: Leaving::new(mailbox.lanes.len()),
            parking: Parking::new(),
            aside: Aside::new(),
            mailbox,
        }
    }

    /// Keeps the kernel on the GPU until the runtime stops, and then frees what it safely can.
    pub fn run(mut self) {
        let mailbox = self.mailbox.clone();
        let (device, pauses) = (&mailbox.loaded.device, &mailbox.launcher.pauses);
        let listed = poll_for(None, || {
            match device.gpu().is_none() || mailbox.stopping() {
                true => Some(None),
                false => pauses.list(mailbox.settings.device).map(Some),
            }
        });
        sleep_exactly();
        let result = self.serve();
        let left = self.await_exit(result.err());
        if let Some(sms) = self.leases.engine.sms() {
            sms.release(true);
        }
        // Before any free, which would wait for this thread to answer its request for a pause.
        drop(listed);
        let codes = mailbox.programs.codes.lock().take();
        if left {
            let leases = mailbox.launcher.leases.load(Relaxed);
            tracing::info!(leases, "the kernel has left for good");
            device.discard((self.leases.engine, codes));
        } else {
            // The kernel may still be using the rings, the module and the buffers in the slots.
            mem::forget((self, codes));
        }
    }

    fn serve(&mut self) -> Result<()> {
        let mut woken = false;
        while !self.mailbox.stopping() {
            // A caller that wakes it after a panic has its reply just before the lane is vacant.
            let soon = |nap: Duration| nap.min(backoff(Duration::ZERO));
            let nap = self.step()?.map(|nap| if woken { soon(nap) } else { nap });
            woken = self.mailbox.launcher.wake.wait(nap);
        }
        Ok(())
    }

    /// Does what is due, and returns how long to sleep.
    fn step(&mut self) -> Result<Option<Duration>> {
        let parked =
            !self.mailbox.idle_lanes().contains(&false) && self.parking.update(&self.mailbox);
        let [by_crate, by_user] = self.mailbox.launcher.pauses.look(parked);
        // After that look, since a client's memory goes as soon as a pause is granted.
        self.leaving.idle = self.mailbox.idle_lanes();
        let (resting, now) = (by_crate || by_user || parked, Instant::now());
        if !resting && !self.aside.is_due(now) && self.hold_sms() {
            self.leaving.stay();
        } else {
            (self.leaving).advance(now, |lane| self.leases.is_vacant(lane));
        }
        let (found, now) = (self.leases.tend(&self.leaving)?, Instant::now());
        let Some(nap) = self.leaving.nap(now) else {
            self.announce(Health::Serving);
            (found.full_for).inspect(|full_for| self.aside.note_serving(now, *full_for));
            return Ok(Some(found.nap));
        };
        if !found.off_gpu {
            return Ok(Some(nap.min(found.nap)));
        }
        self.aside.note_off_gpu(now);
        if let Some(sms) = self.leases.engine.sms() {
            sms.release(resting);
        }
        self.announce(match (by_user, parked) {
            (true, _) => Health::Paused,
            (_, true) => Health::Parked,
            _ => Health::Serving,
        });
        if !resting {
            return Ok(Some(SM_TICK));
        }
        self.mailbox.launcher.pauses.announce_off_gpu();
        Ok(None)
    }

    /// Whether the other runtimes of the process leave room for this one's leases.
    fn hold_sms(&mut self) -> bool {
        let (mailbox, arrived) = (&self.mailbox, self.leases.have_arrived());
        let needed = || !mailbox.started() || !mailbox.drained();
        (self.leases.engine.sms()).is_none_or(|sms| sms.hold(arrived, needed))
    }

    fn announce(&self, activity: Health) {
        let announced = &self.mailbox.launcher.activity;
        if mem::replace(&mut *announced.lock(), activity.clone()) != activity {
            self.mailbox.monitor.wake.notify();
            tracing::debug!(?activity, "the runtime changed state");
        }
    }

    fn idle(&mut self) -> Result<bool> {
        Ok(self.leases.engine.running()?.is_empty())
    }

    /// Waits for the last lease to end, and tells whether it certainly has. A stuck handler keeps
    /// this thread here, and with it the memory, for as long as it runs.
    fn await_exit(&mut self, error: Option<Error>) -> bool {
        let error = error.or_else(|| poll_driver(None, || self.idle()).err());
        let Some(error) = error else { return true };
        let (fault, reset) = (is_fault(&error), is_reset(&error));
        self.mailbox.fail(error);
        if fault {
            self.mailbox.end_with(End::Faulted);
            return false;
        }
        let gpu = self.mailbox.loaded.device.gpu();
        if reset && gpu.is_some_and(|gpu| gpu.context.await_reset()) {
            self.mailbox.end_with(End::Faulted);
            return true;
        }
        let left = poll_until(deadline(FAILURE_GRACE), || matches!(self.idle(), Ok(true)));
        self.mailbox.end_with(End::Unconfirmed);
        left
    }
}
