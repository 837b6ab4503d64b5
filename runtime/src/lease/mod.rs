//! Keeping the kernel on the GPU: launching, parking, pausing and faults.

mod launcher;
mod pause;

pub use launcher::Launcher;
pub use pause::{Pause, Pauses};
