//! Clients, their calls and their tickets.

use std::ffi::{c_char, c_void};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use warpmail::Error;
use warpmail::bindings::{Client, SharedTicket, Timeout, timed_out};

use crate::buffers::{self, warpmail_view};
use crate::pointers::{Handle, WARPMAIL_FOREVER, bytes, check_bytes, give, handle, invalid, text};
use crate::programs::check_layouts;
use crate::runtimes::{runtime_of, warpmail_runtime};
use crate::status::{
    Failure, Result, WARPMAIL_LAYOUT_MISMATCH, WARPMAIL_TOO_LARGE, status_of, warpmail_status,
};

/// Sends requests to one operation.
pub struct warpmail_client {
    client: Arc<Client>,
}
handle!(warpmail_client = b"client  ");

/// An accepted request. It holds a slot until it has given its outcome.
pub struct warpmail_ticket {
    ticket: SharedTicket,
}
handle!(warpmail_ticket = b"ticket  ");

/// An operation's name and types, as the caller has them. docs/c.md has the grammar of layouts.
#[repr(C)]
pub struct warpmail_operation {
    /// The struct's own size.
    pub size: usize,
    /// Its name in the program.
    pub name: *const c_char,
    /// Such as "u64", "[f32;8]", "[u8]" for any length, "{amount:f32,years:f32}", or "{}" for nothing.
    pub input: *const c_char,
    /// The same for its reply.
    pub output: *const c_char,
    /// Such as "in<f32>,out2d<u16>", or null for none.
    pub buffers: *const c_char,
    /// The type of the handler's own error, or null not to check that.
    pub error: *const c_char,
}

/// The client that `open` gives for the name of `operation`, if it has those types.
unsafe fn checked(
    operation: *const warpmail_operation,
    open: impl FnOnce(&str) -> warpmail::Result<Client>,
) -> Result<warpmail_client> {
    // SAFETY: the crate's contract, here and below.
    unsafe {
        let declared = crate::pointers::sized(operation, "operation")?;
        let client = open(text(declared.name, "operation.name")?)?;
        let own = client.signature();
        let buffers = if declared.buffers.is_null() {
            c"".as_ptr()
        } else {
            declared.buffers
        };
        let parts = [
            ("input", declared.input, slice::from_ref(&own.input)),
            ("output", declared.output, slice::from_ref(&own.output)),
            ("buffers", buffers, &own.buffers),
            ("error", declared.error, slice::from_ref(&own.error)),
        ];
        for (part, declared, actual) in parts
            .into_iter()
            .take(3 + usize::from(!declared.error.is_null()))
        {
            check_layouts(
                declared,
                &format!("operation.{part}"),
                actual,
                &format!("{}.{part}", own.name),
            )?;
        }
        Ok(wrap(client))
    }
}

fn wrap(client: Client) -> warpmail_client {
    warpmail_client {
        client: Arc::new(client),
    }
}

/// A client for `operation`, whose types are checked against the program's here, once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_client_new(
    runtime: *const warpmail_runtime,
    operation: *const warpmail_operation,
    client: *mut *mut warpmail_client,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let runtime = runtime_of(runtime)?;
        give(client, "client", || {
            checked(operation, |name| Client::open(runtime, name))
        })
    })
}

/// A client of the same operation with a lane to itself, whose requests run in order and on one state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_take_lane(
    client: *const warpmail_client,
    own: *mut *mut warpmail_client,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        give(own, "own", || {
            Ok(wrap(Handle::of(client, "client")?.client.take_lane()?))
        })
    })
}

/// A client for another operation, on this one's lane.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_sibling(
    client: *const warpmail_client,
    operation: *const warpmail_operation,
    sibling: *mut *mut warpmail_client,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let client = &Handle::of(client, "client")?.client;
        give(sibling, "sibling", || {
            checked(operation, |name| client.sibling(name))
        })
    })
}

/// Frees it. Its tickets carry on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_client_free(client: *mut warpmail_client) {
    // SAFETY: see above.
    unsafe { Handle::free(client) }
}

#[inline(always)]
fn timeout_of(nanoseconds: u64) -> Timeout {
    match nanoseconds {
        WARPMAIL_FOREVER => Timeout::ENDLESS,
        _ => Timeout::of(Duration::from_nanos(nanoseconds)),
    }
}

/// Where a reply goes.
struct Room {
    output: *mut c_void,
    bytes: usize,
    written: *mut usize,
}

impl Room {
    #[inline(always)]
    fn new(
        client: &Client,
        output: *mut c_void,
        bytes: usize,
        written: *mut usize,
    ) -> Result<Self> {
        check_bytes(output, bytes, "output")?;
        let own = client.signature();
        match client.output_size() {
            Some(size) if size != bytes => Err(Failure::new(
                WARPMAIL_LAYOUT_MISMATCH,
                format!(
                    "`{}.output` has {size} bytes, and `output_bytes` is {bytes}",
                    own.name
                ),
            )),
            None if written.is_null() => Err(invalid(format!(
                "`written` is null, and the length of `{}.output` varies",
                own.name
            ))),
            _ => Ok(Self {
                output,
                bytes,
                written,
            }),
        }
    }

