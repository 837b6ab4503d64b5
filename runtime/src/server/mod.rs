//! A server that owns the GPU for several processes, and the client's end of it.
//!
//! The *supervisor* is a thread that never touches CUDA. It talks to clients, and starts the *GPU
//! processes* that run the kernel: one that serves, and perhaps a standby. A call passes through neither.
//!
//! Each item imports only from those after it: `builder`, `handle`, `client`, `supervisor`,
//! `gpu_process`, `protocol`.

mod builder;
mod client;
mod gpu_process;
mod handle;
mod protocol;
mod supervisor;

pub use handle::Server;
pub use protocol::status::{ClientStatus, ServerStatus};
