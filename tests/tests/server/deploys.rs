//! New programs and weights, under clients that stay connected.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use safetensors::Dtype;
use warpmail::{ErrorKind, Program, Runtime, Weights};
use warpmail_tests::{LONG, on_gpu, ptx, safetensors_file};

use crate::next::{self, Factor, MARK, Negate, Next};
use crate::program::*;
use crate::{Fixture, builder, call, fails, program, weights};

fn next_program() -> Program {
    // SAFETY: `cargo ptx` builds that file from this program.
    unsafe { Program::from_ptx::<Next>(ptx("served_next")) }
}

#[test]
fn under_traffic_every_request_is_answered_once_and_states_are_kept() {
    let fixture = Fixture::new(builder().standby(true));
    let (runtime, done) = (fixture.connect(), AtomicBool::new(false));
    runtime.params::<Served>().unwrap().set(&3);
    let ones = || std::iter::repeat(1).take_while(|_| !done.load(Relaxed));
    thread::scope(|scope| {
        let (add, count) = (
            runtime.client::<Add>().unwrap(),
            runtime.client::<Count>().unwrap(),
        );
        let adding = scope.spawn(move || {
            add.stream(ones())
                .zip(1..)
                .all(|(total, calls)| total.unwrap() == FIRST + calls)
        });
        let counting = scope.spawn(move || {
            count
                .stream(ones())
                .zip(1..)
                .all(|(total, calls)| total.unwrap() == FIRST + calls)
        });
        for round in 1..=3 {
            fixture.server.replace(next_program(), LONG).unwrap();
            assert_eq!(call::<Scale>(&runtime, &2), [6, MARK + round]);
            runtime
                .replace_weights(&weights(round as f32 + 1.0), LONG)
                .unwrap();
            assert_eq!(call::<Scale>(&runtime, &2), [6, MARK + round + 1]);
            fixture
                .server
                .replace(program().with_weights(&weights(round as f32 + 1.0)), LONG)
                .unwrap();
            assert_eq!(call::<Scale>(&runtime, &2), [6, round + 1]);
        }
        done.store(true, Relaxed);
        assert!(adding.join().unwrap() && counting.join().unwrap());
    });
    assert_eq!(runtime.stats().failovers(), 0);
}

#[test]
fn later_processes_and_later_clients_have_the_new_program() {
    let fixture = Fixture::new(builder().standby(true).allow_replace(true));
    let runtime = fixture.connect();
    let (echo, across) = (
        runtime.client::<Echo>().unwrap(),
        runtime.client::<EchoAcross>().unwrap(),
    );
    call::<Add>(&runtime, &1);
    fixture.await_standby();
    runtime.replace(next_program(), LONG).unwrap();
    let late = fixture.connect();
    assert_eq!(
        [&runtime, &late].map(|runtime| call::<Add>(runtime, &0)),
        [FIRST + 1, next::FIRST]
    );
    // First the standby that got the program later, and then one that started with it.
    for factor in [5, 6] {
        // These parameters come with a request that does not run.
        runtime.params::<Served>().unwrap().set(&factor);
        assert!(
            !fails(
                echo.call(b"a"),
                ErrorKind::UnknownOperation,
                "replaced by one that has no `Echo`"
            )
            .may_have_run()
        );
        fails(
            across.call(b"a"),
            ErrorKind::UnknownOperation,
            "no `EchoAcross`",
        );
        assert_eq!(
            (call::<Factor>(&runtime, &()), call::<Scale>(&runtime, &1)),
            (factor, [factor, MARK + 1])
        );
        fixture.await_standby();
        fixture.crash(&runtime);
        warpmail_tests::eventually("both have heard", || late.stats().failovers() == factor - 4);
        for runtime in [&runtime, &late] {
            assert_eq!(
                (call::<Negate>(runtime, &4), call::<Add>(runtime, &0)),
                (-4, next::FIRST)
            );
        }
    }
    assert!(fixture.server.status().unwrap().program().ends_with("Next"));
    call::<Add>(&runtime, &1);
    runtime.replace_and_reset(program(), LONG).unwrap();
    assert_eq!(
        (echo.call(b"a").unwrap(), call::<Add>(&runtime, &0)),
        (b"a".into(), FIRST)
    );
    assert_eq!(
        (
            call::<Scale>(&runtime, &1),
            call::<Infer>(&runtime, &[0.0; 2])
        ),
        ([6, 1], [7.0])
    );
}

warpmail::weights! {
    struct Wider {
        bonus: warpmail::nn::Table<[f32; 2]>,
        head: warpmail::nn::Dense<f32, 3, 1>,
    }
}

#[test]
fn a_deploy_that_fails_changes_nothing() {
    let fixture = Fixture::new(builder());
    let (runtime, server) = (fixture.connect(), &fixture.server);
    fails(
        runtime.replace(next_program(), LONG),
        ErrorKind::Denied,
        "`allow_replace`",
    );
    // SAFETY: it does not load.
    let broken = unsafe { Program::from_ptx_alone("broken", "") };
    fails(
        runtime.replace(broken.clone(), LONG),
        ErrorKind::Denied,
        "`allow_replace`",
    );
    match on_gpu() {
        true => fails(
            server.replace(broken, LONG),
            ErrorKind::InvalidProgram,
            "warpmail_v1_run_thread",
        ),
        false => fails(
            server.replace(broken, LONG),
            ErrorKind::Unsupported,
            "`broken` is only GPU code",
        ),
    };
    let other = server.replace_and_reset(Program::builtin(), LONG);
    fails(
        other,
        ErrorKind::LayoutMismatch,
        "`params` is not laid out like the running one's, and a server's clients keep",
    );
    fails(
        runtime.replace_weights(&Weights::<Wider>::zeroed(), LONG),
        ErrorKind::LayoutMismatch,
        "not of the model",
    );
    fixture.crash(&runtime);
    assert_eq!(
        (call::<Scale>(&runtime, &0), call::<Echo>(&runtime, b"a")),
        ([0, 1], b"a".into())
    );
}

#[test]
fn weights_come_from_a_file_by_the_manifest_alone() {
    let tensor = |name: &str, shape: &[usize], values: &[f32]| {
        (format!("model.{name}"), shape.to_vec(), values.to_vec())
    };
    let tensors = [
        tensor("bonus", &[2], &[0.0, 9.0]),
        tensor("head.weight", &[1, 2], &[2.0, 3.0]),
        tensor("head.bias", &[1], &[4.0]),
    ];
    let bare = match on_gpu() {
        // SAFETY: `cargo ptx` builds that file from safe Rust, but for a handler that this test leaves alone.
        true => unsafe { Program::from_ptx_alone("served", ptx("served")) },
        false => program(),
    };
    let with = |tensors| {
        bare.clone()
            .with_safetensors(safetensors_file(Dtype::F32, tensors))
    };
    let check = |runtime: &Runtime| {
        assert_eq!(
            (
                call::<Scale>(runtime, &0),
                call::<Infer>(runtime, &[1.0, 10.0])
            ),
            ([0, 9], [36.0])
        )
    };
    let fixture = Fixture::new(builder());
    fails(
        fixture.server.replace(with(&tensors[..2]), LONG),
        ErrorKind::InvalidWeights,
        "no tensor \"model.head.bias\"",
    );
    fixture.server.replace(with(&tensors), LONG).unwrap();
    let runtime = fixture.connect();
    check(&runtime);
    fixture.crash(&runtime);
    check(&runtime);
    drop((runtime, fixture));
    check(&builder().start(with(&tensors)).unwrap());
}
