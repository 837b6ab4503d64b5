//! Getting, filling and freeing memory, on either backend.

mod fill;
mod free;
mod mapped;
mod on_device;

pub use fill::FillKernel;
pub use free::{FREE_LOCK, FreeGuard, await_cleanup, discard, discard_aside};
pub use mapped::{Mapped, flush_write_combining};
pub use on_device::OnDevice;
