//! Switching all lanes to the next program, and letting go of the one before.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use super::Mailbox;
use crate::backend::Code;

impl Mailbox {
    /// Makes `code` the program of every request that is accepted from now on. It gives `code` back
    /// if the runtime has stopped. The program before the current one is gone.
    pub fn switch_to(&self, code: Code, reset: bool) -> Result<(), Box<Code>> {
        let mut codes = self.programs.codes.lock();
        let Some(codes) = codes.as_mut() else {
            return Err(Box::new(code));
        };
        let switched = self.programs.change(|catalogue| {
            let same_events = code
                .manifest
                .agrees_on("event", &catalogue.current.manifest);
            let events = self.events.prepare(code.launch.program, same_events);
            // All at once, since the lanes share the parameters.
            let guards = self.lanes.iter().map(|lane| lane.guard_despite_hold());
            let mut guards = guards.collect::<Option<Vec<_>>>()?;
            catalogue.add(&code);
            // A server's parameters are its clients'.
            if reset && code.launch.remote_lanes == 0 {
                let len = code.launch.sizes.params as usize;
                self.params.reset(len, catalogue.params_since);
            }
            (guards.iter_mut())
                .for_each(|guard| guard.switch_to(code.launch.program, code.kinds.clone()));
            catalogue.events = events.unwrap_or_else(|| catalogue.events.clone());
            Some(())
        });
        if switched.is_none() {
            return Err(Box::new(code));
        }
        codes.previous = Some(std::mem::replace(&mut codes.current, Arc::new(code)));
        self.launcher.wake.notify();
        Ok(())
    }

    /// Lets go of the previous program once the launcher has found it finished. It makes no driver
    /// call, and runs on the monitor because log lines reach the application's subscriber.
    pub(super) fn retire_previous(&self) {
        if !self.programs.previous_finished.swap(false, Acquire) {
            return;
        }
        self.collect_events();
        let mut codes = self.programs.codes.lock();
        if let Some(codes) = codes.as_mut()
            && let Some(previous) = codes.previous.take()
        {
            self.events.close(previous.launch.program);
            if !previous.is_covered_by(&codes.current) {
                (self.loaded.device).discard_aside(previous, Duration::ZERO);
            }
        }
    }
}
