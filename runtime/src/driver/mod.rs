//! The CUDA driver, loaded at run time so that one binary starts with or without it.

mod api;
mod context;
mod info;
mod module;
mod partition;
mod stream;

pub(crate) use api::call;
pub use api::is_fault;
pub use context::Context;
pub use info::DeviceInfo;
pub use module::{Function, Module};
pub use partition::{Part, RemainingSms, split};
pub use stream::{Shape, Stream};
