//! Takes handlers' events and log lines off the lanes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam::channel::{Receiver, Sender, bounded};
use warpmail_device::__private::LogLine;
use warpmail_device::Level;
use warpmail_device::abi::{EVENT_BYTES, EVENT_KIND};
use warpmail_device::wire::{ControlPage, EVENT_CELLS, RecordHead, release};

use super::callers::RemoteCallers;
use crate::lane::Lane;
use crate::sync::Mutex;

/// Events that wait for a receiver.
const QUEUED: usize = 4096;

/// The cells that are given back at once. The GPU polls that word's cache line.
const RETURNED_CELLS: u32 = 256;

pub type EventBytes = [u32; EVENT_BYTES / 4];

pub struct EventQueue {
    /// Where the events of even and odd programs go, for as long as any can come.
    senders: Mutex<[Option<Sender<EventBytes>>; 2]>,
    /// Held by whoever is collecting.
    collecting: Mutex<()>,
    /// Events that found their queue full.
    pub(super) dropped: AtomicU64,
}

impl EventQueue {
    /// The queue, and the receiver for the first program.
    pub(super) fn new() -> (Self, Receiver<EventBytes>) {
        let (sender, receiver) = bounded(QUEUED);
        let queue = Self {
            senders: Mutex::new([Some(sender), None]),
            collecting: Mutex::new(()),
            dropped: AtomicU64::new(0),
        };
        (queue, receiver)
    }

    /// Gets ready for the events of `program`. They get a receiver of their own unless they are of
    /// the `same_type` as those of the program before.
    pub(super) fn prepare(&self, program: u32, same_type: bool) -> Option<Receiver<EventBytes>> {
        let (mut senders, place) = (self.senders.lock(), program as usize % 2);
        let (sender, receiver) = (!same_type).then(|| bounded(QUEUED)).unzip();
        senders[place] = (senders[1 - place].clone()).map(|before| sender.unwrap_or(before));
        receiver
    }

    /// No more events of `program` can come, and all have been collected.
    pub(super) fn close(&self, program: u32) {
        self.senders.lock()[program as usize % 2] = None;
    }

    /// Runs `change`, which gives `lanes` new rings of events, while nobody collects.
    pub fn renew<T>(&self, lanes: &[Lane], change: impl FnOnce() -> T) -> T {
        let _collecting = self.collecting.lock();
        let dropped = lanes
            .iter()
            .map(|lane| lane.page().events_dropped.load(Relaxed));
        self.dropped.fetch_add(dropped.sum(), Relaxed);
        change()
    }

    /// Queues the events that have come, or passes them to `remote` callers, and sends the log lines to
    /// `tracing`.
    pub(super) fn collect(&self, lanes: &[Lane], remote: Option<&Arc<dyn RemoteCallers>>) {
        let _collecting = self.collecting.lock();
        let ended = lanes.iter().all(|lane| lane.end().is_some());
        for (index, page) in lanes.iter().map(Lane::page).enumerate() {
            take_records(page, |head, data| {
                let bytes = &bytemuck::bytes_of(&data)[..head.bytes()];
                if head.kind() != EVENT_KIND {
                    crate::sync::contain(|| log(index, LogLine::new(head.kind(), bytes)));
                } else if let Some(callers) = remote {
                    callers.pass_event(index, bytes);
                } else if let Some(sender) = &self.senders.lock()[head.program() as usize % 2]
                    && sender.try_send(data).is_err()
                {
                    self.dropped.fetch_add(1, Relaxed);
                }
            });
        }
        if ended {
            *self.senders.lock() = [None, None];
        }
    }
}

/// Gives `each` the records that have come, up to a ring of them.
fn take_records(page: &ControlPage, mut each: impl FnMut(RecordHead, EventBytes)) {
    for _ in 0..EVENT_CELLS as u32 / RETURNED_CELLS {
        let (first, mut taken) = (page.control.events_taken.load(Relaxed), 0);
        while taken < RETURNED_CELLS
            && let Some((head, data)) = page.events.read(first.wrapping_add(taken))
        {
            taken += head.cells();
            each(head, data);
        }
        if taken == 0 {
            return;
        }
        release(); // E9
        (page.control.events_taken).store(first.wrapping_add(taken), Relaxed);
    }
}

/// The line is formatted only if a subscriber wants it.
fn log(lane: usize, line: LogLine<'_>) {
    const TARGET: &str = "warpmail::handler";
    match line.level() {
        Level::Error => tracing::error!(target: TARGET, lane, "{line}"),
        Level::Warn => tracing::warn!(target: TARGET, lane, "{line}"),
        Level::Info => tracing::info!(target: TARGET, lane, "{line}"),
        Level::Debug => tracing::debug!(target: TARGET, lane, "{line}"),
        _ => tracing::trace!(target: TARGET, lane, "{line}"),
    }
}
