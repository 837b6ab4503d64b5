//! Requests that carry buffers, and the copies and fills around them.

mod belt;
mod chain;
mod courier;
mod dispatch;
mod external;
mod moves;
mod status;
mod ticket;
mod verbs;
mod view;

pub use chain::Chain;
pub use dispatch::Dispatch;
pub use external::External;
pub use ticket::BufferTicket;
pub use view::{Buffers, View};
