//! Events and log lines on their way to the host.

use core::fmt::{self, Write};

use super::message::Message;
use crate::abi::{self, EVENT_BYTES, EVENT_KIND};

/// The level of a log line, as in `tracing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// A serious error.
    Error = 1,
    /// A hazard.
    Warn,
    /// Useful information.
    Info,
    /// Detail for debugging.
    Debug,
    /// Very fine detail.
    Trace,
}

#[inline(always)]
pub fn emit<E: Message>(event: &E) {
    const {
        assert!(
            size_of::<E>() <= EVENT_BYTES,
            "an event can have at most 240 bytes"
        )
    };
    // SAFETY: the event is that long, and only a handler's context calls this.
    unsafe {
        abi::emit(
            EVENT_KIND,
            (&raw const *event).cast(),
            size_of::<E>() as u32,
        )
    }
}

/// Keeps the start of a line.
struct Line {
    bytes: [u8; EVENT_BYTES],
    len: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (place, byte) in self.bytes.iter_mut().skip(self.len).zip(text.bytes()) {
            *place = byte;
        }
        self.len = (self.len + text.len()).min(EVENT_BYTES);
        Ok(())
    }
}

/// Formats the line, and sends it if this thread `speaks`.
#[inline(always)]
pub fn log(level: Level, message: fmt::Arguments<'_>, speaks: bool) {
    let send = |text: &[u8]| {
        if speaks {
            let len = text.len().min(EVENT_BYTES) as u32;
            // SAFETY: the text is at least that long, and only a handler's context calls this.
            unsafe { abi::emit(level as u32, text.as_ptr(), len) }
        }
    };
    // A plain literal keeps the formatting machinery out of the program.
    if let Some(text) = message.as_str() {
        return send(text.as_bytes());
    }
    let mut line = Line {
        bytes: [0; EVENT_BYTES],
        len: 0,
    };
    // A `Display` that fails still leaves the text before it, which is worth sending.
    let _ = line.write_fmt(message);
    send(&line.bytes[..line.len.min(EVENT_BYTES)]);
}
