//! A server in this process.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::OrRaise;
use crate::program::Program;
use crate::runtime::health_name;
use crate::settings;
use crate::waiting::seconds;

#[pyclass(frozen, weakref, module = "warpmail._native")]
pub struct Server(warpmail::Server);

#[pyfunction]
pub fn serve(
    py: Python<'_>,
    program: &Program,
    socket: PathBuf,
    settings: &Bound<'_, PyDict>,
) -> PyResult<Server> {
    let builder = settings::builder(settings)?;
    py.detach(|| builder.serve(program.0.clone(), socket))
        .map(Server)
        .or_raise(py)
}

/// The fields of `ServerStatus` in `warpmail/_server.py`.
type Status = (
    &'static str,
    Vec<u32>,
    Option<u32>,
    Option<u32>,
    u64,
    Option<String>,
);

#[pymethods]
impl Server {
    fn status(&self, py: Python<'_>) -> PyResult<Status> {
        let status = py.detach(|| self.0.status()).or_raise(py)?;
        let (clients, failure) = (
            status.clients().iter().map(|client| client.pid()),
            status.last_failure(),
        );
        Ok((
            health_name(status.health()),
            clients.collect(),
            status.gpu_pid(),
            status.standby_pid(),
            status.failovers(),
            failure.map(str::to_owned),
        ))
    }

    fn replace(&self, py: Python<'_>, program: &Program, timeout: Option<f64>) -> PyResult<()> {
        let timeout = seconds(py, "timeout", timeout)?;
        py.detach(|| self.0.replace(program.0.clone(), timeout))
            .or_raise(py)
    }

    fn shutdown(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let timeout = seconds(py, "timeout", timeout)?;
        py.detach(|| self.0.shutdown(timeout)).or_raise(py)
    }
}
