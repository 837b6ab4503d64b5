//! What a mailbox does when one end of its lanes is in another process.

use super::{Health, Mailbox};
use crate::error::Error;

impl Mailbox {
    /// For each remote lane, whether it needs no lease.
    pub fn idle_lanes(&self) -> Vec<bool> {
        match self.remote.callers.get() {
            Some(callers) => callers.awake().into_iter().map(|awake| !awake).collect(),
            None => vec![true; self.settings.remote_lanes()],
        }
    }

    /// Why a client's requests are refused, while its server is backing off.
    #[cold]
    pub fn outage(&self) -> Option<Error> {
        let Some(Health::BackingOff { cause }) = &*self.remote.recovery.lock() else {
            return None;
        };
        Some(Error::backing_off(cause))
    }
}
