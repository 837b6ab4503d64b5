//! Finding the next request.

pub mod control;
pub mod scout;
