//! The CUDA backend: compiles the program, and launches leases.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Instant;
use std::{mem, slice};

use warpmail_device::abi::BLOCK_THREADS;
use warpmail_device::wire::Launch;

use super::fit::{check_residency, check_shared_memory, check_sms, check_spills};
use super::{
    Engine, Loaded, Regions, device_bytes, initialiser_panicked, place_device_memory, plan,
};
use crate::driver::{Context, DeviceInfo, Function, Module, Part, Shape, Stream, split};
use crate::error::{Error, ErrorKind, Result};
use crate::filler::Filler;
use crate::memory::{Mapped, OnDevice};
use crate::program::{Manifest, Program, Target};
use crate::settings::Settings;
use crate::sync::{deadline, poll_until};

const MANIFEST_BYTES: usize = 1 << 20;
/// Where `warpmail_describe` puts the text, after its length.
const MANIFEST_AT: usize = 16;

struct Gpu {
    serve: Function,
    shape: Shape,
    /// Where leases run instead of on the kernels' stream.
    reserved: Option<Part>,
    _memory: OnDevice,
    kernels: Kernels,
}

/// What start-up's own kernels need. The engine keeps it, since freeing it would wait for the GPU.
struct Kernels {
    stream: Stream,
    module: Arc<Module>,
    answers: Mapped,
    context: Arc<Context>,
    /// A kernel may still be running, so nothing here may be freed.
    busy: bool,
}

pub fn load(settings: &Settings, program: &Program) -> Result<(Box<dyn Engine>, Loaded)> {
    let limit = deadline(settings.start_timeout);
    let info = DeviceInfo::query(settings.device)?;
    info.check_supported()?;
    check_residency(settings, &info)?;
    check_sms(settings, &info)?;
    let (major, minor) = info.compute_capability();
    let target = Target {
        sm: major * 10 + minor,
        cuda: info.driver_version(),
        grid: settings.grid_blocks > 0,
    };
    let ptx = program.module(target)?;

    let context = Context::retain(info)?;
    let _entered = context.enter()?;
    let blocks = settings.lanes + settings.grid_blocks;
    let parts = (settings.reserve_sms).then(|| split(&context, blocks, settings.spare_sms));
    let (reserved, remaining_sms) = parts.transpose()?.unzip();
    let mut kernels = Kernels {
        module: Arc::new(Module::load(&context, &ptx)?),
        stream: Stream::urgent(&context)?,
        answers: Mapped::pinned(&context, MANIFEST_BYTES, false)?,
        context: context.clone(),
        busy: false,
    };
    let mut memory = None;
    let started = start(settings, program, &mut kernels, &mut memory, limit);
    match (started, memory) {
        (Ok((serve, shape, loaded)), Some(memory)) => Ok((
            Box::new(Gpu {
                serve,
                shape: Shape {
                    early: target.is_hopper(),
                    ..shape
                },
                reserved,
                _memory: memory,
                kernels,
            }),
            Loaded {
                remaining_sms,
                ..loaded
            },
        )),
        (started, memory) => {
            // One more look, since the error may have been the look itself.
            if kernels.busy && !matches!(kernels.stream.idle(), Ok(true)) {
                mem::forget((kernels, memory));
            }
            Err(started.err().unwrap_or_else(initialiser_panicked))
        }
    }
}

fn start(
    settings: &Settings,
    program: &Program,
    kernels: &mut Kernels,
    memory: &mut Option<OnDevice>,
    limit: Option<Instant>,
) -> Result<(Function, Shape, Loaded)> {
    let context = kernels.context.clone();
    let manifest = kernels.describe(limit)?;
    manifest.check(&program.manifest()?)?;
    let mut launch = plan(settings, &manifest)?;
    let serve = kernels.module.function(c"warpmail_serve")?;
    let filler = Filler::new(&context, &kernels.module)?;
    let shared_bytes = launch.sizes.scratch + launch.sizes.shard;
    check_shared_memory(&kernels.module, serve, shared_bytes as usize, &context.info)?;
    check_spills(&kernels.module, serve, settings)?;

    let regions = Regions::new(settings, &mut launch, |len, write_combined| {
        Mapped::pinned(&context, len, write_combined)
    })?;
    let memory = memory.insert(OnDevice::new(&context, device_bytes(&launch))?);
    place_device_memory(&mut launch, memory.address);
    memory.zero(&kernels.stream)?;
    kernels.prepare(&launch, limit)?;
    let shape = Shape {
        blocks: launch.blocks(),
        threads: (BLOCK_THREADS as u32, 2),
        shared_bytes,
        early: false,
    };
    Ok((
        serve,
        shape,
        Loaded {
            regions,
            launch,
            manifest,
            context: Some(context),
            filler: Some(Arc::new(filler)),
            remaining_sms: None,
        },
    ))
}

