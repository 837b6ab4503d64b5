//! Shutting down, killing, pausing and parking.

use std::thread;
use std::time::Duration;

use futures_lite::future::block_on;
use warpmail::builtin::{Accumulate, Mix, Spin};
use warpmail::{ErrorKind, Health, Residency};
use warpmail_tests::{LONG, builder, deadline, eventually};

use crate::support::{
    collect_all, never_ran, next_lease, on_threads, settled, start, start_mix, submit_all,
};

const RESIDENCIES: [Residency; 2] = [
    Residency::Leased(Duration::from_millis(2)),
    Residency::Dedicated,
];

#[test]
fn shutdown_drains_what_was_accepted() {
    let _deadline = deadline();
    for residency in RESIDENCIES {
        let (runtime, mix) = start_mix(builder().residency(residency));
        runtime.client::<Spin>().unwrap().send(&30_000).unwrap();
        let tickets = submit_all(&mix, 255);
        runtime.shutdown(LONG).unwrap();
        collect_all(tickets);
        assert_eq!(settled(&runtime), (256, 0));
    }
}

#[test]
fn dropping_the_runtime_drains_and_handles_outlive_it() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder());
    let tickets = submit_all(&mix, 20);
    drop(runtime);
    never_ran(mix.call(&1), ErrorKind::Stopped);
    drop(mix);
    collect_all(tickets);
}

#[test]
fn every_verb_is_refused_after_a_stop() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().lanes(2));
    runtime.shutdown(LONG).unwrap();
    never_ran(mix.call(&1), ErrorKind::Stopped);
    never_ran(mix.try_call(&1), ErrorKind::Stopped);
    never_ran(mix.call_timeout(&1, LONG), ErrorKind::Stopped);
    never_ran(mix.submit(&1), ErrorKind::Stopped);
    never_ran(mix.send(&1), ErrorKind::Stopped);
    never_ran(block_on(mix.call_async(&1)), ErrorKind::Stopped);
    never_ran(mix.stream([1]).next().unwrap(), ErrorKind::Stopped);
    never_ran(runtime.pause(LONG), ErrorKind::Stopped);
    assert_eq!(runtime.stats().total().refused(), 7);
    assert_eq!(runtime.health(), Health::Stopped);
    runtime.shutdown(LONG).unwrap();
    runtime.kill(LONG).unwrap();
}

#[test]
fn a_shutdown_that_runs_out_of_time_fails_the_rest() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder());
    let _pause = runtime.pause(LONG).unwrap();
    let ticket = mix.submit(&1).unwrap();
    let error = runtime.shutdown(Duration::from_millis(5)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    never_ran(ticket.wait(), ErrorKind::Stopped);
}

#[test]
fn kill_on_a_full_ring_answers_every_waiter() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().slots(4));
    let _pause = runtime.pause(LONG).unwrap();
    on_threads(13, |n| match n {
        0 => {
            eventually("it is full", || runtime.stats().total().in_flight() == 4);
            thread::sleep(Duration::from_millis(20));
            runtime.kill(LONG).unwrap();
        }
        1..=6 => _ = never_ran(mix.call(&n), ErrorKind::Stopped),
        _ => _ = never_ran(block_on(mix.call_async(&n)), ErrorKind::Stopped),
    });
    assert_eq!(settled(&runtime), (0, 4));
    assert_eq!(runtime.stats().total().refused(), 8);
}

#[test]
fn kill_cuts_a_backlog_at_one_point() {
    let _deadline = deadline();
    for residency in RESIDENCIES {
        let runtime = start(builder().residency(residency));
        let spin = runtime.client::<Spin>().unwrap();
        let mut tickets = Vec::from_iter((0..256).map(|_| spin.submit(&50_000).unwrap()));
        tickets.remove(0).wait().unwrap();
        runtime.kill(LONG).unwrap();
        let outcomes = tickets.into_iter().map(|ticket| ticket.wait());
        let rest = outcomes.skip_while(Result::is_ok);
        let failed = rest.map(|outcome| never_ran(outcome, ErrorKind::Stopped));
        let failed = failed.count() as u64;
        assert!(failed > 0);
        assert_eq!(settled(&runtime), (256 - failed, failed));
    }
}

