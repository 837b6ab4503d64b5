//! A client and its verbs.

use std::sync::Arc;

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use warpmail::bindings::{self, Timeout, timed_out};

use crate::errors::OrRaise;
use crate::operation::Operation;
use crate::shared::Shared;
use crate::ticket::Ticket;
use crate::waiting::{self, BRIEF, released};

/// Sends requests to one operation. Any number of threads and tasks can share it.
#[pyclass(frozen, module = "warpmail")]
pub struct Client(Arc<Operation>);

type Value<'py> = Bound<'py, PyAny>;

impl Client {
    pub fn new(
        py: Python<'_>,
        shared: &Arc<Shared>,
        opened: warpmail::Result<bindings::Client>,
    ) -> PyResult<Self> {
        Ok(Self(Arc::new(Operation::new(
            py,
            shared,
            opened.or_raise(py)?,
        )?)))
    }

    /// Keeps the GIL unless the request has to wait.
    #[inline(always)]
    fn send(
        &self,
        input: &Value<'_>,
        buffers: &Bound<'_, PyTuple>,
        timeout: &mut Timeout,
    ) -> PyResult<bindings::Ticket<&bindings::Client>> {
        let (py, operation) = (input.py(), &*self.0);
        if buffers.is_empty()
            && operation.buffers.is_empty()
            && let Some(ticket) = operation
                .with_input(input, |bytes| operation.client.offer(bytes, &[]))?
                .or_raise(py)?
        {
            return Ok(ticket);
        }
        let request = operation.request(input, buffers)?;
        if request.produced.is_none()
            && let Some(ticket) = operation
                .client
                .offer(&request.input, &request.views)
                .or_raise(py)?
        {
            return Ok(ticket);
        }
        released(py, || operation.submit(&request, timeout))?.or_raise(py)
    }
}

#[pymethods]
impl Client {
    /// Sends a request, and waits for its reply. A timeout or Ctrl-C cancels a request that was sent.
    #[pyo3(signature = (input = None, /, *buffers, out = None, timeout = None))]
    pub fn call<'py>(
        &self,
        input: Option<&Value<'py>>,
        buffers: &Bound<'py, PyTuple>,
        out: Option<&Value<'py>>,
        timeout: Option<f64>,
    ) -> PyResult<Value<'py>> {
        let (py, operation) = (buffers.py(), &*self.0);
        let (mut timeout, none) = (waiting::timeout(py, timeout)?, py.None().into_bound(py));
        operation.check_out(out)?;
        let mut ticket = self.send(input.unwrap_or(&none), buffers, &mut timeout)?;
        if let Some(outcome) = ticket.spin(BRIEF, |bytes| operation.reply(py, bytes, out)) {
            return operation.raising(py, outcome)?;
        }
        let late = released(py, || {
            ticket
                .wait(&mut timeout, <[u8]>::to_vec)
                .unwrap_or_else(|| {
                    ticket.cancel();
                    Err(timed_out())
                })
        })?;
        operation.reply(py, &operation.raising(py, late)?, out)
    }

    /// Sends a request. The timeout is for a free slot, and with 0 a full lane raises `FullError`.
    #[pyo3(signature = (input = None, /, *buffers, timeout = None))]
    fn submit(
        &self,
        input: Option<&Value<'_>>,
        buffers: &Bound<'_, PyTuple>,
        timeout: Option<f64>,
    ) -> PyResult<Ticket> {
        let (py, none) = (buffers.py(), buffers.py().None().into_bound(buffers.py()));
        let ticket = self.send(
            input.unwrap_or(&none),
            buffers,
            &mut waiting::timeout(py, timeout)?,
        )?;
        Ok(Ticket::sent(&self.0, ticket.share(&self.0.client)))
    }

    /// Like `call`, as a coroutine. The input is copied at once.
    #[pyo3(signature = (input = None, /, *buffers, out = None, timeout = None))]
    fn call_async<'py>(
        &self,
        input: Option<&Value<'py>>,
        buffers: &Bound<'py, PyTuple>,
        out: Option<&Value<'py>>,
        timeout: Option<f64>,
    ) -> PyResult<Value<'py>> {
        let (py, none) = (buffers.py(), buffers.py().None().into_bound(buffers.py()));
        waiting::seconds(py, "timeout", timeout)?;
        self.0.check_out(out)?;
        let ticket = Ticket::unsent(&self.0, self.0.request(input.unwrap_or(&none), buffers)?);
        Ticket::coroutine(&Bound::new(py, ticket)?, out, timeout, true)
    }

    /// A client with a lane to itself, whose requests run in order and on one state.
    fn take_lane(&self, py: Python<'_>) -> PyResult<Self> {
        Self::new(py, &self.0.shared, self.0.client.take_lane())
    }

    /// A client for another operation, on this one's lane.
    fn sibling(&self, py: Python<'_>, name: &str) -> PyResult<Self> {
        Self::new(py, &self.0.shared, self.0.client.sibling(name))
    }

    #[getter]
    fn name(&self) -> &str {
        &self.0.client.signature().name
    }

    #[getter]
    fn input_dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        self.0.input.whole_dtype(py)
    }

    #[getter]
    fn output_dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        self.0.output.whole_dtype(py)
    }

    #[getter]
    fn buffer_dtypes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyArrayDescr>>> {
        (self.0.buffers.iter())
            .map(|buffer| buffer.of.whole_dtype(py))
            .collect()
    }

    fn __repr__(&self) -> String {
        let buffers = String::from_iter(
            self.0
                .buffers
                .iter()
                .map(|buffer| format!(", {}", buffer.of.text)),
        );
        format!(
            "<warpmail.Client {}({}{buffers}) -> {}>",
            self.name(),
            self.0.input.text,
            self.0.output.text
        )
    }
}
