//! What a runtime can be asked for, and the limits on it.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::time::Duration;

use warpmail_device::wire::{CLUSTER_BLOCKS, MAX_SLOTS};

use crate::error::{Error, ErrorKind, Result};
use crate::gpu_model::GpuModel;

/// The most lanes, and the most blocks in a grid, on any backend.
const MAX_BLOCKS: usize = 1024;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The most local memory that CUDA gives a thread.
pub const MAX_STACK_BYTES: usize = 512 * 1024;
/// Display watchdogs fire after about two seconds.
const LEASES: RangeInclusive<Duration> = Duration::from_micros(100)..=Duration::from_secs(1);

/// Where handlers run. The library never falls back from one to the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Backend {
    /// An NVIDIA GPU.
    #[default]
    Cuda,
    /// Host threads that run the same serve loop over the same rings, for tests without a GPU.
    Cpu,
}

/// How long the kernel stays on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Residency {
    /// Each kernel hands over to the next after at most this long, from 100 us to 1 s. It does so
    /// about every millisecond where that costs requests nothing, and a free, a module load or a sync
    /// elsewhere in the process then waits about as long. With a grid, they wait for up to this bound.
    Leased(Duration),
    /// The kernel stays until it is stopped, paused or parked, and those calls wait as long, as does a reset of the device. For
    /// a process that owns the GPU; refused under a display watchdog.
    Dedicated,
}

/// How messages are laid out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Wire {
    /// The quickest form for each message that the host and the request memory allow.
    /// [`Settings::wire`] tells what that came to.
    #[default]
    Auto,
    /// Payload, fence, sequence number, for every message. It costs about one more bus read.
    Fenced,
    /// The same for requests only. Requests in [device memory](RequestMemory::Device) take this
    /// form on a processor that cannot store a whole cache line at once, with `MOVDIR64B`.
    FencedRequests,
}

/// The memory that holds the request rings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum RequestMemory {
    /// Ordinary cached host memory.
    #[default]
    WriteBack,
    /// Write-combined host memory, which the GPU reads without snooping the CPU's caches. It implies
    /// [`Wire::Fenced`].
    ///
    /// A reset of the device unmaps such memory, so a request after one can crash the process.
    /// Shut the runtime down before `cudaDeviceReset`.
    WriteCombined,
    /// The GPU's own memory, into which the host *pushes* requests, so that the GPU need not read
    /// them over the bus. Replies stay in host memory.
    ///
    /// Not every machine can do this. A self-test at start decides, and the start fails with the
    /// reason, as [`Unsupported`](ErrorKind::Unsupported) or [`OutOfResources`](ErrorKind::OutOfResources).
    Device,
    /// [`RequestMemory::Device`] where that works, and otherwise [`RequestMemory::WriteBack`].
    /// [`Settings::request_memory`] tells which was granted, and
    /// [`Runtime::push_route`](crate::Runtime::push_route) how, or why not.
    DeviceIfPossible,
}

/// What a blocking caller does until its reply comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum WaitPolicy {
    /// Keep the core, for callers that each have one.
    Spin,
    /// Spin for this long, then sleep until the runtime's monitor thread sees the reply.
    SpinThenSleep(Duration),
}

/// Which ends of its lanes a runtime has.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Role {
    /// Both.
    Local,
    /// The GPU's, in a server's process. Its first one decides how long requests can be, with their
    /// parameters and buffers, and how large the grid is. Later ones are told.
    Server { request_bytes: Option<u32> },
    /// The callers'.
    Client { request_bytes: u32 },
}

/// Declares each setting once: its field, its default and its getter.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $ty:ty = $default:expr,)*) => {
        /// The settings that a runtime runs with. [`Builder`](crate::Builder) documents each.
        #[derive(Clone, Debug)]
        #[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize))]
        pub struct Settings {
            $(pub(crate) $name: $ty,)*
            /// The builder has set `grid_blocks`, so no program's own number counts.
            pub(crate) grid_chosen: bool,
            pub(crate) role: Role,
            pub(crate) first_seq: u64,
            pub(crate) first_lease: u32,
            pub(crate) thread_per_block: bool,
        }

        impl Settings {
            pub(crate) fn defaults() -> Self {
                Self { $($name: $default,)* grid_chosen: false, role: Role::Local, first_seq: 0, first_lease: 1, thread_per_block: false }
            }
            $(
                $(#[$doc])*
                pub fn $name(&self) -> $ty {
                    self.$name
                }
            )*
        }
    };
}

