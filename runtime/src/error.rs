//! Errors, and their kinds.

use std::any::TypeId;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use warpmail_device::abi::ERROR_BYTES;
use warpmail_device::{InvalidMessage, Payload, Sendable};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum ErrorKind {
    /// No NVIDIA driver could be loaded.
    NoDriver,
    /// The driver is older than 550.
    DriverTooOld,
    /// There is no GPU with that ordinal.
    NoDevice,
    /// This GPU, host or backend cannot do what was asked.
    Unsupported,
    /// A setting is out of range, or cannot work here.
    InvalidSetting,
    /// More blocks were asked for than can be resident at once.
    TooManyLanes,
    /// The program could not be compiled or initialised, or needs more than the GPU has.
    InvalidProgram,
    /// The program was built for another version of warpmail.
    Rebuild,
    /// The host and the program disagree about a type.
    LayoutMismatch,
    /// The program has no such operation.
    UnknownOperation,
    /// A driver call failed. See [`Error::driver_code`].
    Driver,
    /// The system could not give memory or a thread.
    OutOfResources,
    /// A request or a reply is over the limit, or a buffer's size overflows.
    TooLarge,
    /// A buffer does not fit under its pool's limit.
    PoolFull,
    /// A pitch is below the width, or two shapes do not match.
    InvalidShape,
    /// A rectangle or a range reaches outside its buffer, or a model has no such stream.
    OutOfRange,
    /// A buffer cannot be used that way: it is read-only, an array, or overlaps one that is written.
    InvalidBuffer,
    /// A buffer or a client belongs to another runtime.
    WrongRuntime,
    /// Every slot is in use.
    Full,
    /// Every slot holds a reply that nobody collects, so waiting would never end.
    TicketsExhausted,
    /// No lane is free for this client, here or on its server.
    NoLane,
    /// The time limit passed.
    Timeout,
    /// The request was cancelled: before it ran, or by its handler giving up.
    Cancelled,
    /// The handler returned an error. See [`Error::handler_code`] and [`Error::handler_error`].
    Handler,
    /// The handler panicked, or ran out of stack. The message has the file and the line, or the
    /// size of the stack.
    Panicked,
    /// The runtime was shut down or killed.
    Stopped,
    /// A handler did not return in time for a shutdown or a kill, or a server has ended it.
    Stuck,
    /// The GPU faulted. Only a new process can use CUDA again.
    Faulted,
    /// The runtime, or CUDA itself, belongs to the process from which this one was forked.
    Forked,
    /// The ticket has already given its outcome.
    Spent,
    /// The application reset the device, with `cudaDeviceReset` or `cuDevicePrimaryCtxReset`. The
    /// runtime is over, and a new one can be started.
    Reset,
    /// A message holds what its type does not allow, such as a `bool` of 2 or an enum's unknown tag.
    InvalidMessage,
    /// Weights are missing, or cannot be read or stored. The message names the tensor.
    InvalidWeights,
    /// A server's GPU process ended while it had the request, which may have run. The client carries
    /// on with the next process, in which states start anew.
    Failover,
    /// No server is there, it has gone, or it is backing off from a program that keeps failing.
    Unavailable,
    /// The server does not let this user, or this client, do that.
    Denied,
    /// The client and the server speak different versions of the handshake, or one of them spoke none.
    Handshake,
}

/// What an error holds besides its text.
#[derive(Clone, Debug)]
enum Detail {
    Nothing,
    /// The driver's code or the handler's.
    Code(u32),
    /// The type and the encoding of a handler's error, which need not be `Clone`.
    Encoded(Arc<(TypeId, [u8; ERROR_BYTES])>),
}

