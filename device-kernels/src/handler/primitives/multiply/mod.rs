//! A block's share of the product of a matrix and a vector.

#[cfg(not(target_arch = "nvptx64"))]
mod cpu;
#[cfg(target_arch = "nvptx64")]
mod gpu;

#[cfg(not(target_arch = "nvptx64"))]
pub use cpu::{Held, encode, sums_of};
#[cfg(target_arch = "nvptx64")]
pub use gpu::{Held, encode, sums_of};
