//! A panic fails one request, with its file and line, and everything else carries on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use warpmail::{ErrorKind, Health, Residency};
use warpmail_tests::{LONG, builder, deadline};

use crate::programs::narrow::{Deposit, OPENING, PRIMES, Prime};
use crate::programs::{NARROW, UNREADY, WIDE, wide};
use crate::round_trips::forms;
use crate::support::{mentions, never_ran, on_threads, settled};

#[test]
fn the_lane_serves_on_after_a_panic() {
    let _deadline = deadline();
    let others = [
        builder().residency(Residency::Dedicated),
        builder().slots(1).max_message_bytes(4),
    ];
    for builder in forms().into_iter().chain(others) {
        let runtime = NARROW.start(builder);
        let prime = runtime.client::<Prime>().unwrap();
        for index in 0..3 {
            NARROW.panicked(prime.call(&8), "prime");
            assert_eq!(prime.call(&index).unwrap(), PRIMES[index as usize]);
        }
        assert_eq!(settled(&runtime), (3, 3));
        assert_ne!(runtime.health(), Health::Failed);
        runtime.shutdown(LONG).unwrap();
    }
}

#[test]
fn a_panic_in_a_batch_spares_the_other_requests() {
    let _deadline = deadline();
    for form in forms() {
        let runtime = NARROW.start(form);
        let prime = runtime.client::<Prime>().unwrap();
        // One thread of a warp, none of another, and all of a third.
        let index = |n: u32| {
            if n % 97 == 5 || (200..270).contains(&n) {
                8
            } else {
                n % 8
            }
        };
        for (n, outcome) in (0..).zip(prime.stream((0..600).map(index))) {
            match PRIMES.get(index(n) as usize) {
                Some(prime) => assert_eq!(outcome.unwrap(), *prime),
                None => NARROW.panicked(outcome, "prime"),
            }
        }
    }
}

#[test]
fn the_state_keeps_what_was_written_before_a_panic_and_nothing_runs_twice() {
    let _deadline = deadline();
    let runtime = NARROW.start(builder());
    let mut ledgers = runtime.client::<Deposit>().unwrap().stream([1, 13, 2]);
    assert_eq!(ledgers.next().unwrap().unwrap().balance, OPENING + 1);
    NARROW.panicked(ledgers.next().unwrap(), "deposit");
    let ledger = ledgers.next().unwrap().unwrap();
    assert_eq!((ledger.balance, ledger.history), (OPENING + 3, [2, 13, 1]));
}

#[test]
fn a_panic_with_requests_queued_behind_it_never_hangs_the_lane() {
    let _deadline = deadline();
    let runtime = NARROW.start(builder());
    let deposit = runtime.client::<Deposit>().unwrap();
    for round in 1..=3000 {
        let [fatal, first, mut second] = [13, 1, 1].map(|amount| deposit.submit(&amount).unwrap());
        assert_eq!(
            second.wait_timeout(LONG).unwrap().balance,
            OPENING + 2 * round
        );
        NARROW.panicked(fatal.wait(), "deposit");
        first.wait().unwrap();
    }
}

#[test]
fn other_lanes_lose_nothing_to_a_lane_that_keeps_panicking() {
    let _deadline = deadline();
    let runtime = NARROW.start(builder().lanes(3));
    let (shared, done) = (runtime.client::<Deposit>().unwrap(), AtomicBool::new(false));
    let lanes = [(); 3].map(|()| shared.take_lane().unwrap());
    on_threads(3, |lane| {
        let own = &lanes[lane as usize];
        if lane == 0 {
            (0..50).for_each(|_| NARROW.panicked(own.call(&13), "deposit"));
            done.store(true, Relaxed);
        }
        let counts = (1..).take_while(|count| *count < 10 || !done.load(Relaxed));
        counts.for_each(|count| assert_eq!(own.call(&1).unwrap().balance, OPENING + count));
    });
}

#[test]
fn a_block_survives_a_panic_in_each_kind_of_loop() {
    let _deadline = deadline();
    let runtime = WIDE.start(builder());
    let trip = runtime.client::<wide::Trip>().unwrap();
    let sites = [
        "body", "for_each", "once", "term", "add", "add", "sum_rows", "add",
    ];
    for (step, site) in (0..).zip(sites) {
        for element in [0, 37, 1023] {
            WIDE.panicked(trip.call(&[step, element]), site);
            assert_eq!(trip.call(&[8, 0]).unwrap(), 1023 * 512);
        }
    }
}

#[test]
fn a_panic_in_an_initialiser_fails_the_start_and_nothing_else() {
    let _deadline = deadline();
    let result = builder().lanes(2).start((UNREADY.program)());
    mentions(
        &never_ran(result, ErrorKind::InvalidProgram),
        &["initialiser", "panicked"],
    );
    let runtime = NARROW.start(builder());
    assert_eq!(runtime.client::<Prime>().unwrap().call(&0).unwrap(), 2);
}