settings! {
    /// Where handlers run.
    backend: Backend = Backend::Cuda,
    /// The GPU whose limits the CPU backend applies, if any.
    cpu_limits: Option<GpuModel> = None,
    /// The GPU's ordinal.
    device: usize = 0,
    /// The lanes for `thread` and `block` operations.
    lanes: usize = 1,
    /// The blocks of the grid, or zero.
    grid_blocks: usize = 0,
    /// The requests that a lane can hold.
    slots: usize = 256,
    /// The longest request or reply.
    max_message_bytes: usize = 64 * 1024,
    /// How long the kernel stays on the GPU.
    residency: Residency = Residency::Leased(Duration::from_millis(10)),
    /// The form that was asked for, or the quickest that this host and its memory allow.
    wire: Wire = Wire::Auto,
    /// The memory that the request rings were given.
    request_memory: RequestMemory = RequestMemory::WriteBack,
    /// What blocking callers do.
    wait_policy: WaitPolicy = WaitPolicy::SpinThenSleep(Duration::from_micros(100)),
    /// The quiet time after which the runtime parks.
    park_after: Option<Duration> = Some(Duration::from_secs(1)),
    /// How long one request may run before it counts as stuck.
    stuck_after: Duration = Duration::from_secs(1),
    /// How long the start was allowed to take.
    start_timeout: Duration = Duration::from_secs(30),
    /// The SMs that lanes and the grid must leave free.
    spare_sms: usize = 4,
    /// Whether SMs were to be set apart for the lanes and the grid.
    reserve_sms: bool = false,
    /// Whether the grid runs as one cluster, whenever the GPU has room for that.
    cluster: bool = true,
    /// Whether a program that spills many registers may start.
    allow_spills: bool = false,
    /// The stack that was asked for, if any.
    stack_bytes: Option<usize> = None,
    /// The most pinned host memory that buffers can take.
    host_pool_bytes: usize = 1 << 30,
    /// The most device memory that buffers can take.
    device_pool_bytes: usize = 4 << 30,
}

fn within<T: PartialOrd + Debug>(name: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let (low, high) = range.into_inner();
    Err(Error::new(
        ErrorKind::InvalidSetting,
        format!("`{name}` is {value:?}: set it to between {low:?} and {high:?}"),
    ))
}

fn check_blocks(name: &str, blocks: usize, least: usize) -> Result<()> {
    within(name, blocks, least..=MAX_BLOCKS).map_err(|error| match blocks {
        0 => error,
        _ => Error::new(ErrorKind::TooManyLanes, error.to_string()),
    })
}

/// Whether an aligned 16-byte access to cached memory is one access on this host.
fn atomic_cells() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("avx");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("lse2");
}

impl Settings {
    /// Checks what needs no device, and settles the wire form.
    pub(crate) fn validated(mut self) -> Result<Self> {
        check_blocks("lanes", self.lanes, 1)?;
        check_blocks("grid_blocks", self.grid_blocks, 0)?;
        within("slots", self.slots, 1..=MAX_SLOTS)?;
        if !self.slots.is_power_of_two() {
            let (slots, next) = (self.slots, self.slots.next_power_of_two());
            return Err(Error::new(
                ErrorKind::InvalidSetting,
                format!("`slots` is {slots}: set it to a power of two, such as {next}"),
            ));
        }
        let (bytes, stack) = (self.max_message_bytes, self.stack_bytes.unwrap_or(0));
        within("max_message_bytes", bytes, 0..=MAX_MESSAGE_BYTES)?;
        within("stack_bytes", stack, 0..=MAX_STACK_BYTES)?;
        within("first_sequence", self.first_seq, 0..=1 << 56)?;
        if let Residency::Leased(lease) = self.residency {
            within("residency", lease, LEASES)?;
        }
        if self.request_memory == RequestMemory::WriteCombined || !atomic_cells() {
            self.wire = Wire::Fenced;
        }
        Ok(self)
    }

    /// Settles the grid, for a first program that `declares` its size or does not.
    pub(crate) fn fit_grid(&mut self, declares: Option<usize>) -> Result<()> {
        if !self.grid_chosen && self.request_bytes().is_none() {
            self.grid_blocks = declares.unwrap_or(0);
        }
        self.cluster &= (2..=CLUSTER_BLOCKS).contains(&self.grid_blocks) && !self.reserve_sms;
        check_blocks("grid_blocks", self.grid_blocks, 0)
    }

    /// Whether requests are to be pushed into device memory, or tried to be.
    pub(crate) fn pushes(&self) -> bool {
        matches!(
            self.request_memory,
            RequestMemory::Device | RequestMemory::DeviceIfPossible
        )
    }

    /// These settings once pushing has been granted, with stores of `whole_lines` or not.
    pub(crate) fn pushed(&self, whole_lines: bool) -> Self {
        Self {
            request_memory: RequestMemory::Device,
            wire: match self.wire {
                Wire::Auto if !whole_lines => Wire::FencedRequests,
                wire => wire,
            },
            ..self.clone()
        }
    }

    /// How long requests can be, if a server has settled that.
    pub(crate) fn request_bytes(&self) -> Option<u32> {
        match self.role {
            Role::Local => None,
            Role::Server { request_bytes } => request_bytes,
            Role::Client { request_bytes } => Some(request_bytes),
        }
    }

    /// The first lanes, whose callers are other processes.
    pub(crate) fn remote_lanes(&self) -> usize {
        usize::from(matches!(self.role, Role::Server { .. })) * self.lanes
    }

    /// Whether the kernel belongs to a server's process.
    pub(crate) fn is_client(&self) -> bool {
        matches!(self.role, Role::Client { .. })
    }

    /// The lanes, counting the grid's.
    pub(crate) fn all_lanes(&self) -> usize {
        self.lanes + usize::from(self.grid_blocks > 0)
    }
}

/// The settings that only a server has. [`Builder`](crate::Builder) documents each.
#[cfg(feature = "server")]
#[derive(Clone, Debug)]
pub struct ServerSettings {
    pub standby: bool,
    pub kill_after: Option<Duration>,
    pub max_backoff: Duration,
    pub group: Option<u32>,
    pub allow_replace: bool,
}

#[cfg(feature = "server")]
impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            standby: false,
            kill_after: Some(Duration::from_secs(10)),
            max_backoff: Duration::from_secs(10),
            group: None,
            allow_replace: false,
        }
    }
}
