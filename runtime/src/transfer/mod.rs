//! Requests that carry buffers, and the copies and fills around them.

mod chain;
mod external;
mod hold;
mod moves;
mod plan;
mod queue;
mod status;
mod stream;
mod ticket;
mod verbs;
mod view;
mod worker;

pub use chain::Chain;
pub use external::External;
pub use queue::Transfers;
pub use ticket::BufferTicket;
pub use view::{Buffers, View};
