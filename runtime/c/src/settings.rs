//! The settings of a runtime.

use std::time::Duration;

use warpmail::{Backend, Builder, RequestMemory, Residency, Runtime, WaitPolicy};

use crate::pointers::{WARPMAIL_FOREVER, duration, invalid, sized};
use crate::status::Result;

/// An NVIDIA GPU.
pub const WARPMAIL_BACKEND_CUDA: u32 = 0;
/// Threads that stand in for one, which can run only the built-in program.
pub const WARPMAIL_BACKEND_CPU: u32 = 1;

/// Requests are in host memory, where the GPU reads them.
pub const WARPMAIL_REQUEST_MEMORY_WRITE_BACK: u32 = 0;
/// Requests are pushed into the GPU's memory.
pub const WARPMAIL_REQUEST_MEMORY_DEVICE: u32 = 1;
/// They are pushed on a machine that can.
pub const WARPMAIL_REQUEST_MEMORY_DEVICE_IF_POSSIBLE: u32 = 2;

/// Start from `{.size = sizeof(warpmail_settings)}`. Zero is each field's default, as on Rust's `Builder`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct warpmail_settings {
    /// The struct's own size.
    pub size: usize,
    /// A WARPMAIL_BACKEND_ constant.
    pub backend: u32,
    /// A WARPMAIL_REQUEST_MEMORY_ constant.
    pub request_memory: u32,
    /// The GPU's ordinal.
    pub device: usize,
    /// How many requests can run independently, each on an SM of its own: 1.
    pub lanes: usize,
    /// The requests that a lane can hold, a power of two up to 1024: 256.
    pub slots: usize,
    /// The longest request or reply, up to 1 MiB: 64 KiB.
    pub max_message_bytes: usize,
    /// The blocks that run each grid request: what the program declares.
    pub grid_blocks: usize,
    /// The SMs that lanes and the grid must leave free: 4.
    pub spare_sms: usize,
    /// The most memory for mapped buffers: 1 GiB.
    pub host_pool_bytes: usize,
    /// The most for device buffers and weights: 4 GiB.
    pub device_pool_bytes: usize,
    /// The longest that one kernel stays on the GPU: 10 ms, though lanes hand over sooner.
    /// WARPMAIL_FOREVER keeps one for good.
    pub lease_ns: u64,
    /// How long a caller spins before it sleeps: 100 us. It can be WARPMAIL_FOREVER.
    pub spin_ns: u64,
    /// The quiet time after which the kernel leaves the GPU: 1 s. It can be WARPMAIL_FOREVER.
    pub park_after_ns: u64,
    /// How long a start or a connect may take: 30 s.
    pub start_timeout_ns: u64,
    /// Under `supervised`, how long a handler may run before its process is ended: 10 s.
    pub kill_after_ns: u64,
    /// Not zero to run the kernel in a child process, and so outlive faults and stuck handlers.
    pub supervised: u32,
    /// Not zero to keep a second such process ready, under `supervised`.
    pub standby: u32,
    /// The stack of each GPU thread: what the program needs.
    pub stack_bytes: usize,
    /// How long a handler runs before health says that it is stuck: 1 s.
    pub stuck_after_ns: u64,
    /// Not zero to start a program whose handlers spill registers.
    pub allow_spills: u32,
    /// Not zero to make the grid's blocks one cluster.
    pub cluster: u32,
}

/// The builder for `settings`, which may be null.
pub unsafe fn builder(settings: *const warpmail_settings) -> Result<Builder> {
    // SAFETY: the crate's contract.
    let given = (!settings.is_null())
        .then(|| unsafe { sized(settings, "settings") })
        .transpose()?
        .unwrap_or_default();
    let unknown = |name, value| {
        invalid(format!(
            "`{name}` is {value}, which is none of the header's constants for it"
        ))
    };
    let backend = match given.backend {
        WARPMAIL_BACKEND_CUDA => Backend::Cuda,
        WARPMAIL_BACKEND_CPU => Backend::Cpu,
        other => return Err(unknown("backend", other)),
    };
    let memory = match given.request_memory {
        WARPMAIL_REQUEST_MEMORY_WRITE_BACK => RequestMemory::WriteBack,
        WARPMAIL_REQUEST_MEMORY_DEVICE => RequestMemory::Device,
        WARPMAIL_REQUEST_MEMORY_DEVICE_IF_POSSIBLE => RequestMemory::DeviceIfPossible,
        other => return Err(unknown("request_memory", other)),
    };
    let mut builder = Runtime::builder()
        .backend(backend)
        .request_memory(memory)
        .device(given.device)
        .supervised(given.supervised != 0)
        .standby(given.standby != 0)
        .allow_spills(given.allow_spills != 0)
        .stack_bytes(Some(given.stack_bytes).filter(|bytes| *bytes != 0));
    if given.cluster != 0 {
        builder = builder.cluster(true);
    }
    type Setter<T> = fn(Builder, T) -> Builder;
    let counts: [(_, Setter<usize>); 7] = [
        (given.lanes, Builder::lanes),
        (given.slots, Builder::slots),
        (given.max_message_bytes, Builder::max_message_bytes),
        (given.grid_blocks, Builder::grid_blocks),
        (given.spare_sms, Builder::spare_sms),
        (given.host_pool_bytes, Builder::host_pool_bytes),
        (given.device_pool_bytes, Builder::device_pool_bytes),
    ];
    for (count, set) in counts.into_iter().filter(|(count, _)| *count != 0) {
        builder = set(builder, count);
    }
    let times: [(_, Setter<Option<Duration>>); 6] = [
        (given.lease_ns, |builder, time| {
            builder.residency(time.map_or(Residency::Dedicated, Residency::Leased))
        }),
        (given.spin_ns, |builder, time| {
            builder.wait_policy(time.map_or(WaitPolicy::Spin, WaitPolicy::SpinThenSleep))
        }),
        (given.park_after_ns, Builder::park_after),
        (given.start_timeout_ns, |builder, time| {
            builder.start_timeout(time.unwrap_or(Duration::MAX))
        }),
        (given.stuck_after_ns, |builder, time| {
            builder.stuck_after(time.unwrap_or(Duration::MAX))
        }),
        (given.kill_after_ns, Builder::kill_after),
    ];
    for (time, set) in times.into_iter().filter(|(time, _)| *time != 0) {
        builder = set(builder, (time != WARPMAIL_FOREVER).then(|| duration(time)));
    }
    Ok(builder)
}
