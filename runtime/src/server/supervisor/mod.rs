//! The thread that talks to clients and keeps a GPU process serving. It waits in only one place, and for
//! nobody in particular.

mod backoff;
mod child;
mod deploy;
mod failover;
mod listener;
mod peer;
mod requests;
mod run;
mod state;

pub use listener::Listener;
pub use run::{Control, start};
