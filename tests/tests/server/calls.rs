//! A client does what a runtime of one's own does, or refuses by name.

use std::time::Duration;

use futures_lite::future::block_on;
use warpmail::{Buffer, ErrorKind, Health, Pitched, RequestMemory, Residency, Runtime, Wire};
use warpmail_tests::{LONG, eventually};

use crate::program::*;
use crate::{Fixture, builder, call, fails, program};

#[test]
fn every_verb_works_at_every_size_on_a_lane_and_on_the_grid() {
    for wire in [Wire::Auto, Wire::Fenced] {
        let fixture = Fixture::new(builder().wire(wire));
        let (runtime, mut rng) = (fixture.connect(), warpmail_tests::rng());
        let (echo, across) = (
            runtime.client::<Echo>().unwrap(),
            runtime.client::<EchoAcross>().unwrap(),
        );
        for len in [0, 1, 48, 49, 384, 385, 1152, 1153, 8192, 8193, 20_000] {
            let bytes = Vec::from_iter((0..len).map(|_| rng.u8(..)));
            assert_eq!(echo.call(&bytes).unwrap(), bytes);
            assert_eq!(block_on(across.call_async(&bytes)).unwrap(), bytes);
            let tickets = (
                echo.submit(&bytes).unwrap(),
                across.try_submit(&bytes).unwrap(),
            );
            assert_eq!(
                [tickets.1.wait().unwrap(), tickets.0.wait().unwrap()],
                [&bytes[..]; 2]
            );
        }
        fails(
            echo.call(&[0; 20_001]),
            ErrorKind::TooLarge,
            "the limit is 20000",
        );
        runtime.params::<Served>().unwrap().set(&3);
        let scaled = runtime
            .client::<Scale>()
            .unwrap()
            .stream(0..5000)
            .map(Result::unwrap);
        assert!(scaled.eq((0..5000).map(|number| [3 * number, 1])));
        let counted = runtime
            .client::<Count>()
            .unwrap()
            .stream([1; 2000])
            .map(Result::unwrap);
        assert!(counted.eq(FIRST + 1..=FIRST + 2000));
        runtime.shutdown(LONG).unwrap();
        let total = runtime.stats().total();
        assert_eq!(
            (total.completed(), total.failed(), runtime.health()),
            (7044, 0, Health::Stopped)
        );
    }
}

mod other {
    warpmail::program! {
        pub struct Other { params: u32, }
        thread Add(u32) -> u64;
        thread Missing(()) -> ();
    }
}

#[test]
fn layouts_are_checked_against_the_servers_program() {
    let fixture = Fixture::new(builder());
    let runtime = fixture.connect();
    let mismatch = ErrorKind::LayoutMismatch;
    fails(
        runtime.client::<other::Add>(),
        mismatch,
        "`Add.input` is u32 on the host and u64",
    );
    fails(
        runtime.params::<other::Other>(),
        mismatch,
        "`params` is u32",
    );
    fails(
        runtime.client::<other::Missing>(),
        ErrorKind::UnknownOperation,
        "no operation `Missing`",
    );
}

#[test]
fn parameters_are_each_clients_own_on_the_grid_too() {
    let fixture = Fixture::new(builder());
    let clients = [0, 2, 3].map(|factor| (fixture.connect(), factor));
    for (runtime, factor) in &clients[1..] {
        runtime.params::<Served>().unwrap().set(factor);
    }
    for (runtime, factor) in clients.iter().cycle().take(30) {
        assert_eq!(call::<Scale>(runtime, &10), [10 * factor, 1]);
        assert_eq!(call::<Infer>(runtime, &[5.0, 2.0]), [26.0 + *factor as f32]);
    }
}

#[test]
fn a_lanes_events_reach_only_its_client_and_the_grids_reach_all() {
    let fixture = Fixture::new(builder());
    let (one, other) = (fixture.connect(), fixture.connect());
    let [own, others] = [&one, &other].map(|runtime| runtime.events::<Served>().unwrap());
    // More than a ring holds, so that its room must be given back.
    for round in 0..100 {
        (0..100).for_each(|at| call::<Announce>(&one, &(100 * round + at)));
        (0..100).for_each(|at| assert_eq!(own.recv_timeout(LONG).unwrap(), 100 * round + at));
    }
    call::<EchoAcross>(&one, b"seven b");
    assert_eq!(
        [&own, &others].map(|events| events.recv_timeout(LONG).unwrap()),
        [7; 2]
    );
    assert_eq!((others.try_recv(), one.stats().events_dropped()), (None, 0));
}

