//! What a client's threads share, and restoring its state after a failover.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use super::dial::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::lane::Lane;
use crate::mailbox::Mailbox;
use crate::memory::Mapped;
use crate::program::{Program, WeightSource};
use crate::runtime::{Runtime, ServerLink};
use crate::server::protocol::messages::Request;
use crate::server::protocol::socket::Socket;
use crate::sync::{Mutex, deadline, poll_until, spawn};
use crate::transfer::Transfers;

/// Ample for the server to read what is ahead of a message, or for this process to read a notice.
pub const SOCKET_TIMEOUT: Duration = Duration::from_secs(1);

type Hook = Arc<dyn Fn(&Runtime) -> Result<()> + Send + Sync>;

pub struct Connection {
    pub address: Address,
    pub socket: Arc<Socket>,
    pub transfers: Arc<Transfers>,
    /// The server's number for the program that this client has heard of last.
    pub program: AtomicU64,
    pub hook: Mutex<Option<Hook>>,
    pub recovery: Mutex<Recovery>,
}

#[derive(Default)]
pub struct Recovery {
    /// The server's count of failovers, if the lanes have rings that a process serves, and are still held.
    pub resumed: Option<u64>,
    /// A thread is running the hook.
    pub restoring: bool,
}

impl Connection {
    pub fn mailbox(&self) -> &Mailbox {
        &self.transfers.mailbox
    }

    /// If the server has gone, the thread that reads its notices finds out.
    pub fn tell(&self, request: &Request) {
        _ = self
            .socket
            .send_by(request, Vec::new(), deadline(SOCKET_TIMEOUT));
    }

    /// Opens the lanes after the server's failover of that number, as soon as the hook has run.
    pub fn restore(self: &Arc<Self>, failovers: u64) -> Result<()> {
        let mut recovery = self.recovery.lock();
        recovery.resumed = Some(failovers);
        match self.hook.lock().clone() {
            // That run's requests are refused, and its thread then runs the hook once more.
            _ if recovery.restoring => {}
            None => self.open(&mut recovery),
            Some(hook) => {
                let connection = self.clone();
                spawn("restore", move || connection.run(&hook))?;
                recovery.restoring = true;
            }
        }
        self.mailbox().monitor.wake.notify();
        Ok(())
    }

    fn open(&self, recovery: &mut Recovery) {
        let mailbox = self.mailbox();
        *mailbox.remote.recovery.lock() = None;
        mailbox.lanes.iter().for_each(Lane::end_hold);
        mailbox.monitor.wake.notify();
        (recovery.resumed.take()).inspect(|&failovers| self.tell(&Request::Restored { failovers }));
    }

    /// Runs `hook` until it has done so with no failover meanwhile.
    fn run(self: Arc<Self>, hook: &Hook) {
        let (mailbox, mut lent) = (
            self.mailbox(),
            Runtime::over(self.transfers.clone(), Some(self.clone())),
        );
        lent.is_lent = true;
        let mut recovery = self.recovery.lock();
        mailbox.lanes.iter().for_each(Lane::become_restorer);
        while let Some(failovers) = recovery.resumed {
            mailbox.lanes.iter().for_each(Lane::let_restorer_in);
            drop(recovery);
            let panicked = |_| Err(Error::new(ErrorKind::Panicked, "it panicked"));
            let result = catch_unwind(AssertUnwindSafe(|| hook(&lent))).unwrap_or_else(panicked);
            recovery = self.recovery.lock();
            match result {
                _ if recovery.resumed != Some(failovers) => {}
                Ok(()) => self.open(&mut recovery),
                Err(error) => {
                    if !mailbox.lanes[0].closed() {
                        let message = format!(
                            "the hook of `on_failover` failed, so the state is not restored: {error}"
                        );
                        mailbox.fail(Error::new(error.kind(), message));
                    }
                    break;
                }
            }
        }
        mailbox.lanes.iter().for_each(Lane::forget_restorer);
        recovery.restoring = false;
    }

    fn check(&self) -> Result<()> {
        let mailbox = self.mailbox();
        mailbox.process.check()?;
        (!mailbox.lanes[0].closed())
            .then_some(())
            .ok_or_else(|| mailbox.closed_error())
    }
}

impl ServerLink for Connection {
    fn replace(&self, program: Program, reset: bool, timeout: Duration) -> Result<()> {
        self.check()?;
        let number = self.address.replace(&program, reset, timeout)?;
        // The server has told every client by now, on another socket.
        poll_until(deadline(SOCKET_TIMEOUT), || {
            self.program.load(Acquire) >= number
        });
        Ok(())
    }

    fn replace_weights(&self, weights: &WeightSource, timeout: Duration) -> Result<()> {
        self.check()?;
        self.address.replace_weights(weights, timeout)
    }
}

impl Runtime {
    /// A client's request rings, reply rings and control pages, so that tests can write garbage there.
    #[doc(hidden)]
    pub fn __shared_memory(&self) -> Option<[*mut [u8]; 3]> {
        let regions = &self.mailbox.loaded.regions;
        let [requests, replies, pages] =
            [&regions.requests, &regions.replies, &regions.pages].map(Mapped::pages);
        Some([requests?.all(), replies?.all(), pages?.all()])
    }

    /// Has `hook` restore what this client keeps in states, shards or streams, after each failover of
    /// its server. Parameters, weights and buffers need none. It replaces any earlier hook, and never
    /// runs in a runtime that has no server.
    ///
    /// It runs on a thread of the runtime's. Until it returns, only that thread's requests are sent, so it
    /// must not wait for another thread's, or use chains. The hook of a [`Server::connect`](crate::Server::connect)
    /// also runs before any other process's requests, for up to `start_timeout`.
    ///
    /// After another failover meanwhile its requests fail, and it runs again from its start. Any other error
    /// of the hook fails the runtime, as when uncollected tickets leave it no slot.
    pub fn on_failover(&self, hook: impl Fn(&Self) -> Result<()> + Send + Sync + 'static) {
        let link = self
            .server
            .as_deref()
            .filter(|_| !self.mailbox.process.forked());
        if let Some(connection) =
            link.and_then(|link| (link as &dyn Any).downcast_ref::<Connection>())
        {
            let _earlier = connection.hook.lock().replace(Arc::new(hook));
        }
    }
}
