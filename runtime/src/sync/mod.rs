//! Threads, locks and clocks, in one place so that the models can swap in loom's.

mod locks;
mod pauses;
mod threads;

pub use locks::{Condvar, Mutex};
#[cfg(loom)]
pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};
pub use pauses::{PauseRequest, Pauses};
#[cfg(not(loom))]
pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};
pub use threads::{
    Allowance, NAP, Notify, Process, YIELD_TIME, contain, deadline, offer_core, passed,
    poll_driver, poll_for, poll_until, sleep_exactly, snooze, spawn, stamp,
};
