//! The process that runs the kernel. It is the supervisor's own executable, started again.

mod clients;
mod entry;
mod log;
mod orders;
mod relay;
mod watch;

pub use entry::spawn;
