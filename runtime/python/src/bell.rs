//! Waking an event loop's tasks from a runtime's thread, without the GIL.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU8, Ordering::AcqRel};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

use crate::shared::lock;

struct Inner {
    file: OwnedFd,
    woken: Mutex<Vec<u64>>,
}

/// A descriptor that is readable while tasks are to be woken.
#[pyclass(frozen, module = "warpmail._native")]
pub struct Bell(Arc<Inner>);

#[pymethods]
impl Bell {
    #[new]
    fn new() -> std::io::Result<Self> {
        let file = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Inner {
            file,
            woken: Mutex::default(),
        })))
    }

    fn fileno(&self) -> i32 {
        self.0.file.as_raw_fd()
    }

    fn take(&self) -> Vec<u64> {
        _ = rustix::io::read(&self.0.file, &mut [0; 8]);
        std::mem::take(&mut lock(&self.0.woken))
    }
}

const POLLING: u8 = 0;
const ASLEEP: u8 = 1;
const WOKEN: u8 = 2;

struct Task {
    bell: Arc<Inner>,
    number: u64,
    state: AtomicU8,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, AcqRel) == ASLEEP {
            lock(&self.bell.woken).push(self.number);
            _ = rustix::io::write(&self.bell.file, &1_u64.to_ne_bytes());
        }
    }
}

impl Bell {
    /// Runs `poll` for the task of that `number`, and also tells whether it has been woken already.
    pub fn poll<T>(&self, number: u64, poll: impl FnOnce(&Waker) -> T) -> (T, bool) {
        let task = Arc::new(Task {
            bell: self.0.clone(),
            number,
            state: AtomicU8::new(POLLING),
        });
        (
            poll(&task.clone().into()),
            task.state.swap(ASLEEP, AcqRel) == WOKEN,
        )
    }
}
