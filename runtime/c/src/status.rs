//! Status codes, and each thread's last error.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use warpmail::{Error, ErrorKind};

/// Zero for success, and otherwise what kind of thing went wrong. Later releases may add kinds.
pub type warpmail_status = i32;

/// Success.
pub const WARPMAIL_OK: warpmail_status = 0;
/// A pointer is null, a struct's `size` is wrong, or a text is malformed.
pub const WARPMAIL_INVALID_ARGUMENT: warpmail_status = 1;
/// warpmail itself has a bug.
pub const WARPMAIL_INTERNAL: warpmail_status = 2;
/// No NVIDIA driver could be loaded.
pub const WARPMAIL_NO_DRIVER: warpmail_status = 3;
/// The driver is older than 550.
pub const WARPMAIL_DRIVER_TOO_OLD: warpmail_status = 4;
/// There is no GPU with that ordinal.
pub const WARPMAIL_NO_DEVICE: warpmail_status = 5;
/// This GPU, host or backend cannot do what was asked.
pub const WARPMAIL_UNSUPPORTED: warpmail_status = 6;
/// A setting is out of range, or cannot work here.
pub const WARPMAIL_INVALID_SETTING: warpmail_status = 7;
/// More blocks were asked for than can be resident at once.
pub const WARPMAIL_TOO_MANY_LANES: warpmail_status = 8;
/// The program could not be compiled or initialised, or needs more than the GPU has.
pub const WARPMAIL_INVALID_PROGRAM: warpmail_status = 9;
/// The program was built for another version of warpmail.
pub const WARPMAIL_REBUILD: warpmail_status = 10;
/// The host and the program disagree about a type.
pub const WARPMAIL_LAYOUT_MISMATCH: warpmail_status = 11;
/// The program has no such operation.
pub const WARPMAIL_UNKNOWN_OPERATION: warpmail_status = 12;
/// A driver call failed.
pub const WARPMAIL_DRIVER: warpmail_status = 13;
/// The system could not give memory or a thread.
pub const WARPMAIL_OUT_OF_RESOURCES: warpmail_status = 14;
/// A request or a reply is over the limit, or a buffer's size overflows.
pub const WARPMAIL_TOO_LARGE: warpmail_status = 15;
/// A buffer does not fit under its pool's limit.
pub const WARPMAIL_POOL_FULL: warpmail_status = 16;
/// A pitch is below the width, or two shapes do not match.
pub const WARPMAIL_INVALID_SHAPE: warpmail_status = 17;
/// A rectangle or a range reaches outside its buffer, or a model has no such stream.
pub const WARPMAIL_OUT_OF_RANGE: warpmail_status = 18;
/// A buffer cannot be used that way: it is read-only, misaligned or one too many, or overlaps one that is written.
pub const WARPMAIL_INVALID_BUFFER: warpmail_status = 19;
/// A buffer or a client belongs to another runtime.
pub const WARPMAIL_WRONG_RUNTIME: warpmail_status = 20;
/// Every slot is in use.
pub const WARPMAIL_FULL: warpmail_status = 21;
/// Every slot holds a reply that nobody collects, so waiting would never end.
pub const WARPMAIL_TICKETS_EXHAUSTED: warpmail_status = 22;
/// No lane is free for this client, here or on its server.
pub const WARPMAIL_NO_LANE: warpmail_status = 23;
/// The time limit passed.
pub const WARPMAIL_TIMEOUT: warpmail_status = 24;
/// The request was cancelled: before it ran, or by its handler giving up.
pub const WARPMAIL_CANCELLED: warpmail_status = 25;
/// The handler returned an error.
pub const WARPMAIL_HANDLER: warpmail_status = 26;
/// The handler panicked, or ran out of stack.
pub const WARPMAIL_PANICKED: warpmail_status = 27;
/// The runtime was shut down or killed.
pub const WARPMAIL_STOPPED: warpmail_status = 28;
/// A handler did not return in time for a shutdown or a kill, or a server has ended it.
pub const WARPMAIL_STUCK: warpmail_status = 29;
/// The GPU faulted.
pub const WARPMAIL_FAULTED: warpmail_status = 30;
/// The runtime, or CUDA itself, belongs to the process from which this one was forked.
pub const WARPMAIL_FORKED: warpmail_status = 31;
/// The ticket has already given its outcome.
pub const WARPMAIL_SPENT: warpmail_status = 32;
/// The application reset the device, with `cudaDeviceReset` or `cuDevicePrimaryCtxReset`.
pub const WARPMAIL_RESET: warpmail_status = 33;
/// A message holds what its type does not allow, such as a `bool` of 2 or an enum's unknown tag.
pub const WARPMAIL_INVALID_MESSAGE: warpmail_status = 34;
/// Weights are missing, or cannot be read or stored.
pub const WARPMAIL_INVALID_WEIGHTS: warpmail_status = 35;
/// A server's GPU process ended while it had the request, which may have run.
pub const WARPMAIL_FAILOVER: warpmail_status = 36;
/// No server is there, it has gone, or it is backing off from a program that keeps failing.
pub const WARPMAIL_UNAVAILABLE: warpmail_status = 37;
/// The server does not let this user, or this client, do that.
pub const WARPMAIL_DENIED: warpmail_status = 38;
/// The client and the server speak different versions of the handshake, or one of them spoke none.
pub const WARPMAIL_HANDSHAKE: warpmail_status = 39;

