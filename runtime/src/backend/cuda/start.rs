//! Getting a GPU ready for a runtime, and for each of its programs.

use std::sync::Arc;
use std::time::Instant;

use super::entry::Entry;
use super::load::{Compiled, Loader, clear, target};
use super::rings::GpuSource;
use super::streams::Streams;
use crate::backend::fit::{check_residency, check_sms};
use crate::backend::plan::{place_serve_memory, serve_bytes};
use crate::backend::regions::Regions;
use crate::backend::{Before, Code, Device, Engine, Gpu, Loaded, SmShare};
use crate::driver::{Context, DeviceInfo, split};
use crate::error::Result;
use crate::memory::FillKernel;
use crate::program::{Manifest, Program};
use crate::settings::Settings;
use crate::sync::deadline;

pub fn start(
    settings: &mut Settings,
    program: &Program,
) -> Result<(Box<dyn Engine>, Loaded, Code)> {
    let limit = deadline(settings.start_timeout);
    let info = DeviceInfo::query(settings.device)?;
    info.check_supported()?;
    check_residency(settings, &info)?;
    check_sms(settings, &info)?;
    let mut sms = SmShare::new(settings, &info)?;
    settings.cluster &= target(settings, &info, program).is_hopper();
    let joined = program.module(target(settings, &info, program))?;

    let context = Context::retain(info)?;
    let _entered = context.enter()?;
    let compiled = Compiled::new(&context, program, &joined)?;
    // Declared first, so that after an error the other runtimes are back before these are freed.
    let (module, mut streams, mut loader);
    let cleared = clear(settings, limit)?;
    let blocks = settings.lanes + settings.grid_blocks;
    let parts = (settings.reserve_sms).then(|| split(&context, blocks, settings.spare_sms));
    let (reserved, remaining_sms) = parts.transpose()?.unzip();
    if let Some(remaining) = &remaining_sms {
        sms.keep_to(context.info.sm_count() - remaining.sm_count());
    }
    streams = Streams::new(settings, &context, sms, reserved)?;
    module = compiled.load(&context)?;
    loader = Loader::new(settings, &context, &compiled, &module, limit)?;
    let fill_kernel = FillKernel::new(&context, &module)?;
    drop(cleared);

    let mut code = loader.prepare(settings, program, &compiled, None)?;
    settings.cluster &= code.entry::<Entry>().has_room_for_cluster(settings.lanes);
    let mut source = GpuSource {
        context: &context,
        ordinal: settings.device,
        loader: &mut loader,
        limit,
    };
    let regions = Regions::new(settings, &mut code.launch, &mut source)?;
    let memory = loader.zeroed(serve_bytes(&code.launch))?;
    place_serve_memory(&mut code.launch, memory.address);
    streams.keep(memory);
    loader.hand_to(&mut code);
    let device = Device::Gpu(Arc::new(Gpu {
        fill_kernel,
        remaining_sms,
        context: context.clone(),
    }));
    Ok((Box::new(streams), Loaded { regions, device }, code))
}

pub fn load_next(
    settings: &Settings,
    gpu: &Gpu,
    program: &Program,
    before: Before<'_>,
    limit: Option<Instant>,
) -> Result<Code> {
    with_loader(
        settings,
        &gpu.context,
        program,
        limit,
        |mut loader, compiled| {
            let mut code = loader.prepare(settings, program, compiled, Some(before))?;
            loader.hand_to(&mut code);
            Ok(code)
        },
    )
}

/// Loads `program` only to ask for its manifest.
pub fn describe(
    settings: &Settings,
    program: &Program,
    limit: Option<Instant>,
) -> Result<Manifest> {
    let info = DeviceInfo::query(settings.device)?;
    info.check_supported()?;
    let context = Context::retain(info)?;
    with_loader(
        settings,
        &context,
        program,
        limit,
        |mut loader, compiled| loader.describe(compiled),
    )
}

/// Compiles `program` and loads it, beside any runtime that is serving.
fn with_loader<T>(
    settings: &Settings,
    context: &Arc<Context>,
    program: &Program,
    limit: Option<Instant>,
    then: impl FnOnce(Loader, &Compiled) -> Result<T>,
) -> Result<T> {
    let joined = program.module(target(settings, &context.info, program))?;
    let _entered = context.enter()?;
    let compiled = Compiled::new(context, program, &joined)?;
    // As in `start`.
    let (module, loader);
    let cleared = clear(settings, limit)?;
    module = compiled.load(context)?;
    loader = Loader::new(settings, context, &compiled, &module, limit)?;
    drop(cleared);
    then(loader, &compiled)
}