#[test]
fn racing_stops_all_succeed() {
    let _deadline = deadline();
    let runtime = start(builder().lanes(2));
    on_threads(6, |n| match n % 2 {
        0 => runtime.kill(LONG).unwrap(),
        _ => runtime.shutdown(LONG).unwrap(),
    });
    assert_eq!(runtime.health(), Health::Stopped);
}

#[test]
fn pauses_nest_and_state_survives_them() {
    let _deadline = deadline();
    for residency in RESIDENCIES {
        let runtime = start(builder().residency(residency));
        let accumulate = runtime.client::<Accumulate>().unwrap();
        for total in 1..=3 {
            let pauses = [(); 2].map(|()| runtime.pause(LONG).unwrap());
            let (mut ticket, leases) = (accumulate.submit(&1).unwrap(), runtime.stats().leases());
            for pause in pauses {
                assert!(ticket.wait_timeout(Duration::from_millis(10)).is_err());
                assert_eq!(runtime.health(), Health::Paused);
                assert_eq!(runtime.stats().leases(), leases);
                drop(pause);
            }
            assert_eq!(ticket.wait().unwrap(), total);
        }
    }
}

#[test]
fn a_dedicated_kernel_is_launched_once() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().residency(Residency::Dedicated).park_after(None));
    for n in 0..5 {
        thread::sleep(Duration::from_millis(10));
        assert_eq!(mix.call(&n).unwrap(), Mix::of(n));
    }
    assert_eq!(runtime.stats().leases(), 1);
}

#[test]
fn a_quiet_runtime_parks_and_the_next_call_wakes_it() {
    let _deadline = deadline();
    for residency in RESIDENCIES {
        let quiet = Some(Duration::from_millis(3));
        let runtime = start(builder().lanes(2).residency(residency).park_after(quiet));
        let accumulate = runtime.client::<Accumulate>().unwrap().take_lane().unwrap();
        for total in 1..=4 {
            eventually("it parks", || runtime.health() == Health::Parked);
            let leases = runtime.stats().leases();
            thread::sleep(Duration::from_millis(10));
            assert_eq!(runtime.stats().leases(), leases);
            assert_eq!(accumulate.call(&1).unwrap(), total);
            eventually("a lease is counted", || runtime.stats().leases() > leases);
            next_park(&runtime);
        }
        runtime.shutdown(LONG).unwrap();
    }
}

/// Waits until the runtime is parked after its latest request. Its health may lag behind that.
fn next_park(runtime: &warpmail::Runtime) {
    drop(runtime.pause(LONG).unwrap());
    eventually("it parks again", || runtime.health() == Health::Parked);
}

#[test]
fn no_call_is_lost_to_a_runtime_that_keeps_parking() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().lanes(2).park_after(Some(Duration::ZERO)));
    on_threads(2, |thread| {
        for n in 0..300 {
            assert_eq!(mix.call_timeout(&n, LONG).unwrap(), Mix::of(n));
            thread::sleep(Duration::from_micros(n * (3 + thread)));
        }
    });
    assert_eq!(settled(&runtime), (600, 0));
}

#[test]
fn parking_can_be_switched_off() {
    let _deadline = deadline();
    let runtime = start(builder().park_after(None));
    thread::sleep(Duration::from_millis(1300));
    next_lease(&runtime);
    assert_eq!(runtime.health(), Health::Serving);
}

#[test]
fn stopping_one_runtime_leaves_the_others_serving() {
    let _deadline = deadline();
    let runtimes = [(); 3].map(|()| start(builder()));
    let totals = runtimes
        .each_ref()
        .map(|r| r.client::<Accumulate>().unwrap());
    let [first, second, _third] = runtimes;
    for (n, total) in (1..).zip(&totals) {
        assert_eq!(total.call(&n).unwrap(), n);
    }
    first.kill(LONG).unwrap();
    assert_eq!(totals[1].call(&10).unwrap(), 12);
    drop((first, second));
    let [first, second, third] = totals;
    never_ran(first.call(&1), ErrorKind::Stopped);
    drop((first, second));
    assert_eq!(third.call(&10).unwrap(), 13);
}
