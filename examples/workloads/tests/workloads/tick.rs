//! The LSTM against its reference.

use std::time::Duration;

use warpmail::{Residency, Runtime};
use warpmail_tests::{LONG, builder, deadline};
use warpmail_workloads::tick::{
    BLOCKS, Model, OneCore, SafeStep, Step, Tape, Tick, VARIANTS, WRONG_GRID,
};
use warpmail_workloads::variant::Variant;

fn model_and_tape(seed: u64) -> (Model, Tape) {
    let model = Model::random(seed);
    let tape = Tape::record(&model, seed).unwrap();
    (model, tape)
}

#[track_caller]
fn play(tape: &Tape, steps: u64, mut step: impl FnMut(u64, &Tick) -> f32) {
    for number in 0..steps {
        let prediction = step(number, tape.tick(number));
        assert!(
            tape.agrees(number, prediction),
            "step {number} gave {prediction}"
        );
    }
}

fn play_on(runtime: &Runtime, tape: &Tape) {
    let step = runtime.client::<Step>().unwrap();
    play(tape, 20, |_, tick| step.call(tick).unwrap());
}

fn both_handlers_carry_one_state_across_leases_and_pauses(variant: &Variant) {
    let _deadline = deadline();
    let (model, tape) = model_and_tape(3);
    let runtime = model
        .start(
            builder().residency(Residency::Leased(Duration::from_millis(1))),
            variant,
        )
        .unwrap();
    let (tuned, safe) = (
        runtime.client::<Step>().unwrap(),
        runtime.client::<SafeStep>().unwrap(),
    );
    play(&tape, 500, |number, tick| {
        if number % 100 == 50 {
            drop(runtime.pause(LONG).unwrap());
        }
        if number % 3 == 0 {
            safe.call(tick)
        } else {
            tuned.call(tick)
        }
        .unwrap()
    });
    assert!(runtime.stats().leases() > 5);
}

fn a_backlog_of_ticks_runs_in_order(variant: &Variant) {
    let _deadline = deadline();
    let (model, tape) = model_and_tape(4);
    let runtime = model.start(builder(), variant).unwrap();
    let mut predictions = runtime
        .client::<Step>()
        .unwrap()
        .stream((0..600).map(|number| tape.tick(number)));
    play(&tape, 600, |_, _| predictions.next().unwrap().unwrap());
}

fn loading_replaces_the_weights_and_resets_the_state(variant: &Variant) {
    let _deadline = deadline();
    let ((old, old_tape), (new, new_tape)) = (model_and_tape(5), model_and_tape(6));
    let runtime = old.start(builder(), variant).unwrap();
    play_on(&runtime, &old_tape);
    new.load(&runtime).unwrap();
    play_on(&runtime, &new_tape);
}

fn another_grid_is_refused(variant: &Variant) {
    let _deadline = deadline();
    let runtime = builder()
        .grid_blocks(BLOCKS / 2)
        .start(variant.program())
        .unwrap();
    let error = Model::random(1).load(&runtime).unwrap_err();
    assert_eq!(error.handler_code(), Some(WRONG_GRID));
}

macro_rules! tests_of_variant {
    ($module:ident, $index:literal) => {
        tests_of_variant!($module, $index:
            both_handlers_carry_one_state_across_leases_and_pauses
            a_backlog_of_ticks_runs_in_order
            loading_replaces_the_weights_and_resets_the_state
            another_grid_is_refused
        );
    };
    ($module:ident, $index:literal: $($test:ident)*) => {
        mod $module {$(
            #[test]
            fn $test() {
                let variant = &super::VARIANTS[$index];
                crate::runs_or_is_refused(variant, || super::$test(variant));
            }
        )*}
    };
}

tests_of_variant!(in_shard, 0);
tests_of_variant!(in_state, 1);

#[test]
fn the_reference_accepts_one_core_and_notices_a_lost_state() {
    let (model, tape) = model_and_tape(7);
    let mut core = OneCore::new(&model);
    play(&tape, 1000, |_, tick| core.step(tick));
    assert!(!tape.agrees(1000, OneCore::new(&model).step(tape.tick(1000))));
    assert!(!tape.agrees(0, f32::NAN));
}
