//! Connections: admitting them, answering them, and giving them lanes and memory.

use std::time::Instant;
use std::{io, mem};

use rustix::process::geteuid;
use warpmail_device::wire::CHUNKS;

use super::child::Child;
use super::peer::{Attachment, Chunk, Client, Peer, Rights, Stage};
use super::state::{Deploy, Supervisor};
use crate::error::{Error, ErrorKind, Result};
use crate::server::protocol::credentials::{Credentials, has_ended};
use crate::server::protocol::files::{self, SharedFile};
use crate::server::protocol::messages::{Notice, Order, Request, check_greeting};
use crate::server::protocol::package::Package;
use crate::server::protocol::rings;
use crate::server::protocol::socket::{Accept, Packet, Socket};
use crate::sync::{deadline, passed};

/// The connections that have no lanes. One more takes the place of the oldest that waits for nothing.
const VISITORS: usize = 64;
/// With this many in [`Supervisor::deaf`] no connection is taken, so that failovers can still send files.
const DEAF: usize = 32;

fn denied(message: String) -> Error {
    Error::new(ErrorKind::Denied, message)
}

impl Supervisor {
    /// Takes a connection to the listener.
    pub fn admit(&mut self, socket: Socket) {
        let Ok(Credentials { pid, user, groups }) = Credentials::of(&socket) else {
            return;
        };
        let own = geteuid().as_raw();
        let rights = match self.options.allow_replace {
            _ if user != own => Rights::Call,
            false => Rights::ReplaceWeights,
            true => Rights::ReplaceProgram,
        };
        if self.deaf.len() >= DEAF {
            let message = format!(
                "{DEAF} connections that the server has dropped are still open and unread, which is the limit: close them"
            );
            return Peer::greet(0, socket, pid, rights)
                .refuse(Error::new(ErrorKind::Unavailable, message));
        }
        if user == own
            || self
                .options
                .group
                .is_some_and(|group| groups.contains(&group))
        {
            return self.add_peer(socket, pid, rights);
        }
        tracing::warn!(pid, user, "refused a client of another user");
        Peer::greet(0, socket, pid, rights).refuse(denied(format!(
            "the server belongs to user {own}, and this process to {user}: run as that user, or give the server a `group` that you are in"
        )));
    }

    pub fn add_peer(&mut self, socket: Socket, pid: u32, rights: Rights) {
        let is_visitor = |peer: &&mut Peer| !matches!(peer.stage, Stage::Client(_));
        let mut visitors = Vec::from_iter(self.peers.iter_mut().filter(is_visitor));
        if visitors.len() >= VISITORS {
            visitors.sort_by_key(|peer| {
                (
                    peer.rights == Rights::Owner,
                    !matches!(peer.stage, Stage::Ungreeted | Stage::Idle),
                )
            });
            let message = format!(
                "the server has {VISITORS} connections that are not clients yet, which is the limit: try again"
            );
            visitors[0].refuse(Error::new(ErrorKind::Unavailable, message));
        }
        self.next_peer += 1;
        self.peers
            .push(Peer::greet(self.next_peer, socket, pid, rights));
    }

