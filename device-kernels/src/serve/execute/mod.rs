//! Running a request that has been found, and replying.

pub mod batch;
pub mod services;
pub mod staging;
pub mod workers;
