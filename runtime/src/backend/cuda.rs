//! The CUDA backend: compiles the program, and launches leases.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Instant;
use std::{mem, slice};

use warpmail_device::abi::BLOCK_THREADS;
use warpmail_device::wire::Launch;

use super::fit::{
    check_linked_spills, check_residency, check_shared_memory, check_sms, check_spills,
    reserve_stack,
};
use super::{
    Device, Engine, Gpu, Loaded, Regions, SmShare, device_bytes, initialiser_panicked,
    place_device_memory, plan,
};
use crate::driver::{
    Context, DeviceInfo, Extent, Kernel, LoadedModule, Part, RemainingSms, Shape, Side, Stream,
    split,
};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{FillKernel, Mapped, OnDevice};
use crate::program::{LIMITS, Manifest, Program, Stack, Target, frames};
use crate::settings::Settings;
use crate::sync::{deadline, poll_driver};

const MANIFEST_BYTES: usize = 1 << 20;
/// Where `warpmail_describe` puts the text, after its length.
const MANIFEST_AT: usize = 16;

struct GpuEngine {
    sms: SmShare,
    serve: Kernel,
    shape: Shape,
    /// Where leases run instead of on the kernels' stream.
    reserved: Option<Part>,
    _memory: OnDevice,
    kernels: Kernels,
}

/// What start-up's own kernels need. The engine keeps it, since freeing it would wait for the GPU.
struct Kernels {
    stream: Stream,
    module: Arc<LoadedModule>,
    answers: Mapped,
    context: Arc<Context>,
    /// The dynamic shared memory that comes before the program's.
    serve_shared_bytes: usize,
    /// The stack that the program's guards count on, if it has any.
    guarded_stack: Option<usize>,
    /// A kernel may still be running, so nothing here may be freed.
    busy: bool,
}

