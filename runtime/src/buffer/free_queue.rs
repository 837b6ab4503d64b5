//! The thread that frees. A free waits for every kernel in the context, so no other may do it.

use std::time::Duration;

use crossbeam::channel::{Receiver, Sender, unbounded};

use crate::memory::{discard, discard_aside};
use crate::settings::{Backend, Residency, Settings};
use crate::sync::{Mutex, Process};

/// How long a drop after the runtime's end waits for its free.
const TIMEOUT: Duration = Duration::from_millis(100);

type Item = Box<dyn Send>;

pub struct FreeQueue {
    /// `None` once the runtime has ended.
    sender: Mutex<Option<Sender<Item>>>,
    receiver: Receiver<Item>,
    backend: Backend,
    /// A dedicated kernel never leaves, and a free that waits for it holds up other driver calls.
    pub defers: bool,
    process: Process,
}

impl FreeQueue {
    pub fn new(settings: &Settings) -> Self {
        let (sender, receiver) = unbounded();
        Self {
            sender: Mutex::new(Some(sender)),
            receiver,
            backend: settings.backend,
            defers: settings.backend == Backend::Cuda && settings.residency == Residency::Dedicated,
            process: Process::current(),
        }
    }

    /// The thread's body, if this backend needs one. It ends after [`FreeQueue::dismiss`].
    pub fn body(&self) -> Option<impl FnOnce() + Send + use<>> {
        let (receiver, defers) = (self.receiver.clone(), self.defers);
        (self.backend == Backend::Cuda).then_some(move || match defers {
            true => Vec::from_iter(receiver).into_iter().for_each(discard),
            false => receiver.into_iter().for_each(discard),
        })
    }

    pub fn dismiss(&self) {
        self.sender.lock().take();
    }

    /// Drops `item`, which the device has finished with, without waiting for the kernel.
    pub fn dispose(&self, item: impl Send + 'static) {
        if self.process.forked() {
            return std::mem::forget(item);
        }
        if self.backend == Backend::Cpu {
            return drop(item);
        }
        if let Some(sender) = &*self.sender.lock() {
            // This holds a receiver, so sending cannot fail.
            _ = sender.send(Box::new(item));
            return;
        }
        discard_aside(item, TIMEOUT);
    }
}