    /// Takes one message of the peer at that index, so that none can keep the supervisor to itself.
    pub fn hear_peer(&mut self, at: usize) {
        let peer = &mut self.peers[at];
        let accept = match (&peer.stage, peer.rights) {
            (Stage::Idle, Rights::ReplaceProgram | Rights::Owner) => Accept::Long,
            (Stage::Idle, Rights::ReplaceWeights) => Accept::Files,
            _ => Accept::Bytes,
        };
        let result = match peer.socket.receive_packet(accept) {
            Ok(None) => return,
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                return peer.closed = true;
            }
            Err(cause) => Err(malformed(&cause)),
            Ok(Some(packet)) => self.answer(at, packet, accept),
        };
        if let Err(error) = result {
            tracing::debug!(pid = self.peers[at].pid, %error, "refused a request");
            self.peers[at].refuse(error);
        }
    }

    fn answer(&mut self, at: usize, packet: Packet, accept: Accept) -> Result<()> {
        let peer = &mut self.peers[at];
        if let Stage::Ungreeted = peer.stage {
            return check_greeting(&packet, "client").map(|()| peer.become_idle());
        }
        let (request, files) = packet.open(accept).map_err(|cause| match cause.kind() {
            // Only a program is that long.
            io::ErrorKind::FileTooLarge => may_not_replace(),
            _ => malformed(&cause),
        })?;
        match (&mut peer.stage, request) {
            (Stage::Idle, Request::Status) => {
                let status = Notice::Status(self.status());
                self.peers[at].tell(&status, Vec::new());
            }
            (Stage::Idle, Request::Describe) => {
                peer.tell(
                    &Notice::Program(self.program.description.clone()),
                    Vec::new(),
                );
                // The peer now packs its weights, which can take long.
                peer.deadline = deadline(self.settings.start_timeout);
            }
            (Stage::Idle, Request::Join { lanes }) => {
                (peer.stage, peer.deadline) = (
                    Stage::Queued(lanes as usize),
                    deadline(self.settings.start_timeout),
                );
            }
            (Stage::Idle, Request::Replace { .. }) if peer.rights < Rights::ReplaceProgram => {
                return Err(may_not_replace());
            }
            (Stage::Idle, Request::Weights { .. }) if peer.rights < Rights::ReplaceWeights => {
                return Err(denied(
                    "only the server's own user may replace its weights".to_owned(),
                ));
            }
            (
                Stage::Idle,
                Request::Replace {
                    package,
                    reset,
                    timeout,
                },
            ) => {
                self.queue_deploy(at, files, Some((package, reset)), 0, deadline(timeout))?;
            }
            (Stage::Idle, Request::Weights { program, timeout }) => {
                self.queue_deploy(at, files, None, program, deadline(timeout))?;
            }
            (Stage::Client(_), Request::Wake) => {
                _ = self.processes.serving().map(|child| child.wake())
            }
            (Stage::Client(client), Request::Restored { failovers }) => {
                client.restoring &= failovers != self.failovers
            }
            (Stage::Client(client), Request::Share { number, len }) if client.joined => {
                if let Err(error) = self.share(at, number, len as usize) {
                    let chunk = Err(error.into());
                    self.peers[at].tell(&Notice::Shared { number, chunk }, Vec::new());
                }
            }
            _ => return Err(malformed(&"it came out of turn")),
        }
        Ok(())
    }

    fn queue_deploy(
        &mut self,
        at: usize,
        mut files: Vec<SharedFile>,
        program: Option<(Package, bool)>,
        packed_for: u64,
        deadline: Option<Instant>,
    ) -> Result<()> {
        self.check_open()?;
        let (peer, weights) = (&mut self.peers[at], files.pop());
        (weights.as_ref().map(files::constant_len).transpose())
            .map_err(|cause| malformed(&cause))?;
        (peer.stage, peer.deadline) = (Stage::Deploying, None);
        let peer = peer.id;
        self.deploys.push_back(Deploy {
            peer,
            program,
            packed_for,
            weights,
            deadline,
        });
        Ok(())
    }

    fn share(&mut self, at: usize, number: u32, len: usize) -> Result<()> {
        self.check_open()?;
        let (id, limit) = (self.peers[at].id, self.settings.host_pool_bytes);
        let Some(client) = self.peers[at].client() else {
            return Ok(());
        };
        let held: usize = client
            .chunks
            .iter()
            .filter(|chunk| chunk.file.is_some())
            .map(|chunk| chunk.len)
            .sum();
        if client.chunks.len() == CHUNKS || !(1..=limit - held).contains(&len) {
            let message = format!(
                "{len} more bytes of buffers do not fit: the client has {held} in {} pieces, and the server allows {CHUNKS} pieces and a `host_pool_bytes` of {limit}: reuse buffers, or raise that",
                client.chunks.len()
            );
            return Err(Error::new(ErrorKind::PoolFull, message));
        }
        let (file, chunk) = (files::zeroed(len)?, client.chunks.len());
        for child in &mut self.processes.live {
            child.send(
                &Order::Share {
                    client: id,
                    chunk,
                    len,
                },
                vec![file.clone()],
            );
        }
        client.chunks.push(Chunk {
            file: Some(file),
            len,
            asked: Some(number),
            pinned_by: Vec::new(),
        });
        Ok(())
    }

    /// Gives `child` rings of its own for `peer`, and all that they share with the other processes.
    pub fn attach(
        peer: &mut Peer,
        child: &mut Child,
        lengths: impl Fn(usize) -> [usize; 3],
    ) -> Result<()> {
        let id = peer.id;
        let Some(client) = peer.client() else {
            return Ok(());
        };
        let [requests, _, pages] = lengths(client.lanes.len());
        let (requests, pages, lanes) = (
            files::zeroed(requests)?,
            files::zeroed(pages)?,
            client.lanes.clone(),
        );
        let rings = vec![requests.clone(), client.replies.clone(), pages.clone()];
        child.send(&Order::Attach { client: id, lanes }, rings);
        for (chunk, Chunk { file, len, .. }) in client.chunks.iter().enumerate() {
            let order = Order::Share {
                client: id,
                chunk,
                len: *len,
            };
            file.iter()
                .for_each(|file| child.send(&order, vec![file.clone()]));
        }
        client.attachments.push(Attachment {
            pid: child.pid(),
            requests,
            pages,
            pinned: false,
        });
        Ok(())
    }

    /// Gives the peer at that index `wanted` lanes, once they are free.
    fn seat(&mut self, at: usize, wanted: usize) -> Result<()> {
        self.check_open()?;
        let Some((_, launch)) = self.terms else {
            return Ok(());
        };
        let limit = self.settings.lanes;
        let mut free = Vec::from_iter(0..limit);
        for client in self.peers.iter_mut().filter_map(Peer::client) {
            free.retain(|lane| !client.lanes.contains(lane));
        }
        if !(1..=free.len()).contains(&wanted) {
            let message = format!(
                "the client asks for {wanted} of the server's lanes, and {} are free: raise the server's `lanes`, which is {limit}, or ask for fewer",
                free.len()
            );
            return Err(Error::new(ErrorKind::NoLane, message));
        }
        free.retain(|lane| !self.releasing.iter().any(|(_, lanes)| lanes.contains(lane)));
        // A standby that is starting would otherwise collect the memory of one client after another.
        let lagging = (self.processes.live.iter()).any(|child| child.detaching > limit);
        let Some(lanes) = free.get(..wanted).filter(|_| !lagging) else {
            return Ok(());
        };
        let (peer, lengths) = (&mut self.peers[at], |lanes| rings::lengths(&launch, lanes));
        peer.stage = Stage::Client(Client {
            lanes: lanes.into(),
            replies: files::zeroed(lengths(wanted)[1])?,
            attachments: Vec::new(),
            chunks: Vec::new(),
            joined: false,
            held: false,
            restoring: false,
        });
        (self.processes.live.iter_mut()).try_for_each(|child| Self::attach(peer, child, lengths))
    }

    /// Tells the peer at that index whatever the serving process has made ready for it.
    fn update(&mut self, at: usize) {
        let (waits, failovers) = (self.is_restoring(), self.failovers);
        let (Some(pid), Some((terms, _))) = (
            self.processes.serving().map(|child| child.pid()),
            self.terms,
        ) else {
            return;
        };
        let peer = &mut self.peers[at];
        let (is_owner, mut notices) = (peer.rights == Rights::Owner, Vec::new());
        let Some(client) = peer.client() else { return };
        if let Some(own) = client
            .attachments
            .iter()
            .find(|attachment| attachment.pid == pid)
        {
            let (requests, pages) = (own.requests.clone(), own.pages.clone());
            if client.held && (is_owner || !waits) {
                client.held = false;
                notices.push((Notice::Resume { failovers }, vec![requests, pages]));
            } else if !client.joined && own.pinned && (is_owner || !waits) {
                client.joined = true;
                tracing::info!(lanes = ?client.lanes, "a client has joined");
                let joined = Notice::Joined(terms, self.program.description.clone());
                notices.push((joined, vec![requests, client.replies.clone(), pages]));
            }
        }
        for (index, chunk) in (0..)
            .zip(&mut client.chunks)
            .filter(|(_, chunk)| chunk.pinned_by.contains(&pid))
        {
            if let Some(number) = chunk.asked.take() {
                notices.push((
                    Notice::Shared {
                        number,
                        chunk: Ok(index),
                    },
                    Vec::from_iter(chunk.file.clone()),
                ));
            }
        }
        notices
            .into_iter()
            .for_each(|(notice, files)| peer.tell(&notice, files));
    }

    /// Drops the peers that have gone or taken too long, and moves the others on.
    pub fn tend_peers(&mut self, look_for_processes: bool) {
        for peer in &mut self.peers {
            peer.closed |= look_for_processes && has_ended(peer.pid);
            if !peer.closed && !peer.has_joined() && passed(peer.deadline) {
                let message = "the server gave up on the connection, which sent nothing or found no lane ready within its `start_timeout`";
                peer.refuse(Error::new(ErrorKind::Timeout, message));
            }
        }
        self.drop_closed();
        for at in 0..self.peers.len() {
            if let Stage::Queued(wanted) = self.peers[at].stage
                && let Err(error) = self.seat(at, wanted)
            {
                self.peers[at].refuse(error);
            }
            self.update(at);
        }
        self.drop_closed();
    }

    fn drop_closed(&mut self) {
        for mut peer in self.peers.extract_if(.., |peer| peer.closed) {
            peer.socket.hang_up();
            let (id, pid) = (peer.id, peer.pid);
            if let Some(lanes) = peer.client().map(|client| mem::take(&mut client.lanes)) {
                tracing::info!(pid, ?lanes, "a client has gone");
                let live = &mut self.processes.live;
                for child in &mut *live {
                    child.send(&Order::Detach { client: id }, Vec::new());
                    child.detaching += 1;
                }
                self.releasing
                    .extend((!live.is_empty()).then_some((id, lanes)));
            }
            peer.stage = Stage::Idle;
            self.deaf.push(peer);
        }
        self.deaf.retain_mut(|peer| peer.unread_files() > 0);
    }
}

fn malformed(cause: &dyn std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Handshake,
        format!("the server cannot read a message of this client: {cause}"),
    )
}

fn may_not_replace() -> Error {
    denied("only the server's own process may replace its program: start it with `allow_replace` to let its user's other processes".to_owned())
}
