//! Work after the reply, in each width and language.

use std::time::Duration;

use warpmail::{
    Backend, Builder, Client, ErrorKind, Operation, Program, Residency, Runtime, Weights,
};
use warpmail_tests::{LONG, builder, deadline, ptx};

use crate::programs::AFTER;
use crate::programs::after::*;
use crate::support::{mentions, never_ran, next_lease, start_program, traced};

trait Counted: Operation<Input = u32, Output = Counts, Buffers = ()> {}
impl<O: Operation<Input = u32, Output = Counts, Buffers = ()>> Counted for O {}

/// Calls a function of a runtime for the operation of each width.
macro_rules! each_width {
    ($check:ident($runtime:expr)) => {{
        $check::<Narrow>($runtime);
        $check::<Wide>($runtime);
        $check::<Whole>($runtime);
    }};
}

fn scale(factor: u32) -> Weights<Scale> {
    let mut weights = Weights::zeroed();
    weights.set_table("factor", &factor).unwrap();
    weights
}

fn short_leases() -> Builder {
    builder().residency(Residency::Leased(Duration::from_millis(1)))
}

fn start(builder: Builder) -> Runtime {
    start_program(builder, (AFTER.program)().with_weights(&scale(3)))
}

fn start_in_cuda() -> Runtime {
    warpmail::program! {
        struct InCuda {
            state: [Counts; 2],
            params: u32,
            event: u32,
            weights: Scale,
        }
        thread Narrow(u32) -> Counts;
    }
    // SAFETY: the handlers of `after.cu` write only what they are given.
    let program = unsafe { Program::from_ptx::<InCuda>(ptx("after_cuda")) };
    start_program(
        short_leases().backend(Backend::Cuda),
        program.with_weights(&scale(3)),
    )
}

#[track_caller]
fn counts<O: Counted>(client: &Client<O>, input: u32) -> [u32; 3] {
    let counts = client.call(&input).unwrap();
    [counts.requests, counts.afters, counts.prepared]
}

fn once_each<O: Counted>(runtime: &Runtime) {
    let client = runtime.client::<O>().unwrap();
    for n in 1..=20 {
        assert_eq!(counts(&client, n), [n, n, 3 * (n - 1)]);
        if n % 5 == 0 {
            next_lease(runtime);
        }
    }
    for (n, reply) in (21..).zip(client.stream(21..3000)) {
        let reply = reply.unwrap();
        assert_eq!(
            [reply.requests, reply.afters, reply.prepared],
            [n, n, 3 * (n - 1)]
        );
    }
}

fn again_for_new_weights<O: Counted>(runtime: &Runtime) {
    let client = runtime.client::<O>().unwrap();
    let [requests, afters, _] = counts(&client, 10);
    runtime.replace_weights(&scale(7), LONG).unwrap();
    assert_eq!(counts(&client, 1), [requests + 1, afters + 2, 70]);
}

fn outlives_mistakes<O: Counted>(runtime: &Runtime) {
    let client = runtime.client::<O>().unwrap();
    let [first, ..] = counts(&client, 1);
    let inputs = [FAILS, 2, PANICS, 3, 4];
    let replies = Vec::from_iter(client.stream(inputs).map(Result::unwrap));
    assert!(replies.iter().map(|reply| reply.input).eq(inputs));
    assert!(
        replies
            .iter()
            .map(|reply| reply.requests)
            .eq(first + 1..=first + 5)
    );
}

#[test]
fn it_runs_once_before_the_first_request_and_once_after_each() {
    let _deadline = deadline();
    for builder in [short_leases(), short_leases().cluster(false)] {
        let runtime = start(builder);
        each_width!(once_each(&runtime));
    }
}

#[test]
fn it_runs_again_for_new_weights() {
    let _deadline = deadline();
    let runtime = start(short_leases());
    each_width!(again_for_new_weights(&runtime));
}

#[test]
fn it_needs_no_state() {
    let _deadline = deadline();
    let runtime = start(builder().lanes(1));
    let (events, echo) = (
        runtime.events::<Later>().unwrap(),
        runtime.client::<Echo>().unwrap(),
    );
    assert!(echo.stream(0..50).map(Result::unwrap).eq(0..50));
    for _ in 0..=50 {
        assert_eq!(events.recv_timeout(LONG).unwrap(), 3);
    }
    drop(runtime.pause(LONG).unwrap());
    assert_eq!(events.try_recv(), None);
}

#[test]
fn after_a_reset_it_sees_no_old_parameters() {
    let _deadline = deadline();
    let runtime = start(builder().lanes(1));
    let events = runtime.events::<Later>().unwrap();
    let next = || events.recv_timeout(LONG).unwrap();
    runtime.params::<Later>().unwrap().set(&100);
    runtime.client::<Echo>().unwrap().call(&0).unwrap();
    assert_eq!([next(), next()], [3, 103]);
    runtime.replace_weights(&scale(4), LONG).unwrap();
    assert_eq!(next(), 104);
    runtime.replace_and_reset((AFTER.program)(), LONG).unwrap();
    assert_eq!(next(), 4);
}

#[test]
fn it_can_follow_a_gathered_reply() {
    let _deadline = deadline();
    for builder in [builder(), builder().cluster(false)] {
        let runtime = start(builder);
        let ranks = runtime.client::<Ranks>().unwrap();
        assert!(
            ranks
                .stream([(); 3000])
                .all(|reply| reply.unwrap() == [0, 1, 2])
        );
    }
}

#[test]
fn the_reply_does_not_wait_for_it_and_the_next_request_does() {
    fn holds<O: Counted>(runtime: Runtime) {
        let client = runtime.client::<O>().unwrap();
        assert_eq!(counts(&client, HOLDS), [1, 1, 0]);
        let next = client.submit(&1).unwrap();
        std::thread::sleep(Duration::from_millis(20));
        runtime.kill(LONG).unwrap();
        never_ran(next.wait(), ErrorKind::Stopped);
    }
    let _deadline = deadline();
    each_width!(holds(start(builder())));
}

#[test]
fn a_failure_or_a_panic_in_it_is_logged_and_costs_no_reply() {
    let _deadline = deadline();
    let Some(log) = traced(|| {
        let runtime = start(builder());
        each_width!(outlives_mistakes(&runtime));
        runtime.shutdown(LONG).unwrap();
    }) else {
        return;
    };
    let errors = Vec::from_iter(log.lines().filter(|line| line.contains("`after` function")));
    assert_eq!(errors.len(), 6, "{log}");
    for text in ["failed with code 7", "panicked at "] {
        assert_eq!(
            errors.iter().filter(|line| line.contains(text)).count(),
            3,
            "{log}"
        );
    }
    errors.iter().for_each(|line| mentions(line, &["ERROR"]));
    mentions(&log, &["after.rs:"]);
}

#[test]
#[ignore = "needs a GPU"]
fn it_works_the_same_in_cuda() {
    let _deadline = deadline();
    let runtime = start_in_cuda();
    each_width!(once_each(&runtime));
    each_width!(outlives_mistakes(&runtime));
    each_width!(again_for_new_weights(&runtime));
}
