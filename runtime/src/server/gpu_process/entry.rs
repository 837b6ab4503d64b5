//! Turning a new copy of the executable into a GPU process, before its `main` can run.

use std::ffi::CStr;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::panic::catch_unwind;
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::process::{Signal, getegid, geteuid, getgid, getuid, set_parent_process_death_signal};

use super::orders;
use super::watch::fail;
use crate::error::{Error, ErrorKind, Result};
use crate::server::protocol::home;
use crate::server::protocol::socket::Socket;

const NAME: &CStr = c"warpmail-gpu";
/// Set only for a GPU process, whose standard input is then its socket. Its value says which copy of
/// warpmail in that process is meant.
const VARIABLE: &CStr = c"WARPMAIL_GPU_PROCESS";

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

/// Starts a GPU process on the other end of `socket`. It is killed when the calling thread ends.
pub fn spawn(socket: Socket) -> Result<Child> {
    std::hint::black_box(&BEFORE_MAIN);
    if has_raised_privileges() || getuid() != geteuid() || getgid() != getegid() {
        let message = "a server starts its own executable again, and this one is setuid or setgid, or has file capabilities: run `warpmail serve`, and connect to that";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    // That name is this very file, even after an upgrade has replaced it.
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(&*NAME.to_string_lossy())
        .env(&*VARIABLE.to_string_lossy(), this_copy());
    // One hardware queue. With several, a lease that is launched just as a handler faults can still run in
    // the ruined context, and hang the whole GPU until the driver's timeout of four seconds.
    command.env("CUDA_DEVICE_MAX_CONNECTIONS", "1");
    // A Ctrl-C is for the supervisor, which drains.
    command.stdin(socket.0).process_group(0);
    let unopened = |cause| {
        Error::system(
            "open warpmail's library, which must not have been replaced since it was loaded",
            &cause,
        )
    };
    let failed = |cause| Error::system("start a GPU process", &cause);
    // The executable may not load the library by itself. This copy of the descriptor is inherited.
    let library = home::library()
        .map_err(unopened)?
        .map(rustix::io::dup)
        .transpose();
    let library = library.map_err(|cause| failed(cause.into()))?;
    if let Some(library) = &library {
        let mut libraries = home::preload_name(library.as_fd());
        libraries.push(" ");
        libraries.push(std::env::var_os("LD_PRELOAD").unwrap_or_default());
        command.env("LD_PRELOAD", libraries);
    }
    command.spawn().map_err(failed)
}

/// A distance within warpmail's file, which is the same wherever that is loaded.
fn this_copy() -> String {
    (home::anchor().wrapping_sub(BEFORE_MAIN as usize)).to_string()
}

fn has_raised_privileges() -> bool {
    // SAFETY: it takes one number.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

extern "C" fn before_main() {
    // SAFETY: the process has one thread.
    unsafe {
        let meant = libc::getenv(VARIABLE.as_ptr());
        if meant.is_null() {
            return;
        }
        // Such a process takes no orders from its caller, and its `main` would start another.
        if has_raised_privileges() {
            libc::_exit(1);
        }
        if CStr::from_ptr(meant).to_bytes() != this_copy().as_bytes() {
            return;
        }
        libc::unsetenv(VARIABLE.as_ptr());
        libc::prctl(libc::PR_SET_NAME, NAME.as_ptr());
        // A service manager sends these to every process, and the supervisor still needs this one.
        for signal in [
            libc::SIGTERM,
            libc::SIGINT,
            libc::SIGHUP,
            libc::SIGPIPE,
            libc::SIGTTOU,
        ] {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
    _ = set_parent_process_death_signal(Some(Signal::KILL));
    // SAFETY: nothing else in this process uses its standard input.
    let socket = Arc::new(Socket(unsafe { OwnedFd::from_raw_fd(libc::STDIN_FILENO) }));
    // A thread that is gone would leave the process half alive. The CPU backend's handlers get their own hook.
    let (usual, reporter) = (std::panic::take_hook(), socket.clone());
    std::panic::set_hook(Box::new(move |info| {
        usual(info);
        fail(
            &reporter,
            Error::new(ErrorKind::Faulted, format!("it {info}")),
            None,
        )
    }));
    if let Ok(Err(error)) = catch_unwind(|| orders::obey(&socket)) {
        fail(&socket, error, None);
    }
    // SAFETY: it takes one number. The application's exit handlers are not this process's to run.
    unsafe { libc::_exit(0) }
}
