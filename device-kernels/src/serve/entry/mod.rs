//! Where a lease starts, on each backend.

pub mod check_push;
#[cfg(not(target_arch = "nvptx64"))]
pub mod cpu;
#[cfg(target_arch = "nvptx64")]
mod fill;
#[cfg(target_arch = "nvptx64")]
pub mod gpu;
