//! Messages and descriptors over a Unix socket that keeps packets apart. Only `wait` ever waits.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags,
    SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files::{self, SharedFile};
use crate::error::{Error, ErrorKind, Result};

/// The longest packet. A longer message travels in a sealed file, and its packet has only this byte.
const PACKET_BYTES: usize = 4096;
const IN_FILE: u8 = 0xff;
/// The longest message, which is a program's PTX.
pub const MESSAGE_BYTES: usize = 64 << 20;
/// The most descriptors that come with one.
const FILES: usize = 4;

/// What one end is prepared to receive.
#[derive(Clone, Copy, PartialEq)]
pub enum Accept {
    /// One packet, and no descriptor.
    Bytes,
    /// One packet, with descriptors.
    Files,
    /// A message of any length too.
    Long,
}

pub struct Packet {
    pub bytes: Vec<u8>,
    pub files: Vec<SharedFile>,
}

impl Packet {
    pub fn of(message: &impl Serialize, mut files: Vec<SharedFile>) -> io::Result<Self> {
        let mut bytes = postcard::to_allocvec(message).map_err(io::Error::other)?;
        if bytes.len() > MESSAGE_BYTES {
            let text = format!(
                "it has {} bytes, and the limit is {MESSAGE_BYTES}",
                bytes.len()
            );
            return Err(io::Error::other(text));
        }
        if bytes.len() > PACKET_BYTES {
            files.push(files::constant(&bytes)?);
            bytes = vec![IN_FILE];
        }
        Ok(Self { bytes, files })
    }

    /// The inverse of [`Packet::of`].
    pub fn open<T: DeserializeOwned>(mut self, accept: Accept) -> io::Result<(T, Vec<SharedFile>)> {
        if self.bytes == [IN_FILE] {
            let file = self.files.pop().filter(|_| accept == Accept::Long);
            self.bytes = files::read(&*file.ok_or(io::ErrorKind::FileTooLarge)?, MESSAGE_BYTES)?;
        }
        match postcard::take_from_bytes(&self.bytes) {
            Ok((message, [])) => Ok((message, self.files)),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

pub struct Socket(pub OwnedFd);

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Socket {
    pub const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

    pub fn new() -> io::Result<Self> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        Ok(Self(rustix::net::socket_with(
            family,
            kind,
            Self::FLAGS,
            None,
        )?))
    }

    pub fn pair() -> Result<(Self, Self)> {
        let (one, other) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            Self::FLAGS,
            None,
        )
        .map_err(|cause| Error::system("make a socket", &cause.into()))?;
        Ok((Self(one), Self(other)))
    }

    /// Fails with `WouldBlock` if the other end has left too much unread.
    pub fn send_packet(&self, packet: &Packet) -> io::Result<()> {
        let files = Vec::from_iter(packet.files.iter().map(|file| file.as_fd()));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&files));
        }
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        rustix::net::sendmsg(self, &[IoSlice::new(&packet.bytes)], &mut control, flags)?;
        Ok(())
    }

    pub fn send(&self, message: &impl Serialize, files: Vec<SharedFile>) -> io::Result<()> {
        self.send_packet(&Packet::of(message, files)?)
    }

    /// The same, after waiting for room until `deadline`.
    pub fn send_by(
        &self,
        message: &impl Serialize,
        files: Vec<SharedFile>,
        deadline: Option<Instant>,
    ) -> io::Result<()> {
        let packet = Packet::of(message, files)?;
        loop {
            match self.send_packet(&packet) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.wait(PollFlags::OUT, deadline)?
                }
                sent => return sent,
            }
        }
    }

    /// The next packet, if one has come. The other end's hang-up is `UnexpectedEof`.
    pub fn receive_packet(&self, accept: Accept) -> io::Result<Option<Packet>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES))];
        let room = usize::from(accept != Accept::Bytes) * space.len();
        let (mut control, mut bytes) = (
            RecvAncillaryBuffer::new(&mut space[..room]),
            vec![0; PACKET_BYTES],
        );
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let received = match rustix::net::recvmsg(
            self,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            flags,
        ) {
            // A reset is reported once, ahead of the packets that came before it.
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNRESET) => return Ok(None),
            received => received?,
        };
        let mut files = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                files.extend(received.map(Arc::new));
            }
        }
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if received.flags.contains(ReturnFlags::TRUNC) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        bytes.truncate(received.bytes);
        Ok(Some(Packet { bytes, files }))
    }

    /// The same, after waiting for one until `deadline`.
    pub fn receive_packet_by(&self, deadline: Option<Instant>) -> io::Result<Packet> {
        loop {
            match self.receive_packet(Accept::Long)? {
                Some(packet) => return Ok(packet),
                None => self.wait(PollFlags::IN, deadline)?,
            }
        }
    }

    pub fn receive_by<T: DeserializeOwned>(
        &self,
        deadline: Option<Instant>,
    ) -> io::Result<(T, Vec<SharedFile>)> {
        self.receive_packet_by(deadline)?.open(Accept::Long)
    }

    fn wait(&self, flags: PollFlags, deadline: Option<Instant>) -> io::Result<()> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let left = left.and_then(|left| Timespec::try_from(left).ok());
        match poll(&mut [PollFd::new(self, flags)], left.as_ref()) {
            Ok(0) => Err(io::ErrorKind::TimedOut.into()),
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether the other end has read all that was sent, or has closed.
    pub fn is_all_read(&self) -> bool {
        let mut unread: libc::c_int = 0;
        // SAFETY: on a socket this is `SIOCOUTQ`, which writes one `int`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCOUTQ, &mut unread) };
        unread == 0
    }

    /// Hangs up, even if a forked child has a copy of the descriptor. What has come can still be read.
    pub fn hang_up(&self) {
        _ = rustix::net::shutdown(self, Shutdown::Both);
    }
}

/// The address of the socket at `path`, and that path made absolute.
pub fn address(path: &Path) -> Result<(SocketAddrUnix, PathBuf)> {
    let absolute = std::path::absolute(path).ok();
    let found = absolute.and_then(|path| Some((SocketAddrUnix::new(&path).ok()?, path)));
    found.ok_or_else(|| {
        let message = format!("{path:?} is no path for a socket: from the root it must have 1 to 108 bytes, and no zero");
        Error::new(ErrorKind::InvalidSetting, message)
    })
}