fn argument<T>(value: &mut T) -> *mut c_void {
    (&raw mut *value).cast()
}

impl Kernels {
    /// Runs one thread in each of `blocks`, and waits for them.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    unsafe fn run(
        &mut self,
        name: &std::ffi::CStr,
        blocks: u32,
        arguments: &mut [*mut c_void],
        limit: Option<Instant>,
    ) -> Result<()> {
        let shape = Shape {
            blocks,
            threads: (1, 1),
            shared_bytes: 0,
            early: false,
        };
        // SAFETY: the caller's promise; `busy` keeps the memory if the kernel is not seen to end.
        unsafe {
            self.stream
                .launch(self.module.function(name)?, shape, arguments)
        }?;
        self.busy = true;
        let mut idle = Ok(false);
        poll_until(limit, || {
            idle = self.stream.idle();
            !matches!(idle, Ok(false))
        });
        self.busy = !idle?;
        if self.busy {
            return Err(Error::new(
                ErrorKind::Timeout,
                "the GPU did not run the program's start-up within `start_timeout`: raise it, or free an SM",
            ));
        }
        Ok(())
    }

    fn describe(&mut self, limit: Option<Instant>) -> Result<Manifest> {
        let (mut out, mut capacity) = (self.answers.device(), MANIFEST_BYTES as u32);
        // SAFETY: those are the kernel's parameters. It has ended when the memory is read.
        let answers = unsafe {
            self.run(
                c"warpmail_describe",
                1,
                &mut [argument(&mut out), argument(&mut capacity)],
                limit,
            )?;
            slice::from_raw_parts(self.answers.host(), MANIFEST_BYTES)
        };
        let len = bytemuck::pod_read_unaligned::<u32>(&answers[..4]) as usize;
        let text = answers[MANIFEST_AT..].get(..len).ok_or_else(|| {
            let message = format!("the program's manifest has {len} bytes, and the limit is {MANIFEST_BYTES}: split the program");
            Error::new(ErrorKind::InvalidProgram, message)
        })?;
        Manifest::parse(&String::from_utf8_lossy(text))
    }

    fn prepare(&mut self, launch: &Launch, limit: Option<Instant>) -> Result<()> {
        let (mut launch, mut done, blocks) = (*launch, self.answers.device(), launch.blocks());
        let words = self.answers.host().cast::<u32>();
        // SAFETY: the memory has a word for each block, and those are the kernel's parameters. It
        // has ended when the words are read.
        let done = unsafe {
            words.write_bytes(0, blocks as usize);
            self.run(
                c"warpmail_prepare",
                blocks,
                &mut [argument(&mut launch), argument(&mut done)],
                limit,
            )?;
            slice::from_raw_parts(words, blocks as usize)
        };
        if done.contains(&0) {
            Err(initialiser_panicked())
        } else {
            Ok(())
        }
    }
}

impl Gpu {
    fn stream(&self) -> &Stream {
        (self.reserved.as_ref()).map_or(&self.kernels.stream, |part| &part.stream)
    }
}

impl Engine for Gpu {
    fn launch(&mut self, launch: &Launch) -> Result<()> {
        let (_entered, mut launch) = (self.kernels.context.enter()?, *launch);
        // SAFETY: that is the kernel's parameter, and the keeper keeps the memory until idle.
        unsafe {
            self.stream()
                .launch(self.serve, self.shape, &mut [argument(&mut launch)])
        }
    }

    fn idle(&mut self) -> Result<bool> {
        let _entered = self.kernels.context.enter()?;
        self.stream().idle()
    }
}
