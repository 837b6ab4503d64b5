//! The rows of the models.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use warpmail::Builder;
use warpmail_examples::{Case, Harness, NEEDS_GPU, Report, RoundTrip, STOP_LIMIT, Timer, measure};
use warpmail_workloads::models::{Kind, Model, OneCore, Outputs, STREAMS, TOLERANCE, Tape};

use crate::add_ratios;

const WAYS: [&str; 5] = [
    "mailbox",
    "mailbox-pushed",
    "graph",
    "cpu",
    "mailbox-streams",
];
/// Added to each pause, so that the work after the last reply has ended.
const SETTLING: Duration = Duration::from_micros(12);
/// For how long each round calls back to back.
const SUSTAINED: Duration = Duration::from_millis(20);
/// A row that a CPU computes takes only as many samples as read this many weights in all.
const CPU_BUDGET: u64 = 1 << 32;
/// The CPU backend stands in for a GPU, and is this much slower than the row `cpu`.
const STAND_IN: u64 = 64;
/// The lane and the spare SMs beside a grid.
const OTHER_SMS: usize = 5;

/// What a row has besides its round trips.
#[derive(Default)]
struct Totals {
    worst_error: f64,
    sustained: (u64, Duration),
}

trait Stepper {
    fn step(&mut self, stream: u32, inputs: &[f32]) -> Result<Outputs>;

    /// The untimed work before the next step.
    fn catch_up(&mut self) {}
}

impl<F: FnMut(u32, &[f32]) -> Result<Outputs>> Stepper for F {
    #[inline]
    fn step(&mut self, stream: u32, inputs: &[f32]) -> Result<Outputs> {
        self(stream, inputs)
    }
}

struct Core(OneCore);

impl Stepper for Core {
    fn step(&mut self, _: u32, inputs: &[f32]) -> Result<Outputs> {
        Ok(self.0.step(inputs))
    }

    fn catch_up(&mut self) {
        self.0.catch_up();
    }
}

/// Steps each of `streams` in turn.
struct Trip<'a, S> {
    stepper: S,
    tape: &'a Tape,
    streams: u64,
    /// The requests so far, and the stream and the step of the last.
    count: u64,
    stream: u32,
    step: u64,
    inputs: Vec<f32>,
    outputs: Outputs,
    worst_error: f64,
}

impl<S: Stepper> RoundTrip for Trip<'_, S> {
    fn prepare(&mut self, number: u64) {
        (self.count, self.step) = (number + 1, number / self.streams);
        // An odd factor visits them all, and never a neighbour next.
        self.stream = (number * 389 % self.streams) as u32;
        self.tape.inputs(self.step).clone_into(&mut self.inputs);
    }

    #[inline]
    fn call(&mut self) -> Result<()> {
        self.outputs = self.stepper.step(self.stream, &self.inputs)?;
        Ok(())
    }

    fn is_right(&mut self) -> bool {
        self.stepper.catch_up();
        let error = self.tape.error(self.step, &self.outputs);
        self.worst_error = self.worst_error.max(error);
        error <= TOLERANCE
    }
}

/// One way to run a model.
#[derive(Clone, Copy)]
struct Way<'a> {
    tape: &'a Tape,
    totals: &'a Mutex<Totals>,
}

impl Way<'_> {
    /// Times the round trips of what `start` makes, and then how many a second it sustains.
    fn time<S: Stepper>(
        self,
        timer: &mut Timer,
        streams: usize,
        start: impl FnOnce() -> Result<S> + Send,
    ) -> Result<()> {
        timer.time_each([start], |start, sampler| {
            let mut trip = Trip {
                stepper: start()?,
                tape: self.tape,
                streams: streams as u64,
                count: 0,
                stream: 0,
                step: 0,
                inputs: Vec::new(),
                outputs: Outputs::default(),
                worst_error: 0.0,
            };
            sampler.run(&mut trip)?;
            let (first, began) = (trip.count, Instant::now());
            while began.elapsed() < SUSTAINED {
                trip.prepare(trip.count);
                trip.call()?;
                anyhow::ensure!(trip.is_right(), "a reply was off by {}", trip.worst_error);
            }
            let mut totals = self.totals.lock().expect("no holder panics");
            totals.worst_error = totals.worst_error.max(trip.worst_error);
            totals.sustained.0 += trip.count - first;
            totals.sustained.1 += began.elapsed();
            Ok(())
        })
    }

    fn serve(
        self,
        timer: &mut Timer,
        model: &Model,
        builder: Builder,
        streams: usize,
    ) -> Result<()> {
        let runtime = model.start(builder)?;
        self.time(timer, streams, || model.connect(&runtime, streams > 1))?;
        Ok(runtime.shutdown(STOP_LIMIT)?)
    }
}

pub fn run(harness: &Harness, report: &mut Report, kind: &'static Kind, seed: u64) -> Result<()> {
    let names = WAYS.map(|way| format!("{}/{way}", kind.name));
    let names = &names[..WAYS.len() - usize::from(!kind.has_streams())];
    if !report.wants_any(names) {
        return Ok(());
    }
    let model = &kind.random(seed)?;
    let (tape, totals) = (&model.tape(seed)?, WAYS.map(|_| Mutex::default()));
    let (few, sms) = (CPU_BUDGET / model.weights() as u64, kind.blocks + OTHER_SMS);
    let fits = harness.device().is_none_or(|gpu| gpu.sm_count() >= sms);
    let too_small = format!("needs a GPU of {sms} SMs");
    let on_gpu = harness.gpu().map_or(few / STAND_IN, |_| u64::MAX);
    let cases = names
        .iter()
        .zip(WAYS)
        .zip(&totals)
        .map(|((name, kind), totals)| {
            let (way, bytes) = (Way { tape, totals }, 4 * model.inputs());
            let served = |builder: Builder, streams| {
                Case::new(name, bytes, move |timer| {
                    way.serve(timer, model, builder.clone(), streams)
                })
                .at_most(on_gpu)
                .only_if(fits, &too_small)
            };
            let case = match (kind, harness.gpu()) {
                ("mailbox", _) => served(harness.builder(), 1),
                ("mailbox-pushed", _) => {
                    served(harness.pushed_builder(), 1).only_if_pushing(harness)
                }
                ("mailbox-streams", gpu) => {
                    served(harness.builder(), STREAMS).only_if(gpu.is_some(), NEEDS_GPU)
                }
                ("graph", Some(gpu)) => Case::new(name, bytes, move |timer| {
                    way.time(timer, 1, || {
                        let mut graph = model.graph(gpu)?;
                        Ok(move |_, inputs: &[f32]| graph(inputs))
                    })
                })
                .only_if(fits, &too_small),
                ("graph", None) => Case::new(name, bytes, |_| Ok(())).only_if(false, NEEDS_GPU),
                _ => Case::new(name, bytes, move |timer| {
                    way.time(timer, 1, || Ok(Core(model.on_one_core())))
                })
                .at_most(few),
            };
            case.pausing_longer(SETTLING).with_fields(move |row| {
                let Totals {
                    worst_error,
                    sustained: (calls, took),
                } = *totals.lock().expect("no holder panics");
                (row.with("worst_error", worst_error)).with(
                    "sustained_per_second",
                    (calls as f64 / took.as_secs_f64()) as u64,
                )
            })
        });
    measure(harness, report, cases.collect())?;
    add_ratios(report, kind.name);
    Ok(())
}
