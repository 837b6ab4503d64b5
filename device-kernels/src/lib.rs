//! The device side of warpmail: the wire format, the serve loop and what handlers see.
//!
//! Use it through the `warpmail` crate, which re-exports everything that is documented here. The same
//! source is compiled to PTX, where it has no dependencies, and natively for the CPU backend.
#![no_std]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(abi_ptx, asm_experimental_arch, link_llvm_intrinsics)
)]
#![cfg_attr(
    target_arch = "nvptx64",
    allow(internal_features, dead_code, unused_features, unused_imports)
)]

#[cfg(not(target_arch = "nvptx64"))]
extern crate std;

#[doc(hidden)]
pub mod abi;
mod handler;
mod math;
pub mod nn;
mod platform;
#[cfg(any(not(target_arch = "nvptx64"), warpmail_serve))]
mod serve;
#[doc(hidden)]
pub mod wire;

pub use handler::Handle;
#[cfg(any(not(target_arch = "nvptx64"), warpmail_builtin))]
pub use handler::builtin;
#[cfg(not(target_arch = "nvptx64"))]
pub use handler::testing;
pub use handler::{Bf16, Encoded, F16, FailureOr, InvalidMessage, Sendable};
pub use handler::{
    Block, Failure, Grid, Handlers, In, In2d, Level, Message, Operation, Out, Out2d, Payload,
    Reply, Rows, RowsMut, Shared, Spread, Thread,
};
pub use math::Float;
#[cfg(not(any(warpmail_serve, warpmail_builtin, warpmail_sequence)))]
pub use warpmail_derive::Message;

/// What the macros and the runtime need. Nothing here is stable.
#[doc(hidden)]
pub mod __private {
    pub use crate::handler::after::AfterCall;
    pub use crate::handler::batch::{BatchOf, describe_batches};
    pub use crate::handler::call::{
        BlockWide, Draft, GridWide, HandlerCall, HandlerWidth, INVALID_INPUT, OneThread, UNKNOWN,
        is_operation,
    };
    #[cfg(not(target_arch = "nvptx64"))]
    pub use crate::handler::log::{LogLine, learn_log_formats};
    pub use crate::handler::log::{LogSite, check_log_format, send_log};
    #[cfg(not(target_arch = "nvptx64"))]
    pub use crate::handler::message::Room;
    pub use crate::handler::message::{
        Bytes, Cursor, Described, Holds, Listing, Pod, Shape, Storable, Text, True, Zeroable,
        field_can_hold, zeroed,
    };
    pub use crate::handler::panic_note::PanicNote;
    pub use crate::handler::primitives::layers::{HasLayers, Layer};
    pub use crate::handler::primitives::plan::{Declared, Kind, Plan, Planned, Sizes};
    #[cfg(not(target_arch = "nvptx64"))]
    pub use crate::handler::primitives::{
        dimensions::Dimensions,
        matrix::Number,
        tensors::{Tensor, Tensors},
    };
    pub use crate::handler::primitives::{part::Memory, scratch::Scratch};
    pub use crate::handler::safety::{Check, OtherHandler, SafeHandler};
    #[cfg(not(target_arch = "nvptx64"))]
    pub use crate::handler::sequence::{MOST_STAGES, Outline, Sequence, Stage, StageKind};
    pub use crate::handler::{BufferList, Seal, describe_operation, describe_program};
    pub use crate::wire::MAX_BATCH;
    #[cfg(not(target_arch = "nvptx64"))]
    pub use crate::{
        abi::Native, serve::entry::check_push::check_push, serve::entry::cpu::HostBlock,
    };

    /// The serve loop's PTX, which the runtime splices with a program's.
    #[cfg(not(target_arch = "nvptx64"))]
    pub const SERVE_PTX: &str = include_str!("../ptx/serve.ptx");
    /// The PTX of the built-in program.
    #[cfg(not(target_arch = "nvptx64"))]
    pub const BUILTIN_PTX: &str = include_str!("../ptx/builtin.ptx");
    /// The PTX of [`Sequence`], with names in place of its sizes.
    #[cfg(not(target_arch = "nvptx64"))]
    pub const SEQUENCE_PTX: &str = include_str!("../ptx/sequence.ptx");

    #[cfg(not(target_arch = "nvptx64"))]
    macro_rules! headers {
        ($($name:literal)*) => { &[$(($name, include_str!(concat!("../include/", $name)))),*] };
    }

    /// The name and the text of each C++ header, for a compiler that reads no files.
    #[cfg(not(target_arch = "nvptx64"))]
    pub const DEVICE_HEADERS: &[(&str, &str)] = headers!(
        "warpmail.cuh" "warpmail/abi.cuh" "warpmail/after.cuh" "warpmail/contexts.cuh" "warpmail/enums.cuh"
        "warpmail/messages.cuh" "warpmail/messages.hpp" "warpmail/program.cuh" "warpmail/targets.cuh" "warpmail/views.cuh"
    );
}

/// The folder that holds this crate's source, which the build helper compiles for the GPU.
#[cfg(not(target_arch = "nvptx64"))]
#[doc(hidden)]
pub const SOURCE_DIR: &str = env!("CARGO_MANIFEST_DIR");

/// The folder that holds the derive's source, which the build helper compiles when cargo does not.
#[cfg(not(target_arch = "nvptx64"))]
#[doc(hidden)]
pub const DERIVE_SOURCE_DIR: &str = warpmail_derive::__source_dir!();
