//! The supervisor's loop, from the first GPU process to the last.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam::channel::bounded;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::listener::Listener;
use super::peer::Rights;
use super::state::{Deployed, Supervisor};
use crate::error::{Error, ErrorKind, Result};
use crate::program::Program;
use crate::server::protocol::messages::Notice;
use crate::server::protocol::package::Package;
use crate::server::protocol::socket::{Accept, Socket};
use crate::settings::{ServerSettings, Settings};
use crate::sync::{deadline, passed, poll_until, spawn};

/// The longest sleep while something is awaited that no socket announces, and otherwise.
const TICKS: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(100));
/// With this long between two turns the process was stopped, and its GPU processes may have been.
const ABSENCE: Duration = Duration::from_secs(2);
/// Ample for a killed process to give its GPU back.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// From the rest of the supervisor's own process.
#[derive(Serialize, Deserialize)]
pub enum Control {
    /// A socket comes with it, whose other end is an owner's.
    Connect,
    /// Drain for at most this long.
    Stop(Duration),
}

/// Returns once a GPU process serves, with the socket for [`Control`]. The thread tells whether its
/// clients had all gone when it stopped.
pub fn start(
    settings: Settings,
    options: ServerSettings,
    program: &Program,
    listener: Option<Listener>,
) -> Result<(Socket, JoinHandle<bool>)> {
    let ((package, weights), (control, theirs)) = (Package::of(program)?, Socket::pair()?);
    let ((started, outcome), description) = (bounded(1), Default::default());
    let supervisor = Supervisor {
        settings,
        options,
        listener,
        started: Some(started),
        terms: None,
        device: None,
        program: Deployed {
            package,
            weights,
            description,
        },
        deploys: Default::default(),
        deploying: false,
        peers: Vec::new(),
        next_peer: 0,
        deaf: Vec::new(),
        releasing: Vec::new(),
        processes: Default::default(),
        failovers: 0,
        last_failure: None,
        draining: None,
    };
    let thread = spawn("supervisor", move || supervisor.run(&theirs))?;
    // The supervisor gives up on a process that does not start.
    let panicked = |_| Error::new(ErrorKind::Unavailable, "the server's supervisor panicked");
    match outcome.recv().map_err(panicked).flatten() {
        Ok(()) => Ok((control, thread)),
        Err(error) => {
            _ = thread.join();
            Err(error)
        }
    }
}

/// Who has something to say.
#[derive(Clone, Copy)]
enum Source {
    Process(u32),
    Peer(usize),
    Control,
    Listener,
}

impl Supervisor {
    fn run(mut self, control: &Socket) -> bool {
        let (mut turned_at, mut looked_at, mut accepts) = (Instant::now(), Instant::now(), true);
        loop {
            let now = Instant::now();
            if now - std::mem::replace(&mut turned_at, now) > ABSENCE {
                self.processes
                    .live
                    .iter_mut()
                    .for_each(|child| child.heard_at = now);
            }
            let looks = now - looked_at >= TICKS.1;
            if looks {
                (looked_at, accepts) = (now, true);
            }
            self.tend_processes();
            self.tend_peers(looks);
            self.tend_deploys();
            self.replenish();
            let drained = !self.peers.iter().any(|peer| peer.has_joined());
            if self
                .draining
                .is_some_and(|deadline| drained || passed(deadline))
            {
                self.end();
                return drained;
            }
            for source in self.wait(control, accepts) {
                match source {
                    Source::Process(pid) => self.hear_process(pid),
                    Source::Peer(at) => self.hear_peer(at),
                    Source::Control => self.hear_control(control),
                    Source::Listener => accepts = self.accept(),
                }
            }
        }
    }

    fn wait(&self, control: &Socket, accepts: bool) -> Vec<Source> {
        let processes = self.processes.live.iter().map(|child| {
            let room = if child.has_unsent() {
                PollFlags::OUT
            } else {
                PollFlags::empty()
            };
            (
                Source::Process(child.pid()),
                PollFd::new(&*child.socket, PollFlags::IN | room),
            )
        });
        let peers =
            (self.peers.iter().enumerate()).map(|(at, peer)| (Source::Peer(at), &peer.socket));
        let listener = self.listener.iter().filter(|_| accepts);
        let others = peers
            .chain(
                self.draining
                    .is_none()
                    .then_some((Source::Control, control)),
            )
            .chain(listener.map(|listener| (Source::Listener, &listener.socket)))
            .map(|(source, socket)| (source, PollFd::new(socket, PollFlags::IN)));
        let (sources, mut polled): (Vec<_>, Vec<_>) = processes.chain(others).unzip();
        let settled = self.processes.serving_since.is_some()
            && self.processes.dying.is_empty()
            && self.draining.is_none();
        let tick = if settled { TICKS.1 } else { TICKS.0 };
        match poll(&mut polled, Timespec::try_from(tick).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => thread::sleep(tick),
        }
        let ready = sources
            .into_iter()
            .zip(polled)
            .filter(|(_, polled)| !polled.revents().is_empty());
        ready.map(|(source, _)| source).collect()
    }

    /// Tells whether to try again at once. Without a free descriptor that would only spin.
    fn accept(&mut self) -> bool {
        let accepted = (self.listener.as_ref())
            .map(|listener| rustix::net::accept_with(&listener.socket, Socket::FLAGS));
        match accepted {
            Some(Ok(socket)) => self.admit(Socket(socket)),
            None | Some(Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED)) => {}
            Some(Err(error)) => {
                tracing::warn!(%error, "could not take a connection");
                return false;
            }
        }
        true
    }

    fn hear_control(&mut self, control: &Socket) {
        let Some(packet) = control.receive_packet(Accept::Files).transpose() else {
            return;
        };
        let timeout = match packet.and_then(|packet| packet.open(Accept::Files)) {
            Ok((Control::Connect, files)) => {
                for socket in files.into_iter().filter_map(Arc::into_inner) {
                    self.add_peer(Socket(socket), std::process::id(), Rights::Owner);
                }
                return;
            }
            Ok((Control::Stop(timeout), _)) => timeout,
            Err(_) => Duration::ZERO,
        };
        tracing::info!(?timeout, "the server is draining");
        (self.draining, self.listener) = (Some(deadline(timeout)), None);
        self.tell_clients(&Notice::Closing);
        for peer in &mut self.peers {
            if peer.client().is_some_and(|client| !client.joined) {
                peer.refuse(Error::new(
                    ErrorKind::Unavailable,
                    "the server is shutting down",
                ));
            }
        }
    }

    fn end(&mut self) {
        let processes = &mut self.processes;
        processes
            .dying
            .extend(processes.live.drain(..).map(|child| child.process));
        processes
            .dying
            .iter_mut()
            .for_each(|process| _ = process.kill());
        let gone = poll_until(deadline(EXIT_TIMEOUT), || {
            (processes.dying.iter_mut()).all(|process| !matches!(process.try_wait(), Ok(None)))
        });
        if gone {
            self.tell_clients(&Notice::Ended);
        }
        self.peers.iter().for_each(|peer| peer.socket.hang_up());
        tracing::info!("the server has stopped");
    }
}