pub fn load(settings: &Settings, program: &Program) -> Result<(Box<dyn Engine>, Loaded)> {
    let limit = deadline(settings.start_timeout);
    let info = DeviceInfo::query(settings.device)?;
    info.check_supported()?;
    check_residency(settings, &info)?;
    check_sms(settings, &info)?;
    let mut sms = SmShare::new(settings, &info)?;
    let (major, minor) = info.compute_capability();
    let target = Target {
        sm: major * 10 + minor,
        cuda: info.driver_version(),
        grid: settings.grid_blocks > 0,
    };
    let joined = program.module(target)?;

    let context = Context::retain(info)?;
    let _entered = context.enter()?;
    let blocks = settings.lanes + settings.grid_blocks;
    let parts = (settings.reserve_sms).then(|| split(&context, blocks, settings.spare_sms));
    let (reserved, remaining_sms) = parts.transpose()?.unzip();
    if let Some(remaining) = &remaining_sms {
        sms.keep_to(context.info.sm_count() - remaining.sm_count());
    }
    let (module, stack) = match &joined.guards {
        None => (LoadedModule::load(&context, &joined.text)?, None),
        Some(guards) => {
            let (module, cubin) = LoadedModule::link(&context, &joined.text)?;
            (module, Some(guards.stack(frames(&cubin))))
        }
    };
    let mut kernels = Kernels {
        module: Arc::new(module),
        serve_shared_bytes: joined.serve_shared_bytes,
        guarded_stack: None,
        stream: Stream::urgent(&context)?,
        answers: Mapped::pinned(&context, MANIFEST_BYTES, false)?,
        context: context.clone(),
        busy: false,
    };
    let mut memory = None;
    let started = start(
        settings,
        program,
        stack,
        &remaining_sms,
        &mut kernels,
        &mut memory,
        limit,
    );
    match (started, memory) {
        (Ok((serve, shape, loaded)), Some(memory)) => Ok((
            Box::new(GpuEngine {
                sms,
                serve,
                shape: Shape {
                    early: target.is_hopper(),
                    ..shape
                },
                reserved,
                _memory: memory,
                kernels,
            }),
            loaded,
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
    stack: Option<Stack>,
    remaining_sms: &Option<RemainingSms>,
    kernels: &mut Kernels,
    memory: &mut Option<OnDevice>,
    limit: Option<Instant>,
) -> Result<(Kernel, Shape, Loaded)> {
    let context = kernels.context.clone();
    let serve = kernels.module.function(c"warpmail_serve")?;
    check_shared_memory(
        &kernels.module,
        serve,
        kernels.serve_shared_bytes,
        0,
        &context.info,
    )?;
    match stack {
        Some(stack) => {
            check_linked_spills(&stack, settings)?;
            kernels.arm_guards(&stack, settings, limit)?;
        }
        None => {
            check_spills(&kernels.module, serve, settings)?;
            reserve_stack(&context, kernels.module.local_bytes(serve)?)?;
        }
    }
    let manifest = kernels.describe(limit)?;
    manifest.check(&program.manifest()?)?;
    let mut launch = plan(settings, &manifest)?;
    let fill_kernel = FillKernel::new(&context, &kernels.module)?;
    let own_bytes = (launch.sizes.scratch + launch.sizes.shard) as usize;
    let serve_bytes = kernels.serve_shared_bytes;
    check_shared_memory(
        &kernels.module,
        serve,
        serve_bytes,
        own_bytes,
        &context.info,
    )?;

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
        shared_bytes: (serve_bytes + own_bytes) as u32,
        early: false,
    };
    let gpu = Gpu {
        fill_kernel,
        remaining_sms: remaining_sms.clone(),
        context,
    };
    let loaded = Loaded {
        regions,
        launch,
        manifest,
        stack_bytes: kernels.guarded_stack,
        device: Device::Gpu(Arc::new(gpu)),
    };
    Ok((serve, shape, loaded))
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
            shared_bytes: self.serve_shared_bytes as u32,
            early: false,
        };
        let kernel = self.module.function(name)?;
        (self.module).allow_dynamic_shared(kernel, self.serve_shared_bytes)?;
        // SAFETY: the caller's promise; `busy` keeps the memory if the kernel is not seen to end.
        unsafe { self.stream.launch(kernel, shape, arguments) }?;
        self.finish(limit)
    }

    /// Waits for the work that the stream has just been given.
    fn finish(&mut self, limit: Option<Instant>) -> Result<()> {
        self.busy = true;
        self.busy = !poll_driver(limit, || self.stream.idle())?;
        if self.busy {
            return Err(Error::new(
                ErrorKind::Timeout,
                "the GPU did not run the program's start-up within `start_timeout`: raise it, or free an SM",
            ));
        }
        Ok(())
    }

    /// Reserves the program's stack, and tells each guard how much of it may be in use.
    fn arm_guards(
        &mut self,
        stack: &Stack,
        settings: &Settings,
        limit: Option<Instant>,
    ) -> Result<()> {
        let wanted = settings.stack_bytes.unwrap_or(stack.usual_bytes);
        let bytes = reserve_stack(&self.context, wanted.max(stack.least_bytes))?;
        self.guarded_stack = Some(bytes);
        let (limits, (table, len)) = (stack.limits(bytes), self.module.variable(LIMITS)?);
        let width = size_of_val(&limits[..]).min(len).min(MANIFEST_BYTES);
        let from = Side::linear(
            self.answers.device(),
            Some(self.answers.host() as u64),
            width,
        );
        // SAFETY: both sides have that many bytes, and `busy` keeps them until the copy has ended.
        unsafe {
            self.answers.host().copy_from(limits.as_ptr().cast(), width);
            (self.stream).copy(
                from,
                Side::linear(table, None, width),
                Extent { width, height: 1 },
            )?;
        }
        self.finish(limit)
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

impl GpuEngine {
    fn stream(&self) -> &Stream {
        (self.reserved.as_ref()).map_or(&self.kernels.stream, |part| &part.stream)
    }
}

impl Engine for GpuEngine {
    fn launch(&mut self, launch: &Launch) -> Result<()> {
        let (_entered, mut launch) = (self.kernels.context.enter()?, *launch);
        // The application may have lowered the limit since.
        if let Some(bytes) = self.kernels.guarded_stack {
            self.kernels.context.ensure_stack(bytes)?;
        }
        // SAFETY: that is the kernel's parameter, and the launcher keeps the memory until idle.
        unsafe {
            self.stream()
                .launch(self.serve, self.shape, &mut [argument(&mut launch)])
        }
    }

    fn idle(&mut self) -> Result<bool> {
        let _entered = self.kernels.context.enter()?;
        self.stream().idle()
    }

    fn sms(&mut self) -> Option<&mut SmShare> {
        Some(&mut self.sms)
    }
}
