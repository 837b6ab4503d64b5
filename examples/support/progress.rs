//! A progress bar that the timed thread never draws.

use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError::Timeout, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const HIDDEN_FOR: Duration = Duration::from_secs(1);
const REDRAW_EVERY: Duration = Duration::from_millis(200);

/// A counter that a thread of its own shows as a bar, if standard error is a terminal and the
/// work takes more than a second. That thread runs on the cores of the one that calls `new`.
pub struct Progress {
    done: Arc<AtomicU64>,
    drawer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    /// Starts at zero of `total` steps.
    pub fn new(label: &str, total: u64) -> Self {
        let done = Arc::new(AtomicU64::new(0));
        let drawer = stderr().is_terminal().then(|| {
            let (done, label) = (Arc::clone(&done), label.to_owned());
            let (alive, ended) = channel();
            let thread = thread::spawn(move || {
                if ended.recv_timeout(HIDDEN_FOR) != Err(Timeout) {
                    return;
                }
                let style = ProgressStyle::with_template("{msg} [{bar:40}] {percent}%")
                    .expect("the template is valid")
                    .progress_chars("=> ");
                let bar = ProgressBar::new(total)
                    .with_style(style)
                    .with_message(label);
                while ended.recv_timeout(REDRAW_EVERY) == Err(Timeout) {
                    bar.set_position(done.load(Relaxed));
                }
                bar.finish_and_clear();
            });
            (alive, thread)
        });
        Self { done, drawer }
    }

    /// One that is never shown.
    pub fn hidden() -> Self {
        Self {
            done: Arc::default(),
            drawer: None,
        }
    }

    /// Counts `steps` more as done. This is one atomic addition.
    #[inline]
    pub fn advance(&self, steps: u64) {
        self.done.fetch_add(steps, Relaxed);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.drawer.take() {
            drop(alive);
            let _ = thread.join();
        }
    }
}
