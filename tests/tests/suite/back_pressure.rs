//! What each verb does when every slot is in use.

use std::thread;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use warpmail::ErrorKind;
use warpmail::builtin::Mix;
use warpmail_tests::{LONG, builder, deadline};

use crate::support::{collect_all, mentions, never_ran, settled, start_mix, submit_all};

#[test]
fn a_full_ring_refuses_or_times_out_as_the_verb_says() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().lanes(2).slots(4));
    let pause = runtime.pause(LONG).unwrap();
    let tickets = submit_all(&mix, 8);
    never_ran(mix.try_submit(&9), ErrorKind::Full);
    never_ran(mix.try_call(&9), ErrorKind::Full);
    never_ran(mix.try_send(&9), ErrorKind::Full);
    let brief = Duration::from_millis(2);
    never_ran(mix.submit_timeout(&9, brief), ErrorKind::Timeout);
    never_ran(mix.call_timeout(&9, brief), ErrorKind::Timeout);
    assert!(block_on(poll_once(mix.submit_async(&9))).is_none());
    let total = runtime.stats().total();
    assert_eq!((total.submitted(), total.refused()), (8, 5));
    drop(pause);
    collect_all(tickets);
    assert_eq!(settled(&runtime), (8, 0));
}

#[test]
fn a_full_ring_holds_callers_until_a_slot_is_free() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().slots(2));
    let pause = runtime.pause(LONG).unwrap();
    (0..2).for_each(|n| mix.send(&n).unwrap());
    thread::scope(|scope| {
        let callers = [
            scope.spawn(|| mix.call(&0)),
            scope.spawn(|| mix.submit(&1)?.wait()),
            scope.spawn(|| block_on(mix.call_async(&2))),
            scope.spawn(|| mix.stream([3]).next().unwrap()),
        ];
        // Longer than a wait on uncollected replies may last: these requests have no replies yet.
        thread::sleep(Duration::from_millis(1200));
        assert!(!callers.iter().any(|caller| caller.is_finished()));
        assert_eq!(runtime.stats().total().submitted(), 2);
        drop(pause);
        for (n, caller) in (0..).zip(callers) {
            assert_eq!(caller.join().unwrap().unwrap(), Mix::of(n));
        }
    });
}

#[test]
fn holding_every_ticket_is_an_error_and_not_a_deadlock() {
    let _deadline = deadline();
    let (_runtime, mix) = start_mix(builder().lanes(2).slots(2));
    let tickets = submit_all(&mix, 4);
    let error = never_ran(block_on(mix.call_async(&9)), ErrorKind::TicketsExhausted);
    mentions(&error, &["2 slots", "tickets"]);
    never_ran(mix.call(&9), ErrorKind::TicketsExhausted);
    collect_all(tickets);
    assert_eq!(mix.call(&9).unwrap(), Mix::of(9));
}

#[test]
fn a_producer_waits_for_a_consumer_on_another_thread() {
    let _deadline = deadline();
    let (_runtime, mix) = start_mix(builder().slots(4));
    let (sender, tickets) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || (0..500).for_each(|n| sender.send(mix.submit(&n).unwrap()).unwrap()));
        let replies = tickets.into_iter().map(|ticket| ticket.wait().unwrap());
        assert!(replies.eq((0..500).map(Mix::of)));
    });
}
