//! The layers against `f64`, in a block, a cluster and a grid.

use std::array::from_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use warpmail::nn::Activation;
use warpmail::testing::Fixture;
use warpmail::{Builder, Client, ErrorKind, Program, Residency, Runtime, Weights};
use warpmail_tests::{LONG, Rng, backend, builder, deadline, ptx, rng};

use crate::programs::layers::in_5::{Forward, PanicApart, Reset, Step};
use crate::programs::layers::*;
use crate::reference::{Reference, assert_near, random_weights, wide};
use crate::support::{may_have_run, mentions, next_lease, start_program};

const LIMIT: f64 = 1e-5;

/// A runtime, and what it should answer.
struct Served {
    runtime: Runtime,
    step: Client<Step>,
    reference: Reference,
    rng: Rng,
}

impl Served {
    fn start(builder: Builder, program: Program) -> Self {
        let (mut rng, mut reference) = (rng(), Reference::default());
        let weights = random_weights::<Net>(&mut rng);
        reference.set_weights(&weights);
        let runtime = start_program(builder, program.with_weights(&weights));
        let step = runtime.client().unwrap();
        Self {
            runtime,
            step,
            reference,
            rng,
        }
    }

    fn inputs(&mut self) -> [f32; 37] {
        from_fn(|_| 2.0 * self.rng.f32() - 1.0)
    }

    fn tick(&mut self, stream: u32, extra_steps: u32) -> Tick {
        let (word, inputs) = (self.rng.u32(..7), self.inputs());
        Tick {
            stream,
            extra_steps,
            word,
            inputs,
        }
    }

    #[track_caller]
    fn check(&mut self, tick: &Tick, found: &Stepped) {
        let word = &self.reference.tensor("words.weight")[37 * tick.word as usize..];
        let inputs = Vec::from_iter(wide(&tick.inputs).iter().zip(word).map(|(a, b)| a + b));
        let mut step = |module, inputs| self.reference.step(module, tick.stream, inputs);
        for _ in 0..tick.extra_steps {
            step("lstm", inputs.clone());
        }
        assert_near("lstm", &found.lstm, &step("lstm", inputs), LIMIT);
        assert_near("gru", &found.gru, &step("gru", wide(&found.lstm)), LIMIT);
        assert_near("wide", &found.wide, &step("wide", wide(&found.gru)), LIMIT);
        assert_near(
            "tiny",
            &found.tiny,
            &step("tiny", wide(&found.gru[..1])),
            LIMIT,
        );
    }

    #[track_caller]
    fn steps(&mut self, streams: impl IntoIterator<Item = u32>) {
        for stream in streams {
            let extra_steps = self.rng.u32(..6).saturating_sub(3);
            let tick = self.tick(stream, extra_steps);
            self.check(&tick, &self.step.call(&tick).unwrap());
        }
    }
}

fn dense_layers_match(mut served: Served) {
    let forward = served.runtime.client::<Forward>().unwrap();
    // The last makes inputs of `b` that are too large for an `f16`, where some digits cancel.
    for (scale, limit) in [(1.0, LIMIT), (1e-4, LIMIT), (0.0, LIMIT), (1e5, 0.1)] {
        let inputs = served.inputs().map(|input| scale * input);
        let (found, model) = (forward.call(&inputs).unwrap(), &served.reference);
        assert_near(
            "a",
            &found.a,
            &model.dense("a", &inputs, Activation::Gelu),
            limit,
        );
        assert_near(
            "b",
            &found.b,
            &model.dense("b", &found.a, Activation::LeakyRelu(0.125)),
            limit,
        );
        assert_near(
            "c",
            &found.c,
            &model.dense("c", &found.b, Activation::Tanh),
            limit,
        );
        assert_near("norm", &found.norm, &model.norm("norm", &found.c), LIMIT);
        assert_near(
            "d",
            &found.d,
            &model.dense("d", &found.norm, Activation::None),
            LIMIT,
        );
        assert_near(
            "e",
            &found.e,
            &model.dense("head.0", &found.d, Activation::Sigmoid),
            LIMIT,
        );
    }
}

fn streams_keep_their_own_states(mut served: Served) {
    served.steps([0, 0, 4, 1, 0, 4, 4]);
    next_lease(&served.runtime);
    served.runtime.client::<Reset>().unwrap().call(&4).unwrap();
    served.reference.reset(4);
    served.steps([4, 0, 4]);

    let mut poison = served.tick(2, 0);
    poison.inputs[36] = f32::NAN;
    assert!(served.step.call(&poison).unwrap().wide[0].is_nan());
    let ticks = Vec::from_iter((0..30).map(|n| served.tick(n % 2, 0)));
    let replies = Vec::from_iter(served.step.stream(&ticks).map(Result::unwrap));
    ticks
        .iter()
        .zip(&replies)
        .for_each(|(tick, reply)| served.check(tick, reply));
    served.runtime.client::<Reset>().unwrap().call(&2).unwrap();
    served.steps([2]);
}