#[test]
fn mapped_buffers_work_in_requests_and_chains_up_to_the_servers_limit() {
    let fixture = Fixture::new(builder().host_pool_bytes(24 << 20));
    let runtime = fixture.connect();
    let (double, across) = (
        runtime.client::<Double>().unwrap(),
        runtime.client::<DoubleAcross>().unwrap(),
    );
    for len in [0, 1, 1000, 1 << 20] {
        let [mut from, to] = [(); 2].map(|()| runtime.mapped_buffer::<u32>(len).unwrap());
        from.iter_mut().zip(0..).for_each(|(word, at)| *word = at);
        let ((), (from, to)) = double.call_with(&(), (from, to)).unwrap();
        let ((), (_, to)) = across.call_with(&(), (to, from)).unwrap();
        assert!(to.iter().copied().eq((0..len as u32).map(|at| 4 * at)));
    }
    let rows = Pitched::new(runtime.mapped_buffer::<u16>(8).unwrap(), 2, 3, 3).unwrap();
    let ((), rows) = runtime
        .client::<Paint>()
        .unwrap()
        .call_with(&9, rows)
        .unwrap();
    assert_eq!(rows.into_inner()[..], [9, 9, 0, 9, 9, 0, 9, 9]);

    let [from, to] = [(); 2].map(|()| runtime.mapped_buffer::<u32>(4).unwrap());
    assert_eq!(from.device_address(), None);
    let chain = runtime.chain((from, to), |chain, (from, to)| {
        (chain.fill(from, 5))
            .call(&double, &(), (from.slice(1..3), to.slice(2..4)))
            .copy(from.slice(0..1), to.slice(0..1))
    });
    assert_eq!(chain.unwrap().wait().unwrap().1.1[..], [5, 0, 10, 10]);
    fails(
        runtime.mapped_buffer::<u8>(20 << 20),
        ErrorKind::PoolFull,
        "`host_pool_bytes` is 25165824",
    );
}

#[test]
fn what_needs_the_gpus_own_process_is_refused_by_name() {
    let fixture = Fixture::new(builder());
    let (runtime, unsupported) = (fixture.connect(), ErrorKind::Unsupported);
    fails(
        runtime.device_buffer::<u8>(1),
        unsupported,
        "client has no device buffers",
    );
    fails(
        runtime.upload(&[1_u8]),
        unsupported,
        "client has no device buffers",
    );
    fails(
        runtime.write_combined_buffer::<u8>(1),
        unsupported,
        "no write-combined buffers",
    );
    fails(
        runtime.register(vec![1_u8]),
        unsupported,
        "no registered buffers",
    );
    fails(
        runtime.cuda_array::<u8>(1, 1),
        unsupported,
        "client has no CUDA arrays",
    );
    fails(runtime.pause(LONG), unsupported, "no `pause`");
    fails(runtime.push_route(), unsupported, "no pushed requests");
    for memory in [RequestMemory::Device, RequestMemory::WriteCombined] {
        let (builder, words) = (
            builder().request_memory(memory),
            format!("`request_memory` is {memory:?}"),
        );
        fails(
            builder.clone().connect(&fixture.socket),
            unsupported,
            &words,
        );
        fails(
            builder.clone().serve(program(), "unused"),
            unsupported,
            &words,
        );
        fails(
            builder.supervised(true).start(program()),
            unsupported,
            &words,
        );
    }
    fails(
        builder()
            .residency(Residency::Dedicated)
            .serve(program(), "unused"),
        unsupported,
        "`Dedicated`",
    );
    fails(
        builder().standby(true).start(program()),
        ErrorKind::InvalidSetting,
        "`supervised`",
    );
    let hopeful = Runtime::builder().request_memory(RequestMemory::DeviceIfPossible);
    let granted = hopeful
        .connect(&fixture.socket)
        .unwrap()
        .settings()
        .request_memory();
    assert_eq!(granted, RequestMemory::WriteBack);
}

#[test]
fn a_cancelled_request_does_not_run_and_a_running_one_gives_up() {
    let fixture = Fixture::new(builder());
    let runtime = fixture.connect();
    let _busy = runtime
        .client::<Hang>()
        .unwrap()
        .submit(&[KEY, 300_000])
        .unwrap();
    let held = runtime
        .client::<HangAcross>()
        .unwrap()
        .submit(&[KEY, 0])
        .unwrap();
    let add = runtime.client::<Add>().unwrap().submit(&1).unwrap();
    let count = runtime.client::<Count>().unwrap();
    // Some of these are on the grid's lane, and the rest are still in the client's ring.
    let counts = Vec::from_iter((0..20).map(|_| count.submit(&1).unwrap()));
    add.cancel();
    counts.iter().for_each(|ticket| ticket.cancel());
    assert!(!fails(add.wait(), ErrorKind::Cancelled, "before it ran").may_have_run());
    held.cancel();
    fails(held.wait(), ErrorKind::Cancelled, "cancelled");
    for ticket in counts {
        assert!(!fails(ticket.wait(), ErrorKind::Cancelled, "before it ran").may_have_run());
    }
    assert_eq!(
        [call::<Add>(&runtime, &0), call::<Count>(&runtime, &0)],
        [FIRST; 2]
    );
}

