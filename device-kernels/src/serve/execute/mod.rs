//! Running a request that has been found, and replying.

mod after;
mod batch;
mod buffers;
mod events;
pub mod leave;
pub mod program;
mod queue;
pub mod reply;
mod services;
pub mod staging;
pub mod workers;
