//! Becoming a server's client.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam::channel::{Receiver, RecvTimeoutError, unbounded};
use warpmail_device::wire::{Chunk, Order};

use super::connection::Connection;
use super::dial::{Address, unexpected};
use super::notices::SharedChunk;
use crate::backend::connected;
use crate::buffer::ShareChunk;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Parking;
use crate::mailbox::{Health, Mailbox};
use crate::program::Manifest;
use crate::runtime::Runtime;
use crate::server::protocol::messages::{Notice, Request, Terms, operations};
use crate::server::protocol::rings;
use crate::server::protocol::socket::Socket;
use crate::settings::{RequestMemory, Role, Settings};
use crate::sync::{Allowance, Mutex, spawn};
use crate::transfer::Transfers;

/// A client with `settings` as far as they concern callers. `kept` is dropped when it has hung up.
pub fn connect(address: Address, settings: Settings, kept: impl Send + 'static) -> Result<Runtime> {
    let line = address.dial(Allowance::of(settings.start_timeout))?;
    let lanes = settings.lanes as u32;
    let (Notice::Joined(terms, description), files) =
        line.ask(&Request::Join { lanes }, Vec::new())?
    else {
        return Err(unexpected());
    };
    let (settings, socket) = (under(terms, settings), Arc::new(line.socket));
    let (manifest, earlier) = (
        Manifest::parse(&description.manifest)?,
        operations(&description.earlier)?,
    );
    let code = connected::code(&settings, manifest, &earlier, None)?;
    let memory = rings::map(None, &files, rings::lengths(&code.launch, settings.lanes))?;
    let (chunks, answers) = unbounded();
    let share = chunk_source(socket.clone(), answers, settings.start_timeout);
    let mailbox = Arc::new(Mailbox::new(settings, connected::loaded(memory), code));
    let connection = Arc::new(Connection {
        address,
        socket,
        transfers: Transfers::new(&mailbox, Some(share)),
        program: AtomicU64::new(description.number),
        hook: Mutex::default(),
        recovery: Mutex::default(),
    });
    let runtime = Runtime::over(connection.transfers.clone(), Some(connection.clone()));
    let monitored = connection.clone();
    let monitor = spawn("monitor", move || {
        monitored.monitor();
        drop(kept);
    });
    runtime.threads.lock().push(monitor?);
    let listener = spawn("server", move || connection.listen(&chunks));
    runtime.threads.lock().push(listener?);
    Ok(runtime)
}

/// `settings`, with what the server decides.
fn under(terms: Terms, settings: Settings) -> Settings {
    let request_bytes = terms.request_bytes;
    Settings {
        role: Role::Client { request_bytes },
        backend: terms.backend,
        device: terms.device,
        grid_blocks: terms.grid_blocks,
        cluster: terms.cluster,
        slots: terms.slots,
        max_message_bytes: terms.max_message_bytes,
        wire: terms.wire,
        host_pool_bytes: terms.host_pool_bytes.min(settings.host_pool_bytes),
        request_memory: RequestMemory::WriteBack,
        first_seq: 0,
        first_lease: 1,
        ..settings
    }
}

/// The pools ask for one chunk at a time. An answer with another number is one that came too late.
fn chunk_source(
    socket: Arc<Socket>,
    answers: Receiver<SharedChunk>,
    timeout: Duration,
) -> ShareChunk {
    let count = AtomicU32::new(0);
    let gone = || {
        Error::new(
            ErrorKind::Unavailable,
            "the runtime has no server any more, so it cannot get memory for buffers",
        )
    };
    Box::new(move |len| {
        let (number, allowance) = (count.fetch_add(1, Relaxed), Allowance::of(timeout));
        let request = Request::Share {
            number,
            len: len as u64,
        };
        socket
            .send_by(&request, Vec::new(), allowance.deadline)
            .map_err(|_| gone())?;
        loop {
            match answers.recv_timeout(allowance.left()) {
                Ok((answered, ..)) if answered != number => {}
                Ok((_, index, files)) => {
                    let (handle, [memory]) = (
                        Chunk::handle(index? as usize),
                        rings::map(None, &files, [len])?,
                    );
                    return Ok((memory, handle));
                }
                Err(RecvTimeoutError::Disconnected) => return Err(gone()),
                Err(RecvTimeoutError::Timeout) => {
                    let message = format!(
                        "the server did not pin {len} bytes for buffers within `start_timeout`, which is {timeout:?}: raise that"
                    );
                    return Err(Error::new(ErrorKind::Timeout, message));
                }
            }
        }
    })
}

impl Connection {
    /// The monitor thread's body. It also does what a launcher would: it parks the lanes, wakes the server
    /// for them, and ends them once a closing server has answered everything.
    fn monitor(&self) {
        let (mailbox, mut parking, mut was) = (self.mailbox(), Parking::new(), (false, false));
        self.transfers.clone().monitor(|| {
            let closed = mailbox.lanes[0].closed();
            if closed && !mailbox.stopping() && mailbox.drained() {
                mailbox.stop();
            }
            let now @ (parked, _) = (!closed && parking.update(mailbox), mailbox.stopping());
            if std::mem::replace(&mut was, now) == now {
                return closed;
            }
            let (order, activity) = match parked {
                true => (Order::Leave, Health::Parked),
                false => (Order::Serve, Health::Serving),
            };
            mailbox.lanes.iter().for_each(|lane| lane.order(order, 0));
            *mailbox.launcher.activity.lock() = activity;
            self.tell(&Request::Wake);
            true
        });
        self.socket.hang_up();
        let _hook = self.hook.lock().take();
    }
}
