//! Keeping the kernel on the GPU: launching, parking, pausing and faults.

mod launcher;
mod pause;

pub use launcher::Keeper;
pub use pause::{Desk, Pause};