/// An error, with its kind and whether the request behind it may have run.
///
/// ```
/// use warpmail::{Backend, ErrorKind, Program, Runtime, builtin::Echo};
///
/// let builder = Runtime::builder().backend(Backend::Cpu).max_message_bytes(64);
/// let error = builder.start(Program::builtin())?.client::<Echo>()?.call(&[0; 65]).unwrap_err();
/// assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::TooLarge, false));
/// # Ok::<(), warpmail::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    may_have_run: bool,
    detail: Detail,
    message: Cow<'static, str>,
}

impl Error {
    /// An error about a request that never ran, or about no request.
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind,
            may_have_run: false,
            detail: Detail::Nothing,
            message: message.into(),
        }
    }

    pub(crate) fn ran(self, may_have_run: bool) -> Self {
        Self {
            may_have_run,
            ..self
        }
    }

    pub(crate) fn with_code(self, code: u32) -> Self {
        Self {
            detail: Detail::Code(code),
            ..self
        }
    }

    /// With the handler's error, whose encoding `bytes` start with.
    pub(crate) fn with_error<E: Sendable>(self, bytes: [u8; ERROR_BYTES]) -> Self {
        Self {
            detail: Detail::Encoded(Arc::new((TypeId::of::<E>(), bytes))),
            ..self
        }
    }

    /// What the encoding of the handler's own error starts with.
    pub(crate) fn encoded(&self) -> Option<&[u8]> {
        match &self.detail {
            Detail::Encoded(encoded) => Some(&encoded.1),
            _ => None,
        }
    }

    fn code(&self) -> Option<u32> {
        match self.detail {
            Detail::Code(code) => Some(code),
            _ => None,
        }
    }

    /// The same cause, as another kind and with more to say.
    pub(crate) fn recast(self, kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind,
            message: message.into(),
            ..self
        }
    }

    pub(crate) fn system(what: &str, cause: &std::io::Error) -> Self {
        Self::new(
            ErrorKind::OutOfResources,
            format!("could not {what}: {cause}"),
        )
    }

    pub(crate) fn forked() -> Self {
        Self::new(
            ErrorKind::Forked,
            "this runtime belongs to the parent process: a forked child cannot use it",
        )
    }

    pub(crate) fn backing_off(cause: &str) -> Self {
        let message = format!(
            "the server is backing off, since its GPU processes keep failing: try again later ({cause})"
        );
        Self::new(ErrorKind::Unavailable, message)
    }

    /// The refusal of something that needs the GPU's own process.
    pub(crate) fn not_for_clients(what: &str, fix: &str) -> Self {
        let message = format!("a server's client has no {what}: {fix}");
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn reset(sign: impl fmt::Display) -> Self {
        Self::new(
            ErrorKind::Reset,
            format!(
                "the application reset the device, which ended this runtime: start a new one ({sign})"
            ),
        )
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the request may have started. If not, it never will, and is safe to send again.
    pub fn may_have_run(&self) -> bool {
        self.may_have_run
    }

    /// The driver's `CUresult`, if a driver call failed.
    pub fn driver_code(&self) -> Option<u32> {
        self.code().filter(|_| self.kind != ErrorKind::Handler)
    }

    /// The code that the handler failed with, if it did.
    pub fn handler_code(&self) -> Option<u32> {
        self.code().filter(|_| self.kind == ErrorKind::Handler)
    }

    /// The error that the handler returned, if it did and its operation is declared as
    /// `-> Output | E`.
    pub fn handler_error<E: Sendable>(&self) -> Option<E> {
        let Detail::Encoded(encoded) = &self.detail else {
            return None;
        };
        let (_, bytes) = Some(&**encoded).filter(|(id, _)| *id == TypeId::of::<E>())?;
        let (mut error, bytes) = (E::blank(), bytes.get(..E::FIXED?)?);
        E::__decode_from(&mut error, bytes, |_| ())?.ok()?;
        Some(error)
    }
}

impl From<InvalidMessage> for Error {
    fn from(invalid: InvalidMessage) -> Self {
        Self::new(ErrorKind::InvalidMessage, invalid.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