/// Why a call failed.
pub struct Failure {
    status: warpmail_status,
    message: CString,
    may_have_run: bool,
    handler_code: u32,
    data: Vec<u8>,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(status: warpmail_status, message: String) -> Self {
        Self {
            status,
            message: CString::new(message.replace('\0', " ")).unwrap_or_default(),
            may_have_run: false,
            handler_code: 0,
            data: Vec::new(),
        }
    }

    pub fn ran(self) -> Self {
        Self {
            may_have_run: true,
            ..self
        }
    }

    pub fn with_data(self, data: &[u8]) -> Self {
        Self {
            data: data.into(),
            ..self
        }
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::NoDriver => WARPMAIL_NO_DRIVER,
            ErrorKind::DriverTooOld => WARPMAIL_DRIVER_TOO_OLD,
            ErrorKind::NoDevice => WARPMAIL_NO_DEVICE,
            ErrorKind::Unsupported => WARPMAIL_UNSUPPORTED,
            ErrorKind::InvalidSetting => WARPMAIL_INVALID_SETTING,
            ErrorKind::TooManyLanes => WARPMAIL_TOO_MANY_LANES,
            ErrorKind::InvalidProgram => WARPMAIL_INVALID_PROGRAM,
            ErrorKind::Rebuild => WARPMAIL_REBUILD,
            ErrorKind::LayoutMismatch => WARPMAIL_LAYOUT_MISMATCH,
            ErrorKind::UnknownOperation => WARPMAIL_UNKNOWN_OPERATION,
            ErrorKind::Driver => WARPMAIL_DRIVER,
            ErrorKind::OutOfResources => WARPMAIL_OUT_OF_RESOURCES,
            ErrorKind::TooLarge => WARPMAIL_TOO_LARGE,
            ErrorKind::PoolFull => WARPMAIL_POOL_FULL,
            ErrorKind::InvalidShape => WARPMAIL_INVALID_SHAPE,
            ErrorKind::OutOfRange => WARPMAIL_OUT_OF_RANGE,
            ErrorKind::InvalidBuffer => WARPMAIL_INVALID_BUFFER,
            ErrorKind::WrongRuntime => WARPMAIL_WRONG_RUNTIME,
            ErrorKind::Full => WARPMAIL_FULL,
            ErrorKind::TicketsExhausted => WARPMAIL_TICKETS_EXHAUSTED,
            ErrorKind::NoLane => WARPMAIL_NO_LANE,
            ErrorKind::Timeout => WARPMAIL_TIMEOUT,
            ErrorKind::Cancelled => WARPMAIL_CANCELLED,
            ErrorKind::Handler => WARPMAIL_HANDLER,
            ErrorKind::Panicked => WARPMAIL_PANICKED,
            ErrorKind::Stopped => WARPMAIL_STOPPED,
            ErrorKind::Stuck => WARPMAIL_STUCK,
            ErrorKind::Faulted => WARPMAIL_FAULTED,
            ErrorKind::Forked => WARPMAIL_FORKED,
            ErrorKind::Spent => WARPMAIL_SPENT,
            ErrorKind::Reset => WARPMAIL_RESET,
            ErrorKind::InvalidMessage => WARPMAIL_INVALID_MESSAGE,
            ErrorKind::InvalidWeights => WARPMAIL_INVALID_WEIGHTS,
            ErrorKind::Failover => WARPMAIL_FAILOVER,
            ErrorKind::Unavailable => WARPMAIL_UNAVAILABLE,
            ErrorKind::Denied => WARPMAIL_DENIED,
            ErrorKind::Handshake => WARPMAIL_HANDSHAKE,
            _ => WARPMAIL_INTERNAL,
        };
        let words = [
            "WARPMAIL_BACKEND_CPU",
            "WARPMAIL_BACKEND_CUDA",
            "`lease_ns`",
            "WARPMAIL_FOREVER",
        ];
        Self {
            may_have_run: error.may_have_run(),
            handler_code: error.handler_code().unwrap_or(0),
            ..Self::new(status, warpmail::bindings::message(&error, words))
        }
    }
}

