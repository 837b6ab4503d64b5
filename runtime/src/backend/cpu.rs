//! The CPU backend: a thread for each lane, running the device's own serve loop.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;

use crossbeam::channel::{Sender, unbounded};
use warpmail_device::__private::{HostBlock, Native};
use warpmail_device::wire::{ControlPage, Launch, LeaseOrder, atomic};

use super::fit::check_model;
use super::plan::{
    dispatched_word, initialiser_panicked, memory_of_lane, place_program_memory,
    place_serve_memory, plan, program_bytes, serve_bytes,
};
use super::regions::{RegionSource, Regions};
use super::rules::rule_table;
use super::{Before, Code, Device, Engine, Loaded, Running};
use crate::error::Result;
use crate::memory::{Mapped, PushRoute, PushedMemory};
use crate::program::Program;
use crate::settings::Settings;
use crate::sync::spawn;

struct Threads {
    queues: Vec<Sender<(Native, Launch)>>,
    threads: Vec<JoinHandle<()>>,
    /// For each program, the blocks of its leases that have not left.
    running: Arc<[AtomicUsize; 2]>,
    _memory: Mapped,
}

struct Emulated;

impl RegionSource for Emulated {
    fn host(&mut self, len: usize, _: bool) -> Result<Mapped> {
        Mapped::emulated(len)
    }

    fn has_whole_lines(&self) -> bool {
        true
    }

    fn device(&mut self, len: usize, _: bool) -> Result<PushedMemory> {
        let (memory, route) = (Mapped::emulated(len)?, PushRoute::Emulated);
        Ok(PushedMemory { memory, route })
    }
}

pub fn start(
    settings: &mut Settings,
    program: &Program,
) -> Result<(Box<dyn Engine>, Loaded, Code)> {
    let mut code = load(settings, program, None)?;
    let launch = &mut code.launch;
    let regions = Regions::new(settings, launch, &mut Emulated)?;
    settings.cluster &= settings.thread_per_block;
    launch.clustered = settings.cluster.into();
    // Twice its size, so that it can be aligned to that.
    let cluster_bytes = usize::from(settings.cluster) * 2 * Launch::EMULATED_CLUSTER_BYTES;
    let memory = Mapped::emulated(serve_bytes(launch) + cluster_bytes)?;
    place_serve_memory(launch, memory.device());
    let mut engine = Threads {
        queues: Vec::new(),
        threads: Vec::new(),
        running: Arc::default(),
        _memory: memory,
    };
    let thread_per_block = settings.thread_per_block;
    let blocks = if thread_per_block {
        launch.blocks()
    } else {
        launch.lanes
    };
    for index in 0..blocks {
        let ((queue, leases), running) = (unbounded(), engine.running.clone());
        engine.queues.push(queue);
        engine.threads.push(spawn("lane", move || {
            let mut block = HostBlock::default();
            for (native, lease) in leases {
                // SAFETY: the launcher keeps the memory for as long as the lease is running.
                unsafe { block.serve(native, &lease, index, thread_per_block) };
                running[Running::place(&lease)].fetch_sub(1, Ordering::Release);
            }
        })?);
    }
    let device = Device::Cpu;
    Ok((Box::new(engine), Loaded { regions, device }, code))
}

pub fn load(settings: &Settings, program: &Program, before: Option<Before<'_>>) -> Result<Code> {
    let native = program.native.ok_or_else(|| program.only_ptx())?;
    let mut code = plan(settings, program.manifest()?, &program.earlier, before)?;
    let launch = &mut code.launch;
    if let Some(model) = settings.cpu_limits {
        let own_bytes = (launch.sizes.scratch + launch.sizes.shard) as usize;
        check_model(settings, model, own_bytes)?;
    }
    code.memory = match before.and_then(Before::kept) {
        Some(memory) => memory,
        None => {
            let memory = Mapped::emulated(program_bytes(launch))?;
            place_program_memory(launch, memory.device());
            // SAFETY: the memory is new, and sized from this program's manifest.
            let prepare = |index| unsafe { HostBlock::prepare(native, launch, index) };
            if !(0..launch.blocks()).all(prepare) {
                return Err(initialiser_panicked());
            }
            Arc::new(memory)
        }
    };
    if let Some(words) = rule_table(&mut code)? {
        let table = Mapped::emulated(size_of_val(&words[..]))?;
        // SAFETY: the memory is new, and that long.
        unsafe {
            (table.host().cast::<u32>()).copy_from_nonoverlapping(words.as_ptr(), words.len())
        };
        code.launch.rules = table.device();
        code.rules = Some(Arc::new(table));
    }
    code.entry = Arc::new(native);
    Ok(code)
}

pub fn reset_lane(code: &Code, lane: u32) -> Result<()> {
    // SAFETY: here the device's addresses are the host's too, and no lease is using that memory.
    let prepared = unsafe {
        for (address, len) in memory_of_lane(&code.launch, lane) {
            with_exposed_provenance_mut::<u8>(address as usize).write_bytes(0, len);
        }
        HostBlock::prepare(*code.entry(), &code.launch, lane)
    };
    prepared.then_some(()).ok_or_else(initialiser_panicked)
}

/// Whether the launcher means `launch` for block `index`.
fn is_for(launch: &Launch, index: u32) -> bool {
    let lane = index.min(launch.lanes - 1) as usize;
    // SAFETY: there is a page for each lane, and here the device's addresses are the host's too.
    let page = unsafe { &*with_exposed_provenance::<ControlPage>(launch.pages as usize).add(lane) };
    LeaseOrder(page.control.read().1).names(launch.lease)
}

impl Engine for Threads {
    fn running(&mut self) -> Result<Running> {
        let counts = self.running.each_ref();
        Ok(Running(
            counts.map(|count| count.load(Ordering::Acquire) > 0),
        ))
    }

    fn launch(&mut self, code: &Code, launch: &Launch, blocks: u32) -> Result<()> {
        let queues = (0..).zip(&self.queues).skip(launch.first_block as usize);
        // A stuck lane's queue would grow without end if it got the leases of those around it.
        for (_, queue) in (queues.take(blocks as usize)).filter(|(at, _)| is_for(launch, *at)) {
            self.running[Running::place(launch)].fetch_add(1, Ordering::Relaxed);
            // A lane's thread ends only when its queue is dropped, so sending cannot fail.
            _ = queue.send((*code.entry(), *launch));
        }
        let word = with_exposed_provenance::<atomic::AtomicU32>(dispatched_word(launch) as usize);
        // SAFETY: that is a field of a page, as in `is_for`.
        unsafe { &*word }.store(launch.lease, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.queues.clear();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
