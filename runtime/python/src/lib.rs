//! `warpmail._native`. `warpmail/_native.pyi` has its types and its documentation.
//!
//! No thread of a runtime ever takes the GIL, so none can be held up by Python or outlive it.

mod bell;
mod buffers;
mod client;
mod decode;
mod dlpack;
mod encode;
mod errors;
mod log;
mod operation;
mod program;
mod runtime;
mod server;
mod settings;
mod shared;
mod steps;
mod ticket;
mod timing;
mod types;
mod waiting;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::{
        bell::Bell,
        buffers::DeviceBuffer,
        client::Client,
        log::take_logs,
        program::{Model, Program, device_headers, read_tensors},
        runtime::{Runtime, connect, running, start},
        server::{Server, serve},
        steps::Steps,
        ticket::{Ticket, set_awaiter},
        timing::time_pings,
    };
}
