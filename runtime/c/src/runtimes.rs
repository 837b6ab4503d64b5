//! Starting, connecting, watching and stopping.

use std::ffi::{OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::slice;

use warpmail::bindings::{Events, Params};
use warpmail::{Health, Runtime};

use crate::pointers::{
    Handle, bytes, c_string, check_bytes, duration, give, handle, place, size_at,
};
use crate::programs::{check_layouts, warpmail_program};
use crate::settings::{builder, warpmail_settings};
use crate::status::{Failure, Result, WARPMAIL_LAYOUT_MISMATCH, status_of, warpmail_status};

/// A program that is resident on a GPU, here or in a server.
pub struct warpmail_runtime {
    pub(crate) runtime: Runtime,
}
handle!(warpmail_runtime = b"runtime ");

/// What a runtime is doing. Later releases may add states.
pub type warpmail_health_state = i32;

/// Leases are on the GPU.
pub const WARPMAIL_HEALTH_SERVING: warpmail_health_state = 0;
/// No request has come for a while, and the next one wakes the kernel.
pub const WARPMAIL_HEALTH_PARKED: warpmail_health_state = 1;
/// The kernel is kept off the GPU for a moment, and requests queue.
pub const WARPMAIL_HEALTH_PAUSED: warpmail_health_state = 2;
/// Requests are waiting while other work keeps the next lease off the GPU.
pub const WARPMAIL_HEALTH_STALLED: warpmail_health_state = 3;
/// A handler has run for over a second.
pub const WARPMAIL_HEALTH_STUCK: warpmail_health_state = 4;
/// A shutdown or a kill has begun.
pub const WARPMAIL_HEALTH_STOPPED: warpmail_health_state = 5;
/// The GPU faulted, the driver failed or the server has gone. Every call returns the cause.
pub const WARPMAIL_HEALTH_FAILED: warpmail_health_state = 6;
/// A server's GPU process has ended, and requests wait for the next one.
pub const WARPMAIL_HEALTH_FAILING_OVER: warpmail_health_state = 7;
/// A server's GPU processes keep failing, and requests are refused.
pub const WARPMAIL_HEALTH_BACKING_OFF: warpmail_health_state = 8;

/// A runtime's counters. Set `size` before asking for them.
#[repr(C)]
pub struct warpmail_counters {
    /// The struct's own size.
    pub size: usize,
    /// The requests that succeeded.
    pub completed: u64,
    /// Those that did not.
    pub failed: u64,
    /// Those that have no outcome yet.
    pub in_flight: u64,
    /// Those that were not accepted.
    pub refused: u64,
    /// How often a server's GPU process has ended, and with it all state.
    pub failovers: u64,
    /// The requests that were accepted.
    pub submitted: u64,
    /// The waits that reached their time limit.
    pub timed_out: u64,
}

impl From<Runtime> for warpmail_runtime {
    fn from(runtime: Runtime) -> Self {
        Self { runtime }
    }
}

/// The runtime behind the argument of that name.
pub unsafe fn runtime_of<'a>(runtime: *const warpmail_runtime) -> Result<&'a Runtime> {
    // SAFETY: the crate's contract, here and below.
    unsafe { Handle::of(runtime, "runtime") }.map(|handle| &handle.runtime)
}

/// Loads `program`, and returns when its kernel is serving. `settings` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_start(
    settings: *const warpmail_settings,
    program: *const warpmail_program,
    runtime: *mut *mut warpmail_runtime,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let (builder, program) = (builder(settings)?, Handle::of(program, "program")?);
        give(runtime, "runtime", || {
            Ok(warpmail_runtime::from(
                builder.start(program.program.clone())?,
            ))
        })
    })
}

/// Joins the server at `socket`. This process needs no CUDA. Of `settings`, which may be null, only `lanes`,
/// `host_pool_bytes`, `spin_ns`, `park_after_ns` and `start_timeout_ns` count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_connect(
    settings: *const warpmail_settings,
    socket: *const c_char,
    runtime: *mut *mut warpmail_runtime,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let (builder, socket) = (
            builder(settings)?,
            OsStr::from_bytes(c_string(socket, "socket")?.to_bytes()),
        );
        give(runtime, "runtime", || {
            Ok(warpmail_runtime::from(builder.connect(socket)?))
        })
    })
}

