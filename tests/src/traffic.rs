//! Checked requests in the background, while a test does something else to the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use warpmail::builtin::{Accumulate, Ping};
use warpmail::{Client, Result, Runtime};

use crate::{LONG, eventually};

/// A thread that keeps calling the built-in program, which must have one lane and no other user of
/// its total. It panics if a request is lost, repeated or torn.
#[derive(Debug)]
pub struct Traffic {
    shared: Arc<Shared>,
    thread: JoinHandle<Result<()>>,
}

#[derive(Debug, Default)]
struct Shared {
    rounds: AtomicU64,
    over: AtomicBool,
}

impl Traffic {
    /// Returns once replies are coming.
    pub fn start(runtime: &Runtime) -> Self {
        let (total, ping) = (runtime.client().unwrap(), runtime.client().unwrap());
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        let thread = thread::spawn(move || call(&total, &ping, &theirs));
        let traffic = Self { shared, thread };
        traffic.flows();
        traffic
    }

    /// Waits for replies to requests that are sent after this call.
    #[track_caller]
    pub fn flows(&self) {
        let before = self.shared.rounds.load(Relaxed);
        eventually("the traffic flows", || {
            assert!(!self.thread.is_finished(), "the traffic has ended");
            self.shared.rounds.load(Relaxed) > before + 1
        });
    }

    /// Ends the traffic, and returns the error that ended it earlier, if one did.
    pub fn finish(self) -> Result<()> {
        self.shared.over.store(true, Relaxed);
        self.thread.join().expect("every reply was right")
    }
}

fn call(total: &Client<Accumulate>, ping: &Client<Ping>, shared: &Shared) -> Result<()> {
    let mut expected = total.call_timeout(&0, LONG)?;
    while !shared.over.load(Relaxed) {
        expected += 1;
        assert_eq!(total.call_timeout(&1, LONG)?, expected);
        let requests = (0..expected % 8).map(|index| [expected << 8 | index; 6]);
        for (request, reply) in requests.clone().zip(ping.stream(requests)) {
            assert_eq!(reply?, request);
        }
        shared.rounds.fetch_add(1, Relaxed);
    }
    Ok(())
}
