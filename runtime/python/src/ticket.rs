//! A request's outcome, by waiting or by awaiting.

use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use warpmail::bindings::{SharedTicket, Waiter, timed_out};

use crate::bell::Bell;
use crate::errors::OrRaise;
use crate::operation::{Operation, Request};
use crate::shared::lock;
use crate::waiting::{self, BRIEF, released};

/// How long a task sleeps between two looks at the stream that produces its buffers.
const STREAM_PAUSE: f64 = 2e-4;

/// The coroutine function that gets a ticket's outcome.
static AWAITER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

#[pyfunction]
pub fn set_awaiter(py: Python<'_>, awaiter: Py<PyAny>) {
    _ = AWAITER.set(py, awaiter);
}

/// An accepted request, whose outcome can be waited for or awaited, once.
#[pyclass(frozen, module = "warpmail")]
pub struct Ticket {
    operation: Arc<Operation>,
    /// That of `call_async`, until it has a slot.
    unsent: Mutex<Option<(Request, Waiter)>>,
    sent: OnceLock<SharedTicket>,
    /// An outcome that came during a long wait, until no Ctrl-C can come between it and the caller.
    late: Mutex<Option<warpmail::Result<Vec<u8>>>>,
}

impl Ticket {
    pub fn sent(operation: &Arc<Operation>, ticket: SharedTicket) -> Self {
        Self {
            operation: operation.clone(),
            unsent: Mutex::default(),
            sent: ticket.into(),
            late: Mutex::default(),
        }
    }

    pub fn unsent(operation: &Arc<Operation>, request: Request) -> Self {
        Self {
            operation: operation.clone(),
            unsent: Mutex::new(Some((request, Waiter::default()))),
            sent: OnceLock::new(),
            late: Mutex::default(),
        }
    }

    /// A coroutine for the outcome, which cancels the request if it is cancelled and `owns` that.
    pub fn coroutine<'py>(
        this: &Bound<'py, Self>,
        out: Option<&Bound<'py, PyAny>>,
        timeout: Option<f64>,
        owns: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let awaiter = AWAITER.get(this.py()).expect("the package sets it");
        awaiter.bind(this.py()).call1((this, out, timeout, owns))
    }

    fn ticket(&self) -> &SharedTicket {
        self.sent
            .get()
            .expect("users get only tickets that are sent")
    }

    fn take_late<'py>(
        &self,
        py: Python<'py>,
        out: Option<&Bound<'py, PyAny>>,
    ) -> Option<PyResult<Bound<'py, PyAny>>> {
        let (operation, late) = (&*self.operation, lock(&self.late).take()?);
        Some((operation.raising(py, late)).and_then(|bytes| operation.reply(py, &bytes, out)))
    }

    fn withdraw(&self) {
        if let Some((_, mut waiter)) = lock(&self.unsent).take() {
            self.operation.client.leave_queue(&mut waiter);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.withdraw();
    }
}

#[pymethods]
impl Ticket {
    /// Waits for the reply. After a `TimeoutError` or Ctrl-C the ticket is still good.
    #[pyo3(signature = (timeout = None, *, out = None))]
    fn wait<'py>(
        &self,
        py: Python<'py>,
        timeout: Option<f64>,
        out: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (operation, mut limit) = (&*self.operation, waiting::timeout(py, timeout)?);
        operation.check_out(out)?;
        if let Some(outcome) = self.take_late(py, out) {
            return outcome;
        }
        let read = |bytes: &[u8]| operation.reply(py, bytes, out);
        let soon = self.ticket().with(|ticket| match limit.is_zero() {
            true => ticket.try_wait(read),
            false => ticket.spin(BRIEF, read),
        });
        if let Some(outcome) = soon.or_else(|| limit.is_zero().then(|| Err(timed_out()))) {
            return operation.raising(py, outcome)?;
        }
        released(py, || {
            self.ticket().with(|ticket| {
                let outcome = ticket.wait(&mut limit, <[u8]>::to_vec)?;
                lock(&self.late).get_or_insert(outcome);
                Some(Ok(()))
            })
        })?
        .unwrap_or_else(|| Err(timed_out()))
        .or_raise(py)?;
        py.check_signals()?;
        (self.take_late(py, out)).unwrap_or_else(|| Err(timed_out()).or_raise(py))
    }

    /// Asks the device not to run the request, or its handler to give up. The outcome says what it did.
    fn cancel(&self) {
        self.withdraw();
        self.sent.get().inspect(|ticket| ticket.cancel());
    }

    fn _abandon(&self) {
        self.cancel();
        self.sent.get().inspect(|ticket| ticket.abandon());
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::coroutine(this, None, None, false)?.call_method0("__await__")
    }

    #[getter]
    fn _is_sent(&self) -> bool {
        self.sent.get().is_some()
    }

    /// `(True, reply)`, or `(False, seconds)` to sleep for, which are `None` until `bell` has `task`.
    fn _poll<'py>(
        &self,
        py: Python<'py>,
        bell: &Bell,
        task: u64,
        out: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<(bool, Bound<'py, PyAny>)> {
        let operation = &*self.operation;
        let sleep = |seconds: Option<f64>| Ok((false, seconds.into_pyobject(py)?));
        if let Some(outcome) = self.take_late(py, out) {
            return Ok((true, outcome?));
        }
        let unsent = lock(&self.unsent).take();
        if let Some((request, mut waiter)) = unsent {
            let is_produced = (request.produced.as_ref())
                .map_or(Ok(true), |produced| py.detach(produced))
                .or_raise(py)?;
            let (polled, is_woken) = bell.poll(task, |waker| match is_produced {
                true => {
                    operation
                        .client
                        .poll_submit(&request.input, &request.views, &mut waiter, waker)
                }
                false => Poll::Pending,
            });
            let Poll::Ready(ticket) = polled else {
                *lock(&self.unsent) = Some((request, waiter));
                return sleep(if is_produced {
                    is_woken.then_some(0.0)
                } else {
                    Some(STREAM_PAUSE)
                });
            };
            _ = self.sent.set(ticket.or_raise(py)?.share(&operation.client));
        }
        let read = |bytes: &[u8]| operation.reply(py, bytes, out);
        match bell.poll(task, |waker| {
            self.ticket()
                .with(|ticket| ticket.poll(&Context::from_waker(waker), read))
        }) {
            (Some(outcome), _) => Ok((true, operation.raising(py, outcome)??)),
            (None, is_woken) => sleep(is_woken.then_some(0.0)),
        }
    }
}
