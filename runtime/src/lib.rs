//! Call the GPU in about two microseconds, without launching a kernel.
//!
//! A resident kernel polls rings in mapped pinned memory. A [`Client`] posts a typed request and
//! reads the reply, with no driver call, allocation or lock on the way.
//!
//! # Guarantees
//! - An accepted request runs at most once and gets exactly one outcome. An error says that it
//!   never ran only when that is certain: see [`Error::may_have_run`].
//! - A kill or a fault ends every wait, and a call or a ticket can also be given a time limit.
//! - The kernel leaves the GPU every few milliseconds, so other CUDA code in the process waits a
//!   little where an endless kernel would hang it: see [`Residency`].
//!
//! # Limits
//! Linux, a Turing or newer GPU, and driver 550 or newer. Each lane takes one SM. A handler that
//! never returns cannot be stopped, and a device fault ends CUDA for the whole process, unless the
//! kernel runs in a server. That needs the feature `server`.
//!
//! # Example
//! ```
//! use std::time::Duration;
//! use warpmail::{Backend, Program, Runtime, builtin::Mix};
//!
//! // Leave out `backend` to run on the GPU.
//! let runtime = Runtime::builder().backend(Backend::Cpu).start(Program::builtin())?;
//! let mix = runtime.client::<Mix>()?;
//! assert_eq!(mix.call(&7)?, Mix::of(7));
//! runtime.shutdown(Duration::from_secs(1))?;
//! # Ok::<(), warpmail::Error>(())
//! ```
//!
//! To run your own functions, see [`program!`] and [`include_program!`].

// A crate of handlers depends on this one, which on the GPU is only what handlers see.
#![cfg_attr(target_arch = "nvptx64", no_std)]
#![cfg_attr(
    not(feature = "bindings"),
    allow(
        dead_code,
        unused_imports,
        reason = "each layer has its part of the server and of the bindings"
    )
)]

#[cfg(not(target_arch = "nvptx64"))]
mod backend;
#[cfg(feature = "bindings")]
#[cfg(not(target_arch = "nvptx64"))]
#[doc(hidden)]
pub mod bindings;
#[cfg(not(target_arch = "nvptx64"))]
mod buffer;
#[cfg(not(target_arch = "nvptx64"))]
mod client;
#[cfg(not(target_arch = "nvptx64"))]
mod driver;
#[cfg(not(target_arch = "nvptx64"))]
mod error;
#[cfg(not(target_arch = "nvptx64"))]
mod gpu_model;
#[cfg(not(target_arch = "nvptx64"))]
mod lane;
#[cfg(not(target_arch = "nvptx64"))]
mod lease;
#[cfg(not(target_arch = "nvptx64"))]
mod mailbox;
#[cfg(not(target_arch = "nvptx64"))]
mod memory;
#[cfg(not(target_arch = "nvptx64"))]
mod program;
#[cfg(not(target_arch = "nvptx64"))]
mod runtime;
#[cfg(feature = "server")]
#[cfg(not(target_arch = "nvptx64"))]
mod server;
#[cfg(not(target_arch = "nvptx64"))]
mod settings;
#[cfg(not(target_arch = "nvptx64"))]
mod sync;
#[cfg(not(target_arch = "nvptx64"))]
mod transfer;

#[cfg(not(target_arch = "nvptx64"))]
pub use buffer::{
    Arguments, Buffer, BufferError, CudaArray, DeviceBuffer, LinearBuffer, MappedBuffer, Pitched,
    RegisteredBuffer, SharedBuffer, Texel, WritableBuffer, WriteCombinedBuffer,
};
#[cfg(feature = "cust")]
#[cfg(not(target_arch = "nvptx64"))]
pub use buffer::{CustBuffer, CustMemory};
#[cfg(not(target_arch = "nvptx64"))]
pub use client::{Call, Client, Events, Params, Replies, Submit, Ticket};
#[cfg(not(target_arch = "nvptx64"))]
pub use driver::{DeviceInfo, RemainingSms};
#[cfg(not(target_arch = "nvptx64"))]
pub use error::{Error, ErrorKind, Result};
#[cfg(not(target_arch = "nvptx64"))]
pub use gpu_model::GpuModel;
#[cfg(not(target_arch = "nvptx64"))]
pub use lease::Pause;
#[cfg(not(target_arch = "nvptx64"))]
pub use mailbox::{Health, LaneStats, Stats};
#[cfg(not(target_arch = "nvptx64"))]
pub use memory::PushRoute;
#[cfg(not(target_arch = "nvptx64"))]
#[doc(hidden)]
pub use memory::PushedMemory as __PushedMemory;
#[cfg(not(target_arch = "nvptx64"))]
pub use program::{Program, Weights};
#[cfg(not(target_arch = "nvptx64"))]
pub use runtime::{Builder, Runtime};
#[cfg(feature = "server")]
#[cfg(not(target_arch = "nvptx64"))]
pub use server::{ClientStatus, Server, ServerStatus};
#[cfg(not(target_arch = "nvptx64"))]
pub use settings::{Backend, RequestMemory, Residency, Settings, WaitPolicy, Wire};
#[cfg(not(target_arch = "nvptx64"))]
pub use transfer::{BufferTicket, Buffers, Chain, External, View};
#[doc(hidden)]
pub use warpmail_device::__private;
#[cfg(not(target_arch = "nvptx64"))]
pub use warpmail_device::builtin;
#[cfg(not(target_arch = "nvptx64"))]
pub use warpmail_device::testing;
pub use warpmail_device::{Bf16, Encoded, F16, FailureOr, InvalidMessage, Sendable};
pub use warpmail_device::{
    Block, Failure, Float, Grid, Handlers, In, In2d, Level, Message, Operation, Out, Out2d,
    Payload, Reply, Rows, RowsMut, Shared, Spread, Thread, message, program,
};
pub use warpmail_device::{Handle, log, nn, weights};
