//! Which process is at the other end of a socket.

use std::io;
use std::os::fd::AsRawFd;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::socket::Socket;

/// The most groups that a client is looked for in.
const GROUPS: usize = 1024;

/// Who is at the other end of a socket, as the kernel saw them when they connected.
pub struct Credentials {
    /// Zero if it is outside this namespace.
    pub pid: u32,
    pub user: u32,
    pub groups: Vec<u32>,
}

impl Credentials {
    pub fn of(socket: &Socket) -> io::Result<Self> {
        let [pid, user, group] = socket_option(socket, libc::SO_PEERCRED, 3)?[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let mut groups = socket_option(socket, libc::SO_PEERGROUPS, GROUPS).unwrap_or_default();
        groups.push(group);
        Ok(Self { pid, user, groups })
    }
}

/// An option that is at `most` so many words. rustix has no `SO_PEERGROUPS`, and refuses a pid of zero.
fn socket_option(socket: &Socket, option: libc::c_int, most: usize) -> io::Result<Vec<u32>> {
    let (mut words, mut len) = (vec![0_u32; most], 4 * most as libc::socklen_t);
    // SAFETY: it writes at most `len` bytes, and then their count.
    match unsafe {
        libc::getsockopt(
            socket.0.as_raw_fd(),
            libc::SOL_SOCKET,
            option,
            words.as_mut_ptr().cast(),
            &mut len,
        )
    } {
        0 => words.truncate(len as usize / 4),
        _ => return Err(io::Error::last_os_error()),
    }
    Ok(words)
}

/// Whether that process is known to be gone. Its sockets need not say so, since a forked child keeps them open.
pub fn has_ended(pid: u32) -> bool {
    Pid::from_raw(pid as i32).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

/// The same for the process at the other end of `socket`.
pub fn peer_has_ended(socket: &Socket) -> bool {
    Credentials::of(socket).is_ok_and(|peer| has_ended(peer.pid))
}
