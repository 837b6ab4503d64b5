//! What the C and Python bindings need beyond the public API: operations by name, with bytes for their
//! messages. Nothing here is stable.

mod client;
mod memory;
mod model;
mod params;
mod submit;
mod ticket;

pub use client::Client;
pub use memory::{Memory, Ordering, View};
pub use model::{Layer, Model};
pub use params::{Events, Params};
pub use ticket::{SharedTicket, Ticket};
pub use warpmail_device::__private::{DEVICE_HEADERS, Number, Sizes};

pub use crate::client::{Timeout, timed_out};
use crate::error::{Error, ErrorKind};
pub use crate::mailbox::Waiter;
pub use crate::program::{Enum, Field, Layout, Signature, Variant, read_tensors};

/// An error about a request that never ran, or about no request.
pub fn error(kind: ErrorKind, message: String) -> Error {
    Error::new(kind, message)
}

/// An error's message, with another language's words for `Backend::Cpu`, `Backend::Cuda`, `residency`
/// and `Dedicated`.
pub fn message(error: &Error, [cpu, cuda, lease, for_good]: [&str; 4]) -> String {
    let words = [
        ("`Backend::Cpu`", cpu),
        ("`Backend::Cuda`", cuda),
        ("`residency`", lease),
        ("`Dedicated`", for_good),
        ("`Leased`", "a time"),
    ];
    (words.iter()).fold(error.to_string(), |text, (rust, own)| {
        text.replace(rust, own)
    })
}
