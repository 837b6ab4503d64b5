//! Getting, filling and freeing memory, on either backend.

mod combined;
mod fill;
mod free;
mod mapped;
mod on_device;
mod pages;
mod pushed;
mod shuffle;

pub use combined::{CombinedStores, Line, flush_write_combining};
pub use fill::FillKernel;
pub use free::{
    FREE_LOCK, FreeGuard, FreeList, clear_gpu, discard, discard_all, discard_aside, join_within,
    start_freeing,
};
pub use mapped::Mapped;
pub use on_device::OnDevice;
pub use pushed::{PushRoute, PushedMemory};
