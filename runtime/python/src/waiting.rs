//! Time limits, and long waits that let other threads run and that Ctrl-C ends.

use std::cell::Cell;
use std::time::Duration;

use pyo3::prelude::*;
use warpmail::ErrorKind;
use warpmail::bindings::Timeout;

use crate::errors::refusal;

/// How long a caller keeps the GIL. With other busy threads, getting it back can take milliseconds.
pub const BRIEF: Duration = Duration::from_micros(30);

thread_local! {
    /// What a signal's handler has raised during this thread's wait.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// The argument `name`, of which `None` and infinity mean no limit.
pub fn seconds(py: Python<'_>, name: &str, seconds: Option<f64>) -> PyResult<Duration> {
    match seconds.unwrap_or(f64::INFINITY) {
        seconds @ 0.0.. => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        other => Err(refusal(
            py,
            ErrorKind::InvalidSetting,
            format!("`{name}` is {other}: give seconds from 0 up, or None"),
        )),
    }
}

#[inline(always)]
pub fn timeout(py: Python<'_>, limit: Option<f64>) -> PyResult<Timeout> {
    let is_interrupted = || {
        let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
        raised.map(|raised| RAISED.set(Some(raised))).is_some()
    };
    Ok(match limit {
        None => Timeout::ENDLESS,
        _ => Timeout::of(seconds(py, "timeout", limit)?),
    }
    .unless(is_interrupted))
}

/// Runs `wait`, which has such a timeout, without the GIL. A signal ends it as the time limit would, so an
/// exception here means that there was no outcome.
pub fn released<T: Send>(py: Python<'_>, wait: impl FnOnce() -> T + Send) -> PyResult<T> {
    let result = py.detach(wait);
    RAISED.take().map_or(Ok(result), Err)
}
