//! Parameters: whole versions, in order.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use warpmail::ErrorKind;
use warpmail_tests::{LONG, builder, deadline};

use crate::program::{Data, Sum, Version, VersionAcross};
use crate::{mapped, runtime, start};

#[test]
fn every_lane_and_the_grid_see_the_latest_version() {
    let (_deadline, runtime) = (deadline(), start(builder().lanes(2).grid_blocks(3)));
    let (params, version) = (
        runtime.params::<Data>().unwrap(),
        runtime.client::<Version>().unwrap(),
    );
    let (lanes, grid) = (
        [(); 2].map(|()| version.take_lane().unwrap()),
        runtime.client::<VersionAcross>().unwrap(),
    );
    for number in 0..1000 {
        if number > 0 {
            params.set(&[number; 32]);
        }
        for _ in 0..2 {
            let seen = [lanes[0].call(&()), lanes[1].call(&()), grid.call(&())].map(Result::unwrap);
            assert_eq!(seen, [[number; 2]; 3]);
        }
    }
}

#[test]
fn a_million_updates_race_with_calls_and_never_mix() {
    let (_deadline, runtime) = (deadline(), start(builder().lanes(2)));
    let (params, version) = (
        runtime.params::<Data>().unwrap(),
        runtime.client::<Version>().unwrap(),
    );
    let (set, calls, done) = (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    // The setter lets the callers keep up, so that the race lasts for all its updates.
    let updates_per_call = if warpmail_tests::on_gpu() { 2 } else { 50 };
    let caller = |burst| {
        while !done.load(SeqCst) {
            let floor = set.load(SeqCst);
            for reply in version.stream(vec![(); burst]) {
                let [low, high] = reply.unwrap();
                assert!(
                    low == high && low >= floor,
                    "saw {low} to {high} after {floor}"
                );
            }
            calls.fetch_add(1, SeqCst);
        }
    };
    thread::scope(|scope| {
        let callers = [1, 16].map(|burst| scope.spawn(move || caller(burst)));
        for number in 1..=1_000_000 {
            params.set(&[number; 32]);
            set.store(number, SeqCst);
            while calls.load(SeqCst) < number / updates_per_call
                && !callers.iter().any(|caller| caller.is_finished())
            {
                thread::yield_now();
            }
        }
        done.store(true, SeqCst);
    });
}

#[test]
fn a_version_survives_the_cancelling_of_its_first_request_and_a_new_lease() {
    let (_deadline, runtime) = (deadline(), start(builder().grid_blocks(2)));
    let params = runtime.params::<Data>().unwrap();
    let (version, grid) = (
        runtime.client::<Version>().unwrap(),
        runtime.client::<VersionAcross>().unwrap(),
    );
    let pause = runtime.pause(LONG).unwrap();
    params.set(&[7; 32]);
    let tickets = (version.submit(&()).unwrap(), grid.submit(&()).unwrap());
    tickets.0.cancel();
    tickets.1.cancel();
    drop(pause);
    let kinds = [tickets.0.wait(), tickets.1.wait()].map(|outcome| outcome.unwrap_err().kind());
    assert_eq!(kinds, [ErrorKind::Cancelled; 2]);
    drop(runtime.pause(LONG).unwrap());
    assert_eq!(
        [version.call(&()).unwrap(), grid.call(&()).unwrap()],
        [[7; 2]; 2]
    );
}

#[test]
fn a_version_travels_with_a_request_that_has_buffers() {
    let (_deadline, runtime) = (deadline(), runtime());
    runtime.params::<Data>().unwrap().set(&[9; 32]);
    let sum = runtime.client::<Sum>().unwrap();
    assert_eq!(sum.call_with(&(), mapped(&runtime, &[1, 2])).unwrap().0, 3);
    assert_eq!(
        runtime.client::<Version>().unwrap().call(&()).unwrap(),
        [9; 2]
    );
}
