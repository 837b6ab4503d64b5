//! What a server's processes and its clients send each other.

pub mod credentials;
pub mod files;
pub mod home;
pub mod life;
pub mod messages;
pub mod package;
pub mod rings;
pub mod socket;
pub mod status;
