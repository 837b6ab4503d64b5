//! A runtime, as its clients and its arrays keep it alive.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use warpmail::Runtime;
use warpmail::bindings::{Memory, Ordering};

/// It is locked only with the GIL, so a forked child finds it unlocked.
static ALL: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

pub struct Shared {
    /// Those that wait for nothing. First, so that they go before the runtime.
    pub orderings: Arc<Mutex<Vec<Ordering>>>,
    /// Events that have come, until no Ctrl-C can come between them and the caller.
    pub events: Mutex<VecDeque<Vec<u8>>>,
    pub runtime: Runtime,
    /// The mapped buffers, by their addresses.
    mapped: Mutex<BTreeMap<usize, Weak<Memory>>>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    pub fn new(runtime: Runtime) -> Arc<Self> {
        let shared = Arc::new(Self {
            orderings: Arc::default(),
            events: Mutex::default(),
            runtime,
            mapped: Mutex::default(),
        });
        let mut all = lock(&ALL);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&shared));
        shared
    }

    /// Each that something still keeps alive.
    pub fn all() -> Vec<Arc<Self>> {
        lock(&ALL).iter().filter_map(Weak::upgrade).collect()
    }

    /// One for a single request, which so waits for no other's arrays.
    pub fn take_ordering(&self) -> warpmail::Result<Ordering> {
        let idle = lock(&self.orderings).pop();
        idle.map_or_else(|| Ordering::new(&self.runtime), Ok)
    }

    pub fn add_mapped(&self, address: usize, memory: &Arc<Memory>) {
        lock(&self.mapped).insert(address, Arc::downgrade(memory));
    }

    pub fn remove_mapped(&self, address: usize) {
        lock(&self.mapped).remove(&address);
    }

    /// The mapped buffer that has `address`, and how far into it that is.
    pub fn find_mapped(&self, address: usize) -> Option<(Arc<Memory>, usize)> {
        let mapped = lock(&self.mapped);
        let (start, memory) = mapped.range(..=address).next_back()?;
        Some((memory.upgrade()?, address - start))
            .filter(|(memory, offset)| *offset < memory.bytes())
    }
}
