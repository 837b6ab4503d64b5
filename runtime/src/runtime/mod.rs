//! A running program, from its first lease to its last.

mod buffers;
mod builder;
mod replace;
mod server_link;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use builder::Builder;
use crossbeam::channel::{RecvTimeoutError, bounded};
pub use server_link::ServerLink;
use warpmail_device::{Handlers, Operation};

use crate::backend;
use crate::client::{Client, Events, Params};
use crate::driver::{DeviceInfo, RemainingSms};
use crate::error::{Error, ErrorKind, Result};
use crate::lane::{End, Lane};
use crate::lease::{Launcher, Pause};
use crate::mailbox::{Health, Mailbox, Stats};
use crate::memory::{PushRoute, join_within};
use crate::program::Program;
use crate::settings::Settings;
use crate::sync::{Allowance, Mutex, deadline, poll_until, spawn};
use crate::transfer::Transfers;

/// How long `Drop` lets accepted requests finish.
const DROP_TIMEOUT: Duration = Duration::from_secs(1);
/// The least time that the kernel gets to leave once it is told to, and the most that the
/// runtime's threads get to clean up after it.
const GRACE: Duration = Duration::from_millis(250);

/// A program that is resident on a GPU, and the threads that keep it there.
///
/// Dropping it is a [`Runtime::shutdown`] of one second. Clients and tickets may outlive it.
///
/// ```
/// use std::time::Duration;
/// use warpmail::{Backend, Health, Program, Runtime, builtin::Accumulate};
///
/// let runtime = Runtime::builder().backend(Backend::Cpu).start(Program::builtin())?;
/// let total = runtime.client::<Accumulate>()?;
/// total.send(&2)?;
/// assert_eq!(total.call(&3)?, 5);
/// runtime.shutdown(Duration::from_secs(1))?;
/// assert_eq!((runtime.health(), runtime.stats().total().completed()), (Health::Stopped, 2));
/// # Ok::<(), warpmail::Error>(())
/// ```
pub struct Runtime {
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) transfers: Arc<Transfers>,
    /// A thread is replacing the program.
    replacing: AtomicBool,
    pub(crate) threads: Mutex<Vec<JoinHandle<()>>>,
    pub(crate) server: Option<Arc<dyn ServerLink>>,
    /// Another value stands for the same runtime, and stops it when it is dropped.
    pub(crate) is_lent: bool,
}

fn start_timed_out(settings: &Settings) -> Error {
    let in_use = match backend::sms_in_use(settings.device) {
        0 => String::new(),
        sms => format!(", with {sms} SMs in use by this process's runtimes"),
    };
    let message = format!(
        "the kernel was not ready within {:?}{in_use}: raise `start_timeout`, or look for another kernel that keeps the GPU",
        settings.start_timeout,
    );
    Error::new(ErrorKind::Timeout, message)
}

impl Runtime {
    /// One with no threads yet.
    pub(crate) fn over(transfers: Arc<Transfers>, server: Option<Arc<dyn ServerLink>>) -> Self {
        Self {
            mailbox: transfers.mailbox.clone(),
            transfers,
            replacing: AtomicBool::new(false),
            threads: Mutex::default(),
            server,
            is_lent: false,
        }
    }

