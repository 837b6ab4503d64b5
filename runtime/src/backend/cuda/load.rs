//! Compiling a program, loading it, and running its kernels of start-up.

use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;
use std::{mem, slice, thread};

use warpmail_device::wire::{Launch, PushCheck};

use super::entry::Entry;
use crate::backend::fit::{
    TOLERATED_LOCAL_BYTES, check_shared_memory, check_spills, reserve_stack,
};
use crate::backend::plan::{
    initialiser_panicked, memory_of_lane, place_program_memory, plan, program_bytes,
};
use crate::backend::rules::rule_table;
use crate::backend::{Before, Code};
use crate::driver::{
    Context, Cubin, DeviceInfo, Extent, Kernel, LoadedModule, Shape, Side, Stream,
};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Mapped, OnDevice, clear_gpu, discard};
use crate::program::{Joined, LIMITS, Manifest, Program, Stack, Target, frames};
use crate::settings::Settings;
use crate::sync::poll_driver;

const MANIFEST_BYTES: usize = 1 << 20;
/// Where `warpmail_describe` puts the text, after its length.
const MANIFEST_AT: usize = 16;

/// A program's machine code, which is not on the GPU yet.
pub struct Compiled {
    cubin: Cubin,
    stack: Stack,
    guarded: bool,
    /// The dynamic shared memory that comes before the program's.
    serve_shared_bytes: usize,
}

/// A program on its way onto the GPU.
pub struct Loader {
    /// `None` only while it is dropped.
    parts: Option<Parts>,
    context: Arc<Context>,
    limit: Option<Instant>,
    serve: Kernel,
    /// The stack that the program's guards count on, if it has any.
    stack_bytes: Option<usize>,
    /// A kernel may still be running, so no part may be freed.
    busy: bool,
}

/// What the kernels of start-up use.
struct Parts {
    stream: Stream,
    module: Arc<LoadedModule>,
    answers: Mapped,
    memory: Vec<Arc<OnDevice>>,
    /// Their dynamic shared memory.
    serve_shared_bytes: usize,
}

/// Takes the process's runtimes off the GPU until the result is dropped, for the calls that would
/// hold the driver's lock while they waited for them.
pub fn clear(settings: &Settings, limit: Option<Instant>) -> Result<impl Sized + use<>> {
    clear_gpu(settings.device, limit).ok_or_else(|| {
        Error::new(
            ErrorKind::Timeout,
            "the program could not be loaded in time, since that waits for every running handler and held stream of the process: allow more time",
        )
    })
}

/// What `program` is joined for, which needs no context.
pub fn target(settings: &Settings, info: &DeviceInfo, program: &Program) -> Target {
    let (major, minor) = info.compute_capability();
    let cache_bytes = |manifest: Manifest| manifest.cache_bytes(info.program_shared_bytes());
    Target {
        sm: major * 10 + minor,
        cuda: info.driver_version(),
        grid: settings.grid_blocks > 0,
        cluster: settings.cluster,
        remote: settings.remote_lanes() > 0,
        cache_bytes: program.manifest().map_or(0, cache_bytes),
    }
}

fn argument<T>(value: &mut T) -> *mut c_void {
    (&raw mut *value).cast()
}

fn start_up_timed_out() -> Error {
    Error::new(
        ErrorKind::Timeout,
        "the GPU did not run the program's start-up within `start_timeout`: raise it, or free an SM",
    )
}

