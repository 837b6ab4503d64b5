//! Tickets, timeouts and cancellation. A pause holds requests in the ring for as long as needed.

use std::thread;
use std::time::{Duration, Instant};

use warpmail::ErrorKind;
use warpmail::builtin::{Accumulate, Mix};
use warpmail_tests::{LONG, builder, deadline, eventually};

use crate::round_trips::forms;
use crate::support::{may_have_run, never_ran, settled, start, start_mix, submit_all};

const BRIEF: Duration = Duration::from_millis(2);

#[test]
fn tickets_are_collected_in_any_order_on_any_thread() {
    let _deadline = deadline();
    let (_runtime, mix) = start_mix(builder());
    let tickets = submit_all(&mix, 256);
    let collector = thread::spawn(move || {
        let replies = tickets.into_iter().rev().map(|t| t.wait().unwrap());
        replies.eq((0..256).rev().map(Mix::of))
    });
    assert!(collector.join().unwrap());
}

#[test]
fn a_ticket_outlasts_a_timeout_and_gives_its_outcome_once() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder());
    let pause = runtime.pause(LONG).unwrap();
    let mut ticket = mix.submit(&7).unwrap();
    assert!(ticket.try_wait().is_none());
    may_have_run(ticket.wait_timeout(Duration::ZERO), ErrorKind::Timeout);
    may_have_run(ticket.wait_timeout(BRIEF), ErrorKind::Timeout);
    drop(pause);
    eventually("the reply comes", || {
        let outcome = ticket.try_wait().map(Result::unwrap);
        outcome
            .inspect(|reply| assert_eq!(*reply, Mix::of(7)))
            .is_some()
    });
    may_have_run(ticket.wait(), ErrorKind::Spent);
    assert_eq!(runtime.stats().total().timed_out(), 2);
    assert_eq!(settled(&runtime), (1, 0));
}

#[test]
fn a_late_reply_never_reaches_another_caller() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().slots(2));
    for n in (0..60).step_by(3) {
        let pause = runtime.pause(LONG).unwrap();
        drop(mix.submit(&1000).unwrap());
        may_have_run(mix.call_timeout(&1001, BRIEF), ErrorKind::Timeout);
        drop(pause);
        (n..n + 3).for_each(|n| assert_eq!(mix.call(&n).unwrap(), Mix::of(n)));
        settled(&runtime);
    }
    // The calls that timed out were cancelled before they could start.
    assert_eq!(settled(&runtime), (80, 20));
}

#[test]
fn a_forgotten_ticket_costs_one_slot_and_never_stops_the_ring() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().slots(4));
    std::mem::forget(submit_all(&mix, 3));
    (0..100).for_each(|n| assert_eq!(mix.call(&n).unwrap(), Mix::of(n)));
    assert!(mix.stream(0..100).flatten().eq((0..100).map(Mix::of)));
    assert_eq!(runtime.stats().total().in_flight(), 3);
    runtime.shutdown(LONG).unwrap();
}

#[test]
fn a_request_cancelled_in_the_queue_never_runs() {
    let _deadline = deadline();
    for form in forms() {
        let (runtime, mix) = start_mix(form);
        let accumulate = runtime.client::<Accumulate>().unwrap();
        let pause = runtime.pause(LONG).unwrap();
        let additions = [1, 10, 100, 1000].map(|n| accumulate.submit(&n).unwrap());
        let batch = submit_all(&mix, 200);
        additions.iter().step_by(2).for_each(|t| t.cancel());
        batch.iter().step_by(3).for_each(|t| t.cancel());
        drop(pause);

        let [a, b, c, d] = additions.map(|ticket| ticket.wait());
        never_ran(a, ErrorKind::Cancelled);
        never_ran(c, ErrorKind::Cancelled);
        assert_eq!((b.unwrap(), d.unwrap()), (10, 1010));
        for (n, ticket) in (0..).zip(batch) {
            match n % 3 {
                0 => _ = never_ran(ticket.wait(), ErrorKind::Cancelled),
                _ => assert_eq!(ticket.wait().unwrap(), Mix::of(n)),
            }
        }
        // The slots of cancelled requests serve others as before.
        assert!(mix.stream(0..600).flatten().eq((0..600).map(Mix::of)));
    }
}

#[test]
fn a_cancellation_that_races_says_never_ran_only_when_that_is_so() {
    let _deadline = deadline();
    let runtime = start(builder());
    let (accumulate, mut ran) = (runtime.client::<Accumulate>().unwrap(), 0);
    for round in 0..300 {
        let tickets = Vec::from_iter((0..=round % 8).map(|_| accumulate.submit(&1).unwrap()));
        tickets.iter().rev().for_each(|ticket| ticket.cancel());
        for outcome in tickets.into_iter().map(|ticket| ticket.wait()) {
            match outcome {
                Ok(total) => {
                    ran += 1;
                    assert_eq!(total, ran);
                }
                cancelled => _ = never_ran(cancelled, ErrorKind::Cancelled),
            }
        }
    }
    assert_eq!(accumulate.call(&0).unwrap(), ran);
}

#[test]
fn a_deadline_that_does_not_pass_cancels_nothing() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().slots(1));
    let first = mix.submit(&1).unwrap();
    let pause = runtime.pause(LONG).unwrap();
    first.cancel_at(Instant::now() + LONG);
    drop(pause);
    assert_eq!(first.wait().unwrap(), Mix::of(1));
    for lifetime in [LONG, Duration::MAX] {
        assert_eq!(mix.cancel_after(lifetime).call(&2).unwrap(), Mix::of(2));
    }
}
