//! Starting, connecting, and all of a runtime but its calls.

use std::path::PathBuf;
use std::slice;
use std::sync::Arc;
use std::time::Instant;

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use warpmail::bindings::{self, Events, Memory, Params};
use warpmail::{ErrorKind, Health};

use crate::buffers::{DeviceBuffer, Mapped};
use crate::client::Client;
use crate::errors::{OrRaise, refusal};
use crate::program::{Model, Program};
use crate::shared::{Shared, lock};
use crate::types::{Path, Type, data};
use crate::waiting::{self, released, seconds};
use crate::{decode, encode, settings};

#[pyclass(frozen, module = "warpmail._native")]
pub struct Runtime(pub Arc<Shared>);

#[pyfunction]
pub fn start(py: Python<'_>, program: &Program, settings: &Bound<'_, PyDict>) -> PyResult<Runtime> {
    let builder = settings::builder(settings)?;
    py.detach(|| builder.start(program.0.clone()))
        .map(Shared::new)
        .map(Runtime)
        .or_raise(py)
}

#[pyfunction]
pub fn connect(py: Python<'_>, socket: PathBuf, settings: &Bound<'_, PyDict>) -> PyResult<Runtime> {
    let builder = settings::builder(settings)?;
    py.detach(|| builder.connect(socket))
        .map(Shared::new)
        .map(Runtime)
        .or_raise(py)
}

#[pyfunction]
pub fn running() -> Vec<Runtime> {
    Shared::all().into_iter().map(Runtime).collect()
}

pub fn health_name(health: &Health) -> &'static str {
    match health {
        Health::Serving => "serving",
        Health::Parked => "parked",
        Health::Paused => "paused",
        Health::Stalled => "stalled",
        Health::Stuck { .. } => "stuck",
        Health::Stopped => "stopped",
        Health::FailingOver => "failing-over",
        Health::BackingOff { .. } => "backing-off",
        _ => "failed",
    }
}

impl Runtime {
    /// Runs `work`, which has a time limit, without the GIL.
    fn within(
        &self,
        py: Python<'_>,
        timeout: Option<f64>,
        work: impl FnOnce(&warpmail::Runtime, std::time::Duration) -> warpmail::Result<()> + Send,
    ) -> PyResult<()> {
        let timeout = seconds(py, "timeout", timeout)?;
        py.detach(|| work(&self.0.runtime, timeout)).or_raise(py)
    }
}

#[pymethods]
impl Runtime {
    fn client(&self, py: Python<'_>, name: &str) -> PyResult<Client> {
        Client::new(py, &self.0, bindings::Client::open(&self.0.runtime, name))
    }

    fn operations(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        bindings::Client::names(&self.0.runtime).or_raise(py)
    }

    fn set_params(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, params) = (
            value.py(),
            Params::open(&self.0.runtime).or_raise(value.py())?,
        );
        encode::with_bytes(
            &Type::of(py, &params.layout)?,
            value,
            Path::Root("params"),
            usize::MAX,
            |bytes| params.set(bytes),
        )?
        .or_raise(py)
    }

    fn recv_event<'py>(
        &self,
        py: Python<'py>,
        timeout: Option<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (events, mut timeout) = (
            Events::open(&self.0.runtime).or_raise(py)?,
            waiting::timeout(py, timeout)?,
        );
        let mut receive = || {
            while lock(&self.0.events).is_empty() {
                let left = timeout.left(Instant::now());
                match events.recv_timeout(left) {
                    Ok(event) => lock(&self.0.events).push_back(event),
                    Err(error) if error.kind() == ErrorKind::Timeout && !left.is_zero() => {}
                    Err(error) if error.kind() == ErrorKind::Timeout => {
                        let message = "no event came in time".to_owned();
                        return Err(bindings::error(error.kind(), message));
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        };
        loop {
            released(py, &mut receive)?.or_raise(py)?;
            py.check_signals()?;
            let event = lock(&self.0.events).pop_front();
            if let Some(bytes) = event {
                return decode::value(py, &Type::of(py, &events.layout)?, &bytes);
            }
        }
    }

    fn mapped(&self, py: Python<'_>, bytes: usize) -> PyResult<Mapped> {
        py.detach(|| Mapped::new(&self.0, bytes)).or_raise(py)
    }

    fn upload(&self, array: &Bound<'_, PyUntypedArray>) -> PyResult<DeviceBuffer> {
        let (py, dtype) = (array.py(), array.dtype());
        if dtype.has_object() || !array.is_c_contiguous() {
            return Err(refusal(
                py,
                ErrorKind::InvalidBuffer,
                format!("an array of {dtype} cannot be uploaded: give one of plain data"),
            ));
        }
        // SAFETY: it has that many bytes side by side, and this thread has the GIL while it copies them.
        let bytes =
            unsafe { slice::from_raw_parts(data(array), array.len() * dtype.itemsize()) }.to_vec();
        Ok(DeviceBuffer {
            memory: py
                .detach(|| Memory::upload(&self.0.runtime, &bytes))
                .or_raise(py)?,
            dtype: dtype.unbind(),
            shape: array.shape().into(),
            strides: array.strides().into(),
        })
    }

    fn health(&self) -> &'static str {
        health_name(&self.0.runtime.health())
    }

    fn stats(&self) -> [u64; 7] {
        let stats = self.0.runtime.stats();
        let total = stats.total();
        [
            total.completed(),
            total.failed(),
            total.in_flight(),
            total.refused(),
            stats.failovers(),
            total.submitted(),
            total.timed_out(),
        ]
    }

    fn device(&self) -> Option<&str> {
        self.0.runtime.device().map(|device| device.name())
    }

    fn replace(&self, py: Python<'_>, program: &Program, timeout: Option<f64>) -> PyResult<()> {
        self.within(py, timeout, |runtime, timeout| {
            runtime.replace(program.0.clone(), timeout)
        })
    }

    fn replace_weights(&self, py: Python<'_>, model: &Model, timeout: Option<f64>) -> PyResult<()> {
        self.within(py, timeout, |runtime, timeout| {
            model.0.replace_weights(runtime, timeout)
        })
    }

    fn shutdown(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        self.within(py, timeout, warpmail::Runtime::shutdown)
    }

    fn kill(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        self.within(py, timeout, warpmail::Runtime::kill)
    }
}
