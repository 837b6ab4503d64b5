//! Passing this process's `tracing` events to the supervisor, whose process has the subscriber.

use std::fmt::{Debug, Write};
use std::sync::Arc;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::server::protocol::messages::Report;
use crate::server::protocol::socket::Socket;

/// A line is cut here, so that it fits a packet.
const LINE_BYTES: usize = 3500;

struct Forward(Arc<Socket>, LevelFilter);

pub fn forward_logs(socket: &Arc<Socket>, level: &str) {
    let level = level.parse().unwrap_or(LevelFilter::OFF);
    _ = tracing::subscriber::set_global_default(Forward(socket.clone(), level));
}

impl Subscriber for Forward {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= self.1
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.1)
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            }
        });
        text.truncate(text.floor_char_boundary(LINE_BYTES));
        let report = Report::Log {
            level: event.metadata().level().to_string(),
            from_handler: event.metadata().target() == "warpmail::handler",
            text,
        };
        // A line that the supervisor has no room for is dropped.
        _ = self.0.send(&report, Vec::new());
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
