//! The benchmark's row `mailbox`: the same calls from Rust.

use std::time::{Duration, Instant};

use pyo3::prelude::*;
use warpmail::builtin::Ping;

use crate::errors::OrRaise;
use crate::runtime::Runtime;

/// The nanoseconds of each of `count` pings, and how many replies were wrong.
#[pyfunction]
pub fn time_pings(
    py: Python<'_>,
    runtime: &Runtime,
    count: u64,
    is_paused: bool,
) -> PyResult<(Vec<u64>, u64)> {
    let (client, mut times, mut wrong) = (
        runtime.0.runtime.client::<Ping>().or_raise(py)?,
        Vec::new(),
        0,
    );
    for number in 0..count {
        let request = [0, 1, 2, 3, 4, 5].map(|word| 6 * number + word);
        let until =
            Instant::now() + Duration::from_nanos(u64::from(is_paused) * fastrand::u64(3000..7000));
        while is_paused && Instant::now() < until {}
        let start = Instant::now();
        let reply = client.call(&request);
        times.push(start.elapsed().as_nanos() as u64);
        wrong += u64::from(reply.or_raise(py)? != request);
    }
    Ok((times, wrong))
}
