//! The two things that can run a lease: a GPU, and host threads.

mod code;
pub mod connected;
mod cpu;
mod cuda;
mod engine;
mod fit;
mod kinds;
mod plan;
mod regions;
mod rules;
mod sms;

use std::time::Instant;

pub use code::{Before, Code, Uploaded};
pub use engine::{Device, Engine, Gpu, Loaded, Running};
pub use regions::scouts_among;
pub use rules::{buffer_rules, rule};
pub use sms::{SmShare, sms_in_use};

use crate::error::Result;
use crate::program::Program;
use crate::settings::{Backend, Settings};
use crate::sync::deadline;

/// Loads a runtime's first program, and leaves in `settings` what was granted. This may wait for the
/// driver, so only the launcher calls it.
pub fn start(settings: &mut Settings, program: Program) -> Result<(Box<dyn Engine>, Loaded, Code)> {
    let program = &declared(settings, program, deadline(settings.start_timeout))?;
    settings.fit_grid(program.grid_blocks())?;
    program.check_weights()?;
    match settings.backend {
        Backend::Cuda => cuda::start(settings, program),
        Backend::Cpu => cpu::start(settings, program),
    }
}

/// `program`, with the GPU's own manifest if the host declares none. This may wait for the driver too.
pub fn declared(
    settings: &Settings,
    mut program: Program,
    limit: Option<Instant>,
) -> Result<Program> {
    if program.declared.is_none() && settings.backend == Backend::Cuda {
        program.declared = Some(cuda::describe(settings, &program, limit)?.text);
    }
    Ok(program)
}

/// Loads a later program while the one `before` it serves. This may wait for the driver too.
pub fn load_next(
    settings: &Settings,
    device: &Device,
    program: &Program,
    before: Before<'_>,
    limit: Option<Instant>,
) -> Result<Code> {
    match device {
        Device::Gpu(gpu) => cuda::load_next(settings, gpu, program, before, limit),
        Device::Cpu => cpu::load(settings, program, Some(before)),
    }
}

/// Makes `lane` as it was at the start, for a new client. It has no lease, and gets none meanwhile.
pub fn reset_lane(device: &Device, code: &Code, lane: u32, limit: Option<Instant>) -> Result<()> {
    match device {
        Device::Gpu(gpu) => cuda::reset_lane(&gpu.context, code, lane, limit),
        Device::Cpu => cpu::reset_lane(code, lane),
    }
}
