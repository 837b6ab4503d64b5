//! Faults, crashes and stuck handlers.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, sleep};
use std::time::Duration;

use rustix::process::Signal;
use warpmail::{ErrorKind, Health, Runtime};
use warpmail_tests::{LONG, deadline, eventually};

use crate::program::*;
use crate::{Fixture, builder, call, fails, program, signal, weights};

const SHORT: Duration = Duration::from_millis(300);
/// An input of `Hang` that outlasts any test.
const FOR_LONG: [u64; 2] = [KEY, 30_000_000];

#[test]
fn a_crash_fails_what_was_in_flight_and_restores_the_rest() {
    for standby in [true, false] {
        let fixture = Fixture::new(builder().standby(standby));
        let runtime = fixture.connect();
        let (add, count) = (
            runtime.client::<Add>().unwrap(),
            runtime.client::<Count>().unwrap(),
        );
        let [mut from, to] = [(); 2].map(|()| runtime.mapped_buffer::<u32>(1).unwrap());
        from[0] = 1;
        let mut buffers = (from, to);
        runtime.params::<Served>().unwrap().set(&3);
        for round in 1..=3 {
            runtime
                .replace_weights(&weights(round as f32), LONG)
                .unwrap();
            standby.then(|| fixture.await_standby());
            let answered = (add.submit(&5).unwrap(), count.submit(&5).unwrap());
            assert_eq!(
                [add.call(&0).unwrap(), count.call(&0).unwrap()],
                [FIRST + 5; 2]
            );
            runtime.client::<Hang>().unwrap().send(&FOR_LONG).unwrap();
            runtime
                .client::<HangAcross>()
                .unwrap()
                .send(&FOR_LONG)
                .unwrap();
            let (queued, standby_pid) = (
                [add.submit(&1).unwrap()],
                fixture.server.status().unwrap().standby_pid(),
            );
            let queued_across = count.submit(&1).unwrap();
            fixture.crash(&runtime);

            for result in queued
                .map(|ticket| ticket.wait())
                .into_iter()
                .chain([queued_across.wait()])
            {
                assert!(fails(result, ErrorKind::Failover, "crashed or was killed").may_have_run());
            }
            assert_eq!(call::<Scale>(&runtime, &10), [30, round]);
            assert_eq!(call::<Infer>(&runtime, &[0.0; 2]), [3.0 + round as f32]);
            assert_eq!([add.call(&0).unwrap(), count.call(&0).unwrap()], [FIRST; 2]);
            assert_eq!(
                [answered.0.wait().unwrap(), answered.1.wait().unwrap()],
                [FIRST + 5; 2]
            );
            let ((), (from, to)) = runtime
                .client::<Double>()
                .unwrap()
                .call_with(&(), buffers)
                .unwrap();
            assert_eq!(to[0], 1 << round);
            buffers = (to, from);
            let status = fixture.server.status().unwrap();
            assert_eq!(
                (status.failovers(), runtime.stats().failovers()),
                (round, round)
            );
            assert!(!standby || status.gpu_pid() == standby_pid);
        }
        eventually("every request is counted", || {
            runtime.stats().total().in_flight() == 0
        });
        assert_eq!(
            (runtime.stats().total().failed(), runtime.health()),
            (12, Health::Serving)
        );
    }
}

#[test]
fn an_illegal_access_ends_only_the_gpu_process() {
    let fixture = Fixture::new(builder().standby(true));
    let (runtime, other) = (fixture.connect(), fixture.connect());
    fixture.await_standby();
    let words = if warpmail_tests::on_gpu() {
        "ILLEGAL_ADDRESS"
    } else {
        "crashed"
    };
    let fault = runtime.client::<Fault>().unwrap();
    assert!(fails(fault.call(&KEY), ErrorKind::Failover, words).may_have_run());
    eventually("the other client has heard", || {
        other.stats().failovers() == 1
    });
    assert_eq!(
        [&runtime, &other].map(|runtime| call::<Add>(runtime, &1)),
        [FIRST + 1; 2]
    );
    assert!(
        fixture
            .server
            .status()
            .unwrap()
            .last_failure()
            .unwrap()
            .contains(words)
    );
    fixture.await_standby();
}

