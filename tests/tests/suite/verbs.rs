//! Each way to send a request.

use std::time::Duration;

use futures_lite::future::block_on;
use warpmail::builtin::{Accumulate, Echo, Mix, Ping, Spin};
use warpmail::{
    Call, Client, Error, ErrorKind, Events, Params, Pause, Replies, Runtime, Submit, Ticket,
    WaitPolicy,
};
use warpmail_tests::{LONG, builder, deadline};

use crate::support::{mentions, never_ran, on_threads, settled, start, start_mix};

#[test]
fn handles_cross_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    fn cloned<T: Clone + Send + Sync + 'static>() {}
    fn task<T: Future + Send + Sync + Unpin>() {}
    shared::<(Runtime, Pause, Replies<Mix, std::ops::Range<u64>>)>();
    cloned::<(Client<Echo>, Error, Events<u32>, Params<u32>)>();
    task::<Ticket<Echo>>();
    task::<Call<'_, Echo>>();
    task::<Submit<'_, Echo>>();
}

#[test]
fn every_verb_gets_its_own_reply() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder());
    let mut reused = 0;
    let replies = [
        mix.call(&0),
        mix.try_call(&1),
        mix.call_timeout(&2, LONG),
        mix.call_timeout(&3, Duration::MAX),
        mix.call_into(&4, &mut reused).map(|()| reused),
        block_on(mix.call_async(&5)),
        mix.submit(&6).and_then(Ticket::wait),
        mix.try_submit(&7).and_then(Ticket::wait),
        mix.submit_timeout(&8, LONG).and_then(Ticket::wait),
        block_on(async { mix.submit_async(&9).await?.await }),
    ];
    for (n, reply) in (0..).zip(replies) {
        assert_eq!(reply.unwrap(), Mix::of(n));
    }
    assert_eq!(settled(&runtime), (10, 0));
}

#[test]
fn a_reused_output_takes_each_reply_s_length() {
    let _deadline = deadline();
    let runtime = start(builder());
    let (echo, mut output) = (runtime.client::<Echo>().unwrap(), Vec::new());
    for message in [&[7; 10_000][..], b"short", b"", &[9; 100]] {
        echo.call_into(message, &mut output).unwrap();
        assert_eq!(output, message);
    }
}

#[test]
fn sent_requests_run_though_nobody_waits() {
    let _deadline = deadline();
    let runtime = start(builder().slots(4));
    let accumulate = runtime.client::<Accumulate>().unwrap();
    accumulate.try_send(&1000).unwrap();
    (1..=100).for_each(|n| accumulate.send(&n).unwrap());
    assert_eq!(accumulate.call(&0).unwrap(), 6050);
    assert_eq!(settled(&runtime), (102, 0));
}

#[test]
fn a_batch_replaces_the_outcomes_in_order() {
    let _deadline = deadline();
    let (_runtime, mix) = start_mix(builder().lanes(2).slots(16));
    let mut outcomes = Vec::new();
    for len in [1000, 16, 1, 0] {
        mix.call_batch(&Vec::from_iter(0..len), &mut outcomes);
        let replies = outcomes.iter().map(|outcome| *outcome.as_ref().unwrap());
        assert!(replies.eq((0..len).map(Mix::of)));
    }
}

#[test]
fn a_stream_goes_on_after_an_input_that_it_refuses() {
    let _deadline = deadline();
    let runtime = start(builder().max_message_bytes(4));
    let echo = runtime.client::<Echo>().unwrap();
    let mut stream = echo.stream([&b"one"[..], b"three", b"two"]);
    assert_eq!(stream.size_hint(), (3, Some(3)));
    assert_eq!(stream.next().unwrap().unwrap(), b"one");
    never_ran(stream.next().unwrap(), ErrorKind::TooLarge);
    assert_eq!(stream.next().unwrap().unwrap(), b"two");
    assert!(stream.next().is_none());
}

#[test]
fn a_stream_keeps_the_ring_full_and_gives_it_back_when_dropped() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().slots(64));
    let mut stream = mix.stream(0..);
    assert_eq!(stream.next().unwrap().unwrap(), Mix::of(0));
    assert_eq!(runtime.stats().total().submitted(), 64);
    drop(stream);
    assert_eq!(settled(&runtime), (64, 0));
}

#[test]
fn streams_and_calls_interleave_on_one_thread() {
    let _deadline = deadline();
    let (_runtime, mix) = start_mix(builder().slots(8));
    let twice = mix.stream(mix.stream(0..200).map(Result::unwrap)).flatten();
    assert!(twice.eq((0..200).map(Mix::of).map(Mix::of)));
    for (n, (a, b)) in (0..).zip(mix.stream(0..200).zip(mix.stream(500..))) {
        assert_eq!((a.unwrap(), b.unwrap()), (Mix::of(n), Mix::of(500 + n)));
        assert_eq!(mix.call(&n).unwrap(), Mix::of(n));
    }
}

#[test]
fn an_oversize_message_is_refused_with_its_size_and_the_limit() {
    let _deadline = deadline();
    let runtime = start(builder().max_message_bytes(40));
    let (echo, long) = (runtime.client::<Echo>().unwrap(), [0; 41]);
    let results = [
        echo.call(&long).map(drop),
        echo.try_send(&long),
        block_on(echo.call_async(&long)).map(drop),
    ];
    for result in results {
        let error = never_ran(result, ErrorKind::TooLarge);
        mentions(&error, &["Echo", "41", "40", "max_message_bytes"]);
    }
    let error = never_ran(runtime.client::<Ping>(), ErrorKind::TooLarge);
    mentions(&error, &["Ping", "48", "40"]);
    assert_eq!(runtime.stats().total().refused(), 3);
    assert_eq!(echo.call(&long[..40]).unwrap(), [0; 40]);
}

#[test]
fn more_callers_than_cores_are_served_under_each_wait_policy() {
    let _deadline = deadline();
    let policies = [
        WaitPolicy::Spin,
        WaitPolicy::SpinThenSleep(Duration::from_micros(100)),
        WaitPolicy::SpinThenSleep(Duration::ZERO),
    ];
    for policy in policies {
        let (runtime, mix) = start_mix(builder().lanes(2).slots(8).wait_policy(policy));
        let spin = runtime.client::<Spin>().unwrap();
        on_threads(48, |thread| {
            spin.call(&300).unwrap();
            for n in thread * 100..thread * 100 + 19 {
                assert_eq!(mix.call(&n).unwrap(), Mix::of(n));
            }
        });
        assert_eq!(settled(&runtime), (48 * 20, 0));
    }
}