/// See [`reset_lane`](crate::backend::reset_lane). After an error a kernel may be running, so the
/// process must end.
pub fn reset_lane(context: &Context, code: &Code, lane: u32, limit: Option<Instant>) -> Result<()> {
    let kept = code.entry::<Entry>().loader.as_ref();
    let parts: &Parts = (kept.and_then(|parts| parts.downcast_ref())).expect("`hand_to` left them");
    let _entered = context.enter()?;
    let pieces = memory_of_lane(&code.launch, lane);
    for (address, width) in pieces.into_iter().filter(|(_, len)| *len > 0) {
        // SAFETY: that memory is the lane's alone, and `code` keeps it.
        unsafe { (parts.stream).set(address, width, Extent { width, height: 1 }, &[0]) }?;
    }
    let (mut launch, mut done) = (code.launch, parts.answers.device());
    launch.states = code.launch.state(lane) as u64;
    let arguments = &mut [argument(&mut launch), argument(&mut done)];
    // SAFETY: those are the kernel's parameters, and its one block's state is the lane's. It has ended
    // when the word is read.
    let prepared = unsafe {
        let word = parts.answers.host().cast::<u32>();
        word.write(0);
        parts.launch(c"warpmail_prepare", 1, arguments)?;
        let ended = poll_driver(limit, || parts.stream.idle())?;
        ended
            .then(|| word.read() != 0)
            .ok_or_else(start_up_timed_out)?
    };
    prepared.then_some(()).ok_or_else(initialiser_panicked)
}

impl Parts {
    /// Queues one thread in each of `blocks`.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    unsafe fn launch(&self, name: &CStr, blocks: u32, arguments: &mut [*mut c_void]) -> Result<()> {
        let shape = Shape {
            blocks,
            threads: (1, 1),
            shared_bytes: self.serve_shared_bytes as u32,
            cluster: false,
        };
        // SAFETY: the caller's promise.
        unsafe { (self.stream).launch(self.module.function(name)?, shape, arguments) }
    }
}

impl Compiled {
    /// This can take seconds, and holds up no other thread. `context` is current.
    pub fn new(context: &Context, program: &Program, joined: &Joined) -> Result<Self> {
        let (program, began) = (&*program.name, Instant::now());
        tracing::debug!(program, "compiling the program");
        let cubin = Cubin::compile(context, &joined.text)?;
        let (cached, took) = (cubin.cached, began.elapsed());
        tracing::info!(program, cached, ?took, "the program is compiled");
        Ok(Self {
            stack: joined.guards.stack(frames(&cubin.image)),
            guarded: !joined.guards.is_empty(),
            serve_shared_bytes: joined.serve_shared_bytes,
            cubin,
        })
    }

    /// The GPU should be [`clear`] for this, and no longer when the module is dropped.
    pub fn load(&self, context: &Arc<Context>) -> Result<Arc<LoadedModule>> {
        LoadedModule::load(context, &self.cubin).map(Arc::new)
    }
}

impl Loader {
    /// Makes all the other calls that wait for running kernels, so the GPU should be [`clear`].
    pub fn new(
        settings: &Settings,
        context: &Arc<Context>,
        compiled: &Compiled,
        module: &Arc<LoadedModule>,
        limit: Option<Instant>,
    ) -> Result<Self> {
        let (serve, serve_bytes) = (
            module.function(c"warpmail_serve")?,
            compiled.serve_shared_bytes,
        );
        check_shared_memory(module, serve, serve_bytes, 0, &context.info)?;
        let (stack, local_bytes) = (&compiled.stack, module.local_bytes(serve)?);
        // A launch that needs more stack than is reserved would wait for running kernels.
        let mut needed = local_bytes;
        let check_push = settings.pushes().then_some(c"warpmail_check_push");
        for name in [c"warpmail_describe", c"warpmail_prepare"]
            .into_iter()
            .chain(check_push)
        {
            let kernel = module.function(name)?;
            module.allow_dynamic_shared(kernel, serve_bytes)?;
            needed = needed.max(module.local_bytes(kernel)?);
        }
        if compiled.guarded || local_bytes > TOLERATED_LOCAL_BYTES {
            check_spills(stack, settings)?;
        }
        let wanted = (settings.stack_bytes.unwrap_or(stack.usual_bytes)).max(stack.least_bytes);
        let reserved = reserve_stack(context, if compiled.guarded { wanted } else { needed })?;
        let parts = Parts {
            stream: Stream::urgent(context)?,
            answers: Mapped::pinned(context, MANIFEST_BYTES, false)?,
            module: module.clone(),
            memory: Vec::new(),
            serve_shared_bytes: serve_bytes,
        };
        Ok(Self {
            parts: Some(parts),
            context: context.clone(),
            limit,
            serve,
            stack_bytes: compiled.guarded.then_some(reserved),
            busy: false,
        })
    }

