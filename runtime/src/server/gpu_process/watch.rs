//! Ending the process after a fault, or when a handler outlasts its limit.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use warpmail_device::wire::LeaseStatus;

use super::clients::Clients;
use super::relay::Relay;
use crate::error::{Error, ErrorKind};
use crate::lane::Lane;
use crate::mailbox::{Health, Mailbox};
use crate::server::protocol::messages::{Culprit, Report};
use crate::server::protocol::socket::Socket;
use crate::sync::{Notify, deadline};

const TICK: Duration = Duration::from_millis(1);
/// How often the supervisor hears that this process is alive, and the tick while it is parked.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// With this long between two ticks the process was stopped, and its kernel may have been.
const ABSENCE: Duration = Duration::from_secs(2);

/// Tells the supervisor why, and ends the process, which is the only way to end a kernel.
pub fn fail(socket: &Socket, error: Error, culprit: Option<Culprit>) -> ! {
    let error = error.into();
    _ = socket.send_by(
        &Report::Failed { error, culprit },
        Vec::new(),
        deadline(HEARTBEAT),
    );
    // SAFETY: it takes one number. The driver's exit handlers could wait for the kernel.
    unsafe { libc::_exit(1) }
}

/// The lease that cannot end, with the request that keeps it, if the lane has one.
fn held_up(lane: &Lane) -> Option<LeaseStatus> {
    let (now, held) = (
        lane.lease_status(),
        LeaseStatus::unpack(lane.page().remote.held_up.load(Relaxed)),
    );
    (held.resident && now.resident && !now.assembling && held.lease == now.lease).then_some(held)
}

pub struct Watch<'a> {
    pub socket: &'a Socket,
    pub mailbox: &'a Mailbox,
    pub clients: &'a Clients,
    pub relay: &'a Relay,
    pub wake: &'a Notify,
    pub kill_after: Option<Duration>,
}

impl Watch<'_> {
    pub fn run(&self) -> ! {
        let mut known: Vec<Option<(LeaseStatus, Instant)>> = vec![None; self.mailbox.lanes.len()];
        let (mut ticked_at, mut reported_at) = (Instant::now(), Instant::now());
        loop {
            if let Some(error) = self.mailbox.failure() {
                fail(self.socket, error.clone(), None);
            }
            let now = Instant::now();
            if now - std::mem::replace(&mut ticked_at, now) > ABSENCE {
                known.fill(None);
            }
            for (index, (lane, known)) in self.mailbox.lanes.iter().zip(&mut known).enumerate() {
                *known = held_up(lane)
                    .map(|held| known.filter(|known| known.0 == held).unwrap_or((held, now)));
                if let Some(((held, since), limit)) = known.zip(self.kill_after)
                    && now - since >= limit
                {
                    let message = format!(
                        "a handler on lane {index} ran for longer than `kill_after`, which is {limit:?}"
                    );
                    fail(
                        self.socket,
                        Error::new(ErrorKind::Stuck, message),
                        self.culprit(index, held.cursor),
                    );
                }
            }
            if now - reported_at >= HEARTBEAT {
                reported_at = now;
                _ = self.socket.send(&Report::Alive, Vec::new());
            }
            let parked = *self.mailbox.launcher.activity.lock() == Health::Parked;
            // The launcher has heard the same wake-up, and may not have said so yet.
            let resting = parked && !self.mailbox.idle_lanes().contains(&false);
            self.wake.wait(Some(if resting { HEARTBEAT } else { TICK }));
        }
    }

    fn culprit(&self, lane: usize, seq: u32) -> Option<Culprit> {
        if lane == self.mailbox.settings.remote_lanes() {
            return self.relay.culprit(seq);
        }
        let (client, lane) = self.clients.owner_of(lane)?;
        let lane = lane as u32;
        Some(Culprit { client, lane, seq })
    }
}
