//! The messages. Those between a client and its server, and the rings' format, are what [`VERSION`] names.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::package::{Package, WeightsForm};
use super::socket::Packet;
use super::status::ServerStatus;
use crate::error::{Error, ErrorKind, Result};
use crate::program::{Manifest, Operations};
use crate::settings::{Backend, Settings, Wire};

pub const VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"warpmail";

/// Each end's first packet, which every version begins in the same way. Released ends ignore any further
/// bytes, so a later release offers more in those, and keeps this version.
pub fn greeting() -> Packet {
    let bytes = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    let files = Vec::new();
    Packet { bytes, files }
}

/// Checks the first packet of the `other` end.
pub fn check_greeting(packet: &Packet, other: &str) -> Result<()> {
    let version = (packet.bytes.strip_prefix(MAGIC)).and_then(|rest| rest.first_chunk().copied());
    let message = match version.map(u32::from_le_bytes) {
        Some(VERSION) => return Ok(()),
        Some(version) => format!(
            "the {other} speaks version {version} of warpmail's handshake, and this end speaks {VERSION}: build both with one release of warpmail"
        ),
        None => format!("the other end of the socket is no warpmail {other}: check the path"),
    };
    Err(Error::new(ErrorKind::Handshake, message))
}

/// An [`Error`] on its way to another process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SentError(ErrorKind, String, Option<u32>);

impl From<Error> for SentError {
    fn from(error: Error) -> Self {
        Self(error.kind(), error.to_string(), error.driver_code())
    }
}

impl From<SentError> for Error {
    fn from(SentError(kind, message, code): SentError) -> Self {
        (code.into_iter()).fold(Self::new(kind, message), Self::with_code)
    }
}

pub type Outcome<T> = Result<T, SentError>;

/// From a client.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Status,
    Describe,
    /// Makes the connection a client with that many lanes.
    Join {
        lanes: u32,
    },
    /// Asks for a chunk for buffers.
    Share {
        number: u32,
        len: u64,
    },
    /// The client has stopped being parked, or is stopping.
    Wake,
    /// It has run its hook for that [`Notice::Resume`].
    Restored {
        failovers: u64,
    },
    /// The weights' file comes with it, if there are any.
    Replace {
        package: Package,
        reset: bool,
        timeout: Duration,
    },
    /// Packed weights come with it, for the program of that [`Description::number`].
    Weights {
        program: u64,
        timeout: Duration,
    },
}

/// To a client.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    Refused(SentError),
    Status(ServerStatus),
    /// The answer to `Describe`, `Replace` and `Weights`, and news for those that have joined.
    Program(Description),
    /// The three files of [`rings`](super::rings) come with it.
    Joined(Terms, Description),
    /// The index of the chunk, whose file comes with it.
    Shared {
        number: u32,
        chunk: Outcome<u32>,
    },
    /// The GPU process has been given up.
    Lost {
        cause: String,
        culprit: Option<Culprit>,
    },
    /// No process that has been given up is left.
    Gone,
    BackingOff {
        cause: String,
    },
    /// The next process serves the request rings and the pages that come with it.
    Resume {
        failovers: u64,
    },
    /// The server is draining.
    Closing,
    /// It has stopped, and its GPU processes are gone.
    Ended,
}

/// The request whose handler did not return.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Culprit {
    pub client: u64,
    /// Among that client's lanes.
    pub lane: u32,
    pub seq: u32,
}

/// A server's program, as its clients need it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Description {
    /// How many programs the server had before it.
    pub number: u64,
    /// The manifests of those that brought new operations.
    pub earlier: Vec<String>,
    pub manifest: String,
}

/// The operations of those `manifests`.
pub fn operations(manifests: &[String]) -> Result<Operations> {
    (manifests.iter()).try_fold(Operations::default(), |all, text| {
        Ok(all.with(&Manifest::parse(text)?))
    })
}

/// The settings that a server imposes on its clients.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Terms {
    pub backend: Backend,
    pub device: usize,
    pub grid_blocks: usize,
    pub cluster: bool,
    pub slots: usize,
    pub max_message_bytes: usize,
    pub request_bytes: u32,
    pub wire: Wire,
    pub host_pool_bytes: usize,
}

/// From the supervisor to a GPU process, which is always the same executable.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The file of its [`life`](super::life) comes with it, and then that of any weights.
    Start(Box<Start>),
    /// The client's [`rings`](super::rings) come with it.
    Attach {
        client: u64,
        lanes: Vec<usize>,
    },
    Share {
        client: u64,
        chunk: usize,
        len: usize,
    },
    Detach {
        client: u64,
    },
    /// Until this it is a standby, and launches nothing for clients.
    Serve,
    Wake,
    Replace {
        package: Package,
        reset: bool,
        timeout: Duration,
    },
    Weights {
        form: WeightsForm,
        timeout: Duration,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub settings: Settings,
    pub package: Package,
    pub earlier: Vec<String>,
    pub kill_after: Option<Duration>,
    /// The most verbose level that the supervisor's process logs.
    pub log_level: String,
}

/// From a GPU process.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Ready {
        terms: Terms,
        manifest: String,
        device: Option<String>,
    },
    Attached {
        client: u64,
        outcome: Outcome<()>,
    },
    Shared {
        client: u64,
        chunk: usize,
        outcome: Outcome<()>,
    },
    Detached {
        client: u64,
    },
    /// With the manifest that it now has.
    Deployed(Outcome<String>),
    /// Its last.
    Failed {
        error: SentError,
        culprit: Option<Culprit>,
    },
    Log {
        level: String,
        from_handler: bool,
        text: String,
    },
    Alive,
}
