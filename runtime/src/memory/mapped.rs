//! Memory that both sides address.

use std::any::Any;
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::Arc;

use super::combined::flush_write_combining;
use super::pages::Pages;
use crate::driver::{Context, HostRange, Registration, WriteCombined, is_fault, is_reset};
use crate::error::{ErrorKind, Result};

/// Zeroed, page-aligned memory with a host address and a device address.
///
/// On the GPU, dropping it waits for every kernel and stream in the context, unless it is
/// [in parts](Self::in_parts). The host can still use it after a reset of the device, unless it is
/// write-combined.
pub struct Mapped {
    host: *mut u8,
    device: u64,
    owner: Box<dyn Any>,
}

// SAFETY: it only owns the memory, which any thread may release; its users order their own accesses.
unsafe impl Send for Mapped {}
// SAFETY: as above.
unsafe impl Sync for Mapped {}

impl Mapped {
    /// Memory of up to this many bytes is never in parts.
    pub const ONE_PIECE_BYTES: usize = 8 << 20;

    /// Pinned memory, in `context`, which is current.
    pub fn pinned(context: &Arc<Context>, len: usize, write_combined: bool) -> Result<Self> {
        let pinned = match write_combined {
            true => Self::write_combined(context, len),
            false => Self::cached(context, len),
        };
        pinned.map_err(|error| {
            let fix = match error.kind() {
                ErrorKind::OutOfResources => ": ask for less, or free some",
                _ => "",
            };
            let message = format!("could not pin {len} bytes of host memory: {error}{fix}");
            error.clone().recast(error.kind(), message)
        })
    }

    fn cached(context: &Arc<Context>, len: usize) -> Result<Self> {
        // First, since the system refuses an impossible size at once. Parts would use up its memory.
        let mut pages = Pages::new(len)?;
        if len > Self::ONE_PIECE_BYTES {
            match HostRange::new(context, len) {
                Ok(range) => return Ok(Self::of_range(range, len)),
                Err(error) if is_fault(&error) || is_reset(&error) => return Err(error),
                Err(error) => tracing::debug!(%error, len, "pinning memory in one piece instead"),
            }
        }
        pages.touch();
        Self::registered(context, pages, len)
    }

    /// The first `len` bytes of `file`, which cannot shrink and which another process may be using. They
    /// are pinned if there is a `context`. Otherwise their device address is the host's.
    pub fn shared(context: Option<&Arc<Context>>, file: &OwnedFd, len: usize) -> Result<Self> {
        let pages = Pages::of_file(file, len)?;
        pages.touch_in_use();
        match context {
            Some(context) => Self::registered(context, pages, len),
            None => {
                let host = pages.start();
                Ok(Self::owned_by(pages, host, host.expose_provenance() as u64))
            }
        }
    }

    /// The mapping of [shared](Self::shared) memory that is not pinned.
    pub fn pages(&self) -> Option<&Pages> {
        self.owner.downcast_ref()
    }

    fn registered(context: &Arc<Context>, pages: Pages, len: usize) -> Result<Self> {
        // SAFETY: the pages are writable, and are dropped after the registration, here as below.
        let registration = unsafe { Registration::new(context, pages.start().cast(), len) }?;
        Ok(Self {
            host: pages.start(),
            device: registration.device()?,
            owner: Box::new((registration, pages)),
        })
    }

    fn of_range(range: HostRange, len: usize) -> Self {
        let host = ptr::with_exposed_provenance_mut::<u8>(range.address() as usize);
        // SAFETY: the range is new, and at least that long.
        unsafe { host.write_bytes(0, len) };
        Self {
            host,
            device: range.address(),
            owner: Box::new(range),
        }
    }

    fn write_combined(context: &Arc<Context>, len: usize) -> Result<Self> {
        let memory = WriteCombined::new(context, len)?;
        // SAFETY: the memory is new, and that long.
        unsafe { memory.host().write_bytes(0, len) };
        flush_write_combining();
        Ok(Self {
            host: memory.host(),
            device: memory.device()?,
            owner: Box::new(memory),
        })
    }

    /// The same pages at two addresses, so that code which confuses them fails without a GPU too.
    pub fn emulated(len: usize) -> Result<Self> {
        let pages = Pages::twice(len)?;
        Ok(Self {
            host: pages[0].start(),
            device: pages[1].start().expose_provenance() as u64,
            owner: Box::new(pages),
        })
    }

    /// Memory at those addresses, which `owner` keeps, and which any thread may release.
    pub(super) fn owned_by(owner: impl Any, host: *mut u8, device: u64) -> Self {
        let owner = Box::new(owner);
        Self {
            host,
            device,
            owner,
        }
    }

    pub fn host(&self) -> *mut u8 {
        self.host
    }

    pub fn device(&self) -> u64 {
        self.device
    }

    /// Whether it is a [`HostRange`]: its two addresses are equal, the driver does not fill it, and
    /// a forked child may not have it.
    pub fn in_parts(&self) -> bool {
        self.owner.is::<HostRange>()
    }
}
