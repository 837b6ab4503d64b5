//! The CUDA driver, loaded at run time so that one binary starts with or without it.

mod api;
mod context;
mod copy;
mod event;
mod info;
mod module;
mod objects;
mod partition;
mod stream;

pub(crate) use api::call;
pub use api::{Handle, is_fault};
pub use context::Context;
pub use copy::{Extent, Side};
pub use event::CudaEvent;
pub use info::DeviceInfo;
pub use module::{Kernel, LoadedModule};
pub use objects::{Array, PORTABLE_AND_MAPPED, Registration};
pub use partition::{Part, RemainingSms, split};
pub use stream::{Shape, Stream};
