//! The GPU processes: starting them, hearing from them, and giving them up.

use std::io;
use std::time::{Duration, Instant};

use tracing::Level;
use tracing::level_filters::LevelFilter;

use super::child::Child;
use super::peer::{Peer, Rights};
use super::state::Supervisor;
use crate::backend::connected;
use crate::error::{Error, ErrorKind, Result};
use crate::program::{Manifest, Operations};
use crate::server::protocol::messages::{Culprit, Notice, Order, Outcome, Report, Start, Terms};
use crate::server::protocol::rings;
use crate::server::protocol::socket::Accept;
use crate::settings::Role;

/// A process that has said nothing for this long has been stopped, or has hung.
const SILENCE: Duration = Duration::from_secs(5);
/// The most reports that are taken from a process before the others get their turn.
const REPORTS: usize = 64;

fn log(pid: u32, level: &str, from_handler: bool, text: &str) {
    macro_rules! at_levels {
        ($($level:ident)*) => {match level.parse() {
            $(
                Ok(Level::$level) if from_handler => tracing::event!(target: "warpmail::handler", Level::$level, "{text}"),
                Ok(Level::$level) => tracing::event!(target: "warpmail::gpu_process", Level::$level, pid, "{text}"),
            )*
            Err(_) => {}
        }};
    }
    at_levels!(ERROR WARN INFO DEBUG TRACE);
}

impl Supervisor {
    fn index_of(&self, pid: u32) -> Option<usize> {
        self.processes
            .live
            .iter()
            .position(|child| child.pid() == pid)
    }

    pub fn hear_process(&mut self, pid: u32) {
        for _ in 0..REPORTS {
            let Some(at) = self.index_of(pid) else { return };
            let child = &mut self.processes.live[at];
            child.flush();
            let Some(packet) = child.socket.receive_packet(Accept::Long).transpose() else {
                return;
            };
            child.heard_at = Instant::now();
            let heard = match packet.and_then(|packet| packet.open(Accept::Long)) {
                Ok((Report::Failed { error, culprit }, _)) => {
                    return self.give_up(at, error.into(), culprit);
                }
                Ok((report, _)) => self.take_report(at, report),
                Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Err(Error::new(
                    ErrorKind::Unavailable,
                    "the GPU process crashed or was killed",
                )),
                Err(cause) => Err(Error::system("read a report of the GPU process", &cause)),
            };
            if let Err(error) = heard {
                return self.give_up(at, error, None);
            }
        }
    }

    /// An error means that the process at that index is of no more use.
    fn take_report(&mut self, at: usize, report: Report) -> Result<()> {
        let pid = self.processes.live[at].pid();
        match report {
            Report::Alive | Report::Failed { .. } => {}
            Report::Log {
                level,
                from_handler,
                text,
            } => crate::sync::contain(|| log(pid, &level, from_handler, &text)),
            Report::Ready {
                terms,
                manifest,
                device,
            } => {
                self.processes.live[at].note_ready();
                if self.terms.is_none() {
                    self.device = device;
                    self.settle(terms, manifest)?;
                }
            }
            Report::Attached { client, outcome } => {
                if let Some(peer) = self.peer(client) {
                    note_attached(peer, pid, at == 0, outcome)?;
                }
            }
            Report::Shared {
                client,
                chunk,
                outcome,
            } => {
                if let Some(peer) = self.peer(client) {
                    note_shared(peer, pid, at == 0, chunk, outcome)?;
                }
            }
            Report::Detached { client } => {
                self.processes.live[at].detaching -= 1;
                self.releasing.retain(|(id, _)| at > 0 || *id != client);
            }
            Report::Deployed(outcome) => match &mut self.processes.live[at].catching_up {
                0 => self.finish_deploy(outcome.map_err(Into::into)),
                behind => {
                    *behind -= 1;
                    outcome?;
                }
            },
        }
        Ok(())
    }

    /// Makes what the first process has found the rule for all.
    fn settle(&mut self, terms: Terms, manifest: String) -> Result<()> {
        self.settings.grid_blocks = terms.grid_blocks;
        self.settings.role = Role::Server {
            request_bytes: Some(terms.request_bytes),
        };
        let code = connected::code(
            &self.settings,
            Manifest::parse(&manifest)?,
            &Operations::default(),
            None,
        )?;
        self.terms = Some((terms, code.launch));
        self.program
            .package
            .declared
            .get_or_insert_with(|| manifest.clone());
        self.program.description.manifest = manifest;
        Ok(())
    }

    /// Kills the process at that index. If it was serving, its clients' requests have failed.
    pub fn give_up(&mut self, at: usize, error: Error, culprit: Option<Culprit>) {
        let mut child = self.processes.live.remove(at);
        _ = child.process.kill();
        let (pid, cause) = (child.pid(), error.to_string());
        self.processes.dying.push(child.process);
        let served = self.processes.serving_since.take_if(|_| at == 0);
        for peer in &mut self.peers {
            let id = peer.id;
            let Some(client) = peer.client() else {
                continue;
            };
            client
                .attachments
                .retain(|attachment| attachment.pid != pid);
            client
                .chunks
                .iter_mut()
                .for_each(|chunk| chunk.pinned_by.retain(|by| *by != pid));
            if served.is_some() && client.joined {
                (client.held, client.restoring) = (true, false);
                let (cause, culprit) = (
                    cause.clone(),
                    culprit.filter(|culprit| culprit.client == id),
                );
                peer.tell(&Notice::Lost { cause, culprit }, Vec::new());
            }
        }
        self.failovers += u64::from(served.is_some());
        if at == 0 {
            // The next process has had each of those clients detached, and attaches none before that.
            self.releasing.clear();
            let message = format!(
                "the GPU process ended during the replacement, so nothing has changed: {cause}"
            );
            self.finish_deploy(Err(Error::new(ErrorKind::Failover, message)));
        }
        let lasted = if at == 0 { served } else { child.ready_at };
        self.note_failure(at == 0, lasted.map(|since| since.elapsed()), error);
    }

