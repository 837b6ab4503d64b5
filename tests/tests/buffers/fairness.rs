//! Dropped tickets give their slots and buffers back, and long chains take turns.

use warpmail::{BufferTicket, DeviceBuffer, ErrorKind, MappedBuffer, Runtime};
use warpmail_tests::{LONG, builder, deadline, eventually};

use crate::program::{Peek, Version};
use crate::{mapped, runtime, start};

#[test]
fn the_slot_of_a_dropped_ticket_with_buffers_is_free_as_soon_as_its_reply_has_come() {
    let (_deadline, runtime) = (deadline(), start(builder().slots(8)));
    let (peek, version) = (
        runtime.client::<Peek>().unwrap(),
        runtime.client::<Version>().unwrap(),
    );
    for _ in 0..200 {
        for _ in 0..7 {
            drop(peek.try_submit_with(&0, mapped(&runtime, &[1])).unwrap());
        }
        // Its reply comes after theirs.
        version.try_call(&()).unwrap();
    }
}

#[test]
fn a_ticket_that_is_dropped_during_a_pause_returns_its_buffer() {
    const BYTES: usize = 2 << 20;
    let (_deadline, runtime) = (deadline(), start(builder().host_pool_bytes(BYTES)));
    let (peek, all) = (runtime.client::<Peek>().unwrap(), || {
        runtime.mapped_buffer::<u32>(BYTES / 4)
    });
    let ticket = peek.submit_with(&0, all().unwrap()).unwrap();
    runtime.client::<Version>().unwrap().call(&()).unwrap();
    let _pause = runtime.pause(LONG).unwrap();
    // The monitor's last look comes just after the pause.
    std::thread::sleep(std::time::Duration::from_millis(50));
    assert_eq!(all().unwrap_err().kind(), ErrorKind::PoolFull);
    drop(ticket);
    assert!(all().is_ok());
}

const STEPS: usize = 4000;
type Pair = (DeviceBuffer<u32>, MappedBuffer<u32>);

/// Thousands of large copies, each followed by a mark in the mapped buffer.
fn long_chain(runtime: &Runtime) -> BufferTicket<Pair> {
    const HALF: usize = 4 << 20;
    let buffers = (
        runtime.device_buffer(2 * HALF).unwrap(),
        runtime.mapped_buffer(STEPS).unwrap(),
    );
    let ticket = runtime.chain(buffers, |chain, (large, marks)| {
        (0..STEPS).fold(chain, |chain, step| {
            let chain = chain.copy(large.slice(0..HALF), large.slice(HALF..2 * HALF));
            chain.fill(marks.slice(step..step + 1), 1)
        })
    });
    ticket.unwrap()
}

/// Expects that the chain ended early with `kind`, and gave its buffers back.
#[track_caller]
fn cut_short(ticket: BufferTicket<Pair>, kind: ErrorKind) {
    let failed = ticket.wait().unwrap_err();
    assert_eq!((failed.kind(), failed.error().may_have_run()), (kind, true));
    let (_, marks) = failed.into_buffers().expect("the buffers come back");
    let done = marks.iter().take_while(|mark| **mark == 1).count();
    assert!(done < STEPS && marks[done..].iter().all(|mark| *mark == 0));
}

/// Returns once every chain before it has had a few turns.
fn short_chain(runtime: &Runtime) {
    for value in 1..4 {
        let ((), filled) = runtime
            .fill(mapped(runtime, &[0]), value)
            .unwrap()
            .wait()
            .unwrap();
        assert_eq!(filled[0], value);
    }
}

#[test]
fn long_chains_let_a_short_one_pass_and_stop_when_they_are_cancelled() {
    let (_deadline, runtime) = (deadline(), runtime());
    // More than there are streams.
    let long = [(); 6].map(|()| long_chain(&runtime));
    short_chain(&runtime);
    long.iter().for_each(BufferTicket::cancel);
    long.into_iter()
        .for_each(|ticket| cut_short(ticket, ErrorKind::Cancelled));
}

#[test]
fn a_chain_of_many_steps_gets_past_a_stream_of_lone_copies() {
    const LEN: usize = 1 << 20;
    let (_deadline, runtime) = (deadline(), runtime());
    let pair = || {
        (
            runtime.mapped_buffer::<u32>(LEN).unwrap(),
            runtime.device_buffer(LEN).unwrap(),
        )
    };
    let copy = |(from, to)| runtime.copy(from, to).unwrap();
    let mut copies = std::collections::VecDeque::from([(); 16].map(|()| copy(pair())));
    let chain = runtime.chain(pair(), |chain, (from, to)| {
        (0..50).fold(chain, |chain, _| chain.copy(from, to))
    });
    let (mut chain, mut passed) = (chain.unwrap(), 0);
    while chain.try_wait().map(Result::unwrap).is_none() {
        let ((), buffers) = copies.pop_front().unwrap().wait().unwrap();
        copies.push_back(copy(buffers));
        passed += 1;
        assert!(passed < 1000);
    }
}

#[test]
fn a_kill_stops_a_long_chain_and_gives_its_buffers_back() {
    let (_deadline, runtime) = (deadline(), runtime());
    let long = long_chain(&runtime);
    short_chain(&runtime);
    runtime.kill(LONG).unwrap();
    cut_short(long, ErrorKind::Stopped);
}

#[test]
fn a_chain_s_call_gets_its_turn_on_a_ring_that_tasks_keep_full() {
    let (_deadline, runtime) = (deadline(), start(builder().slots(2)));
    let version = runtime.client::<Version>().unwrap();
    let executor = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .build()
        .unwrap();
    for version in std::iter::repeat_n(version.clone(), 50) {
        executor.spawn(async move { while version.call_async(&()).await.is_ok() {} });
    }
    eventually("the tasks are calling", || {
        runtime.stats().total().completed() > 100
    });
    let ticket = runtime.chain((), |chain, ()| chain.call(&version, &(), ()));
    assert_eq!(ticket.unwrap().wait().unwrap().0, [0, 0]);
}
