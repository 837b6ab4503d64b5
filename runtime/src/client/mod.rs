//! The handles that callers use: typed on the outside, over one untyped channel.

pub(crate) mod budget;
mod channel;
pub mod decode;
mod events;
mod future;
mod params;
mod pending;
mod stream;
mod submit;
mod ticket;
mod verbs;
mod wait;

pub(crate) use channel::Channel;
pub use events::Events;
pub use future::{Call, Submit};
pub use params::Params;
pub(crate) use pending::Pending;
pub use pending::timed_out;
pub use stream::Replies;
pub use ticket::Ticket;
pub(crate) use ticket::spent;
pub use verbs::Client;
pub use wait::Timeout;

/// What a caller gets back from operation `O`.
type Output<O> = <<O as warpmail_device::Operation>::Output as warpmail_device::Payload>::Owned;
