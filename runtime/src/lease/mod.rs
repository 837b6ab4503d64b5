//! Keeping the kernel on the GPU: launching, parking, pausing and faults.

mod aside;
mod launcher;
mod leases;
mod leaving;
mod pace;
mod parking;
mod pause;

pub use launcher::Launcher;
pub use parking::Parking;
pub use pause::Pause;