#[test]
fn a_stuck_handler_is_ended_and_only_its_caller_is_blamed() {
    let fixture = Fixture::new(builder().standby(true).kill_after(Some(SHORT)));
    let (runtime, other) = (fixture.connect(), fixture.connect());
    // Together these outlast the limit, and none does alone.
    let brief = runtime
        .client::<Hang>()
        .unwrap()
        .stream([[KEY, 20_000]; 25]);
    assert_eq!(brief.map(Result::unwrap).count(), 25);
    fixture.await_standby();
    let stuck = runtime.client::<Hang>().unwrap().submit(&FOR_LONG).unwrap();
    let behind = runtime.client::<Add>().unwrap().submit(&1).unwrap();
    assert!(
        fails(
            stuck.wait(),
            ErrorKind::Stuck,
            "this request to `Hang` did not return"
        )
        .may_have_run()
    );
    fails(
        behind.wait(),
        ErrorKind::Failover,
        "`kill_after`, which is 300ms",
    );

    fixture.await_standby();
    call::<Count>(&other, &1);
    let stuck = runtime
        .client::<HangAcross>()
        .unwrap()
        .submit(&FOR_LONG)
        .unwrap();
    sleep(SHORT / 3);
    let behind = other.client::<Count>().unwrap().submit(&1).unwrap();
    fails(
        stuck.wait(),
        ErrorKind::Stuck,
        "`HangAcross` did not return",
    );
    fails(behind.wait(), ErrorKind::Failover, "`kill_after`");
    assert_eq!(
        (call::<Count>(&other, &0), other.stats().failovers()),
        (FIRST, 2)
    );
}

#[test]
fn a_buffer_comes_back_only_when_the_old_process_cannot_write_it() {
    let fixture = Fixture::new(builder().standby(true).kill_after(Some(SHORT)));
    let runtime = fixture.connect();
    fixture.await_standby();
    let (pid, words) = (
        fixture.server.status().unwrap().gpu_pid().unwrap(),
        runtime.mapped_buffer::<u32>(64).unwrap(),
    );
    let failed = runtime
        .client::<Scribble>()
        .unwrap()
        .call_with(&KEY, words)
        .unwrap_err();
    assert!(!std::fs::exists(format!("/proc/{pid}")).unwrap());
    assert_eq!(failed.kind(), ErrorKind::Stuck);
    let mut words = failed.into_buffers().unwrap();
    assert!(words[0] > 0);
    words.fill(0);
    sleep(SHORT / 3);
    assert_eq!(std::hint::black_box(&words[..]), [0; 64]);
}

#[test]
fn no_request_runs_twice_or_in_two_processes_under_traffic() {
    let fixture = Fixture::new(builder().standby(true));
    let (runtime, done) = (fixture.connect(), AtomicBool::new(false));
    let add = runtime.client::<Add>().unwrap();
    thread::scope(|scope| {
        let adding = scope.spawn(|| {
            let (mut total, mut restarts, mut outcomes) = (FIRST, 0, 0);
            for outcome in add.stream(std::iter::repeat(1).take_while(|_| !done.load(SeqCst))) {
                match outcome {
                    Ok(first) if first == FIRST + 1 && outcomes > 0 => {
                        (total, restarts) = (first, restarts + 1)
                    }
                    Ok(next) => {
                        // The old process may have answered a few more, after some had been given up.
                        assert!(next > total && next <= total + 32, "{next} after {total}");
                        total = next;
                    }
                    result => _ = fails(result, ErrorKind::Failover, "killed"),
                }
                outcomes += 1;
            }
            (restarts, outcomes)
        });
        for _ in 0..5 {
            fixture.await_standby();
            let before = runtime.stats().total().completed();
            eventually("requests are served", || {
                runtime.stats().total().completed() > before + 100
            });
            fixture.crash(&runtime);
        }
        let before = runtime.stats().total().completed();
        eventually("requests are served", || {
            runtime.stats().total().completed() > before + 100
        });
        done.store(true, SeqCst);
        assert_eq!(
            adding.join().unwrap(),
            (5, runtime.stats().total().submitted())
        );
    });
}

