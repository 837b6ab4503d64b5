//! The two things that can run a lease: a GPU, and host threads.

mod cpu;
mod cuda;
mod engine;
mod fit;
mod sms;

pub use engine::{Device, Engine, Gpu, Loaded};
use engine::{Regions, device_bytes, initialiser_panicked, place_device_memory, plan};
pub use sms::{SmShare, sms_in_use};

use crate::error::Result;
use crate::program::Program;
use crate::settings::{Backend, Settings};

/// Loads `program`. This may wait for the driver, so only the launcher calls it.
pub fn load(settings: &Settings, program: &Program) -> Result<(Box<dyn Engine>, Loaded)> {
    match settings.backend {
        Backend::Cuda => cuda::load(settings, program),
        Backend::Cpu => cpu::load(settings, program),
    }
}
