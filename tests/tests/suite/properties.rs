//! Random sequences of steps on one lane, against a model of it.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use warpmail::builtin::{Accumulate, Echo, Mix};
use warpmail::{Builder, Client, ErrorKind, Pause, Residency, Runtime, Ticket};
use warpmail_tests::{LONG, Rng, deadline, on_gpu, seed};

use crate::round_trips::forms;
use crate::support::{never_ran, settled, start};

#[derive(Clone, Debug)]
enum Step {
    Add(u64),
    Mix(u64),
    /// A length, and the seed of the bytes.
    Echo(usize, u64),
    /// These three pick a held ticket.
    Wait(usize),
    Drop(usize),
    /// Only a request that was sent during the present pause is certain to be cancelled.
    Cancel(usize),
    Pause,
    Resume,
}

fn step() -> impl Strategy<Value = Step> {
    let len = prop_oneof![0..100_usize, 0..1300_usize, 8100..8300_usize];
    prop_oneof![
        4 => any::<u64>().prop_map(Step::Add),
        6 => any::<u64>().prop_map(Step::Mix),
        6 => (len, any::<u64>()).prop_map(|(len, seed)| Step::Echo(len, seed)),
        8 => (0..64_usize).prop_map(Step::Wait),
        3 => (0..64_usize).prop_map(Step::Drop),
        3 => (0..64_usize).prop_map(Step::Cancel),
        1 => Just(Step::Pause),
        1 => Just(Step::Resume),
    ]
}

/// Settings, with the first sequence number just below a wrap point.
fn settings() -> impl Strategy<Value = Builder> {
    let wrap = prop::sample::select(&[13_u32, 15, 29, 30, 32]);
    (0..forms().len(), 0..6_usize, wrap, 0..60_u64).prop_map(|(form, slots, wrap, below)| {
        let builder = forms()[form].clone().slots(1 << slots);
        let builder = builder.residency(Residency::Leased(Duration::from_micros(300)));
        builder.__count_from((1_u64 << wrap) - below, u32::MAX - below as u32 % 4)
    })
}

enum Held {
    Add(Ticket<Accumulate>),
    Mix(Ticket<Mix>, u64),
    Echo(Ticket<Echo>, Vec<u8>),
}

/// An accepted request: what it adds to the total, and whether it was cancelled.
struct Entry {
    amount: u64,
    cancelled: bool,
}

struct Model {
    runtime: Runtime,
    clients: (Client<Accumulate>, Client<Mix>, Client<Echo>),
    log: Vec<Entry>,
    /// Tickets, with their places in the log.
    held: Vec<(usize, Held)>,
    /// The pause, and the length of the log when it began.
    pause: Option<(Pause, usize)>,
}

impl Model {
    fn total(&self, requests: usize) -> u64 {
        let ran = self.log[..requests].iter().filter(|entry| !entry.cancelled);
        ran.fold(0, |total, entry| total.wrapping_add(entry.amount))
    }

    fn submit(&mut self, amount: u64, submit: impl FnOnce(&Self) -> warpmail::Result<Held>) {
        if self.held.len() == self.runtime.settings().slots() {
            never_ran(self.clients.1.try_submit(&0), ErrorKind::Full);
            return;
        }
        if self.runtime.stats().total().in_flight() == self.runtime.settings().slots() as u64 {
            // A dropped ticket's slot comes back only when its request has run.
            self.pause = None;
        }
        self.held.push((self.log.len(), submit(self).unwrap()));
        let cancelled = false;
        self.log.push(Entry { amount, cancelled });
    }

    fn wait(&mut self, (at, held): (usize, Held)) {
        self.pause = None;
        let matches = match held {
            Held::Add(ticket) => ticket.wait().map(|total| total == self.total(at + 1)),
            Held::Mix(ticket, n) => ticket.wait().map(|reply| reply == Mix::of(n)),
            Held::Echo(ticket, bytes) => ticket.wait().map(|reply| reply == bytes),
        };
        match self.log[at].cancelled {
            true => _ = never_ran(matches, ErrorKind::Cancelled),
            false => assert!(matches.unwrap(), "request {at} got a wrong reply"),
        }
    }

    fn cancel(&mut self, index: usize) {
        let (at, held) = &self.held[index];
        if self.pause.as_ref().is_some_and(|(_, since)| at >= since) {
            self.log[*at].cancelled = true;
            match held {
                Held::Add(ticket) => ticket.cancel(),
                Held::Mix(ticket, _) => ticket.cancel(),
                Held::Echo(ticket, _) => ticket.cancel(),
            }
        }
    }

    fn take(&mut self, step: Step) {
        let count = self.held.len();
        match step {
            Step::Add(n) => self.submit(n, |this| this.clients.0.submit(&n).map(Held::Add)),
            Step::Mix(n) => self.submit(0, |this| Ok(Held::Mix(this.clients.1.submit(&n)?, n))),
            Step::Echo(len, seed) => {
                let mut bytes = vec![0; len];
                Rng::with_seed(seed).fill(&mut bytes);
                self.submit(0, |this| {
                    Ok(Held::Echo(this.clients.2.submit(&bytes)?, bytes))
                });
            }
            Step::Wait(_) | Step::Drop(_) | Step::Cancel(_) if count == 0 => {}
            Step::Wait(index) => {
                let held = self.held.remove(index % count);
                self.wait(held);
            }
            Step::Drop(index) => drop(self.held.remove(index % count)),
            Step::Cancel(index) => self.cancel(index % count),
            Step::Pause => self.pause = Some((self.runtime.pause(LONG).unwrap(), self.log.len())),
            Step::Resume => self.pause = None,
        }
    }
}

#[test]
fn a_lane_behaves_like_a_queue_whatever_its_callers_do() {
    let _deadline = deadline();
    let mut runner = TestRunner::new(Config {
        cases: if on_gpu() { 30 } else { 100 },
        rng_seed: RngSeed::Fixed(seed()),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::default()
    });
    let cases = (settings(), prop::collection::vec(step(), 0..300));
    let result = runner.run(&cases, |(builder, steps)| {
        let runtime = start(builder);
        let mut model = Model {
            clients: (runtime.client()?, runtime.client()?, runtime.client()?),
            runtime,
            log: Vec::new(),
            held: Vec::new(),
            pause: None,
        };
        steps.into_iter().for_each(|step| model.take(step));
        model.take(Step::Resume);
        while !model.held.is_empty() {
            model.take(Step::Wait(0));
        }
        let failed = model.log.iter().filter(|entry| entry.cancelled).count() as u64;
        prop_assert_eq!(
            settled(&model.runtime),
            (model.log.len() as u64 - failed, failed)
        );
        prop_assert_eq!(model.clients.0.call(&0)?, model.total(model.log.len()));
        Ok(())
    });
    result.unwrap();
}
