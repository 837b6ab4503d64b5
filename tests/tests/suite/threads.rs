//! Handlers that run on one thread.

use warpmail::ErrorKind;
use warpmail::builtin::Mix;
use warpmail_tests::{LONG, builder, deadline};

use crate::programs::NARROW;
use crate::programs::narrow::*;
use crate::round_trips::forms;
use crate::support::{may_have_run, mentions, never_ran, next_lease, settled};

#[test]
fn an_error_code_reaches_its_own_caller() {
    let _deadline = deadline();
    for form in forms() {
        let runtime = NARROW.start(form);
        let divide = runtime.client::<Divide>().unwrap();
        for code in [0, 7, u32::MAX] {
            let error = may_have_run(divide.call(&[code, 0]), ErrorKind::Handler);
            assert_eq!(
                (error.handler_code(), error.driver_code()),
                (Some(code), None)
            );
            mentions(&error, &["Divide", &code.to_string()]);
        }
        for (n, outcome) in (0..).zip(divide.stream((0..900).map(|n| [n, n % 3]))) {
            let outcome = outcome.map_err(|error| error.handler_code());
            assert_eq!(outcome, u32::checked_div(n, n % 3).ok_or(Some(n)));
        }
        assert_eq!(settled(&runtime), (600, 303));
    }
}

#[test]
fn the_failure_of_a_sent_request_is_counted() {
    let _deadline = deadline();
    let runtime = NARROW.start(builder());
    let divide = runtime.client::<Divide>().unwrap();
    (0..10).for_each(|n| divide.send(&[1, n % 5]).unwrap());
    assert_eq!(settled(&runtime), (8, 2));
}

#[test]
fn a_backlog_of_mixed_operations_and_sizes_is_served() {
    fn rising<const N: usize>(first: u32) -> [u32; N] {
        std::array::from_fn(|at| first + at as u32)
    }

    let _deadline = deadline();
    for form in forms() {
        let runtime = NARROW.start(form.slots(1024).max_message_bytes(100));
        let mirror = runtime.client::<Mirror>().unwrap();
        let long = runtime.client::<LongMirror>().unwrap();
        let prime = runtime.client::<Prime>().unwrap();
        let pause = runtime.pause(LONG).unwrap();
        let tickets = Vec::from_iter((0..400).map(|n| {
            let alone = (n % 90 < 3).then(|| long.submit(&rising(n)).unwrap());
            let small = prime.submit(&(n % 8)).unwrap();
            (mirror.submit(&rising(n)).unwrap(), small, alone)
        }));
        drop(pause);
        for (n, (mirror, prime, alone)) in (0..).zip(tickets) {
            assert!(mirror.wait().unwrap().into_iter().rev().eq(n..n + 24));
            assert_eq!(prime.wait().unwrap(), PRIMES[n as usize % 8]);
            assert!(alone.is_none_or(|t| t.wait().unwrap().into_iter().rev().eq(n..n + 25)));
        }
    }
}

#[test]
fn an_output_starts_zeroed() {
    let _deadline = deadline();
    let runtime = NARROW.start(builder());
    let mark = runtime.client::<Mark>().unwrap();
    let marked = |n: u32| std::array::from_fn(|at| u32::MAX * u32::from(at as u32 == n % 16));
    (0..32).for_each(|n| assert_eq!(mark.call(&n).unwrap(), marked(n)));
    let inputs = (0..1000).map(|n| Mix::of(n) as u32);
    assert!(mark.stream(inputs.clone()).flatten().eq(inputs.map(marked)));
}

#[test]
fn a_thread_chooses_the_length_of_its_reply() {
    let _deadline = deadline();
    let runtime = NARROW.start(builder().max_message_bytes(20_000));
    let (evens, rest) = (
        runtime.client::<Evens>().unwrap(),
        runtime.client::<Rest>().unwrap(),
    );
    for len in [10_000_u16, 0, 1, 24, 25, 4096, 4097] {
        let message = vec![0xff; 2 * usize::from(len)];
        assert!(rest.call(&message).unwrap() == message.get(1..).unwrap_or_default());
        let expected = (0..len).map(|at| if at % 2 == 0 { at } else { 0 });
        assert!(evens.call(&len.into()).unwrap().into_iter().eq(expected));
    }
    let error = may_have_run(evens.call(&10_001), ErrorKind::TooLarge);
    mentions(&error, &["20002", "20000", "max_message_bytes"]);
    may_have_run(evens.call(&u32::MAX), ErrorKind::TooLarge);
}

#[test]
fn each_lane_s_state_is_initialised_once_and_kept_across_leases() {
    let _deadline = deadline();
    let runtime = NARROW.start(builder().lanes(2));
    let shared = runtime.client::<Deposit>().unwrap();
    let lanes = [1, 20].map(|step| (shared.take_lane().unwrap(), step));
    for round in 1..=3 {
        for (own, step) in &lanes {
            let ledger = own.call(&(step * round)).unwrap();
            assert_eq!(ledger.balance, OPENING + step * round * (round + 1) / 2);
            assert_eq!(ledger.history[..2], [step * round, step * (round - 1)]);
        }
        next_lease(&runtime);
    }
}

#[test]
fn a_thread_knows_its_lane_and_the_parameters() {
    let _deadline = deadline();
    let runtime = NARROW.start(builder().lanes(3));
    let shared = runtime.client::<Whereabouts>().unwrap();
    runtime.params::<Narrow>().unwrap().set(&9);
    for own in [(); 3].map(|()| shared.take_lane().unwrap()) {
        assert_eq!(own.call(&()).unwrap(), [own.lane().unwrap() as u32, 9]);
    }
}

#[test]
fn an_unknown_operation_never_leaves_a_caller_waiting() {
    let _deadline = deadline();
    let runtime = NARROW.start(builder());
    let error = never_ran(runtime.client::<Mix>(), ErrorKind::UnknownOperation);
    mentions(&error, &["Mix"]);
    let unwritten = runtime.client::<Unwritten>().unwrap();
    for outcome in unwritten.stream(0..3).chain([unwritten.call(&1)]) {
        mentions(
            &never_ran(outcome, ErrorKind::UnknownOperation),
            &["Unwritten"],
        );
    }
}
