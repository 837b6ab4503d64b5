//! The callers that wait for a slot, in order of arrival.
//!
//! While anybody waits on a route, a free slot is set aside for each waiter in turn, and a newcomer
//! gets only what is left over. A waiter that does not come for its slot, such as a future that is
//! no longer polled, is passed over until it does.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::sync::Mutex;

/// How long a slot is set aside for a waiter that is awake. A busy executor or core can take a few
/// milliseconds to get round to it.
const RESERVATION: Duration = Duration::from_millis(20);

/// The numbers below this are those of a hook that restores state, which goes before all others.
pub const FIRST_ORDINARY: u64 = 1 << 62;

/// A caller's number in a queue, once it has had to wait. It keeps that even if it is passed over.
#[derive(Debug, Default)]
pub struct Waiter(pub(super) Option<u64>);

#[derive(Default)]
pub struct WaitQueue {
    pub occupied: AtomicBool,
    pub state: Mutex<QueueState>,
}

#[derive(Default)]
pub struct QueueState {
    pub waiters: BTreeMap<u64, Waiting>,
    pub arrivals: u64,
    /// The count of submissions at which the lanes were found exhausted, and when.
    pub exhaustion: Option<(u64, Instant)>,
}

pub enum Waiting {
    Asleep(Waker),
    /// It last looked for a slot, or was woken, at this time.
    Awake(Instant),
}

impl WaitQueue {
    /// Calls `visit` with the first `most` waiters before number `before`, and returns how many
    /// there were. It drops those whose reservation has run out.
    pub fn front(&self, before: u64, most: usize, mut visit: impl FnMut(&mut Waiting)) -> usize {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let (mut count, mut absent) = (0, Vec::new());
        for (number, waiting) in state.waiters.range_mut(..before) {
            match waiting {
                _ if count == most => break,
                Waiting::Awake(since) if now >= *since + RESERVATION => absent.push(*number),
                _ => {
                    visit(waiting);
                    count += 1;
                }
            }
        }
        absent
            .iter()
            .for_each(|number| _ = state.waiters.remove(number));
        self.note_occupancy(&state);
        count
    }

    /// Writes only a change, since every request reads the flag.
    pub fn note_occupancy(&self, state: &QueueState) {
        if self.occupied.load(Ordering::Relaxed) == state.waiters.is_empty() {
            (self.occupied).store(!state.waiters.is_empty(), Ordering::Release);
        }
    }
}
