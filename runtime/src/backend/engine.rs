//! What both backends give the launcher, and the memory that they lay out for it.

use std::sync::Arc;

use warpmail_device::abi::{BufferArg, EVENT_BYTES};
use warpmail_device::wire::{BATCH_BYTES, COPIES, Cell, ControlPage, Geometry, Launch, Sizes};

use super::SmShare;
use crate::driver::{Context, RemainingSms};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{FillKernel, Mapped, discard};
use crate::program::{Manifest, Width};
use crate::settings::{RequestMemory, Residency, Settings, Wire};

/// Timed copies for all lanes together. Polling is not free: it slows every lane's reads.
const COPY_BUDGET: usize = 32;
const MAX_PARAMS_BYTES: usize = 4096;
const MAX_STATE_BYTES: usize = 1 << 30;
/// More than any GPU has; the exact limit is checked against the device.
const MAX_SHARED_BYTES: usize = 1 << 20;

/// Runs leases one after another. It lives on the launcher's thread, and may be dropped only when
/// it is idle.
pub trait Engine {
    /// Queues a lease.
    fn launch(&mut self, launch: &Launch) -> Result<()>;
    /// Whether every queued lease has ended.
    fn idle(&mut self) -> Result<bool>;
    /// The SMs that its leases need, if it has a GPU to share.
    fn sms(&mut self) -> Option<&mut SmShare> {
        None
    }
}

/// The host memory of all lanes.
pub struct Regions {
    pub requests: Mapped,
    pub replies: Mapped,
    pub pages: Mapped,
}

/// A loaded program with its memory.
pub struct Loaded {
    pub regions: Regions,
    /// The first lease.
    pub launch: Launch,
    pub manifest: Manifest,
    /// Each thread's stack, if the program has guards.
    pub stack_bytes: Option<usize>,
    pub device: Device,
}

/// What runs a program's leases.
pub enum Device {
    Cpu,
    Gpu(Arc<Gpu>),
}

/// What a runtime keeps of its GPU. Dropping it waits for every kernel in the context.
pub struct Gpu {
    pub fill_kernel: FillKernel,
    pub remaining_sms: Option<RemainingSms>,
    pub context: Arc<Context>,
}

impl Device {
    pub fn gpu(&self) -> Option<&Arc<Gpu>> {
        match self {
            Self::Cpu => None,
            Self::Gpu(gpu) => Some(gpu),
        }
    }

    /// Drops an idle engine of this device's.
    pub fn discard(&self, engine: Box<dyn Engine>) {
        match self {
            Self::Cpu => drop(engine),
            Self::Gpu(_) => discard(engine),
        }
    }
}

fn at_most(what: &str, bytes: usize, limit: usize, fix: &str) -> Result<u32> {
    if bytes <= limit {
        return Ok(bytes.next_multiple_of(16) as u32);
    }
    let message =
        format!("the program's {what} has {bytes} bytes, and the limit is {limit}: {fix}");
    Err(Error::new(ErrorKind::InvalidProgram, message))
}

/// Everything about a lease but its addresses.
pub fn plan(settings: &Settings, manifest: &Manifest) -> Result<Launch> {
    let shared = "it must fit a block's shared memory";
    let size = |key, limit, fix| at_most(key, manifest.size_of(key), limit, fix);
    size("event", EVENT_BYTES, "make it smaller")?;
    let params = size("params", MAX_PARAMS_BYTES, "put large data in a buffer")?;
    let buffers = manifest
        .operations
        .iter()
        .map(|operation| operation.buffers.len())
        .max()
        .unwrap_or(0);
    let request = settings.max_message_bytes + params as usize + buffers * size_of::<BufferArg>();
    let sizes = Sizes {
        state: size("state", MAX_STATE_BYTES, "put large data in a buffer")?,
        params,
        shard: if settings.grid_blocks > 0 {
            size("shard", MAX_SHARED_BYTES, shared)?
        } else {
            0
        },
        scratch: at_most("scratch", manifest.scratch, MAX_SHARED_BYTES, shared)?,
        request: request.next_multiple_of(16) as u32,
        reply: settings.max_message_bytes as u32,
    };
    if settings.grid_blocks > 0
        && !manifest
            .operations
            .iter()
            .any(|operation| operation.width == Width::Grid)
    {
        let message = format!(
            "`grid_blocks` is {}, but the program has no grid operation: set it to 0",
            settings.grid_blocks
        );
        return Err(Error::new(ErrorKind::InvalidSetting, message));
    }
    let lanes = settings.all_lanes();
    Ok(Launch {
        requests: 0,
        replies: 0,
        pages: 0,
        saved_states: 0,
        common: 0,
        lease_ns: match settings.residency {
            Residency::Leased(lease) => lease.as_nanos() as u64,
            Residency::Dedicated => u64::MAX,
        },
        // A panic's file name travels as a reply, whatever the limit on messages.
        geometry: Geometry::new(
            settings.slots,
            request.max(BATCH_BYTES),
            settings.wire == Wire::Auto,
        ),
        sizes,
        lanes: lanes as u32,
        grid_blocks: settings.grid_blocks as u32,
        copies: (COPY_BUDGET / lanes).min(COPIES) as u32,
        lease: settings.first_lease,
        first_seq: settings.first_seq as u32,
    })
}

impl Regions {
    /// Allocates with `map(bytes, write_combined)`, and puts the addresses in `launch`.
    pub fn new(
        settings: &Settings,
        launch: &mut Launch,
        map: impl Fn(usize, bool) -> Result<Mapped>,
    ) -> Result<Self> {
        let lanes = launch.lanes as usize;
        let rings = lanes * launch.geometry.cells() * size_of::<Cell>();
        let regions = Self {
            requests: map(
                rings,
                settings.request_memory == RequestMemory::WriteCombined,
            )?,
            replies: map(rings, false)?,
            pages: map(lanes * size_of::<ControlPage>(), false)?,
        };
        (launch.requests, launch.replies, launch.pages) = (
            regions.requests.device(),
            regions.replies.device(),
            regions.pages.device(),
        );
        Ok(regions)
    }
}

/// The size of all device memory.
pub fn device_bytes(launch: &Launch) -> usize {
    launch.blocks() as usize * launch.sizes.block_bytes()
        + launch.sizes.common_bytes(launch.grid_blocks > 0)
}

pub fn place_device_memory(launch: &mut Launch, address: u64) {
    launch.saved_states = address;
    launch.common = launch.saved(launch.blocks()) as u64;
}

pub fn initialiser_panicked() -> Error {
    Error::new(
        ErrorKind::InvalidProgram,
        "the initialiser of the program's state panicked, or needs a larger `stack_bytes`: the CPU backend prints where it panics",
    )
}
