//! What a runtime can be asked for, and the limits on it.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::time::Duration;

use warpmail_device::wire::MAX_SLOTS;

use crate::error::{Error, ErrorKind, Result};

/// The most lanes, and the most blocks in a grid, on any backend.
const MAX_BLOCKS: usize = 1024;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The most local memory that CUDA gives a thread.
pub const MAX_STACK_BYTES: usize = 512 * 1024;
/// Display watchdogs fire after about two seconds.
const LEASES: RangeInclusive<Duration> = Duration::from_micros(100)..=Duration::from_secs(1);

/// Where handlers run. The library never falls back from one to the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
#[non_exhaustive]
pub enum Residency {
    /// The kernel leaves after this long, from 100 us to 1 s, and a queued successor carries on.
    /// A free, a module load or a sync elsewhere in the process waits for up to two leases.
    Leased(Duration),
    /// The kernel stays until it is stopped, paused or parked, and those calls wait as long. For
    /// a process that owns the GPU; refused under a display watchdog.
    Dedicated,
}

/// How messages are laid out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wire {
    /// The quickest form for each message. It is [`Wire::Fenced`] unless the host has atomic
    /// 16-byte access and the request memory is write-back.
    #[default]
    Auto,
    /// Payload, fence, sequence number, for every message. It costs about one more bus read.
    Fenced,
}

/// The kind of host memory that holds the request rings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RequestMemory {
    /// Ordinary cached memory.
    #[default]
    WriteBack,
    /// Write-combined memory, which the GPU reads without snooping the CPU's caches. It implies
    /// [`Wire::Fenced`].
    WriteCombined,
}

/// What a blocking caller does until its reply comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitPolicy {
    /// Keep the core, for callers that each have one.
    Spin,
    /// Spin for this long, then sleep until the runtime's monitor thread sees the reply.
    SpinThenSleep(Duration),
}

/// The settings that a runtime runs with. [`Builder`](crate::Builder) documents each.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) backend: Backend,
    pub(crate) device: usize,
    pub(crate) lanes: usize,
    pub(crate) grid_blocks: usize,
    pub(crate) slots: usize,
    pub(crate) max_message_bytes: usize,
    pub(crate) residency: Residency,
    pub(crate) wire: Wire,
    pub(crate) request_memory: RequestMemory,
    pub(crate) wait_policy: WaitPolicy,
    pub(crate) park_after: Option<Duration>,
    pub(crate) stuck_after: Duration,
    pub(crate) start_timeout: Duration,
    pub(crate) spare_sms: usize,
    pub(crate) reserve_sms: bool,
    pub(crate) allow_spills: bool,
    pub(crate) stack_bytes: Option<usize>,
    pub(crate) host_pool_bytes: usize,
    pub(crate) device_pool_bytes: usize,
    pub(crate) first_seq: u64,
    pub(crate) first_lease: u32,
    pub(crate) thread_per_block: bool,
}

impl Settings {
    pub(crate) fn defaults() -> Self {
        Self {
            backend: Backend::Cuda,
            device: 0,
            lanes: 1,
            grid_blocks: 0,
            slots: 256,
            max_message_bytes: 64 * 1024,
            residency: Residency::Leased(Duration::from_millis(10)),
            wire: Wire::Auto,
            request_memory: RequestMemory::WriteBack,
            wait_policy: WaitPolicy::SpinThenSleep(Duration::from_micros(100)),
            park_after: Some(Duration::from_secs(1)),
            stuck_after: Duration::from_secs(1),
            start_timeout: Duration::from_secs(30),
            spare_sms: 4,
            reserve_sms: false,
            allow_spills: false,
            stack_bytes: None,
            host_pool_bytes: 1 << 30,
            device_pool_bytes: 4 << 30,
            first_seq: 0,
            first_lease: 1,
            thread_per_block: false,
        }
    }
}

macro_rules! getters {
    ($($(#[$doc:meta])* $name:ident: $ty:ty,)*) => {
        impl Settings {$(
            $(#[$doc])*
            pub fn $name(&self) -> $ty {
                self.$name
            }
        )*}
    };
}

getters! {
    /// Where handlers run.
    backend: Backend,
    /// The GPU's ordinal.
    device: usize,
    /// The lanes for `thread` and `block` operations.
    lanes: usize,
    /// The blocks of the grid, or zero.
    grid_blocks: usize,
    /// The requests that a lane can hold.
    slots: usize,
    /// The longest request or reply.
    max_message_bytes: usize,
    /// How long the kernel stays on the GPU.
    residency: Residency,
    /// [`Wire::Fenced`] if that was asked for, or is all that this host or its memory allows.
    wire: Wire,
    /// The memory of the request rings.
    request_memory: RequestMemory,
    /// What blocking callers do.
    wait_policy: WaitPolicy,
    /// The quiet time after which the runtime parks.
    park_after: Option<Duration>,
    /// How long one request may run before it counts as stuck.
    stuck_after: Duration,
    /// How long the start was allowed to take.
    start_timeout: Duration,
    /// The SMs that lanes and the grid must leave free.
    spare_sms: usize,
    /// Whether SMs were to be set apart for the lanes and the grid.
    reserve_sms: bool,
    /// Whether a program that spills many registers may start.
    allow_spills: bool,
    /// The stack that was asked for, if any.
    stack_bytes: Option<usize>,
    /// The most pinned host memory that buffers can take.
    host_pool_bytes: usize,
    /// The most device memory that buffers can take.
    device_pool_bytes: usize,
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
        let too_many = |error: Error, blocks: usize| match blocks {
            0 => error,
            _ => Error::new(ErrorKind::TooManyLanes, error.to_string()),
        };
        within("lanes", self.lanes, 1..=MAX_BLOCKS).map_err(|error| too_many(error, self.lanes))?;
        within("grid_blocks", self.grid_blocks, 0..=MAX_BLOCKS)
            .map_err(|error| too_many(error, self.grid_blocks))?;
        within("slots", self.slots, 1..=MAX_SLOTS)?;
        if !self.slots.is_power_of_two() {
            let (slots, next) = (self.slots, self.slots.next_power_of_two());
            return Err(Error::new(
                ErrorKind::InvalidSetting,
                format!("`slots` is {slots}: set it to a power of two, such as {next}"),
            ));
        }
        within(
            "max_message_bytes",
            self.max_message_bytes,
            0..=MAX_MESSAGE_BYTES,
        )?;
        within(
            "stack_bytes",
            self.stack_bytes.unwrap_or(0),
            0..=MAX_STACK_BYTES,
        )?;
        within("first_sequence", self.first_seq, 0..=1 << 56)?;
        if let Residency::Leased(lease) = self.residency {
            within("residency", lease, LEASES)?;
        }
        if self.request_memory == RequestMemory::WriteCombined || !atomic_cells() {
            self.wire = Wire::Fenced;
        }
        Ok(self)
    }

    /// The lanes, counting the grid's.
    pub(crate) fn all_lanes(&self) -> usize {
        self.lanes + usize::from(self.grid_blocks > 0)
    }
}