    #[inline(always)]
    unsafe fn fill(&self, reply: &[u8]) -> Result<()> {
        if reply.len() > self.bytes {
            let message = format!(
                "the reply has {} bytes, and `output_bytes` is {}: take it from `warpmail_error_data`",
                reply.len(),
                self.bytes
            );
            return Err(Failure::new(WARPMAIL_TOO_LARGE, message)
                .ran()
                .with_data(reply));
        }
        // SAFETY: the crate's contract, and the reply fits. No bytes may go to null.
        unsafe {
            self.output
                .cast::<u8>()
                .copy_from_nonoverlapping(reply.as_ptr(), reply.len());
            if !self.written.is_null() {
                self.written.write(reply.len());
            }
        }
        Ok(())
    }
}

#[cold]
fn failure(client: &Client, error: Error) -> Failure {
    Failure::from(error.clone()).with_data(client.handler_error(&error).unwrap_or_default())
}

/// Sends a request, and waits for its reply. `written` gets the reply's length, and may be null if that
/// is fixed. After WARPMAIL_TIMEOUT a request that was sent is cancelled, but may have run, and may yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_call(
    client: *const warpmail_client,
    input: *const c_void,
    input_bytes: usize,
    output: *mut c_void,
    output_bytes: usize,
    written: *mut usize,
    timeout_ns: u64,
) -> warpmail_status {
    // SAFETY: see above.
    unsafe {
        warpmail_call_with(
            client,
            input,
            input_bytes,
            std::ptr::null(),
            0,
            output,
            output_bytes,
            written,
            timeout_ns,
        )
    }
}

/// The same for an operation that has buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_call_with(
    client: *const warpmail_client,
    input: *const c_void,
    input_bytes: usize,
    views: *const warpmail_view,
    view_count: usize,
    output: *mut c_void,
    output_bytes: usize,
    written: *mut usize,
    timeout_ns: u64,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let (client, timeout) = (
            &*Handle::of(client, "client")?.client,
            &mut timeout_of(timeout_ns),
        );
        let room = Room::new(client, output, output_bytes, written)?;
        let mut ticket = client.submit(
            bytes(input, input_bytes, "input")?,
            &buffers::views(views, view_count)?,
            timeout,
        )?;
        let outcome = ticket
            .wait(timeout, |reply| room.fill(reply))
            .unwrap_or_else(|| {
                ticket.cancel();
                Err(timed_out())
            });
        outcome.map_err(|error| failure(client, error))?
    })
}

/// Sends a request. The time limit is for a free slot, and with 0 a full lane is WARPMAIL_FULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_submit(
    client: *const warpmail_client,
    input: *const c_void,
    input_bytes: usize,
    timeout_ns: u64,
    ticket: *mut *mut warpmail_ticket,
) -> warpmail_status {
    // SAFETY: see above.
    unsafe {
        warpmail_submit_with(
            client,
            input,
            input_bytes,
            std::ptr::null(),
            0,
            timeout_ns,
            ticket,
        )
    }
}

/// The same for an operation that has buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_submit_with(
    client: *const warpmail_client,
    input: *const c_void,
    input_bytes: usize,
    views: *const warpmail_view,
    view_count: usize,
    timeout_ns: u64,
    ticket: *mut *mut warpmail_ticket,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let (client, input, views) = (
            &Handle::of(client, "client")?.client,
            bytes(input, input_bytes, "input")?,
            buffers::views(views, view_count)?,
        );
        give(ticket, "ticket", || {
            let ticket = client
                .submit(input, &views, &mut timeout_of(timeout_ns))?
                .share(client);
            Ok(warpmail_ticket { ticket })
        })
    })
}

/// Waits for the outcome, which is given once. After WARPMAIL_TIMEOUT the ticket is still good, so a
/// limit of 0 polls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_wait(
    ticket: *const warpmail_ticket,
    output: *mut c_void,
    output_bytes: usize,
    written: *mut usize,
    timeout_ns: u64,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let (shared, timeout) = (
            &Handle::of(ticket, "ticket")?.ticket,
            &mut timeout_of(timeout_ns),
        );
        let room = Room::new(&shared.client, output, output_bytes, written)?;
        let outcome = shared.with(|ticket| match timeout_ns {
            0 => ticket.try_wait(|reply| room.fill(reply)),
            _ => ticket.wait(timeout, |reply| room.fill(reply)),
        });
        (outcome.unwrap_or_else(|| Err(timed_out())))
            .map_err(|error| failure(&shared.client, error))?
    })
}

/// Asks the device not to run the request, or its handler to give up. The outcome says what it did.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_cancel(ticket: *const warpmail_ticket) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe { Handle::of(ticket, "ticket") }.map(|handle| handle.ticket.cancel()))
}

/// Frees it. That does not cancel the request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_ticket_free(ticket: *mut warpmail_ticket) {
    // SAFETY: see above.
    unsafe { Handle::free(ticket) }
}