thread_local! {
    static LAST: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

#[cold]
fn keep(failure: Failure) -> warpmail_status {
    let status = failure.status;
    _ = LAST.try_with(|last| last.replace(Some(failure)));
    status
}

/// Runs the body of an exported function, out of which no panic may unwind.
#[inline(always)]
pub fn status_of(body: impl FnOnce() -> Result<()>) -> warpmail_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => WARPMAIL_OK,
        Ok(Err(failure)) => keep(failure),
        Err(_) => keep(
            Failure::new(
                WARPMAIL_INTERNAL,
                "warpmail panicked, and standard error says where".to_owned(),
            )
            .ran(),
        ),
    }
}

fn last<T>(look: impl FnOnce(&Failure) -> T) -> Option<T> {
    LAST.try_with(|last| last.borrow().as_ref().map(look))
        .ok()?
}

/// What went wrong in this thread's last call that failed, and what to do. It is never null, and lasts
/// until the thread's next failure. So do the other answers about that error.
#[unsafe(no_mangle)]
pub extern "C" fn warpmail_error_message() -> *const c_char {
    last(|failure| failure.message.as_ptr()).unwrap_or(c"".as_ptr())
}

/// Whether that request may have started. If not, it never will, and is safe to send again.
#[unsafe(no_mangle)]
pub extern "C" fn warpmail_error_may_have_run() -> bool {
    last(|failure| failure.may_have_run).unwrap_or(false)
}

/// The code that the handler failed with, or else 0.
#[unsafe(no_mangle)]
pub extern "C" fn warpmail_error_handler_code() -> u32 {
    last(|failure| failure.handler_code).unwrap_or(0)
}

/// The bytes that came with the error, or null, and their count in `bytes` unless that is null. They are
/// the handler's own error after WARPMAIL_HANDLER, and a reply that did not fit its room after
/// WARPMAIL_TOO_LARGE. They may not be aligned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_error_data(bytes: *mut usize) -> *const c_void {
    let data =
        last(|failure| (failure.data.as_ptr(), failure.data.len())).filter(|data| data.1 > 0);
    let (data, len) = data.unwrap_or((std::ptr::null(), 0));
    // SAFETY: the crate's contract.
    if let Some(bytes) = unsafe { bytes.as_mut() } {
        *bytes = len;
    }
    data.cast()
}