#[test]
fn the_owners_hook_runs_before_any_other_request() {
    let fixture = Fixture::new(builder().standby(true));
    let (owner, other) = (fixture.server.connect().unwrap(), fixture.connect());
    let (entered, inside) = mpsc::channel();
    let (release, released) = mpsc::channel();
    let released = Mutex::new(released);
    owner.on_failover(move |runtime| {
        entered.send(()).unwrap();
        released.lock().unwrap().recv_timeout(LONG).unwrap();
        runtime.client::<Count>()?.call(&50).map(drop)
    });
    other.on_failover(|runtime| runtime.client::<Add>()?.call(&7).map(drop));
    fixture.crash(&other);
    inside.recv_timeout(LONG).unwrap();
    assert_eq!(
        [owner.health(), other.health()],
        [Health::FailingOver, Health::FailingOver]
    );
    assert!(
        !fails(
            owner.client::<Count>().unwrap().try_call(&0),
            ErrorKind::Full,
            "failing over"
        )
        .may_have_run()
    );
    thread::scope(|scope| {
        let waiting = [
            scope.spawn(|| call::<Count>(&owner, &0)),
            scope.spawn(|| call::<Count>(&other, &0)),
            scope.spawn(|| call::<Add>(&other, &0)),
            scope.spawn(|| call::<Count>(&fixture.connect(), &0)),
        ];
        sleep(SHORT / 3);
        release.send(()).unwrap();
        assert_eq!(
            waiting.map(|thread| thread.join().unwrap() - FIRST),
            [50, 50, 7, 50]
        );
    });
}

#[test]
fn a_hook_runs_again_after_a_second_failover_and_its_own_error_fails_the_runtime() {
    let fixture = Fixture::new(builder());
    let (runtime, runs) = (fixture.connect(), Arc::new(AtomicU32::new(0)));
    let counted = runs.clone();
    runtime.on_failover(move |runtime| {
        runtime.client::<Add>()?.call(&7)?;
        match counted.fetch_add(1, SeqCst) {
            0 => runtime.client::<Fault>()?.call(&KEY).map(drop),
            1 => Ok(()),
            _ => runtime.client::<Echo>()?.call(&[0; 30_000]).map(drop),
        }
    });
    fixture.crash(&runtime);
    assert_eq!(
        (call::<Add>(&runtime, &0), runs.load(SeqCst)),
        (FIRST + 7, 2)
    );
    fixture.crash(&runtime);
    let refused = runtime.client::<Add>().unwrap().call(&0);
    fails(
        refused,
        ErrorKind::TooLarge,
        "the hook of `on_failover` failed",
    );
    assert_eq!(runtime.health(), Health::Failed);
}

#[test]
fn a_program_that_keeps_faulting_backs_off_and_health_says_so() {
    let fixture = Fixture::new(builder().max_backoff(Duration::from_secs(2)));
    let runtime = fixture.connect();
    let fault = runtime.client::<Fault>().unwrap();
    let is_backing_off = |health: &Health| matches!(health, Health::BackingOff { .. });
    for failures in 1..=5 {
        eventually("it has recovered", || fault.call(&0).is_ok());
        fails(fault.call(&KEY), ErrorKind::Failover, "ended");
        assert_eq!(
            is_backing_off(fixture.server.status().unwrap().health()),
            failures > 2
        );
    }
    eventually("the client has heard", || is_backing_off(&runtime.health()));
    assert!(!fails(fault.call(&0), ErrorKind::Unavailable, "backing off").may_have_run());
    fails(
        Runtime::builder().connect(&fixture.socket),
        ErrorKind::Unavailable,
        "backing off",
    );
    eventually("it has recovered", || runtime.health() == Health::Serving);
    assert_eq!(call::<Add>(&runtime, &1), FIRST + 1);
}

#[test]
fn a_standby_that_dies_is_replaced_and_a_process_that_hangs_is_given_up() {
    let fixture = Fixture::new(builder().standby(true));
    let (runtime, status) = (fixture.connect(), || fixture.server.status().unwrap());
    fixture.await_standby();
    let (standby, total) = (status().standby_pid(), call::<Add>(&runtime, &1));
    signal(standby.unwrap(), Signal::KILL);
    eventually("there is another", || {
        ![None, standby].contains(&status().standby_pid())
    });
    assert_eq!(
        (call::<Add>(&runtime, &0), status().failovers()),
        (total, 0)
    );
    signal(status().gpu_pid().unwrap(), Signal::STOP);
    eventually("it is given up", || runtime.stats().failovers() == 1);
    assert_eq!(call::<Add>(&runtime, &0), FIRST);
    assert!(status().last_failure().unwrap().contains("did not answer"));
}

