//! The settings of a runtime that has not started.

use std::time::Duration;

use super::Runtime;
use crate::error::Result;
use crate::gpu_model::GpuModel;
use crate::program::Program;
use crate::settings::{Backend, RequestMemory, Residency, Settings, WaitPolicy, Wire};

/// Chooses a [`Runtime`]'s settings. [`Builder::start`] checks them all.
///
/// ```
/// use std::time::Duration;
/// use warpmail::{Backend, Program, Residency, Runtime};
///
/// let runtime = Runtime::builder()
///     .backend(Backend::Cpu)
///     .lanes(2)
///     .residency(Residency::Leased(Duration::from_millis(2)))
///     .start(Program::builtin())?;
/// assert_eq!(runtime.settings().lanes(), 2);
/// # Ok::<(), warpmail::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `start`"]
pub struct Builder {
    pub(crate) settings: Settings,
    #[cfg(feature = "server")]
    pub(crate) server: crate::settings::ServerSettings,
    /// What starts the runtime.
    pub(crate) start: fn(Self, Program) -> Result<Runtime>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            settings: Settings::defaults(),
            #[cfg(feature = "server")]
            server: crate::settings::ServerSettings::default(),
            start: start_here,
        }
    }
}

fn start_here(builder: Builder, program: Program) -> Result<Runtime> {
    #[cfg(feature = "server")]
    if builder.server.standby {
        let message =
            "`standby` is set, and only a server has one: set `supervised` too, or leave it out";
        return Err(crate::Error::new(crate::ErrorKind::InvalidSetting, message));
    }
    Runtime::start(builder.settings.validated()?, program)
}

impl Runtime {
    /// The default settings.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $ty:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $ty) -> Self {
            self.settings.$name = $name;
            self
        }
    )*};
}

impl Builder {
    setters! {
        /// Where handlers run. The default is [`Backend::Cuda`].
        backend: Backend,
        /// Has the CPU backend refuse what that GPU would: more lanes and grid blocks than it has SMs
        /// for, or a shard and scratch that do not fit its shared memory. The default is `None`,
        /// which takes far more than any GPU can. The CUDA backend ignores it.
        cpu_limits: Option<GpuModel>,
        /// The GPU's ordinal. The default is 0.
        device: usize,
        /// How many requests can run independently, each lane on an SM of its own and with its own
        /// state. The default is 1.
        lanes: usize,
        /// How many requests a lane can hold: a power of two up to 1024. The default is 256.
        slots: usize,
        /// The longest request or reply, up to 1 MiB. The default is 64 KiB. Each slot pins about
        /// twice this much host memory, and up to 23 KiB more.
        max_message_bytes: usize,
        /// How long the kernel stays on the GPU. The default is leases of at most 10 ms.
        residency: Residency,
        /// How messages are laid out. The default is [`Wire::Auto`].
        wire: Wire,
        /// The memory of the request rings. The default is [`RequestMemory::WriteBack`].
        request_memory: RequestMemory,
        /// What blocking callers do. The default is to spin for 100 us and then sleep.
        wait_policy: WaitPolicy,
        /// The quiet time after which the kernel leaves the GPU and the runtime's threads sleep,
        /// until the next request. The default is one second; `None` never parks.
        park_after: Option<Duration>,
        /// How long one request may run before [`Health::Stuck`](crate::Health::Stuck) names it.
        /// The default is one second.
        stuck_after: Duration,
        /// How long [`Builder::start`] may take. The default is 30 seconds, since the driver
        /// compiles a program the first time that it sees it.
        start_timeout: Duration,
        /// The SMs that lanes and the grid must leave free, because the driver's own fills and
        /// copies are kernels too. The default is 4.
        spare_sms: usize,
        /// Whether to set SMs apart for the lanes and the grid, through green contexts. Only kernels
        /// launched on [`Runtime::remaining_sms`] keep off them. The default is not to, and the CPU
        /// backend ignores it.
        reserve_sms: bool,
        /// Whether a grid of up to 16 blocks may run as one cluster, on Hopper or newer. Its blocks
        /// then talk through shared memory, which is quicker. The default is that it may, and
        /// [`Settings::cluster`] says whether it does.
        cluster: bool,
        /// Whether to start a program that needs many more than the 128 registers that a thread
        /// has, and so runs slowly. The default is to refuse it.
        allow_spills: bool,
        /// The stack of each GPU thread, up to 512 KiB, for a program that has recursion or calls
        /// through pointers. A handler that would need more fails as
        /// [`Panicked`](crate::ErrorKind::Panicked). The default, `None`, is what the program's
        /// calls need, and 4 to 16 KiB more if it has recursion. It never gets less than its calls need.
        ///
        /// The limit belongs to the CUDA context, and is only ever raised. Each KiB takes about
        /// 264 MB of an H100's memory. The CPU backend ignores it.
        stack_bytes: Option<usize>,
        /// The most host memory that mapped and write-combined buffers can pin together. None is
        /// taken before it is needed. The default is 1 GiB.
        host_pool_bytes: usize,
        /// The same for device buffers. The default is 4 GiB.
        device_pool_bytes: usize,
    }

    /// The blocks that run each `grid` request, one to an SM, beside the lanes. The default is the
    /// `grid_blocks` that the program declares, or else 0, for no grid.
    pub fn grid_blocks(mut self, grid_blocks: usize) -> Self {
        (self.settings.grid_blocks, self.settings.grid_chosen) = (grid_blocks, true);
        self
    }

    /// Starts the counters at other values, so that tests can cross their wrap points.
    #[doc(hidden)]
    pub fn __count_from(mut self, sequence: u64, lease: u32) -> Self {
        (self.settings.first_seq, self.settings.first_lease) = (sequence, lease);
        self
    }

    /// Gives each block of a grid a thread on the CPU backend, so that tests run the GPU's protocol.
    #[doc(hidden)]
    pub fn __thread_per_block(mut self) -> Self {
        self.settings.thread_per_block = true;
        self
    }

    /// Loads `program`, and returns when its kernel is serving every lane.
    ///
    /// # Errors
    /// If a setting is out of range, the driver or the GPU is missing or too old, the program is
    /// faulty or does not fit, or `start_timeout` passes. A failed start leaves nothing behind.
    pub fn start(self, program: Program) -> Result<Runtime> {
        (self.start)(self, program)
    }
}
