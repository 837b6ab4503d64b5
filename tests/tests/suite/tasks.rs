//! The async verbs, on more than one executor.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use warpmail::ErrorKind;
use warpmail::builtin::Mix;
use warpmail_tests::{LONG, builder, deadline, eventually};

use crate::support::{collect_all, never_ran, settled, start_mix, submit_all};

#[derive(Default)]
struct Wakes(AtomicU32);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Polls `future` with a new waker, expects it to be pending, and returns that waker's count.
fn suspend<F: Future + Unpin>(future: &mut F) -> impl Fn() -> u32 + use<F> {
    let wakes = Arc::<Wakes>::default();
    let waker = Waker::from(wakes.clone());
    assert!(
        pin!(future)
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    move || wakes.0.load(SeqCst)
}

#[test]
fn many_tasks_share_one_thread_and_few_slots() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().slots(8));
    let executor = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let tasks = Vec::from_iter((0..1000).map(|n| {
        let mix = mix.clone();
        executor.spawn(async move { mix.call_async(&n).await })
    }));
    for (n, task) in (0..).zip(tasks) {
        assert_eq!(executor.block_on(task).unwrap().unwrap(), Mix::of(n));
    }
    assert_eq!(settled(&runtime), (1000, 0));
}

#[test]
fn only_the_latest_waker_is_woken_and_only_by_the_reply() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder());
    let pause = runtime.pause(LONG).unwrap();
    let mut ticket = mix.submit(&1).unwrap();
    let (first, second) = (suspend(&mut ticket), suspend(&mut ticket));
    std::thread::sleep(Duration::from_millis(20));
    assert_eq!((first(), second()), (0, 0));
    drop(pause);
    eventually("it is woken", || second() > 0);
    assert_eq!((first(), second()), (0, 1));
    assert_eq!(block_on(ticket).unwrap(), Mix::of(1));
}

#[test]
fn a_future_can_be_dropped_at_each_point() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().slots(1));
    let pause = runtime.pause(LONG).unwrap();
    drop(mix.call_async(&1));
    assert_eq!(runtime.stats().total().submitted(), 0);
    // The first is sent and then cancelled; the second waits for the slot.
    assert!(block_on(poll_once(mix.call_async(&2))).is_none());
    assert!(block_on(poll_once(mix.call_async(&3))).is_none());
    drop(pause);
    assert_eq!(settled(&runtime), (0, 1));

    let pause = runtime.pause(LONG).unwrap();
    let mut answered = mix.call_async(&4);
    let wakes = suspend(&mut answered);
    drop(pause);
    eventually("it is woken", || wakes() > 0);
    drop(answered);
    assert_eq!(mix.call(&5).unwrap(), Mix::of(5));
    assert_eq!(settled(&runtime), (2, 1));
}

#[test]
fn a_task_that_is_woken_for_a_slot_and_dropped_passes_it_on() {
    let _deadline = deadline();
    let (_runtime, mix) = start_mix(builder().slots(1));
    let holder = submit_all(&mix, 1);
    let (mut first, mut second) = (mix.submit_async(&1), mix.submit_async(&2));
    let (first_wakes, second_wakes) = (suspend(&mut first), suspend(&mut second));
    collect_all(holder);
    eventually("the first is woken", || first_wakes() > 0);
    drop(first);
    eventually("the second is woken", || second_wakes() > 0);
    assert_eq!(block_on(second).unwrap().wait().unwrap(), Mix::of(2));
}

#[test]
fn a_stop_wakes_tasks_that_wait_for_a_reply_or_a_slot() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().slots(1));
    let _pause = runtime.pause(LONG).unwrap();
    let mut calls = [mix.call_async(&1), mix.call_async(&2)];
    let wakes = calls.each_mut().map(suspend);
    runtime.kill(LONG).unwrap();
    eventually("both are woken", || wakes.iter().all(|wakes| wakes() > 0));
    for call in calls {
        match pin!(call).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => _ = never_ran(outcome, ErrorKind::Stopped),
            Poll::Pending => panic!("a call outlived the runtime"),
        }
    }
}

#[test]
fn a_waker_that_panics_costs_no_other_task_its_wake() {
    struct Faulty(AtomicU32);
    impl Wake for Faulty {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
            panic!("as this test intends");
        }
    }
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder());
    let faulty = Arc::new(Faulty(AtomicU32::new(0)));
    for round in 1..=2 {
        let pause = runtime.pause(LONG).unwrap();
        let (ticket, waker) = (pin!(mix.submit(&1).unwrap()), Waker::from(faulty.clone()));
        assert!(ticket.poll(&mut Context::from_waker(&waker)).is_pending());
        drop(pause);
        eventually("the task is woken", || faulty.0.load(SeqCst) == round);
    }
}
