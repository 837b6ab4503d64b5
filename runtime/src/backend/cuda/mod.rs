//! The CUDA backend.

mod entry;
mod load;
mod rings;
mod start;
mod streams;

pub use load::reset_lane;
pub use start::{describe, load_next, start};
