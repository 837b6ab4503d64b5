//! From keyword arguments to a builder.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict};
use warpmail::{Backend, Builder, ErrorKind, RequestMemory, Residency, Runtime, WaitPolicy};

use crate::errors::refusal;
use crate::waiting::seconds;

type Setters<T> = &'static [(&'static str, fn(Builder, T) -> Builder)];

const COUNTS: Setters<usize> = &[
    ("device", Builder::device),
    ("lanes", Builder::lanes),
    ("slots", Builder::slots),
    ("max_message_bytes", Builder::max_message_bytes),
    ("grid_blocks", Builder::grid_blocks),
    ("spare_sms", Builder::spare_sms),
    ("host_pool_bytes", Builder::host_pool_bytes),
    ("device_pool_bytes", Builder::device_pool_bytes),
    ("stack_bytes", |builder, bytes| {
        builder.stack_bytes(Some(bytes))
    }),
    ("group", |builder, id| {
        builder.group(Some(u32::try_from(id).unwrap_or(u32::MAX - 1)))
    }),
];

const FLAGS: Setters<bool> = &[
    ("cluster", Builder::cluster),
    ("allow_spills", Builder::allow_spills),
    ("supervised", Builder::supervised),
    ("standby", Builder::standby),
    ("allow_replace", Builder::allow_replace),
];

/// `None` is for ever.
const TIMES: Setters<Option<Duration>> = &[
    ("lease", |builder, time| {
        builder.residency(time.map_or(Residency::Dedicated, Residency::Leased))
    }),
    ("spin", |builder, time| {
        builder.wait_policy(time.map_or(WaitPolicy::Spin, WaitPolicy::SpinThenSleep))
    }),
    ("park_after", Builder::park_after),
    ("stuck_after", |builder, time| {
        builder.stuck_after(time.unwrap_or(Duration::MAX))
    }),
    ("start_timeout", |builder, time| {
        builder.start_timeout(time.unwrap_or(Duration::MAX))
    }),
    ("kill_after", Builder::kill_after),
    ("max_backoff", |builder, time| {
        builder.max_backoff(time.unwrap_or(Duration::MAX))
    }),
];

fn find<T>(setters: Setters<T>, name: &str) -> Option<fn(Builder, T) -> Builder> {
    (setters.iter().find(|(own, _)| *own == name)).map(|(_, set)| *set)
}

fn names<T>(setters: Setters<T>) -> String {
    String::from_iter(setters.iter().map(|(name, _)| format!(", {name}")))
}

fn set(builder: Builder, name: &str, value: &Bound<'_, PyAny>) -> PyResult<Builder> {
    let py = value.py();
    let wrong = |wanted: &str| {
        refusal(
            py,
            ErrorKind::InvalidSetting,
            format!("`{name}` is {value:?}: give {wanted}"),
        )
    };
    Ok(match (name, value.extract::<&str>().unwrap_or_default()) {
        ("backend", "cuda") => builder.backend(Backend::Cuda),
        ("backend", "cpu") => builder.backend(Backend::Cpu),
        ("backend", _) => return Err(wrong("'cuda' or 'cpu'")),
        ("request_memory", "write_back") => builder.request_memory(RequestMemory::WriteBack),
        ("request_memory", "device") => builder.request_memory(RequestMemory::Device),
        ("request_memory", "device_if_possible") => {
            builder.request_memory(RequestMemory::DeviceIfPossible)
        }
        ("request_memory", _) => {
            return Err(wrong("'write_back', 'device' or 'device_if_possible'"));
        }
        _ if let Some(set) = find(COUNTS, name) => set(
            builder,
            value.extract().map_err(|_| wrong("an int from 0 up"))?,
        ),
        _ if let Some(set) = find(FLAGS, name) => set(
            builder,
            value
                .cast::<PyBool>()
                .map_err(|_| wrong("a bool"))?
                .is_true(),
        ),
        _ if let Some(set) = find(TIMES, name) => {
            let time = seconds(
                py,
                name,
                value.extract().map_err(|_| wrong("seconds, or None"))?,
            )?;
            set(builder, Some(time).filter(|time| *time != Duration::MAX))
        }
        _ => {
            let message = format!(
                "there is no setting `{name}`: use backend, request_memory{}{}{}",
                names(COUNTS),
                names(FLAGS),
                names(TIMES)
            );
            return Err(refusal(py, ErrorKind::InvalidSetting, message));
        }
    })
}

pub fn builder(settings: &Bound<'_, PyDict>) -> PyResult<Builder> {
    (settings.iter()).try_fold(Runtime::builder(), |builder, (name, value)| {
        set(builder, name.extract()?, &value)
    })
}
