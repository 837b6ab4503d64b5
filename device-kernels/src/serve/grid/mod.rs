//! Requests that run on many blocks.

pub mod blocks;
pub mod cells;
pub mod exchange;
pub mod members;
pub mod permit;
pub mod requests;
pub mod rounds;
pub mod steps;