    fn parts(&self) -> &Parts {
        self.parts.as_ref().expect("only `drop` takes them")
    }

    fn module(&self) -> &Arc<LoadedModule> {
        &self.parts().module
    }

    /// Checks the program against the host's declaration and the GPU, and initialises its states
    /// unless it takes them over.
    pub fn prepare(
        &mut self,
        settings: &Settings,
        program: &Program,
        compiled: &Compiled,
        before: Option<Before<'_>>,
    ) -> Result<Code> {
        let serve_bytes = compiled.serve_shared_bytes;
        let manifest = self.describe(compiled)?;
        manifest.check(&program.manifest()?)?;
        let mut code = plan(settings, manifest, &program.earlier, before)?;
        let (launch, info) = (&mut code.launch, &self.context.info);
        let own_bytes = (launch.sizes.scratch + launch.sizes.shard) as usize
            + target(settings, info, program).cache_bytes;
        check_shared_memory(self.module(), self.serve, serve_bytes, own_bytes, info)?;
        code.memory = match before.and_then(Before::kept) {
            Some(memory) => memory,
            None => {
                let memory = self.zeroed(program_bytes(launch))?;
                place_program_memory(launch, memory.address);
                self.initialise(launch)?;
                memory
            }
        };
        if let Some(words) = rule_table(&mut code)? {
            let table = self.zeroed(size_of_val(&words[..]))?;
            self.copy_in(table.address, bytemuck::cast_slice(&words))?;
            code.launch.rules = table.address;
            code.rules = Some(table);
        }
        let shared_bytes = (serve_bytes + own_bytes) as u32;
        code.entry = Arc::new(Entry::new(
            settings,
            self.module(),
            self.serve,
            shared_bytes,
        ));
        code.stack_bytes = self.stack_bytes;
        Ok(code)
    }

    /// Leaves what the loader has made to be freed with `code`.
    pub fn hand_to(mut self, code: &mut Code) {
        if let (Some(mut parts), Some(entry)) = (
            self.parts.take(),
            Arc::get_mut(&mut code.entry).and_then(|entry| entry.downcast_mut::<Entry>()),
        ) {
            parts.memory.clear();
            entry.loader = Some(Box::new(parts));
        }
    }

    /// New device memory.
    pub fn zeroed(&mut self, bytes: usize) -> Result<Arc<OnDevice>> {
        let memory = Arc::new(OnDevice::new(&self.context, bytes)?);
        (self.parts.iter_mut()).for_each(|parts| parts.memory.push(memory.clone()));
        memory.zero(&self.parts().stream)?;
        self.finish().map(|()| memory)
    }

