//! What a handler sees: its context, its arguments and its errors.

mod block;
mod buffers;
pub mod call;
mod failure;
mod grid;
mod program;
mod reduce;
mod report;
pub mod safety;
mod shared;
mod thread;

pub use block::Block;
pub use buffers::{Argument, BufferList, In, In2d, Out, Out2d, Rows, RowsMut};
pub use failure::Failure;
pub use grid::{Grid, Spread};
pub use program::{Handlers, Operation, Seal, describe_operation, describe_program};
pub use report::Level;
pub use shared::{Reply, Shared};
pub use thread::Thread;
