//! The thread that acts on what the server says.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use crossbeam::channel::Sender;

use super::connection::Connection;
use super::dial::unexpected;
use crate::backend::connected;
use crate::error::{Error, ErrorKind, Result};
use crate::lane::{End, Lane, RequestId};
use crate::mailbox::{Health, Mailbox};
use crate::memory::Mapped;
use crate::program::{Manifest, Operations};
use crate::server::protocol::credentials::peer_has_ended;
use crate::server::protocol::files::SharedFile;
use crate::server::protocol::messages::{Culprit, Description, Notice, Outcome};
use crate::server::protocol::rings::missing_files;
use crate::sync::deadline;

const LOOK_FOR_SERVER: Duration = Duration::from_secs(1);

/// The answer to a request for a chunk: its number, the chunk's index, and its file.
pub type SharedChunk = (u32, Outcome<u32>, Vec<SharedFile>);

/// The request rings and the control pages, which belong to one GPU process.
fn own_memory(mailbox: &Mailbox) -> [&Mapped; 2] {
    [
        &mailbox.loaded.regions.requests,
        &mailbox.loaded.regions.pages,
    ]
}

/// Puts `files`, or else zeros, in the place of [`own_memory`]. The lanes are held.
fn replace_memory(mailbox: &Mailbox, files: [Option<&SharedFile>; 2]) -> Result<()> {
    mailbox.collect_events();
    let mut mappings = own_memory(mailbox)
        .into_iter()
        .filter_map(Mapped::pages)
        .zip(files);
    (mailbox.events).renew(&mailbox.lanes, || {
        mappings.try_for_each(|(pages, file)| pages.replace(file.map(|file| &**file)))
    })
}

impl Connection {
    /// Runs until either end has hung up.
    pub fn listen(self: &Arc<Self>, chunks: &Sender<SharedChunk>) {
        let gone = |_| {
            Error::new(
                ErrorKind::Unavailable,
                "the server has gone, and this runtime with it: connect again",
            )
        };
        let error = loop {
            let heard = match self.socket.receive_by(deadline(LOOK_FOR_SERVER)) {
                Err(cause)
                    if cause.kind() == io::ErrorKind::TimedOut && !peer_has_ended(&self.socket) =>
                {
                    continue;
                }
                heard => heard.map_err(gone),
            };
            match heard.and_then(|(notice, files)| self.obey(notice, files, chunks)) {
                Ok(()) => self.mailbox().monitor.wake.notify(),
                Err(error) => break error,
            }
        };
        // Once the lanes have ended, a hang-up is the usual way to part.
        if !self.mailbox().ended() {
            self.mailbox().fail_with(error, End::Unconfirmed);
        }
    }

    fn obey(
        self: &Arc<Self>,
        notice: Notice,
        files: Vec<SharedFile>,
        chunks: &Sender<SharedChunk>,
    ) -> Result<()> {
        let mailbox = self.mailbox();
        match notice {
            Notice::Shared { number, chunk } => _ = chunks.send((number, chunk, files)),
            Notice::Program(description) => self.switch_to(description)?,
            Notice::Lost { cause, culprit } => self.lose(&cause, culprit)?,
            Notice::Gone => mailbox.lanes.iter().for_each(Lane::confirm_losses),
            Notice::BackingOff { cause } => {
                *mailbox.remote.recovery.lock() = Some(Health::BackingOff { cause })
            }
            Notice::Resume { failovers } => self.resume(&files, failovers)?,
            Notice::Closing => {
                self.transfers.close();
                mailbox.close();
            }
            Notice::Ended => {
                mailbox.lanes.iter().for_each(Lane::confirm_losses);
                mailbox.end_with(End::Faulted);
                mailbox.stop();
            }
            Notice::Refused(error) => return Err(error.into()),
            Notice::Status(_) | Notice::Joined(..) => return Err(unexpected()),
        }
        Ok(())
    }

    fn switch_to(&self, description: Description) -> Result<()> {
        let mailbox = self.mailbox();
        let current = (mailbox.programs.codes.lock().as_ref()).map(|codes| codes.current.clone());
        let manifest = Manifest::parse(&description.manifest)?;
        let code = connected::code(
            &mailbox.settings,
            manifest,
            &Operations::default(),
            current.as_deref(),
        )?;
        // It fails only if the lanes are closed.
        _ = mailbox.switch_to(code, false);
        self.program.store(description.number, Release);
        Ok(())
    }

    /// Holds the lanes, and fails the requests that have no reply (E17).
    fn lose(&self, cause: &str, culprit: Option<Culprit>) -> Result<()> {
        let (mailbox, mut recovery) = (self.mailbox(), self.recovery.lock());
        recovery.resumed = None;
        *mailbox.remote.recovery.lock() = Some(Health::FailingOver);
        mailbox.remote.failovers.fetch_add(1, Release);
        mailbox.lanes.iter().for_each(Lane::hold);
        let message =
            format!("the server's GPU process ended, with this request and all state: {cause}");
        let lost = Error::new(ErrorKind::Failover, message).ran(true);
        for (index, lane) in (0..).zip(&mailbox.lanes) {
            let is_culprit = |id: RequestId| {
                culprit.is_some_and(|of| (of.lane, of.seq) == (index, id.on_device()))
            };
            // A switch has the catalogue while it takes the guards, but runs on this thread too.
            lane.guard_regardless().lose_requests(|id| match is_culprit(id) {
                false => lost.clone(),
                true => {
                    let name = mailbox.operation(lane, id);
                    let message = format!("this request to `{name}` did not return, so the server ended its GPU process: {cause}");
                    lost.clone().recast(ErrorKind::Stuck, message)
                }
            });
        }
        mailbox.monitor.wake.notify();
        drop(recovery);
        replace_memory(mailbox, [None; 2])?;
        crate::sync::contain(|| {
            tracing::warn!(cause, "the server is failing over, and all state is lost")
        });
        Ok(())
    }

    fn resume(self: &Arc<Self>, files: &[SharedFile], failovers: u64) -> Result<()> {
        let (mailbox, [requests, pages]) = (self.mailbox(), files) else {
            return Err(missing_files());
        };
        replace_memory(mailbox, [Some(requests), Some(pages)])?;
        // A stop or an order to park may have gone to the old pages.
        if mailbox.lanes[0].closed() {
            mailbox.stop();
        }
        mailbox.lanes.iter().for_each(Lane::unpark);
        *mailbox.remote.recovery.lock() = Some(Health::FailingOver);
        self.restore(failovers)
    }
}
