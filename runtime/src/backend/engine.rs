//! What both backends give the launcher.

use std::sync::Arc;
use std::time::Duration;

use warpmail_device::wire::Launch;

use super::regions::Regions;
use super::{Code, SmShare};
use crate::driver::{Context, RemainingSms};
use crate::error::Result;
use crate::memory::{FillKernel, discard, discard_aside};

/// Runs leases, side by side where it can. It lives on the launcher's thread. It and each program
/// may be dropped only when none of their leases is [running](Engine::running).
pub trait Engine {
    /// Looks at the leases that have been launched. This is also where a fault shows.
    fn running(&mut self) -> Result<Running>;
    /// Whether another lease can be launched without waiting for one that was running at that look.
    fn has_room(&self) -> bool {
        true
    }
    /// Queues a lease of `blocks` blocks, from [`Launch::first_block`] on.
    fn launch(&mut self, code: &Code, launch: &Launch, blocks: u32) -> Result<()>;
    /// Whether the driver lets no new work start until every running kernel has ended.
    fn is_draining(&mut self) -> Result<bool> {
        Ok(false)
    }
    /// For how long the GPU has had no free SM. To find out it may launch `launch`, which must be for
    /// no lane.
    fn full_for(&mut self, _code: &Code, _launch: &Launch) -> Result<Duration> {
        Ok(Duration::ZERO)
    }
    /// The SMs that its leases need, if it has a GPU to share.
    fn sms(&mut self) -> Option<&mut SmShare> {
        None
    }
}

/// Which programs have leases that have not ended. At most two are in use, and they have
/// consecutive numbers.
#[derive(Clone, Copy, Default)]
pub struct Running(pub(super) [bool; 2]);

impl Running {
    pub(super) fn place(launch: &Launch) -> usize {
        launch.program as usize % 2
    }

    pub fn has(self, code: &Code) -> bool {
        self.0[Self::place(&code.launch)]
    }

    pub fn is_empty(self) -> bool {
        self.0 == [false; 2]
    }
}

/// What a runtime keeps for all its programs.
pub struct Loaded {
    pub regions: Regions,
    pub device: Device,
}

/// What runs a program's leases.
#[derive(Clone)]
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

    /// Drops something of this device's that no lease uses.
    pub fn discard(&self, item: impl Sized) {
        match self {
            Self::Cpu => drop(item),
            Self::Gpu(_) => discard(item),
        }
    }

    /// The same for a thread that can wait for at most `timeout`.
    pub fn discard_aside(&self, item: impl Send + 'static, timeout: Duration) {
        match self {
            Self::Cpu => drop(item),
            Self::Gpu(_) => discard_aside(item, timeout),
        }
    }
}