    /// Backs off from the failure of the `first` process or of its standby, which `lasted` that long.
    fn note_failure(&mut self, first: bool, lasted: Option<Duration>, error: Error) {
        if let Some(started) = self.started.take() {
            self.draining = Some(Some(Instant::now()));
            _ = started.send(Err(error));
            return;
        }
        let processes = &mut self.processes;
        let backoff = if first {
            &mut processes.backoff
        } else {
            &mut processes.standby_backoff
        };
        let (wait, cause) = (
            backoff.note_failure(lasted, self.options.max_backoff),
            error.to_string(),
        );
        tracing::error!(standby = !first, ?wait, "a GPU process has ended: {cause}");
        self.last_failure = Some(cause.clone());
        if first && !wait.is_zero() {
            processes.backing_off = true;
            self.tell_clients(&Notice::BackingOff { cause });
        }
    }

    fn spawn(&mut self) {
        let start = Start {
            settings: self.settings.clone(),
            package: self.program.package.clone(),
            earlier: self.program.description.earlier.clone(),
            kill_after: self.options.kill_after,
            log_level: LevelFilter::current().to_string(),
        };
        let mut child = match Child::spawn(start, self.program.weights.clone()) {
            Ok(child) => child,
            Err(error) => return self.note_failure(self.processes.live.is_empty(), None, error),
        };
        if let Some((_, launch)) = self.terms {
            let attach =
                |peer| Self::attach(peer, &mut child, |lanes| rings::lengths(&launch, lanes));
            let attached = self.peers.iter_mut().try_for_each(attach);
            child.broken = child.broken.or(attached.err());
        }
        self.processes.live.push(child);
    }

    /// Gives up on broken processes, and has the first that is ready serve.
    pub fn tend_processes(&mut self) {
        for at in (0..self.processes.live.len()).rev() {
            let child = &mut self.processes.live[at];
            let limit = child
                .ready_at
                .map_or(self.settings.start_timeout, |_| Duration::ZERO)
                .saturating_add(SILENCE);
            let silent = (child.heard_at.elapsed() > limit).then(|| {
                Error::new(
                    ErrorKind::Timeout,
                    format!("the GPU process did not answer for {limit:?}"),
                )
            });
            if let Some(error) = child.broken.take().or(silent) {
                self.give_up(at, error, None);
            }
        }
        let (dying, processes) = (!self.processes.dying.is_empty(), &mut self.processes);
        if let Some(child) = processes.live.first_mut()
            && child.ready_at.is_some()
            && child.catching_up == 0
            && processes.serving_since.is_none()
            && processes.backoff.is_over()
        {
            child.send(&Order::Serve, Vec::new());
            tracing::info!(pid = child.pid(), "a GPU process is serving");
            (processes.serving_since, processes.backing_off) = (Some(Instant::now()), false);
            for peer in self
                .peers
                .iter_mut()
                .filter(|peer| peer.rights == Rights::Owner)
            {
                peer.client()
                    .into_iter()
                    .for_each(|client| client.restoring = client.joined);
            }
            self.started.take().map(|started| started.send(Ok(())));
        }
        // An error means that something else in this process has waited for it.
        (self.processes.dying).retain_mut(|process| matches!(process.try_wait(), Ok(None)));
        if dying && self.processes.dying.is_empty() {
            self.tell_clients(&Notice::Gone);
        }
    }

    /// Starts a process if one is missing. That takes a moment, so clients are attended to first.
    pub fn replenish(&mut self) {
        let processes = &self.processes;
        let due = match processes.live.len() {
            0 => processes.backoff.is_over(),
            // It waits for the GPU's memory, and keeps off the GPU while clients catch up.
            1 if processes.serving_since.is_some()
                && processes.dying.is_empty()
                && !self.is_restoring() =>
            {
                self.options.standby && processes.standby_backoff.is_over()
            }
            _ => false,
        };
        if due && self.draining.is_none() {
            self.spawn();
        }
    }
}

fn note_attached(peer: &mut Peer, pid: u32, is_first: bool, outcome: Outcome<()>) -> Result<()> {
    match outcome {
        Err(error) if is_first && !peer.has_joined() => peer.refuse(error.into()),
        Err(_) if peer.closed => {}
        Err(error) => return Err(error.into()),
        Ok(()) => {
            let all = peer
                .client()
                .into_iter()
                .flat_map(|client| &mut client.attachments);
            all.for_each(|attachment| attachment.pinned |= attachment.pid == pid);
        }
    }
    Ok(())
}

fn note_shared(
    peer: &mut Peer,
    pid: u32,
    is_first: bool,
    index: usize,
    outcome: Outcome<()>,
) -> Result<()> {
    let Some(chunk) = peer
        .client()
        .and_then(|client| client.chunks.get_mut(index))
    else {
        return Ok(());
    };
    match (outcome, chunk.asked.filter(|_| is_first)) {
        (Ok(()), _) => chunk.pinned_by.push(pid),
        (Err(_), None) if chunk.file.is_none() => {}
        (Err(error), None) => return Err(error.into()),
        (Err(error), Some(number)) => {
            (chunk.file, chunk.asked) = (None, None);
            peer.tell(
                &Notice::Shared {
                    number,
                    chunk: Err(error),
                },
                Vec::new(),
            );
        }
    }
    Ok(())
}
