//! The supervisor's end of one connection.

use std::time::{Duration, Instant};

use crate::error::Error;
use crate::server::protocol::files::SharedFile;
use crate::server::protocol::messages::{Notice, greeting};
use crate::server::protocol::socket::{Packet, Socket};

/// How long a connection that has not joined may take over each message.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// The descriptors that a peer may leave unread. The kernel limits those of a user as it does open files.
const UNREAD_FILES: usize = 8;

/// What a peer may do besides calling, from the least to the most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Rights {
    /// It is in the server's group.
    Call,
    /// It is the server's user.
    ReplaceWeights,
    /// It is that user, and the server has `allow_replace`.
    ReplaceProgram,
    /// It is the server's own process.
    Owner,
}

pub enum Stage {
    Ungreeted,
    Idle,
    /// It waits for a deploy, which has a time limit of its own.
    Deploying,
    /// It wants that many lanes, which will soon be free.
    Queued(usize),
    Client(Client),
}

/// A peer that has lanes.
pub struct Client {
    pub lanes: Vec<usize>,
    pub replies: SharedFile,
    /// Its memory in each GPU process.
    pub attachments: Vec<Attachment>,
    pub chunks: Vec<Chunk>,
    /// It has been told that it has joined.
    pub joined: bool,
    /// It has heard of a loss, and not yet of the next process.
    pub held: bool,
    /// It is an owner that is running its hook.
    pub restoring: bool,
}

pub struct Attachment {
    pub pid: u32,
    pub requests: SharedFile,
    pub pages: SharedFile,
    /// That process has pinned them.
    pub pinned: bool,
}

pub struct Chunk {
    /// `None` if it could not be pinned.
    pub file: Option<SharedFile>,
    pub len: usize,
    /// The number of the request for it, until that is answered.
    pub asked: Option<u32>,
    /// The processes that have pinned it.
    pub pinned_by: Vec<u32>,
}

pub struct Peer {
    pub id: u64,
    pub socket: Socket,
    pub pid: u32,
    pub rights: Rights,
    pub stage: Stage,
    /// When it is given up, unless it has joined.
    pub deadline: Option<Instant>,
    /// It is to be dropped.
    pub closed: bool,
    /// The descriptors that it was sent since its socket was last found empty.
    sent_files: usize,
}

impl Peer {
    pub fn greet(id: u64, socket: Socket, pid: u32, rights: Rights) -> Self {
        Self {
            closed: socket.send_packet(&greeting()).is_err(),
            id,
            socket,
            pid,
            rights,
            sent_files: 0,
            stage: Stage::Ungreeted,
            deadline: Some(Instant::now() + IDLE_TIMEOUT),
        }
    }

    pub fn become_idle(&mut self) {
        (self.stage, self.deadline) = (Stage::Idle, Some(Instant::now() + IDLE_TIMEOUT));
    }

    pub fn client(&mut self) -> Option<&mut Client> {
        match &mut self.stage {
            Stage::Client(client) => Some(client),
            _ => None,
        }
    }

    pub fn has_joined(&self) -> bool {
        matches!(&self.stage, Stage::Client(client) if client.joined)
    }

    /// At least as many descriptors as it has not read.
    pub fn unread_files(&mut self) -> usize {
        if self.sent_files > 0 && self.socket.is_all_read() {
            self.sent_files = 0;
        }
        self.sent_files
    }

    /// One that leaves too much unread is dropped, so that it holds nobody up.
    pub fn tell(&mut self, notice: &Notice, files: Vec<SharedFile>) {
        let sent = Packet::of(notice, files).ok().filter(|packet| {
            self.unread_files() + packet.files.len() <= UNREAD_FILES
                && self.socket.send_packet(packet).is_ok()
        });
        match sent {
            Some(packet) => self.sent_files += packet.files.len(),
            None => self.closed = true,
        }
    }

    pub fn refuse(&mut self, error: Error) {
        self.tell(&Notice::Refused(error.into()), Vec::new());
        self.closed = true;
    }
}
