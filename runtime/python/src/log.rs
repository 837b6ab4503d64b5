//! Keeps `tracing`'s events until Python's thread takes them.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{mem, process, ptr};

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

use crate::shared::lock;

/// Later events are dropped, so that a busy handler cannot fill the memory.
const MOST_LINES: usize = 10_000;

/// A level of `logging`, a target, and the text.
type Line = (u8, String, String);

struct Queue {
    process: u32,
    lines: Mutex<Vec<Line>>,
    filled: Condvar,
}

/// Never freed. A forked child makes its own, since a thread that it lacks may hold the lock.
static QUEUE: AtomicPtr<Queue> = AtomicPtr::new(ptr::null_mut());
/// The lowest level that Python wants.
static LEAST: AtomicU8 = AtomicU8::new(u8::MAX);

fn queue() -> Option<&'static Queue> {
    // SAFETY: it is null or leaked.
    unsafe { QUEUE.load(Ordering::Acquire).as_ref() }.filter(|queue| queue.process == process::id())
}

fn number(level: &Level) -> u8 {
    match *level {
        Level::ERROR => 40,
        Level::WARN => 30,
        Level::INFO => 20,
        Level::DEBUG => 10,
        Level::TRACE => 5,
    }
}

struct Keeper;

impl Subscriber for Keeper {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && number(metadata.level()) >= LEAST.load(Ordering::Relaxed)
    }

    fn event(&self, event: &Event<'_>) {
        let (mut text, mut fields, metadata) = (String::new(), String::new(), event.metadata());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            }
        });
        let Some(queue) = queue() else { return };
        let mut lines = lock(&queue.lines);
        match lines.len() {
            ..MOST_LINES => lines.push((
                number(metadata.level()),
                metadata.target().to_owned(),
                text + &fields,
            )),
            MOST_LINES => lines.push((
                30,
                "warpmail".to_owned(),
                "lines came faster than Python took them, and some are dropped".to_owned(),
            )),
            _ => {}
        }
        queue.filled.notify_one();
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

/// The lines so far, after waiting `seconds` for one. From now on it keeps those of at least that `level`.
#[pyfunction]
pub fn take_logs(py: Python<'_>, level: u8, seconds: f32) -> Vec<Line> {
    LEAST.store(level, Ordering::Relaxed);
    // The GIL keeps two threads from doing this.
    let queue = queue().unwrap_or_else(|| {
        let new = Box::leak(Box::new(Queue {
            process: process::id(),
            lines: Mutex::default(),
            filled: Condvar::new(),
        }));
        QUEUE.store(new, Ordering::Release);
        _ = tracing::subscriber::set_global_default(Keeper);
        new
    });
    py.detach(|| {
        let wait = Duration::try_from_secs_f32(seconds).unwrap_or_default();
        let waited = queue
            .filled
            .wait_timeout_while(lock(&queue.lines), wait, |lines| lines.is_empty());
        mem::take(&mut *waited.unwrap_or_else(PoisonError::into_inner).0)
    })
}
