//! Launching leases. Each gets a stream to itself, so none waits for another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use warpmail_device::wire::Launch;

use super::entry::Entry;
use crate::backend::plan::dispatched_word;
use crate::backend::{Code, Engine, Running, SmShare};
use crate::driver::{Context, CudaEvent, Part, Stream};
use crate::error::Result;
use crate::memory::{Mapped, OnDevice};
use crate::settings::Settings;
use crate::sync::{deadline, poll_driver};

/// Every lane can keep a stream by being stuck. These are for the leases of the others.
const EXTRA_STREAMS: usize = 4;
/// The time from one probe to the next.
const PROBE_PERIOD: Duration = Duration::from_millis(20);
/// Ample for an event that has nothing to wait for.
const EVENT_TIME: Duration = Duration::from_micros(100);

pub struct Streams {
    sms: SmShare,
    /// From the one that was used longest ago.
    queues: VecDeque<Queue>,
    probe: Probe,
    drain: Drain,
    /// The SMs of `queues`, which must be dropped first.
    _reserved: Option<Part>,
    _memory: Option<Arc<OnDevice>>,
    context: Arc<Context>,
}

struct Queue {
    stream: Stream,
    /// The program of its lease, as a place in [`Running`], until that is seen to have ended.
    program: Option<usize>,
}

/// A block that ends at once. It is in line for an SM behind leases and before ordinary kernels, so
/// it waits for as long as no neighbour's block ends.
struct Probe {
    queue: Queue,
    /// Its stream sets this to `count` just before it.
    dispatched: Mapped,
    count: u32,
    launched_at: Instant,
    waiting_since: Option<Instant>,
}

/// An event on a stream that has no work. Busy hardware queues do not delay it. What does is the
/// barrier that the driver puts before all new work when it loads a kernel for its first launch.
struct Drain {
    event: CudaEvent,
    stream: Stream,
    pending: bool,
}

impl Queue {
    fn new(stream: Stream) -> Self {
        let program = None;
        Self { stream, program }
    }

    /// Has the stream store `mark`, an address and a value, and then run the lease.
    fn launch(
        &mut self,
        code: &Code,
        launch: &Launch,
        blocks: u32,
        mark: (u64, u32),
    ) -> Result<()> {
        self.program = Some(Running::place(launch));
        // SAFETY: the launcher keeps the word, the program and the memory while the lease is running.
        unsafe {
            self.stream.write(mark.0, mark.1)?;
            code.entry::<Entry>().launch(&self.stream, launch, blocks)
        }
    }
}

impl Streams {
    /// Makes all the streams now, since that can wait for running kernels. `context` is current.
    pub fn new(
        settings: &Settings,
        context: &Arc<Context>,
        sms: SmShare,
        reserved: Option<Part>,
    ) -> Result<Self> {
        let stream = || match &reserved {
            Some(part) => part.urgent_stream(),
            None => Stream::urgent(context),
        };
        let count = settings.all_lanes() + EXTRA_STREAMS;
        let queues = (0..count).map(|_| stream().map(Queue::new));
        let queues = queues.collect::<Result<_>>()?;
        let probe = Probe {
            queue: Queue::new(Stream::for_transfers(context)?),
            dispatched: Mapped::pinned(context, size_of::<u32>(), false)?,
            count: 0,
            launched_at: Instant::now(),
            waiting_since: None,
        };
        let stream = Stream::urgent(context)?;
        let drain = Drain {
            // SAFETY: the stream is alive.
            event: unsafe { CudaEvent::at_end_of(context, stream.handle()) }?,
            stream,
            pending: false,
        };
        Ok(Self {
            sms,
            drain,
            queues,
            probe,
            _reserved: reserved,
            _memory: None,
            context: context.clone(),
        })
    }

    /// Takes the serve loop's device memory.
    pub fn keep(&mut self, memory: Arc<OnDevice>) {
        self._memory = Some(memory);
    }
}

impl Engine for Streams {
    fn running(&mut self) -> Result<Running> {
        let (_entered, mut running) = (self.context.enter()?, Running::default());
        for queue in self.queues.iter_mut().chain([&mut self.probe.queue]) {
            match queue.program {
                Some(_) if queue.stream.idle()? => queue.program = None,
                Some(place) => running.0[place] = true,
                None => {}
            }
        }
        Ok(running)
    }

    fn has_room(&self) -> bool {
        self.queues.iter().any(|queue| queue.program.is_none())
    }

    fn launch(&mut self, code: &Code, launch: &Launch, blocks: u32) -> Result<()> {
        let _entered = self.context.enter()?;
        // The application may have lowered the limit since.
        if let Some(bytes) = code.stack_bytes {
            self.context.ensure_stack(bytes)?;
        }
        let free = self.queues.iter().position(|queue| queue.program.is_none());
        let queue = free.and_then(|at| self.queues.remove(at));
        let queue = (self.queues).push_back_mut(queue.expect("the launcher has asked for room"));
        queue.launch(
            code,
            launch,
            blocks,
            (dispatched_word(launch), launch.lease),
        )
    }

    fn is_draining(&mut self) -> Result<bool> {
        let (_entered, drain) = (self.context.enter()?, &mut self.drain);
        if !drain.pending || drain.event.reached()? {
            drain.event.record(&drain.stream)?;
            drain.pending = !poll_driver(deadline(EVENT_TIME), || drain.event.reached())?;
        }
        Ok(drain.pending)
    }

    fn full_for(&mut self, code: &Code, launch: &Launch) -> Result<Duration> {
        let (probe, now) = (&mut self.probe, Instant::now());
        if probe.queue.program.is_some() {
            // SAFETY: that is an aligned word, which the host only reads.
            let dispatched = unsafe { AtomicU32::from_ptr(probe.dispatched.host().cast()) };
            // Until then it is behind foreign work in a hardware queue, which says nothing of SMs.
            if dispatched.load(Relaxed) == probe.count {
                return Ok(now - *probe.waiting_since.get_or_insert(now));
            }
        } else if now - probe.launched_at >= PROBE_PERIOD {
            let _entered = self.context.enter()?;
            probe.count = probe.count.wrapping_add(1);
            (probe.launched_at, probe.waiting_since) = (now, None);
            let mark = (probe.dispatched.device(), probe.count);
            probe.queue.launch(code, launch, 1, mark)?;
        }
        Ok(Duration::ZERO)
    }

    fn sms(&mut self) -> Option<&mut SmShare> {
        Some(&mut self.sms)
    }
}
