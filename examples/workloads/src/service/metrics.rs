//! The service's counters and the runtime's, in Prometheus's text format.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use warpmail::Stats;

/// How many replies have had each status.
#[derive(Default)]
pub struct Replies(Mutex<BTreeMap<u16, u64>>);

impl Replies {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u16, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self, status: StatusCode) {
        *self.lock().entry(status.as_u16()).or_default() += 1;
    }
}

pub fn render(replies: &Replies, stats: &Stats) -> String {
    let mut text = "# TYPE http_replies_total counter\n".to_owned();
    for (status, count) in replies.lock().iter() {
        text += &format!("http_replies_total{{status=\"{status}\"}} {count}\n");
    }
    let total = stats.total();
    for (name, kind, value) in [
        ("completed_total", "counter", total.completed() as f64),
        ("failed_total", "counter", total.failed() as f64),
        ("refused_total", "counter", total.refused() as f64),
        ("in_flight", "gauge", total.in_flight() as f64),
        ("failovers_total", "counter", stats.failovers() as f64),
        ("process_id", "gauge", std::process::id().into()),
        ("leases_total", "counter", stats.leases() as f64),
        (
            "stalled_seconds_total",
            "counter",
            stats.stalled().as_secs_f64(),
        ),
    ] {
        text += &format!("# TYPE warpmail_{name} {kind}\nwarpmail_{name} {value}\n");
    }
    text
}