fn a_failed_request_leaves_no_step(mut served: Served) {
    served.steps([1, 3]);
    let tick = served.tick(STREAMS as u32, 0);
    let error = may_have_run(served.step.call(&tick), ErrorKind::OutOfRange);
    mentions(&error, &["stream 5", "has 5", "`streams`"]);
    let tick = Tick {
        word: 7,
        ..served.tick(1, 0)
    };
    may_have_run(served.step.call(&tick), ErrorKind::Panicked);
    // A block has no such operation.
    if let Ok(apart) = served.runtime.client::<PanicApart>() {
        may_have_run(apart.call(&3), ErrorKind::Panicked);
    }
    served.steps([1, 3]);
}

fn streams_go_on_under_new_weights(mut served: Served) {
    for _ in 0..2 {
        served.steps([0, 1]);
        let weights = random_weights::<Net>(&mut served.rng);
        served.runtime.replace_weights(&weights, LONG).unwrap();
        served.reference.set_weights(&weights);
    }
    served.steps([1, 0, 2]);
}

fn each_request_sees_one_set_of_weights(mut served: Served) {
    let (inputs, done) = (served.inputs(), AtomicBool::new(false));
    let sets: [Weights<Net>; 2] = from_fn(|_| random_weights(&mut served.rng));
    let (runtime, forward) = (&served.runtime, served.runtime.client::<Forward>().unwrap());
    let replace = |set: usize| runtime.replace_weights(&sets[set], LONG).unwrap();
    let wanted = [0, 1].map(|set| {
        replace(set);
        forward.call(&inputs).unwrap()
    });
    assert!(wanted[0] != wanted[1]);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                assert!(
                    forward
                        .stream([inputs; 4])
                        .all(|reply| wanted.contains(&reply.unwrap()))
                );
            }
        });
        let at_once = (0..6).all(|round| {
            replace(round % 2);
            forward.call(&inputs).unwrap() == wanted[round % 2]
        });
        done.store(true, Relaxed);
        assert!(at_once);
    });
}

macro_rules! shapes {
    ($($shape:ident: $module:ident, $builder:expr;)*) => {$(
        mod $shape {
            use super::*;

            fn start(residency: Residency) -> Served {
                let ptx = ptx(concat!("layers_", stringify!($module)));
                // SAFETY: `cargo ptx` compiled it from that module.
                let program = unsafe { Program::from_ptx::<$module::Model>(ptx) };
                Served::start($builder.residency(residency), program)
            }

            fn check(test: fn(Served)) {
                let _deadline = deadline();
                test(start(Residency::Leased(Duration::from_millis(1))));
            }

            #[test]
            fn dense_layers_match() {
                check(super::dense_layers_match);
            }

            #[test]
            fn streams_keep_their_own_states() {
                check(super::streams_keep_their_own_states);
            }

            #[test]
            fn a_failed_request_leaves_no_step() {
                check(super::a_failed_request_leaves_no_step);
            }

            #[test]
            fn streams_go_on_under_new_weights() {
                check(super::streams_go_on_under_new_weights);
            }

            #[test]
            fn each_request_sees_one_set_of_weights() {
                check(super::each_request_sees_one_set_of_weights);
            }

            #[test]
            fn no_bit_depends_on_when_leases_end() {
                let _deadline = deadline();
                let short = Residency::Leased(Duration::from_millis(1));
                let [whole, parted] = [Residency::Dedicated, short].map(|residency| {
                    let mut served = start(residency);
                    Vec::from_iter((0..6).map(|n| {
                        if residency == short {
                            next_lease(&served.runtime);
                        }
                        let tick = served.tick(n / 2 % 2, 0);
                        served.step.call(&tick).unwrap()
                    }))
                });
                assert!(whole == parted);
            }
        }
    )*};
}

shapes! {
    block: in_block, builder();
    cluster: in_5, builder();
    small_grid: in_5, builder().cluster(false);
    // On the CPU one thread stands for all these blocks.
    grid: in_23, Runtime::builder().backend(backend()).request_memory(warpmail_tests::request_memory());
}

#[test]
fn a_fixture_runs_layers() {
    let _deadline = deadline();
    let (weights, mut reference) = (random_weights::<Net>(&mut rng()), Reference::default());
    let mut fixture = Fixture::<in_5::Model>::new();
    reference.set_weights(&weights);
    fixture.set_weights(&weights);
    for _ in 0..3 {
        let found = fixture.grid(|cx, _| *cx.weights().lstm.step(cx, 2, &[0.5; 37]).unwrap());
        assert_near(
            "lstm",
            &found,
            &reference.step("lstm", 2, vec![0.5; 37]),
            LIMIT,
        );
    }
}

#[test]
#[should_panic = "only with the context that it came from"]
fn a_layer_refuses_the_context_of_another_fixture() {
    let _deadline = deadline();
    Fixture::<in_5::Model>::new().grid(|cx, _| {
        let net = cx.weights();
        let other = || Fixture::<in_23::Model>::new().grid(|cx, _| net.lstm.reset(cx, 0));
        let outcome = thread::scope(|scope| scope.spawn(other).join());
        outcome.map_err(std::panic::resume_unwind).is_ok()
    });
}
