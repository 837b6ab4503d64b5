//! Reaching a server, and asking it what needs no lane.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use crate::error::{Error, ErrorKind, Result};
use crate::program::{Program, WeightSource};
use crate::server::protocol::files::SharedFile;
use crate::server::protocol::messages::{Description, Notice, Request, check_greeting, greeting};
use crate::server::protocol::package::{Package, WeightsForm};
use crate::server::protocol::socket::{Socket, address};
use crate::server::protocol::status::ServerStatus;
use crate::server::supervisor::Control;
use crate::sync::{Allowance, Process, poll_for};

/// The supervisor answers these at once, unless it has been stopped.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
/// What a deploy's answer gets beyond the time that the server was given for the deploy.
const DEPLOY_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Address {
    Path(PathBuf),
    /// A server of this process, through its socket for [`Control`].
    Own(Arc<Socket>, Process),
}

/// A connection on which greetings have been exchanged.
pub struct Line {
    pub socket: Socket,
    allowance: Allowance,
}

fn unavailable(message: String) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

pub fn unexpected() -> Error {
    Error::new(
        ErrorKind::Handshake,
        "the server's answer does not fit the request: build both ends with one release of warpmail",
    )
}

impl Address {
    pub fn of(path: &Path) -> Result<Self> {
        Ok(Self::Path(address(path)?.1))
    }

    fn connect(&self, allowance: Allowance) -> Result<Socket> {
        let path = match self {
            Self::Path(path) => path,
            Self::Own(control, process) => {
                process.check()?;
                let (socket, theirs) = Socket::pair()?;
                let sent = control.send_by(
                    &Control::Connect,
                    vec![Arc::new(theirs.0)],
                    allowance.deadline,
                );
                return sent
                    .map(|()| socket)
                    .map_err(|_| unavailable("the server has stopped".to_owned()));
            }
        };
        let (address, socket) = (address(path)?.0, Socket::new());
        let socket = socket.map_err(|cause| Error::system("make a socket", &cause))?;
        let attempt = || {
            Some(rustix::net::connect(&socket, &address))
                .filter(|result| *result != Err(Errno::AGAIN))
        };
        match poll_for(allowance.deadline, attempt).unwrap_or(Err(Errno::TIMEDOUT)) {
            Ok(()) => Ok(socket),
            Err(Errno::ACCESS) => Err(Error::new(
                ErrorKind::Denied,
                format!(
                    "this user may not open {path:?}: run as the server's user, or give the server a `group` that you are in"
                ),
            )),
            Err(Errno::PROTOTYPE) => Err(Error::new(
                ErrorKind::Handshake,
                format!("the socket at {path:?} is no warpmail server's: check the path"),
            )),
            Err(cause) => Err(unavailable(format!(
                "no server answers at {path:?} ({cause}): start one, or check the path"
            ))),
        }
    }

    pub fn dial(&self, allowance: Allowance) -> Result<Line> {
        let line = Line {
            socket: self.connect(allowance)?,
            allowance,
        };
        // A server that has hung up already has said why.
        _ = line.socket.send_packet(&greeting());
        let theirs = line.socket.receive_packet_by(allowance.deadline);
        check_greeting(&theirs.map_err(|cause| line.failure(&cause))?, "server")?;
        Ok(line)
    }

    pub fn status(&self) -> Result<ServerStatus> {
        match self
            .dial(Allowance::of(STATUS_TIMEOUT))?
            .ask(&Request::Status, Vec::new())?
        {
            (Notice::Status(status), _) => Ok(status),
            _ => Err(unexpected()),
        }
    }

    /// Returns the number of the new program.
    pub fn replace(&self, program: &Program, reset: bool, timeout: Duration) -> Result<u64> {
        let (allowance, (package, weights)) = (Allowance::of(timeout), Package::of(program)?);
        let (line, timeout) = (
            self.dial(Allowance::of(allowance.left().saturating_add(DEPLOY_GRACE)))?,
            allowance.left(),
        );
        let request = Request::Replace {
            package,
            reset,
            timeout,
        };
        Ok(line
            .ask_for_program(&request, Vec::from_iter(weights))?
            .number)
    }

    pub fn replace_weights(&self, weights: &WeightSource, timeout: Duration) -> Result<()> {
        let (allowance, line) = (
            Allowance::of(timeout),
            self.dial(Allowance::of(timeout.saturating_add(DEPLOY_GRACE)))?,
        );
        let Description {
            number, manifest, ..
        } = line.ask_for_program(&Request::Describe, Vec::new())?;
        let (_, file) = WeightsForm::write(weights, Some(&manifest))?;
        let request = Request::Weights {
            program: number,
            timeout: allowance.left(),
        };
        line.ask_for_program(&request, vec![file]).map(drop)
    }
}

impl Line {
    fn failure(&self, cause: &io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::TimedOut => Error::new(
                ErrorKind::Timeout,
                format!(
                    "the server did not answer within {:?}, and may yet do what was asked: allow more time",
                    self.allowance.timeout
                ),
            ),
            io::ErrorKind::UnexpectedEof => {
                unavailable("the server hung up: check that it is running".to_owned())
            }
            _ => Error::new(
                ErrorKind::Handshake,
                format!("cannot talk to the server: {cause}"),
            ),
        }
    }

    pub fn ask(
        &self,
        request: &Request,
        files: Vec<SharedFile>,
    ) -> Result<(Notice, Vec<SharedFile>)> {
        let deadline = self.allowance.deadline;
        let sent = self
            .socket
            .send_by(request, files, deadline)
            .or_else(|cause| match cause.kind() {
                io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Ok(()),
                _ => Err(cause),
            });
        match sent.and_then(|()| self.socket.receive_by(deadline)) {
            Ok((Notice::Refused(error), _)) => Err(error.into()),
            answer => answer.map_err(|cause| self.failure(&cause)),
        }
    }

    fn ask_for_program(&self, request: &Request, files: Vec<SharedFile>) -> Result<Description> {
        match self.ask(request, files)? {
            (Notice::Program(description), _) => Ok(description),
            _ => Err(unexpected()),
        }
    }
}

impl ServerStatus {
    /// Asks the server at `socket`. This takes none of its lanes.
    ///
    /// # Errors
    /// As for [`Builder::connect`](crate::Builder::connect), within five seconds.
    pub fn query(socket: impl AsRef<Path>) -> Result<Self> {
        Address::of(socket.as_ref())?.status()
    }
}
