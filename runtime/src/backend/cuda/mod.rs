//! The CUDA backend.

mod load;
mod rings;
mod start;
mod streams;

pub use start::{load_next, start};
