//! Finding the next request.

pub mod control;
pub mod follower;
mod prefetch;
pub mod scout;
mod snapshot;
