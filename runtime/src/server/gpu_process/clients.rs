//! The clients whose memory this process has pinned, and their lanes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, PoisonError, RwLock};

use warpmail_device::abi::EVENT_KIND;
use warpmail_device::wire::{
    CHUNKS, Chunk, ControlPage, EVENT_CELLS, Launch, LeaseOrder, Order, RecordHead, Ring, acquire,
};

use crate::lane::{Lane, Relayed};
use crate::mailbox::RemoteCallers;
use crate::memory::Mapped;
use crate::server::protocol::rings;
use crate::sync::Mutex;

pub struct Client {
    pub id: u64,
    /// The server's lane for each of its own.
    pub lanes: Vec<usize>,
    pub chunks: [Chunk; CHUNKS],
    launch: Launch,
    rings: [Mapped; 3],
    buffers: Mutex<Vec<Mapped>>,
    /// For each of its pages, the place of the next event.
    next_events: Mutex<Vec<u32>>,
}

impl Client {
    /// # Safety
    /// `rings` have the [`rings::lengths`] for `launch` and that many `lanes`.
    pub unsafe fn new(id: u64, lanes: Vec<usize>, launch: Launch, rings: [Mapped; 3]) -> Self {
        Self {
            next_events: Mutex::new(vec![0; lanes.len() + 1]),
            id,
            lanes,
            chunks: std::array::from_fn(|_| Chunk::default()),
            launch,
            rings,
            buffers: Mutex::default(),
        }
    }

    /// Its own page for its lane `index`. It can write anything there, at any time.
    pub fn page(&self, index: usize) -> &ControlPage {
        assert!(index < self.lanes.len() + usize::from(self.launch.grid_blocks > 0));
        // SAFETY: it has that many pages, which are atomics, and any bytes are valid as those.
        unsafe { &*self.rings[2].host().cast::<ControlPage>().add(index) }
    }

    /// Its rings for the grid, if there is one. They last as long as it does.
    pub fn grid_rings(&self) -> Option<Relayed> {
        let (launch, index) = (&self.launch, self.lanes.len());
        // SAFETY: with a grid it has one more ring each way.
        let ring =
            |at: usize, shape| unsafe { Ring::new(self.rings[at].host().cast(), index, shape) };
        (launch.grid_blocks > 0).then(|| Relayed {
            requests: ring(0, launch.request_geometry),
            replies: ring(1, launch.reply_geometry),
        })
    }

    /// Whether it may send requests to its lane `index`: it has neither parked nor stopped.
    pub fn is_awake(&self, index: usize) -> bool {
        let (stop, order, _) = self.page(index).control.read();
        stop == 0 && !LeaseOrder(order).is(Order::Leave)
    }

    /// Tells its lanes among the server's `lanes` where it is. They have no lease, and nobody is taking
    /// their events.
    pub fn move_into(&self, lanes: &[Lane]) {
        let strides = rings::strides(&self.launch);
        for (index, lane) in self.lanes.iter().enumerate() {
            let page = lanes[*lane].page();
            let words = [
                &page.remote.requests,
                &page.remote.replies,
                &page.remote.page,
            ];
            for ((word, memory), stride) in words.iter().zip(&self.rings).zip(strides) {
                word.store(memory.device() + (index * stride) as u64, Relaxed);
            }
            page.remote
                .chunks
                .iter()
                .for_each(|chunk| chunk.write((0, 0)));
            page.events.wipe();
            page.control.stop.store(0, Relaxed);
            page.control.events_taken.store(0, Relaxed);
            page.events_dropped.store(0, Relaxed);
        }
    }

    /// Stops its lanes, as it would itself if it had not died.
    pub fn stop_handlers(&self, lanes: &[Lane]) {
        for lane in &self.lanes {
            lanes[*lane].page().control.stop.store(1, Release);
        }
    }

    /// Lets its requests use the `len` bytes of `memory` as chunk `index`.
    pub fn add_chunk(&self, lanes: &[Lane], index: usize, memory: Mapped, len: usize) {
        let tables = self
            .lanes
            .iter()
            .map(|lane| &lanes[*lane].page().remote.chunks);
        for table in tables.chain([&self.chunks]) {
            table[index].write((memory.device(), len as u64));
        }
        self.buffers.lock().push(memory);
    }

    /// Writes `event` to the ring of its lane `index`, as the device would.
    fn pass_event(&self, index: usize, event: &[u8]) {
        let (page, next) = (self.page(index), &mut self.next_events.lock()[index]);
        let head = RecordHead::new(EVENT_KIND, event.len() as u32, 0);
        let end = next.wrapping_add(head.cells());
        if end.wrapping_sub(page.control.events_taken.load(Relaxed)) as usize > EVENT_CELLS {
            page.events_dropped.fetch_add(1, Relaxed);
            return;
        }
        acquire(); // E9
        let word = |at: u32| {
            let bytes = event.iter().skip(4 * at as usize).take(4).rev();
            bytes.fold(0, |word, byte| word << 8 | u32::from(*byte))
        };
        let fenced = self.launch.reply_geometry.fenced(0);
        page.events.write(*next, head, fenced, head.cells(), word);
        *next = end;
    }
}

pub struct Clients {
    all: RwLock<Vec<Arc<Client>>>,
    remote_lanes: usize,
    /// This process is no longer a standby.
    serving: AtomicBool,
}

impl Clients {
    pub fn new(remote_lanes: usize) -> Self {
        Self {
            all: RwLock::default(),
            remote_lanes,
            serving: AtomicBool::new(false),
        }
    }

    pub fn begin_serving(&self) {
        self.serving.store(true, Release);
    }

    pub fn is_serving(&self) -> bool {
        self.serving.load(Acquire)
    }

    fn read<T>(&self, look: impl FnOnce(&[Arc<Client>]) -> T) -> T {
        look(&self.all.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn add(&self, client: Arc<Client>) {
        (self.all.write().unwrap_or_else(PoisonError::into_inner)).push(client);
    }

    pub fn remove(&self, id: u64) -> Option<Arc<Client>> {
        let mut all = self.all.write().unwrap_or_else(PoisonError::into_inner);
        all.extract_if(.., |client| client.id == id).next()
    }

    pub fn find(&self, id: u64) -> Option<Arc<Client>> {
        self.read(|all| all.iter().find(|client| client.id == id).cloned())
    }

    /// The id of the client that has the server's `lane`, and which of its own lanes that is.
    pub fn owner_of(&self, lane: usize) -> Option<(u64, usize)> {
        self.read(|all| {
            all.iter()
                .find_map(|client| Some((client.id, client.own_index(lane)?)))
        })
    }
}

impl Client {
    fn own_index(&self, lane: usize) -> Option<usize> {
        self.lanes.iter().position(|own| *own == lane)
    }
}

impl RemoteCallers for Clients {
    fn awake(&self) -> Vec<bool> {
        let mut awake = vec![false; self.remote_lanes];
        self.read(|all| {
            for client in all.iter().filter(|_| self.is_serving()) {
                for (index, lane) in client.lanes.iter().enumerate() {
                    awake[*lane] = client.is_awake(index);
                }
            }
        });
        awake
    }

    /// The grid belongs to all, and so do its events.
    fn pass_event(&self, lane: usize, event: &[u8]) {
        self.read(|all| {
            for client in all.iter().filter(|_| self.is_serving()) {
                let of_grid = (lane == self.remote_lanes).then_some(client.lanes.len());
                (of_grid.or(client.own_index(lane)))
                    .inspect(|index| client.pass_event(*index, event));
            }
        });
    }
}
