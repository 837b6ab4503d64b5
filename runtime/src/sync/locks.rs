//! Locks that ignore poisoning, over std's or loom's.
//!
//! They keep nothing outside themselves. With a process-wide table of sleepers, as in parking_lot, a
//! forked child would inherit entries for threads that it lacks, and its own locks could hang.

use std::sync::PoisonError;
use std::time::Duration;

#[cfg(loom)]
use loom::sync as base;
#[cfg(not(loom))]
use std::sync as base;

type Guard<'a, T> = base::MutexGuard<'a, T>;

#[derive(Debug, Default)]
pub struct Mutex<T>(base::Mutex<T>);

impl<T> Mutex<T> {
    #[cfg(not(loom))]
    pub const fn new(value: T) -> Self {
        Self(base::Mutex::new(value))
    }

    #[cfg(loom)]
    pub fn new(value: T) -> Self {
        Self(base::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(std::sync::TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(std::sync::TryLockError::WouldBlock) => None,
        }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub struct Condvar(base::Condvar);

impl Condvar {
    /// This is a system call, even if nobody waits.
    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    /// It can return early. A model has no clock, so there no wait times out.
    pub fn wait<'a, T>(&self, guard: Guard<'a, T>, timeout: Option<Duration>) -> Guard<'a, T> {
        match timeout.filter(|_| !cfg!(loom)) {
            Some(timeout) => {
                let woken = self.0.wait_timeout(guard, timeout);
                woken.unwrap_or_else(PoisonError::into_inner).0
            }
            None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
        }
    }
}