    pub(crate) fn start(settings: Settings, program: Program) -> Result<Self> {
        let (limit, weights) = (deadline(settings.start_timeout), program.weights.clone());
        // The launcher loads the program, so that a driver call that never returns cannot hold the
        // caller. The channel holds nothing, so either the caller gets the mailbox or the launcher
        // learns that nobody will.
        let (loaded, ready) = bounded(0);
        let mut launcher_settings = settings.clone();
        let launcher = spawn("launcher", move || {
            match backend::start(&mut launcher_settings, program) {
                Ok((engine, parts, code)) => {
                    let mailbox = Arc::new(Mailbox::new(launcher_settings, parts, code));
                    if loaded.send(Ok(mailbox.clone())).is_err() {
                        mailbox.stop();
                    }
                    Launcher::new(engine, mailbox).run();
                }
                Err(error) => _ = loaded.send(Err(error)),
            }
        })?;
        let mailbox = match ready.recv_timeout(settings.start_timeout) {
            Ok(Ok(mailbox)) => mailbox,
            Ok(Err(error)) => {
                _ = launcher.join();
                return Err(error);
            }
            Err(RecvTimeoutError::Timeout) => return Err(start_timed_out(&settings)),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new(
                    ErrorKind::InvalidProgram,
                    "loading the program panicked",
                ));
            }
        };
        let runtime = Self::over(Transfers::new(&mailbox, None), None);
        runtime.threads.lock().push(launcher);
        let transfers = runtime.transfers.clone();
        let monitor = spawn("monitor", move || transfers.monitor(|| false))?;
        runtime.threads.lock().push(monitor);
        runtime.await_first_lease(limit)?;
        if let Some(weights) = weights {
            let allowance = Allowance::until(limit, settings.start_timeout);
            runtime.switch_weights(&weights, allowance)?;
            // That comes round again once the leases without weights have ended.
            runtime.await_turn(allowance)?;
        }
        tracing::debug!(settings = ?runtime.settings(), "the runtime's settings");
        tracing::info!(
            device = runtime.device().map(DeviceInfo::name),
            lanes = settings.lanes,
            grid_blocks = runtime.settings().grid_blocks,
            "the runtime is serving"
        );
        Ok(runtime)
    }

    fn await_first_lease(&self, limit: Option<Instant>) -> Result<()> {
        let mailbox = &self.mailbox;
        let ready = poll_until(limit, || mailbox.stopping() || mailbox.started());
        match mailbox.failure() {
            Some(error) => Err(error.clone()),
            None if ready => Ok(()),
            None => Err(start_timed_out(self.settings())),
        }
    }

    /// A client for operation `O`. Its name and its types are checked here, once.
    ///
    /// # Errors
    /// If the program has no such operation, its types differ, a fixed-size message is over the
    /// limit, or it needs a grid and the runtime has none.
    pub fn client<O: Operation>(&self) -> Result<Client<O>> {
        Client::open(&self.mailbox)
    }

    /// The handle that sets the parameters of program `P`.
    ///
    /// # Errors
    /// If the running program's parameters are of another type.
    pub fn params<P: Handlers>(&self) -> Result<Params<P::Params>> {
        Params::open(&self.mailbox)
    }

    /// A receiver for the events of program `P`.
    ///
    /// # Errors
    /// If the running program's events are of another type.
    pub fn events<P: Handlers>(&self) -> Result<Events<P::Event>> {
        Events::open(&self.mailbox)
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.mailbox.settings
    }

    /// How requests reach device memory, under [`RequestMemory::Device`](crate::RequestMemory::Device).
    ///
    /// # Errors
    /// Why they stay in host memory: pushing was not asked for, or cannot work here.
    pub fn push_route(&self) -> Result<PushRoute> {
        self.mailbox.loaded.regions.push_route.clone()
    }

    /// The GPU, or `None` on the CPU backend and in a server's client.
    pub fn device(&self) -> Option<&DeviceInfo> {
        Some(&self.mailbox.loaded.device.gpu()?.context.info)
    }

    /// Where the application should run its other kernels. `None` without
    /// [`reserve_sms`](crate::Builder::reserve_sms), and on the CPU backend.
    pub fn remaining_sms(&self) -> Option<&RemainingSms> {
        self.mailbox.loaded.device.gpu()?.remaining_sms.as_ref()
    }

    /// A snapshot of the counters. It waits for neither callers nor the device.
    pub fn stats(&self) -> Stats {
        self.mailbox.stats()
    }

    /// What the runtime is doing, or what is wrong with it.
    pub fn health(&self) -> Health {
        self.mailbox.health()
    }

    /// Takes the kernel off the GPU, after the running requests, until the guard is dropped.
    /// Meanwhile requests queue, and other CUDA code has nothing of this runtime's to wait for.
    ///
    /// # Errors
    /// If the kernel has not left within `timeout`, the runtime has stopped, or it is a server's client.
    pub fn pause(&self, timeout: Duration) -> Result<Pause> {
        if self.server.is_some() {
            let fix = "its own CUDA calls wait for no kernel of the server's";
            return Err(Error::not_for_clients("`pause`", fix));
        }
        Pause::begin(&self.mailbox, timeout)
    }

    /// Refuses new requests, lets the accepted ones finish, and stops the kernel. It returns at
    /// most half a second after `timeout`. It does not override a [`Pause`].
    ///
    /// # Errors
    /// [`ErrorKind::Timeout`] if requests were left after `timeout`, and were then failed as by
    /// [`Runtime::kill`]; or that method's errors.
    pub fn shutdown(&self, timeout: Duration) -> Result<()> {
        let (mailbox, limit) = (&self.mailbox, deadline(timeout));
        mailbox.process.check()?;
        // The lanes stay open for as long as accepted chains may have requests to send.
        self.transfers.close();
        let chains_drained = poll_until(limit, || mailbox.stopping() || self.transfers.drained());
        mailbox.close();
        let drained =
            chains_drained && poll_until(limit, || mailbox.stopping() || mailbox.drained());
        self.stop(limit)?;
        if drained {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Timeout,
            format!(
                "requests were unfinished after {timeout:?}, and those that had not started have failed"
            ),
        ).ran(true))
    }

    /// Refuses new requests, lets the running ones finish, and fails the rest, which never run.
    /// It returns at most half a second after `timeout`.
    ///
    /// # Errors
    /// [`ErrorKind::Stuck`] if a handler has not returned by then. Its lane's callers get that
    /// error too, and the memory that it can reach is kept until it does return. After a fault,
    /// that error.
    pub fn kill(&self, timeout: Duration) -> Result<()> {
        self.mailbox.process.check()?;
        self.stop(deadline(timeout))
    }

    fn stop(&self, limit: Option<Instant>) -> Result<()> {
        let mailbox = &self.mailbox;
        let stuck = |lane: &Lane| lane.end().is_none_or(|end| !end.confirmed());
        mailbox.stop();
        let limit = limit.map(|limit| limit.max(Instant::now() + GRACE));
        poll_until(limit, || mailbox.ended());
        // A waiter frees its slot as soon as the lane ends, so the culprit is looked up first.
        let culprit = mailbox.lanes.iter().position(stuck).map(|index| {
            let lane = &mailbox.lanes[index];
            let name = |id| format!("`{}`", mailbox.operation(lane, id));
            let handler = lane.oldest_unanswered().map(name);
            (index, handler.unwrap_or_else(|| "a handler".to_owned()))
        });
        mailbox.end_with(End::Unconfirmed);
        if culprit.is_none() {
            self.join_threads();
        }
        match (mailbox.failure(), culprit) {
            (Some(error), _) => Err(error.clone()),
            (None, None) => Ok(()),
            (None, Some((lane, handler))) => {
                let error = Error::new(
                    ErrorKind::Stuck,
                    format!(
                        "{handler} on lane {lane} has not returned, so the kernel is still on the GPU: make its loops check `should_stop`"
                    ),
                );
                tracing::error!(%error, "the runtime could not stop");
                Err(error.ran(true))
            }
        }
    }

    /// The launcher can be held up in the driver by other kernels. It then finishes by itself.
    fn join_threads(&self) {
        let threads = std::mem::take(&mut *self.threads.lock());
        join_within(GRACE, threads);
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if self.mailbox.process.forked() {
            // The threads are the parent's, and their handles mean nothing here.
            std::mem::forget(std::mem::take(self.threads.get_mut()));
        } else if self.is_lent {
        } else if self.mailbox.stopping() && self.mailbox.ended() {
            self.join_threads();
        } else if let Err(error) = self.shutdown(DROP_TIMEOUT) {
            tracing::warn!(%error, "the runtime did not shut down cleanly when it was dropped");
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("health", &self.health())
            .field("settings", self.settings())
            .finish()
    }
}