    /// Runs the device's side of `check` while `host_side` runs on another thread, since a launch
    /// may block. That gets the progress word. Returns the verdict.
    ///
    /// # Safety
    /// The memory of `check` is zeroed, and is never freed if [`Loader::is_busy`] afterwards.
    pub unsafe fn check_push(
        &mut self,
        mut check: PushCheck,
        host_side: impl FnOnce(&AtomicU32) + Send,
    ) -> Result<u32> {
        let answers = &self.parts().answers;
        check.progress = answers.device();
        // SAFETY: that is an aligned word, which the loader keeps. No kernel is using it yet.
        let progress = unsafe { AtomicU32::from_ptr(answers.host().cast()) };
        progress.store(0, Relaxed);
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("warpmail-check".to_owned());
            (builder.spawn_scoped(scope, || host_side(progress)))
                .map_err(|cause| Error::system("start a thread", &cause))?;
            let arguments = &mut [argument(&mut check)];
            // SAFETY: the caller's promise, and that is the kernel's parameter.
            let ran = unsafe { self.run(c"warpmail_check_push", 1, arguments) };
            // This also ends the other thread's wait for a kernel that has not run.
            let verdict = progress.swap(PushCheck::UNSEEN, Relaxed);
            ran.map(|()| verdict)
        })
    }

    /// Whether a kernel of start-up may still be running.
    pub fn is_busy(&self) -> bool {
        // One more look, since the error may have been the look itself.
        let idle = |parts: &Parts| matches!(parts.stream.idle(), Ok(true));
        self.busy && !self.parts.as_ref().is_none_or(idle)
    }

    /// Runs one thread in each of `blocks`, and waits for them.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    unsafe fn run(
        &mut self,
        name: &CStr,
        blocks: u32,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        // SAFETY: the caller's promise; `busy` keeps the memory if the kernel is not seen to end.
        unsafe { self.parts().launch(name, blocks, arguments) }?;
        self.finish()
    }

    /// Waits for the work that the stream has just been given.
    fn finish(&mut self) -> Result<()> {
        self.busy = true;
        self.busy = !poll_driver(self.limit, || self.parts().stream.idle())?;
        if self.busy {
            return Err(start_up_timed_out());
        }
        Ok(())
    }

    /// Tells each guard how much of the stack may be in use.
    fn arm_guards(&mut self, limits: &[u32]) -> Result<()> {
        let (table, len) = self.module().variable(LIMITS)?;
        let limits: &[u8] = bytemuck::cast_slice(limits);
        self.copy_in(table, &limits[..limits.len().min(len)])
    }

    /// Copies `bytes`, or a manifest's length of them, to device memory that is that long.
    fn copy_in(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let Parts {
            stream, answers, ..
        } = self.parts();
        let width = bytes.len().min(MANIFEST_BYTES);
        let from = Side::linear(answers.device(), Some(answers.host() as u64), width);
        let to = Side::linear(address, None, width);
        // SAFETY: both sides have that many bytes, and `busy` keeps them until the copy has ended.
        unsafe {
            answers.host().copy_from(bytes.as_ptr(), width);
            stream.copy(from, to, Extent { width, height: 1 })?;
        }
        self.finish()
    }

    /// The first of the program's code to run.
    pub fn describe(&mut self, compiled: &Compiled) -> Result<Manifest> {
        if let Some(bytes) = self.stack_bytes {
            self.arm_guards(&compiled.stack.limits(bytes))?;
        }
        let (mut out, mut capacity) = (self.parts().answers.device(), MANIFEST_BYTES as u32);
        let arguments = &mut [argument(&mut out), argument(&mut capacity)];
        // SAFETY: those are the kernel's parameters. It has ended when the memory is read.
        let answers = unsafe {
            self.run(c"warpmail_describe", 1, arguments)?;
            slice::from_raw_parts(self.parts().answers.host(), MANIFEST_BYTES)
        };
        let len = bytemuck::pod_read_unaligned::<u32>(&answers[..4]) as usize;
        let text = answers[MANIFEST_AT..].get(..len).ok_or_else(|| {
            let message = format!("the program's manifest has {len} bytes, and the limit is {MANIFEST_BYTES}: split the program");
            Error::new(ErrorKind::InvalidProgram, message)
        })?;
        Manifest::parse(&String::from_utf8_lossy(text))
    }

    fn initialise(&mut self, launch: &Launch) -> Result<()> {
        let answers = &self.parts().answers;
        let (mut launch, mut done, blocks) = (*launch, answers.device(), launch.blocks());
        let words = answers.host().cast::<u32>();
        let arguments = &mut [argument(&mut launch), argument(&mut done)];
        // SAFETY: the memory has a word for each block, and those are the kernel's parameters. It
        // has ended when the words are read.
        let done = unsafe {
            words.write_bytes(0, blocks as usize);
            self.run(c"warpmail_prepare", blocks, arguments)?;
            slice::from_raw_parts(words, blocks as usize)
        };
        if done.contains(&0) {
            Err(initialiser_panicked())
        } else {
            Ok(())
        }
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        let busy = self.is_busy();
        match self.parts.take() {
            Some(parts) if busy => mem::forget(parts),
            Some(parts) => discard(parts),
            None => {}
        }
    }
}
