//! A runtime whose kernel is a server's.

mod connection;
mod dial;
mod join;
mod notices;

pub use dial::Address;
pub use join::connect;