#[test]
fn a_supervised_runtime_outlives_a_fault_and_a_stuck_handler() {
    let _deadline = deadline();
    let runtime = builder()
        .lanes(2)
        .supervised(true)
        .kill_after(Some(SHORT))
        .start(program())
        .unwrap();
    let add = runtime.client::<Add>().unwrap().take_lane().unwrap();
    fails(
        runtime.client::<Fault>().unwrap().call(&KEY),
        ErrorKind::Failover,
        "ended",
    );
    assert_eq!(add.call(&1).unwrap(), FIRST + 1);
    fails(
        runtime.client::<Hang>().unwrap().call(&FOR_LONG),
        ErrorKind::Stuck,
        "`Hang`",
    );
    runtime
        .replace(program().with_weights(&weights(4.0)), LONG)
        .unwrap();
    assert_eq!(
        (add.call(&1).unwrap(), call::<Scale>(&runtime, &0)),
        (FIRST + 1, [0, 4])
    );
    runtime.shutdown(LONG).unwrap();
    fails(
        builder().supervised(true).grid_blocks(5).start(program()),
        ErrorKind::InvalidSetting,
        "`grid_blocks` is 5",
    );
}

#[test]
fn a_hook_that_a_failover_has_overtaken_sends_no_more() {
    let fixture = Fixture::new(builder());
    let (runtime, (step, steps), (resume, resumed)) =
        (fixture.connect(), mpsc::channel(), mpsc::channel());
    let resumed = Mutex::new(resumed);
    runtime.on_failover(move |runtime| {
        step.send(()).unwrap();
        resumed.lock().unwrap().recv_timeout(LONG).unwrap();
        runtime.client::<Add>()?.call(&7).map(drop)
    });
    fixture.crash(&runtime);
    steps.recv_timeout(LONG).unwrap();
    fixture.crash(&runtime);
    eventually("the next process serves", || {
        fixture.server.status().unwrap().gpu_pid().is_some()
    });
    sleep(SHORT / 3);
    [(); 2]
        .into_iter()
        .try_for_each(|()| resume.send(()))
        .unwrap();
    assert_eq!(call::<Add>(&runtime, &0), FIRST + 7);
}

#[test]
fn a_hook_that_awaits_a_slot_is_woken() {
    let fixture = Fixture::new(builder().slots(2));
    let runtime = fixture.connect();
    runtime.on_failover(|runtime| {
        let hang = runtime.client::<Hang>()?;
        (0..2).try_for_each(|_| hang.send(&[KEY, 50_000]))?;
        futures_lite::future::block_on(runtime.client::<Add>()?.call_async(&7)).map(drop)
    });
    fixture.crash(&runtime);
    assert_eq!(call::<Add>(&runtime, &0), FIRST + 7);
}

#[test]
fn lost_tickets_that_are_kept_exhaust_the_slots() {
    let fixture = Fixture::new(builder().slots(2));
    let runtime = fixture.connect();
    let hang = runtime.client::<Hang>().unwrap();
    let _kept = [(); 2].map(|()| hang.submit(&FOR_LONG).unwrap());
    fixture.crash(&runtime);
    assert_eq!(
        hang.call(&[0; 2]).unwrap_err().kind(),
        ErrorKind::TicketsExhausted
    );
}

#[test]
fn a_shutdown_in_a_failover_returns_the_buffers() {
    let fixture = Fixture::new(builder());
    let runtime = fixture.connect();
    let words = runtime.mapped_buffer::<u32>(64).unwrap();
    let ticket = runtime
        .client::<Scribble>()
        .unwrap()
        .submit_with(&KEY, words)
        .unwrap();
    thread::scope(|scope| {
        let stopping = scope.spawn(|| runtime.shutdown(LONG));
        sleep(SHORT / 3);
        fixture.crash(&runtime);
        stopping.join().unwrap().unwrap();
    });
    assert!(ticket.wait().unwrap_err().into_buffers().is_some());
}
