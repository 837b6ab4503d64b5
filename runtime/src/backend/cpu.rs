//! The CPU backend: a thread for each lane, running the device's own serve loop.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::thread::JoinHandle;

use crossbeam::channel::{Sender, unbounded};
use warpmail_device::__private::HostBlock;
use warpmail_device::wire::Launch;

use super::{
    Device, Engine, Loaded, Regions, device_bytes, initialiser_panicked, place_device_memory, plan,
};
use crate::error::Result;
use crate::memory::Mapped;
use crate::program::Program;
use crate::settings::Settings;
use crate::sync::spawn;

struct Threads {
    queues: Vec<Sender<Launch>>,
    threads: Vec<JoinHandle<()>>,
    /// Blocks of queued leases that have not left.
    running: Arc<AtomicUsize>,
    _memory: Mapped,
}

pub fn load(settings: &Settings, program: &Program) -> Result<(Box<dyn Engine>, Loaded)> {
    let manifest = program.manifest()?;
    let mut launch = plan(settings, &manifest)?;
    let regions = Regions::new(settings, &mut launch, |len, _| Mapped::emulated(len))?;
    let memory = Mapped::emulated(device_bytes(&launch))?;
    place_device_memory(&mut launch, memory.device());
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
    // As in a stream, a lease starts only when every block of the last has left.
    let all_left = Arc::new(Barrier::new(blocks as usize));
    for index in 0..blocks {
        // SAFETY: the memory is new, and sized from this program's manifest.
        let mut block = unsafe { HostBlock::prepare(program.native, &launch, index) }
            .ok_or_else(initialiser_panicked)?;
        let ((queue, leases), all_left, running) =
            (unbounded(), all_left.clone(), engine.running.clone());
        engine.queues.push(queue);
        engine.threads.push(spawn("lane", move || {
            for lease in leases {
                // SAFETY: the launcher keeps the memory until the engine is idle.
                unsafe { block.serve(&lease, thread_per_block) };
                all_left.wait();
                running.fetch_sub(1, Ordering::Release);
            }
        })?);
    }
    Ok((
        Box::new(engine),
        Loaded {
            regions,
            launch,
            manifest,
            stack_bytes: None,
            device: Device::Cpu,
        },
    ))
}

impl Engine for Threads {
    fn launch(&mut self, launch: &Launch) -> Result<()> {
        self.running.fetch_add(self.queues.len(), Ordering::Relaxed);
        // A lane's thread ends only when its queue is dropped, so sending cannot fail.
        self.queues.iter().for_each(|queue| _ = queue.send(*launch));
        Ok(())
    }

    fn idle(&mut self) -> Result<bool> {
        Ok(self.running.load(Ordering::Acquire) == 0)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.queues.clear();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
