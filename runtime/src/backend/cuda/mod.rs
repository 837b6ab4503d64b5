//! The CUDA backend.

mod entry;
mod load;
mod rings;
mod start;
mod streams;

pub use start::{describe, load_next, start};
