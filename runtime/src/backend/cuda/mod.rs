//! The CUDA backend.

mod entry;
mod load;
mod rings;
mod start;
mod streams;

pub use start::{load_next, start};
