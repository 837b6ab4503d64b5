//! From warpmail's errors to the exceptions of `warpmail._errors`.

use pyo3::prelude::*;
use warpmail::{Error, ErrorKind};

const WORDS: [&str; 4] = [
    "the backend \"cpu\"",
    "the backend \"cuda\"",
    "`lease`",
    "None",
];

#[cold]
pub fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let make = || {
        let (errors, kind) = (
            py.import("warpmail._errors")?,
            format!("{:?}Error", error.kind()),
        );
        let exception = (errors.getattr(kind).or_else(|_| errors.getattr("Error")))?
            .call1((warpmail::bindings::message(error, WORDS),))?;
        exception.setattr("may_have_run", error.may_have_run())?;
        exception.setattr("handler_code", error.handler_code())?;
        Ok(PyErr::from_value(exception))
    };
    make().unwrap_or_else(|failure: PyErr| failure)
}

/// The exception for a mistake that is found here.
#[cold]
pub fn refusal(py: Python<'_>, kind: ErrorKind, message: String) -> PyErr {
    exception(py, &warpmail::bindings::error(kind, message))
}

pub trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> OrRaise<T> for warpmail::Result<T> {
    #[inline(always)]
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| exception(py, &error))
    }
}
