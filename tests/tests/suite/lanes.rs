//! Sharing lanes, taking them, and the order that each gives.

use std::time::Duration;

use warpmail::builtin::{Accumulate, Mix, Spin};
use warpmail::{ErrorKind, Residency};
use warpmail_tests::{LONG, builder, deadline};

use crate::support::{mentions, never_ran, on_threads, settled, start, start_mix};

#[test]
fn a_taken_lane_runs_in_order_on_its_own_state() {
    let _deadline = deadline();
    let runtime = start(builder().lanes(3));
    let shared = runtime.client::<Accumulate>().unwrap();
    let owners = [(); 3].map(|()| shared.take_lane().unwrap());
    on_threads(3, |index| {
        let (own, step) = (&owners[index as usize], index + 1);
        let tickets = Vec::from_iter((0..200).map(|_| own.submit(&step).unwrap()));
        let totals = tickets.into_iter().map(|ticket| ticket.wait().unwrap());
        assert!(totals.eq((1..=200).map(|count| count * step)));
    });
    assert!(runtime.stats().lanes().iter().all(|l| l.completed() == 200));
}

#[test]
fn threads_that_share_a_lane_each_keep_their_order() {
    let _deadline = deadline();
    let runtime = start(builder().slots(16));
    let accumulate = runtime.client::<Accumulate>().unwrap();
    let totals = on_threads(8, |_| Vec::from_iter(accumulate.stream([1; 300]).flatten()));
    assert!(totals.iter().all(|totals| totals.is_sorted()));
    let mut all = totals.concat();
    all.sort_unstable();
    assert!(all.into_iter().eq(1..=8 * 300));
}

#[test]
fn shared_clients_keep_off_a_taken_lane_until_it_is_given_back() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().lanes(2));
    let first = mix.take_lane().unwrap();
    on_threads(4, |n| assert_eq!(mix.call(&n).unwrap(), Mix::of(n)));
    assert_eq!(mix.lane(), None);
    assert_eq!(
        runtime.stats().lanes()[first.lane().unwrap()].submitted(),
        0
    );

    let second = mix.take_lane().unwrap();
    mentions(&never_ran(mix.take_lane(), ErrorKind::NoLane), &["2 lanes"]);
    never_ran(mix.call(&1), ErrorKind::NoLane);
    let (sibling, ticket) = (
        second.sibling::<Spin>().unwrap(),
        second.submit(&1).unwrap(),
    );
    assert_eq!(sibling.lane(), second.lane());
    drop((second, sibling));
    never_ran(mix.call(&1), ErrorKind::NoLane);
    assert_eq!(ticket.wait().unwrap(), Mix::of(1));
    assert_eq!(mix.call(&2).unwrap(), Mix::of(2));
}

#[test]
fn shared_requests_go_to_idle_lanes_first() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().lanes(4));
    let pause = runtime.pause(LONG).unwrap();
    (0..4).for_each(|n| mix.send(&n).unwrap());
    assert!(runtime.stats().lanes().iter().all(|l| l.in_flight() == 1));
    drop(pause);
    assert_eq!(settled(&runtime), (4, 0));
}

#[test]
fn long_requests_that_keep_overlapping_do_not_hold_one_lease_for_ever() {
    let _deadline = deadline();
    let leases = Residency::Leased(Duration::from_millis(1));
    let runtime = start(builder().lanes(3).residency(leases));
    let (spin, before) = (runtime.client::<Spin>().unwrap(), runtime.stats().leases());
    on_threads(3, |lane| {
        let own = spin.take_lane().unwrap();
        let backlog = own.stream(std::iter::repeat(3000 + 1100 * lane as u32));
        backlog
            .take_while(|_| runtime.stats().leases() < before + 6)
            .for_each(Result::unwrap);
    });
    runtime.kill(LONG).unwrap();
}
