//! The CUDA driver and its Vulkan side, loaded at run time so that one binary starts with or without them.

mod api;
mod context;
mod copy;
mod event;
mod exit;
mod host_range;
mod imported;
mod info;
mod long_call;
mod module;
mod objects;
mod partition;
mod shape;
mod stream;
mod vulkan;

pub(crate) use api::call;
pub use api::{Handle, is_fault, is_reset};
pub use context::Context;
pub use copy::{Extent, Side};
pub use event::CudaEvent;
pub use host_range::HostRange;
pub use imported::Imported;
pub use info::DeviceInfo;
pub use long_call::LongCall;
pub use module::{Cubin, Kernel, LoadedModule};
pub use objects::{Array, Registration, WriteCombined};
pub use partition::{Part, RemainingSms, split};
pub use shape::Shape;
pub use stream::Stream;
pub use vulkan::VulkanGpu;