#[test]
fn a_clients_kill_says_what_never_ran_and_leaves_the_others_serving() {
    let fixture = Fixture::new(builder());
    let (runtime, other) = (fixture.connect(), fixture.connect());
    let _busy = runtime
        .client::<Hang>()
        .unwrap()
        .submit(&[KEY, 300_000])
        .unwrap();
    let _held = runtime
        .client::<HangAcross>()
        .unwrap()
        .submit(&[KEY, 0])
        .unwrap();
    let (add, count) = (
        runtime.client::<Add>().unwrap(),
        runtime.client::<Count>().unwrap(),
    );
    let tickets =
        Vec::from_iter((0..20).map(|_| (add.submit(&1).unwrap(), count.submit(&1).unwrap())));
    runtime.kill(LONG).unwrap();
    let mut counted = 0;
    for (add, count) in tickets {
        assert!(!fails(add.wait(), ErrorKind::Stopped, "stopped").may_have_run());
        // The grid can get to those that it has before it hears of their cancellation.
        match count.wait() {
            Ok(_) => counted += 1,
            result => assert!(!fails(result, ErrorKind::Stopped, "stopped").may_have_run()),
        }
    }
    assert!(counted < 8);
    assert_eq!(call::<Count>(&other, &0), FIRST + counted);
}

#[test]
fn a_quiet_client_parks_and_its_next_request_wakes_the_server() {
    let fixture = Fixture::new(builder());
    let quick = Runtime::builder().park_after(Some(Duration::from_millis(5)));
    let runtime = quick.connect(&fixture.socket).unwrap();
    for round in 1..=10 {
        eventually("it parks", || runtime.health() == Health::Parked);
        std::thread::sleep(Duration::from_millis(3 * round));
        let total = match round % 2 {
            0 => call::<Add>(&runtime, &1),
            _ => call::<Count>(&runtime, &1),
        };
        assert_eq!(total, FIRST + round.div_ceil(2));
    }
    eventually("it parks", || runtime.health() == Health::Parked);
    fixture.crash(&runtime);
    assert_eq!(call::<Add>(&runtime, &1), FIRST + 1);
    eventually("it parks", || runtime.health() == Health::Parked);
    runtime.kill(LONG).unwrap();
}

#[test]
fn a_shutdown_lets_accepted_requests_finish_and_refuses_the_rest() {
    let fixture = Fixture::new(builder());
    let runtime = fixture.connect();
    let busy = runtime
        .client::<Hang>()
        .unwrap()
        .submit(&[KEY, 200_000])
        .unwrap();
    let add = runtime.client::<Add>().unwrap();
    let (ticket, pid) = (
        add.submit(&1).unwrap(),
        fixture.server.status().unwrap().gpu_pid().unwrap(),
    );
    fixture.server.shutdown(LONG).unwrap();
    assert_eq!(
        (busy.wait().unwrap(), ticket.wait().unwrap()),
        ((), FIRST + 1)
    );
    assert!(!fails(add.call(&1), ErrorKind::Stopped, "stopped").may_have_run());
    assert!(!fixture.socket.exists() && !std::fs::exists(format!("/proc/{pid}")).unwrap());
    fails(
        Runtime::builder().connect(&fixture.socket),
        ErrorKind::Unavailable,
        "no server answers",
    );
    fails(
        fixture.server.status(),
        ErrorKind::Unavailable,
        "has stopped",
    );
}

#[test]
fn a_shutdown_that_runs_out_of_time_ends_the_handler_and_returns_its_buffer() {
    let fixture = Fixture::new(builder());
    let runtime = fixture.connect();
    let words = runtime.mapped_buffer::<u32>(4).unwrap();
    let ticket = runtime
        .client::<Scribble>()
        .unwrap()
        .submit_with(&KEY, words)
        .unwrap();
    fails(
        fixture.server.shutdown(Duration::from_millis(100)),
        ErrorKind::Timeout,
        "unfinished",
    );
    let failed = ticket.wait().unwrap_err();
    assert_eq!(
        (failed.kind(), failed.error().may_have_run()),
        (ErrorKind::Stopped, true)
    );
    assert!(failed.into_buffers().is_some());
}
