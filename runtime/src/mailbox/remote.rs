//! What a mailbox does when one end of its lanes is in another process.

use super::{Health, Mailbox};
use crate::error::{Error, ErrorKind};

impl Mailbox {
    /// For each remote lane, whether it needs no lease.
    pub fn idle_lanes(&self) -> Vec<bool> {
        match self.remote.callers.get() {
            Some(callers) => callers.awake().into_iter().map(|awake| !awake).collect(),
            None => vec![true; self.settings.remote_lanes()],
        }
    }

    /// Why a client's held lanes refuse requests, if they do so instead of making them wait.
    #[cold]
    pub fn outage(&self) -> Option<Error> {
        // The rest of that run would reach a process that has not seen its start.
        if self.lanes[0].is_restorer() {
            let message = "the server has failed over again, so the hook will start anew";
            return Some(Error::new(ErrorKind::Failover, message));
        }
        let Some(Health::BackingOff { cause }) = &*self.remote.recovery.lock() else {
            return None;
        };
        Some(Error::backing_off(cause))
    }
}
