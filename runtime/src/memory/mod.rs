//! Getting, filling and freeing memory, on either backend.

mod fill;
mod free;
mod mapped;
mod on_device;

pub use fill::Filler;
pub use free::{Permit, TRUCE, await_cleanup, discard, discard_aside};
pub use mapped::{Mapped, flush_write_combining};
pub use on_device::OnDevice;
