//! Calling a model without a frame of Python's in between.

use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::client::Client;

type Value<'py> = Bound<'py, PyAny>;

/// The base of `Model`, which has `_request` for the streams but the first.
#[pyclass(frozen, subclass, module = "warpmail._native")]
pub struct Steps(OnceLock<Py<Client>>);

#[pymethods]
impl Steps {
    #[new]
    #[pyo3(signature = (*_arguments, **_options))]
    fn new(_arguments: &Value<'_>, _options: Option<&Value<'_>>) -> Self {
        Self(OnceLock::new())
    }

    fn _set_step(&self, client: Py<Client>) {
        _ = self.0.set(client);
    }

    #[pyo3(signature = (input, /, *, out = None, stream = None, timeout = None))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        input: &Value<'py>,
        out: Option<&Value<'py>>,
        stream: Option<&Value<'py>>,
        timeout: Option<f64>,
    ) -> PyResult<Value<'py>> {
        let buffers = PyTuple::empty(this.py());
        if let Some(stream) = stream {
            let (client, request): (Py<Client>, Value<'py>) =
                this.call_method1("_request", (input, stream))?.extract()?;
            return client.get().call(Some(&request), &buffers, out, timeout);
        }
        let unstarted = || PyTypeError::new_err("the model has not started: call its `__init__`");
        let client = this.get().0.get().ok_or_else(unstarted)?;
        client.get().call(Some(input), &buffers, out, timeout)
    }
}
