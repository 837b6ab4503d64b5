//! One operation's types, and the steps that all its verbs share.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use warpmail::bindings::{self, Client, Timeout, View};
use warpmail::{Error, ErrorKind};

use crate::buffers::{self, Declared, Produced};
use crate::errors::exception;
use crate::shared::Shared;
use crate::types::{Path, Type};
use crate::{decode, encode};

/// A wait for a stream spins for this long, and then looks this often.
const STREAM_WAIT: Duration = Duration::from_micros(100);

pub struct Operation {
    pub client: Arc<Client>,
    pub shared: Arc<Shared>,
    pub input: Type,
    pub output: Type,
    pub buffers: Vec<Declared>,
    error: Type,
    /// Of the input and the output.
    paths: [String; 2],
}

/// A request that needs nothing more of Python.
pub struct Request {
    pub input: Vec<u8>,
    pub views: Vec<View>,
    pub produced: Option<Produced>,
}

impl Operation {
    pub fn new(py: Python<'_>, shared: &Arc<Shared>, client: Client) -> PyResult<Self> {
        let own = client.signature();
        let declared = |(at, layout)| Declared::new(py, layout, format!("{}.buffer{at}", own.name));
        Ok(Self {
            shared: shared.clone(),
            input: Type::of(py, &own.input)?,
            output: Type::of(py, &own.output)?,
            buffers: own
                .buffers
                .iter()
                .enumerate()
                .map(declared)
                .collect::<PyResult<_>>()?,
            error: Type::of(py, &own.error)?,
            paths: ["input", "output"].map(|part| format!("{}.{part}", own.name)),
            client: Arc::new(client),
        })
    }

    #[inline(always)]
    pub fn with_input<T>(
        &self,
        input: &Bound<'_, PyAny>,
        send: impl FnOnce(&[u8]) -> T,
    ) -> PyResult<T> {
        let limit = self.shared.runtime.settings().max_message_bytes();
        encode::with_bytes(&self.input, input, Path::Root(&self.paths[0]), limit, send)
    }

    pub fn request(
        &self,
        input: &Bound<'_, PyAny>,
        buffers: &Bound<'_, PyTuple>,
    ) -> PyResult<Request> {
        let input = self.with_input(input, <[u8]>::to_vec)?;
        let (views, produced) = buffers::views(
            &self.shared,
            &self.client.signature().name,
            &self.buffers,
            buffers,
        )?;
        Ok(Request {
            input,
            views,
            produced,
        })
    }

    /// Waits for the request's buffers and for a slot, without the GIL.
    pub fn submit(
        &self,
        request: &Request,
        timeout: &mut Timeout,
    ) -> warpmail::Result<bindings::Ticket<&Client>> {
        let start = Instant::now();
        while !request
            .produced
            .as_ref()
            .map_or(Ok(true), |produced| produced())?
        {
            let now = Instant::now();
            if now - start < STREAM_WAIT {
                continue;
            }
            if timeout.left(now).is_zero() {
                let message = "the stream that produces a buffer did not finish in time, so the request was not sent";
                return Err(bindings::error(ErrorKind::Timeout, message.to_owned()));
            }
            sleep(STREAM_WAIT);
        }
        self.client.submit(&request.input, &request.views, timeout)
    }

    #[inline(always)]
    pub fn check_out(&self, out: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        out.map_or(Ok(()), |out| {
            decode::check_out(&self.output, out, Path::Root(&self.paths[1])).map(drop)
        })
    }

    #[inline(always)]
    pub fn reply<'py>(
        &self,
        py: Python<'py>,
        bytes: &[u8],
        out: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        decode::reply(py, &self.output, bytes, out, Path::Root(&self.paths[1]))
    }

    #[inline(always)]
    pub fn raising<T>(&self, py: Python<'_>, outcome: warpmail::Result<T>) -> PyResult<T> {
        outcome.map_err(|error| self.exception(py, &error))
    }

    #[cold]
    fn exception(&self, py: Python<'_>, error: &Error) -> PyErr {
        let exception = exception(py, error);
        let own = self.client.handler_error(error).map(|bytes| {
            exception
                .value(py)
                .setattr("handler_error", decode::value(py, &self.error, bytes)?)
        });
        own.and_then(Result::err).unwrap_or(exception)
    }
}
