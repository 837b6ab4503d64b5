//! The server's socket in the file system, and who may use it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::SocketAddrUnix;

use crate::error::{Error, ErrorKind, Result};
use crate::server::protocol::credentials::peer_has_ended;
use crate::server::protocol::socket::{Socket, address};
use crate::sync::{deadline, poll_until};

const BACKLOG: i32 = 128;
/// Ample for another server to finish making its socket in the same folder.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// Removes its socket when it is dropped.
pub struct Listener {
    pub socket: Socket,
    pub path: PathBuf,
    inode: u64,
}

impl Listener {
    /// Takes the place of a socket that nobody listens on. `group` may connect too.
    pub fn bind(path: &Path, group: Option<u32>) -> Result<Self> {
        let (address, path) = address(path)?;
        let refused = |why: &dyn std::fmt::Display| {
            Error::new(
                ErrorKind::InvalidSetting,
                format!("cannot listen on {path:?}: {why}"),
            )
        };
        let failed = |cause: io::Error| {
            refused(&format_args!(
                "{cause}: choose a socket in a folder that you can write"
            ))
        };
        // Two servers that start together must not each remove the other's socket.
        let folder = File::open(path.parent().unwrap_or(&path)).map_err(failed)?;
        poll_until(deadline(LOCK_TIMEOUT), || folder.try_lock().is_ok());
        match fs::symlink_metadata(&path) {
            Err(_) => {}
            Ok(file) if !file.file_type().is_socket() => {
                return Err(refused(&"it is no socket: choose another path"));
            }
            Ok(_) if !is_stale(&address) => {
                return Err(refused(
                    &"a server is listening there: stop it, or choose another path",
                ));
            }
            Ok(_) => fs::remove_file(&path).map_err(failed)?,
        }
        let socket = Socket::new().map_err(failed)?;
        rustix::net::bind(&socket, &address).map_err(|cause| failed(cause.into()))?;
        let inode = fs::symlink_metadata(&path).map_err(failed)?.ino();
        let listener = Self {
            socket,
            path: path.clone(),
            inode,
        };
        std::os::unix::fs::chown(&path, None, group).map_err(|cause| {
            refused(&format_args!(
                "{cause}: set `group` to one that the server's user is in"
            ))
        })?;
        let mode = if group.is_some() { 0o660 } else { 0o600 };
        fs::set_permissions(&path, Permissions::from_mode(mode)).map_err(failed)?;
        rustix::net::listen(&listener.socket, BACKLOG).map_err(|cause| failed(cause.into()))?;
        _ = folder.unlock();
        Ok(listener)
    }
}

fn is_stale(address: &SocketAddrUnix) -> bool {
    Socket::new().is_ok_and(|probe| match rustix::net::connect(&probe, address) {
        Ok(()) => peer_has_ended(&probe),
        Err(cause) => cause == Errno::CONNREFUSED,
    })
}

impl Drop for Listener {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            _ = fs::remove_file(&self.path);
        }
    }
}
