//! The smallest of some keys.

#[cfg(not(target_arch = "nvptx64"))]
mod cpu;
#[cfg(target_arch = "nvptx64")]
mod gpu;

#[cfg(not(target_arch = "nvptx64"))]
pub use cpu::smallest;
#[cfg(target_arch = "nvptx64")]
pub use gpu::smallest;
