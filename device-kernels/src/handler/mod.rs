//! What a handler sees: its context, its arguments and its errors.

pub mod after;
mod barrier;
pub mod batch;
mod block;
mod buffers;
#[cfg(any(not(target_arch = "nvptx64"), warpmail_builtin))]
pub mod builtin;
pub mod call;
mod convert;
mod failure;
mod gather;
mod grid;
mod handle;
#[cfg(target_arch = "nvptx64")]
mod language;
pub mod log;
pub mod message;
pub mod panic_note;
mod phase;
pub mod primitives;
mod program;
mod program_macro;
mod reduce;
mod report;
pub mod safety;
#[cfg(any(not(target_arch = "nvptx64"), warpmail_sequence))]
pub mod sequence;
mod shared;
#[cfg(not(target_arch = "nvptx64"))]
pub mod testing;
mod thread;

pub use block::Block;
pub use buffers::{BufferList, In, In2d, Out, Out2d, Rows, RowsMut};
pub use failure::{Failure, FailureOr};
pub use grid::{Grid, Spread};
pub use handle::Handle;
pub use message::{Bf16, Encoded, F16, InvalidMessage, Message, Payload, Sendable};
pub use program::{Handlers, Operation, Seal, describe_operation, describe_program};
pub use report::Level;
pub use shared::{Reply, Shared};
pub use thread::Thread;
