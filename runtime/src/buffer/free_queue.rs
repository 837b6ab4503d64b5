//! Where a runtime's buffers leave what the driver must free, so that no drop waits for a kernel.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::memory::{FreeList, discard_all, discard_aside, start_freeing};
use crate::settings::{Backend, Residency, Settings};
use crate::sync::{Mutex, Notify, Process};

/// How long a drop after the runtime's end waits for its free.
const TIMEOUT: Duration = Duration::from_millis(100);

pub struct FreeQueue {
    items: FreeList,
    /// `None` once the runtime has ended.
    monitor: Mutex<Option<Arc<Notify>>>,
    /// As far as freeing goes: a server's client has nothing of the driver's.
    backend: Backend,
    /// A dedicated kernel never leaves, and a free that waits for it holds up other driver calls.
    pub defers: bool,
    process: Process,
}

impl FreeQueue {
    pub fn new(settings: &Settings, monitor: Arc<Notify>) -> Self {
        Self {
            items: FreeList::default(),
            monitor: Mutex::new(Some(monitor)),
            backend: if settings.is_client() {
                Backend::Cpu
            } else {
                settings.backend
            },
            defers: settings.backend == Backend::Cuda && settings.residency == Residency::Dedicated,
            process: Process::current(),
        }
    }

    /// The monitor's part: starts a free `thread` if one is needed. Returns whether to call this
    /// again, since that thread may be about to end or may have failed to start.
    pub fn tend(&self, thread: &mut Option<JoinHandle<()>>) -> bool {
        let due = !self.defers && !self.items.is_empty();
        if due && thread.as_ref().is_none_or(JoinHandle::is_finished) {
            *thread = start_freeing(&self.items).ok();
        }
        due
    }

    /// Frees what is left, on this thread. The runtime has ended.
    pub fn close(&self) {
        self.monitor.lock().take();
        discard_all(&self.items);
    }

    /// Drops `item`, which the device has finished with, without waiting for the kernel.
    pub fn dispose(&self, item: impl Send + 'static) {
        if self.process.forked() {
            return std::mem::forget(item);
        }
        if self.backend == Backend::Cpu {
            return drop(item);
        }
        if let Some(monitor) = &*self.monitor.lock() {
            self.items.push(Box::new(item));
            return monitor.notify();
        }
        discard_aside(item, TIMEOUT);
    }
}
