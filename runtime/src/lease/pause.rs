//! Taking the kernel off the GPU for a while.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::Mailbox;
use crate::sync::{Condvar, Mutex, deadline, passed};

const LONGEST_TICK: Duration = Duration::from_millis(1);

/// What other threads ask of the launcher, and what it tells them.
#[derive(Default)]
pub struct Pauses {
    pub(super) state: Mutex<PauseState>,
    changed: Condvar,
}

#[derive(Default)]
pub(super) struct PauseState {
    pub count: usize,
    /// No lease is queued or running, and none will be launched before `count` is read again.
    pub off_gpu: bool,
}

impl Pauses {
    /// Waits until the kernel is off the GPU, and tells whether that was before `limit` or a stop.
    fn await_off_gpu(&self, mailbox: &Mailbox, limit: Option<Instant>) -> bool {
        let mut state = self.state.lock();
        while !state.off_gpu && !mailbox.stopping() && !passed(limit) {
            self.changed.wait_for(&mut state, LONGEST_TICK);
        }
        state.off_gpu
    }

    pub(super) fn announce_off_gpu(&self) {
        self.state.lock().off_gpu = true;
        self.changed.notify_all();
    }
}

/// Keeps the kernel off the GPU until it is dropped. Requests queue meanwhile.
///
/// ```
/// use std::time::Duration;
/// use warpmail::{Backend, Program, Runtime, builtin::Mix};
///
/// let runtime = Runtime::builder().backend(Backend::Cpu).start(Program::builtin())?;
/// let pause = runtime.pause(Duration::from_secs(10))?;
/// let mut ticket = runtime.client::<Mix>()?.submit(&7)?;
/// assert!(ticket.try_wait().is_none());
/// drop(pause);
/// assert_eq!(ticket.wait()?, Mix::of(7));
/// # Ok::<(), warpmail::Error>(())
/// ```
#[must_use = "the kernel comes back when the guard is dropped"]
pub struct Pause {
    mailbox: Arc<Mailbox>,
    pauses: Arc<Pauses>,
}

impl Pause {
    pub(crate) fn begin(
        mailbox: &Arc<Mailbox>,
        pauses: &Arc<Pauses>,
        timeout: Duration,
    ) -> Result<Self> {
        mailbox.process.check()?;
        pauses.state.lock().count += 1;
        let pause = Self {
            mailbox: mailbox.clone(),
            pauses: pauses.clone(),
        };
        mailbox.launcher.wake.notify();
        let off_gpu = pauses.await_off_gpu(mailbox, deadline(timeout));
        if mailbox.stopping() {
            Err(mailbox.closed_error())
        } else if off_gpu {
            Ok(pause)
        } else {
            Err(Error::new(
                ErrorKind::Timeout,
                format!(
                    "the kernel did not leave the GPU within {timeout:?}, so it serves on: allow for the longest handler"
                ),
            ))
        }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if !self.mailbox.process.forked() {
            self.pauses.state.lock().count -= 1;
            self.mailbox.launcher.wake.notify();
        }
    }
}

impl fmt::Debug for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pause").finish_non_exhaustive()
    }
}
