//! All that the supervisor knows.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crossbeam::channel::Sender;
use warpmail_device::wire::Launch;

use super::backoff::Backoff;
use super::child::Child;
use super::listener::Listener;
use super::peer::{Peer, Stage};
use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::Health;
use crate::server::protocol::files::SharedFile;
use crate::server::protocol::messages::{Description, Notice, Terms};
use crate::server::protocol::package::Package;
use crate::server::protocol::status::{ClientStatus, ServerStatus};
use crate::settings::{ServerSettings, Settings};

pub struct Supervisor {
    /// Those of the GPU processes.
    pub settings: Settings,
    pub options: ServerSettings,
    pub listener: Option<Listener>,
    /// Where the outcome of the start goes, until there is one.
    pub started: Option<Sender<Result<()>>>,
    /// What the first GPU process has settled, and the shape of the rings.
    pub terms: Option<(Terms, Launch)>,
    pub device: Option<String>,
    pub program: Deployed,
    /// The first is under way if `deploying`.
    pub deploys: VecDeque<Deploy>,
    pub deploying: bool,
    pub peers: Vec<Peer>,
    pub next_peer: u64,
    /// Those that have been dropped, and keep their sockets open with descriptors unread.
    pub deaf: Vec<Peer>,
    /// The clients that have gone, with the lanes that the first process has yet to let go of.
    pub releasing: Vec<(u64, Vec<usize>)>,
    pub processes: Processes,
    pub failovers: u64,
    pub last_failure: Option<String>,
    /// When a shutdown gives up on its clients.
    pub draining: Option<Option<Instant>>,
}

/// What the next GPU process starts with.
pub struct Deployed {
    pub package: Package,
    pub weights: Option<SharedFile>,
    pub description: Description,
}

pub struct Deploy {
    pub peer: u64,
    /// `None` for weights alone.
    pub program: Option<(Package, bool)>,
    /// The program that weights alone were packed for.
    pub packed_for: u64,
    pub weights: Option<SharedFile>,
    pub deadline: Option<Instant>,
}

#[derive(Default)]
pub struct Processes {
    /// The one that serves or is about to, and then its standby.
    pub live: Vec<Child>,
    /// Since when the first has been serving.
    pub serving_since: Option<Instant>,
    /// Those that have been killed, and are not gone yet.
    pub dying: Vec<std::process::Child>,
    pub backoff: Backoff,
    pub standby_backoff: Backoff,
    /// Clients have been told that the server is backing off.
    pub backing_off: bool,
}

impl Processes {
    pub fn serving(&mut self) -> Option<&mut Child> {
        self.live
            .first_mut()
            .filter(|_| self.serving_since.is_some())
    }
}

impl Supervisor {
    pub fn peer(&mut self, id: u64) -> Option<&mut Peer> {
        self.peers.iter_mut().find(|peer| peer.id == id)
    }

    pub fn tell_clients(&mut self, notice: &Notice) {
        let clients = self.peers.iter_mut().filter(|peer| peer.has_joined());
        clients.for_each(|peer| peer.tell(notice, Vec::new()));
    }

    /// Whether other clients must wait for the hook of the server's own process.
    pub fn is_restoring(&self) -> bool {
        let in_time = |since: Instant| since.elapsed() < self.settings.start_timeout;
        self.processes.serving_since.is_some_and(in_time)
            && (self.peers.iter())
                .any(|peer| matches!(&peer.stage, Stage::Client(client) if client.restoring))
    }

    /// Why nothing new is taken on, if it is not.
    pub fn check_open(&self) -> Result<()> {
        let message = match (&self.draining, &self.last_failure) {
            (Some(_), _) => "the server is shutting down".to_owned(),
            (None, Some(cause)) if self.processes.backing_off => {
                return Err(Error::backing_off(cause));
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    pub fn status(&self) -> ServerStatus {
        let (processes, cause) = (&self.processes, self.last_failure.clone());
        let serving = processes.serving_since.is_some();
        let client = |peer: &Peer| match &peer.stage {
            Stage::Client(client) if client.joined => Some(ClientStatus {
                pid: peer.pid,
                lanes: client.lanes.len(),
            }),
            _ => None,
        };
        let standby = processes
            .live
            .get(1)
            .filter(|child| child.ready_at.is_some() && child.catching_up == 0);
        ServerStatus {
            health: match cause.clone() {
                _ if self.draining.is_some() => Health::Stopped,
                Some(cause) if processes.backing_off => Health::BackingOff { cause },
                _ if !serving || self.is_restoring() => Health::FailingOver,
                _ => Health::Serving,
            },
            program: self.program.package.name.clone(),
            device: self.device.clone(),
            lanes: self.settings.lanes,
            clients: self.peers.iter().filter_map(client).collect(),
            gpu_pid: processes.live.first().filter(|_| serving).map(Child::pid),
            standby_pid: standby.map(Child::pid),
            failovers: self.failovers,
            last_failure: cause,
        }
    }
}

/// What is left until `deadline`.
pub fn time_left(deadline: Option<Instant>) -> Duration {
    crate::sync::Allowance::until(deadline, Duration::ZERO).left()
}
