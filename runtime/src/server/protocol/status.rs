//! What a server says about itself.

use serde::{Deserialize, Serialize};

use crate::mailbox::Health;

/// A snapshot of a server, from [`Server::status`](crate::Server::status) or [`ServerStatus::query`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerStatus {
    pub(crate) health: Health,
    pub(crate) program: String,
    pub(crate) device: Option<String>,
    pub(crate) lanes: usize,
    pub(crate) clients: Vec<ClientStatus>,
    pub(crate) gpu_pid: Option<u32>,
    pub(crate) standby_pid: Option<u32>,
    pub(crate) failovers: u64,
    pub(crate) last_failure: Option<String>,
}

/// One client of a server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientStatus {
    pub(crate) pid: u32,
    pub(crate) lanes: usize,
}

impl ServerStatus {
    /// [`Health::Serving`], [`Health::FailingOver`], [`Health::BackingOff`], or [`Health::Stopped`] while
    /// it drains.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// The name of its program, for people: a file, or the path of a Rust type, which can change.
    pub fn program(&self) -> &str {
        &self.program
    }

    /// The name of its GPU, or `None` on the CPU backend.
    pub fn device(&self) -> Option<&str> {
        self.device.as_deref()
    }

    /// The lanes that its clients can have in all.
    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// Those that are connected.
    pub fn clients(&self) -> &[ClientStatus] {
        &self.clients
    }

    /// The process that runs the kernel, if one is serving.
    pub fn gpu_pid(&self) -> Option<u32> {
        self.gpu_pid
    }

    /// The standby's process, if one is ready.
    pub fn standby_pid(&self) -> Option<u32> {
        self.standby_pid
    }

    /// How often a GPU process has ended while it was serving.
    pub fn failovers(&self) -> u64 {
        self.failovers
    }

    /// How the last GPU process to fail did so.
    pub fn last_failure(&self) -> Option<&str> {
        self.last_failure.as_deref()
    }
}

impl ClientStatus {
    /// Its process, or 0 if that is outside the server's namespace.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The lanes that it has.
    pub fn lanes(&self) -> usize {
        self.lanes
    }
}
