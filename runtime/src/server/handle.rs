//! A server, as its own process has it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use warpmail_device::nn::Layers;

use super::client::{self, Address};
use super::protocol::socket::Socket;
use super::protocol::status::ServerStatus;
use super::supervisor::{self, Control, Listener};
use crate::error::{Error, ErrorKind, Result};
use crate::program::{Program, Weights};
use crate::runtime::Runtime;
use crate::settings::{Role, ServerSettings, Settings};
use crate::sync::{Mutex, Process, deadline};

/// How long `Drop` lets clients finish.
const DROP_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the grid stays once every client has parked or gone.
const LINGER: Duration = Duration::from_millis(10);

/// Serves one program to other processes, from [`Builder::serve`](crate::Builder::serve).
///
/// Its GPU processes are children of this one, which itself needs no CUDA. Dropping it is a
/// [`Server::shutdown`] of one second.
///
/// ```
/// use std::time::Duration;
/// use warpmail::{Backend, Program, Runtime, builtin::Mix};
///
/// let socket = std::env::temp_dir().join(format!("mix-{}.sock", std::process::id()));
/// let builder = Runtime::builder().backend(Backend::Cpu).lanes(4);
/// let server = builder.serve(Program::builtin(), &socket)?;
///
/// // In any process:
/// let runtime = Runtime::builder().connect(&socket)?;
/// assert_eq!(runtime.client::<Mix>()?.call(&7)?, Mix::of(7));
///
/// assert_eq!(server.status()?.clients().len(), 1);
/// server.shutdown(Duration::from_secs(10))?;
/// # Ok::<(), warpmail::Error>(())
/// ```
pub struct Server {
    control: Arc<Socket>,
    supervisor: Mutex<Option<JoinHandle<bool>>>,
    /// What its own clients get.
    settings: Settings,
    process: Process,
}

impl Server {
    pub(super) fn start(
        settings: Settings,
        options: ServerSettings,
        program: &Program,
        socket: Option<&Path>,
    ) -> Result<Self> {
        let listener = socket
            .map(|path| Listener::bind(path, options.group))
            .transpose()?;
        let theirs = Settings {
            role: Role::Server {
                request_bytes: None,
            },
            park_after: Some(LINGER),
            first_seq: 0,
            ..settings.clone()
        };
        let (control, supervisor) = supervisor::start(theirs, options, program, listener)?;
        Ok(Self {
            control: Arc::new(control),
            supervisor: Mutex::new(Some(supervisor)),
            settings,
            process: Process::current(),
        })
    }

    pub(super) fn address(&self) -> Address {
        Address::Own(self.control.clone(), self.process)
    }

    /// A client in this process, which takes one lane. It may replace the program, and its
    /// [hook](Runtime::on_failover) runs before other processes' requests.
    ///
    /// # Errors
    /// As for [`Builder::connect`](crate::Builder::connect).
    pub fn connect(&self) -> Result<Runtime> {
        client::connect(
            self.address(),
            Settings {
                lanes: 1,
                ..self.settings.clone()
            },
            (),
        )
    }

    /// What it is doing, and for whom.
    ///
    /// # Errors
    /// [`ErrorKind::Unavailable`] once it has stopped.
    pub fn status(&self) -> Result<ServerStatus> {
        self.address().status()
    }

    /// As [`Runtime::replace`], for all clients, which stay connected. A request that is waiting meanwhile
    /// runs wholly under either program.
    ///
    /// # Errors
    /// Those of that method. [`ErrorKind::LayoutMismatch`] also if the parameters or the events have another
    /// layout, and [`ErrorKind::Failover`] if the GPU process ended first. After an [`ErrorKind::Timeout`] that
    /// says so, the replacement may yet happen.
    pub fn replace(&self, program: Program, timeout: Duration) -> Result<()> {
        self.address().replace(&program, false, timeout).map(drop)
    }

    /// As [`Runtime::replace_and_reset`], except that each client keeps its parameters.
    ///
    /// # Errors
    /// As for [`Server::replace`].
    pub fn replace_and_reset(&self, program: Program, timeout: Duration) -> Result<()> {
        self.address().replace(&program, true, timeout).map(drop)
    }

    /// As [`Runtime::replace_weights`], for all clients, and for every later GPU process.
    ///
    /// # Errors
    /// Those of that method, and [`ErrorKind::Failover`] if the GPU process ended first.
    pub fn replace_weights<L: Layers>(
        &self,
        weights: &Weights<L>,
        timeout: Duration,
    ) -> Result<()> {
        self.address().replace_weights(&weights.source(), timeout)
    }

    /// Removes the socket, has every client refuse new requests, lets the accepted ones finish, and ends
    /// the GPU processes. Their exit takes a moment beyond `timeout`, and is waited for for up to ten seconds.
    ///
    /// # Errors
    /// [`ErrorKind::Timeout`] if clients were left after `timeout`. Their requests may have run.
    pub fn shutdown(&self, timeout: Duration) -> Result<()> {
        self.process.check()?;
        let mut supervisor = self.supervisor.lock();
        let Some(thread) = supervisor.take() else {
            return Ok(());
        };
        _ = self
            .control
            .send_by(&Control::Stop(timeout), Vec::new(), deadline(DROP_TIMEOUT));
        self.control.hang_up();
        if thread.join().unwrap_or(false) {
            return Ok(());
        }
        let message =
            format!("clients had unfinished requests after {timeout:?}, which have failed");
        Err(Error::new(ErrorKind::Timeout, message).ran(true))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.process.forked() {
            // The thread is the parent's, and its handle means nothing here.
            std::mem::forget(self.supervisor.get_mut().take());
        } else if let Err(error) = self.shutdown(DROP_TIMEOUT) {
            tracing::warn!(%error, "the server did not shut down cleanly when it was dropped");
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}
