//! The supervisor's end of one GPU process.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::server::gpu_process;
use crate::server::protocol::files::SharedFile;
use crate::server::protocol::life;
use crate::server::protocol::messages::{Order, Start};
use crate::server::protocol::socket::{Packet, Socket};
use crate::sync::spawn;

pub struct Child {
    pub process: std::process::Child,
    pub socket: Arc<Socket>,
    life: SharedFile,
    /// The orders that its socket has had no room for.
    outbox: VecDeque<Packet>,
    /// Why it has missed an order, which makes it useless.
    pub broken: Option<Error>,
    pub ready_at: Option<Instant>,
    pub heard_at: Instant,
    /// The deploys that it has yet to answer, and that it was given as a standby.
    pub catching_up: usize,
    /// The clients that have gone, and whose memory it has yet to let go of.
    pub detaching: usize,
}

impl Child {
    pub fn spawn(start: Start, weights: Option<SharedFile>) -> Result<Self> {
        let ((socket, theirs), life) = (Socket::pair()?, life::new_file()?);
        let process = gpu_process::spawn(theirs)?;
        let mut child = Self {
            process,
            socket: Arc::new(socket),
            life: life.clone(),
            outbox: VecDeque::new(),
            broken: None,
            ready_at: None,
            heard_at: Instant::now(),
            catching_up: 0,
            detaching: 0,
        };
        child.send(
            &Order::Start(Box::new(start)),
            [life].into_iter().chain(weights).collect(),
        );
        Ok(child)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// From now on its socket hangs up as soon as it begins to die.
    pub fn note_ready(&mut self) {
        let (life, socket) = (self.life.clone(), self.socket.clone());
        self.ready_at = Some(Instant::now());
        // Without this thread the hang-up only comes later.
        _ = spawn("life", move || {
            life::await_end(&life)
                .iter()
                .for_each(|()| socket.hang_up())
        });
    }

    pub fn send(&mut self, order: &Order, files: Vec<SharedFile>) {
        match Packet::of(order, files) {
            Ok(packet) => self.outbox.push_back(packet),
            Err(cause) => self.broken = Some(Error::system("pass an order on", &cause)),
        }
        self.flush();
    }

    /// Any order wakes it, so this one never queues.
    pub fn wake(&self) {
        _ = self.socket.send(&Order::Wake, Vec::new());
    }

    pub fn has_unsent(&self) -> bool {
        !self.outbox.is_empty()
    }

    pub fn flush(&mut self) {
        while let Some(packet) = self.outbox.front() {
            match self
                .socket
                .send_packet(packet)
                .map_err(|cause| (cause.kind(), cause))
            {
                Ok(()) => {}
                Err((io::ErrorKind::WouldBlock, _)) => return,
                // The user has too many descriptors in sockets, until somebody reads or closes one.
                Err((_, cause)) if cause.raw_os_error() == Some(libc::ETOOMANYREFS) => {
                    return std::thread::sleep(Duration::from_millis(1));
                }
                // Its last report may still be there to read.
                Err((io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset, _)) => {}
                Err((_, cause)) => self.broken = Some(Error::system("pass an order on", &cause)),
            }
            self.outbox.pop_front();
        }
    }
}
