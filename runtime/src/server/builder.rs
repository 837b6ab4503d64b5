//! The builder's ways to serve, to connect, and to run under a server of one's own.

use std::path::Path;
use std::time::Duration;

use super::client::{self, Address};
use super::handle::Server;
use crate::error::{Error, ErrorKind, Result};
use crate::program::Program;
use crate::runtime::{Builder, Runtime};
use crate::settings::{RequestMemory, Residency, Settings};

/// `settings`, unless they ask for memory that processes cannot share.
fn between_processes(mut settings: Settings) -> Result<Settings> {
    if let memory @ (RequestMemory::Device | RequestMemory::WriteCombined) = settings.request_memory
    {
        let message = format!(
            "`request_memory` is {memory:?}, and a server and its clients share only ordinary host memory: leave it out"
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    settings.request_memory = RequestMemory::WriteBack;
    settings.validated()
}

fn for_server(settings: Settings) -> Result<Settings> {
    if settings.residency == Residency::Dedicated {
        let message = "`residency` is `Dedicated`, and a server finds a stuck handler by the lease that it holds up: use `Leased`";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    between_processes(settings)
}

fn start_supervised(builder: Builder, program: Program) -> Result<Runtime> {
    let settings = for_server(builder.settings)?;
    let server = Server::start(settings.clone(), builder.server, &program, None)?;
    client::connect(server.address(), settings, server)
}

/// # Servers
/// These need the feature `server`.
impl Builder {
    /// Whether [`Builder::start`] runs the kernel in a child process, which ends with this one. The
    /// runtime then outlives a fault or a stuck handler, and is limited as any server's client is. The
    /// default is not to.
    pub fn supervised(mut self, supervised: bool) -> Self {
        self.start = match supervised {
            true => start_supervised,
            false => Self::default().start,
        };
        self
    }

    /// Whether a server keeps a second GPU process ready, which takes over in milliseconds where a new one
    /// needs a good part of a second. It takes as much GPU memory as the first. [`Builder::start`] refuses it
    /// without [`supervised`](Self::supervised). The default is not to.
    pub fn standby(mut self, standby: bool) -> Self {
        self.server.standby = standby;
        self
    }

    /// How long a handler may keep its lease from ending before a server ends its process. The default is
    /// ten seconds. With `None`, a handler that never returns also keeps the lanes of clients that have gone.
    pub fn kill_after(mut self, limit: Option<Duration>) -> Self {
        self.server.kill_after = limit;
        self
    }

    /// The longest that a server waits before its next GPU process. From the third failure in a row it
    /// waits for 100 ms, and twice as long each time, until a process lasts ten seconds. The default is
    /// ten seconds.
    pub fn max_backoff(mut self, longest: Duration) -> Self {
        self.server.max_backoff = longest;
        self
    }

    /// The id of a group whose members may connect to a server, besides its own user. The default is `None`.
    pub fn group(mut self, group: Option<u32>) -> Self {
        self.server.group = group;
        self
    }

    /// Whether other processes of a server's user may [replace](Runtime::replace) its program, and so run
    /// any code in it. The default is that only its own process may.
    pub fn allow_replace(mut self, allow: bool) -> Self {
        self.server.allow_replace = allow;
        self
    }

    /// Serves `program` to the processes that connect to `socket`, and returns when it is ready for them.
    /// They share the [`lanes`](Self::lanes), and each can have [`host_pool_bytes`](Self::host_pool_bytes)
    /// of buffers. A socket that a dead server has left is replaced.
    ///
    /// # Errors
    /// Those of [`Builder::start`]; [`ErrorKind::InvalidSetting`] if the path is taken or cannot be made; and
    /// [`ErrorKind::Unsupported`] for pushed requests, write-combined rings and [`Residency::Dedicated`].
    pub fn serve(self, program: Program, socket: impl AsRef<Path>) -> Result<Server> {
        Server::start(
            for_server(self.settings)?,
            self.server,
            &program,
            Some(socket.as_ref()),
        )
    }

    /// In place of [`Builder::start`]: a runtime whose program runs in the server at `socket`. This process
    /// needs no CUDA, and may be a forked child.
    ///
    /// It gets [`lanes`](Self::lanes) of its own, and keeps `wait_policy`, `park_after`, `stuck_after`,
    /// `start_timeout`, and a lower `host_pool_bytes`. The server decides all else.
    ///
    /// # Errors
    /// [`ErrorKind::Unavailable`] if no server is there, or it is draining or backing off;
    /// [`ErrorKind::Denied`] for another user; [`ErrorKind::Handshake`] for another version;
    /// [`ErrorKind::NoLane`] if too few lanes are free; and [`ErrorKind::Timeout`] after `start_timeout`.
    pub fn connect(self, socket: impl AsRef<Path>) -> Result<Runtime> {
        client::connect(
            Address::of(socket.as_ref())?,
            between_processes(self.settings)?,
            (),
        )
    }
}