/// Switches to another program between two requests. Clients, states and parameters carry on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_replace(
    runtime: *const warpmail_runtime,
    program: *const warpmail_program,
    timeout_ns: u64,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        Ok(runtime_of(runtime)?.replace(
            Handle::of(program, "program")?.program.clone(),
            duration(timeout_ns),
        )?)
    })
}

/// Sets the parameters, whose type is `layout`. Every later request sees them whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_set_params(
    runtime: *const warpmail_runtime,
    layout: *const c_char,
    value: *const c_void,
    value_bytes: usize,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let params = Params::open(runtime_of(runtime)?)?;
        check_layouts(layout, "layout", slice::from_ref(&params.layout), "params")?;
        Ok(params.set(bytes(value, value_bytes, "value")?)?)
    })
}

/// Waits for the next event that a handler has emitted, whose type is `layout`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_recv_event(
    runtime: *const warpmail_runtime,
    layout: *const c_char,
    event: *mut c_void,
    event_bytes: usize,
    timeout_ns: u64,
) -> warpmail_status {
    // SAFETY: see above, and the event has the size of its layout.
    status_of(|| unsafe {
        let events = Events::open(runtime_of(runtime)?)?;
        check_layouts(layout, "layout", slice::from_ref(&events.layout), "event")?;
        check_bytes(event, event_bytes, "event")?;
        if let Some(size) = events.layout.size().filter(|size| *size != event_bytes) {
            return Err(Failure::new(
                WARPMAIL_LAYOUT_MISMATCH,
                format!("an event has {size} bytes, and `event_bytes` is {event_bytes}"),
            ));
        }
        let bytes = events.recv_timeout(duration(timeout_ns))?;
        event.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
        Ok(())
    })
}

/// What the runtime is doing, or what is wrong with it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_health(
    runtime: *const warpmail_runtime,
    health: *mut warpmail_health_state,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        place(health, "health")?.write(match runtime_of(runtime)?.health() {
            Health::Serving => WARPMAIL_HEALTH_SERVING,
            Health::Parked => WARPMAIL_HEALTH_PARKED,
            Health::Paused => WARPMAIL_HEALTH_PAUSED,
            Health::Stalled => WARPMAIL_HEALTH_STALLED,
            Health::Stuck { .. } => WARPMAIL_HEALTH_STUCK,
            Health::Stopped => WARPMAIL_HEALTH_STOPPED,
            Health::FailingOver => WARPMAIL_HEALTH_FAILING_OVER,
            Health::BackingOff { .. } => WARPMAIL_HEALTH_BACKING_OFF,
            _ => WARPMAIL_HEALTH_FAILED,
        });
        Ok(())
    })
}

/// A snapshot of the counters. Its `size` becomes that of the part which this library has written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_stats(
    runtime: *const warpmail_runtime,
    counters: *mut warpmail_counters,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let (stats, _) = (runtime_of(runtime)?.stats(), size_at(counters, "counters")?);
        let total = stats.total();
        counters.write(warpmail_counters {
            size: size_of::<warpmail_counters>(),
            completed: total.completed(),
            failed: total.failed(),
            in_flight: total.in_flight(),
            refused: total.refused(),
            failovers: stats.failovers(),
            submitted: total.submitted(),
            timed_out: total.timed_out(),
        });
        Ok(())
    })
}

/// Refuses new requests, lets the accepted ones finish, and stops the kernel. It returns at most half a
/// second after the time limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_shutdown(
    runtime: *const warpmail_runtime,
    timeout_ns: u64,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| Ok(unsafe { runtime_of(runtime) }?.shutdown(duration(timeout_ns))?))
}

/// The same, except that only the running requests finish. The others fail, and never run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_kill(
    runtime: *const warpmail_runtime,
    timeout_ns: u64,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| Ok(unsafe { runtime_of(runtime) }?.kill(duration(timeout_ns))?))
}

/// Frees it, after a shutdown of one second if it is still running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_runtime_free(runtime: *mut warpmail_runtime) {
    // SAFETY: see above.
    unsafe { Handle::free(runtime) }
}
