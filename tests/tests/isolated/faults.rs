//! Device faults, and handlers that do not return.

use std::thread;

use warpmail::builtin::{Mix, Spin};
use warpmail::{Error, ErrorKind, Health, Runtime, Ticket};
use warpmail_tests::{LONG, builder, eventually};

use crate::mock::with_mock;
use crate::{count, isolated, millis, start, try_start, warnings, wild, wild_program, within};

const ILLEGAL_ADDRESS: u32 = 700;

#[track_caller]
fn is_a_fault(error: Error) -> Error {
    assert_eq!(
        (error.kind(), error.driver_code()),
        (ErrorKind::Faulted, Some(ILLEGAL_ADDRESS)),
        "{error}"
    );
    assert!(error.to_string().contains("only a new process"), "{error}");
    error
}

#[test]
fn a_reported_fault_ends_every_wait_within_a_second() {
    with_mock(&[], |mock| {
        let runtime = start(Runtime::builder());
        let (spin, mix) = (
            runtime.client::<Spin>().unwrap(),
            runtime.client::<Mix>().unwrap(),
        );
        let running = running(&runtime, spin.submit(&5_000_000).unwrap());
        let queued: Vec<_> = (0..)
            .map_while(|number| mix.try_submit(&number).ok())
            .collect();
        thread::scope(|scope| {
            let blocked = scope.spawn(|| mix.call(&1).unwrap_err());
            let task =
                scope.spawn(|| futures_lite::future::block_on(mix.call_async(&1)).unwrap_err());
            let sleeping = scope.spawn(|| running.wait().unwrap_err());
            thread::sleep(millis(20));
            mock.fail(0, i64::MAX, ILLEGAL_ADDRESS);
            within(millis(1000), || {
                assert!(is_a_fault(sleeping.join().unwrap()).may_have_run());
                is_a_fault(blocked.join().unwrap());
                is_a_fault(task.join().unwrap());
            });
        });
        for ticket in queued {
            is_a_fault(ticket.wait().unwrap_err());
        }
        assert_eq!(runtime.health(), Health::Failed);
        assert!(!is_a_fault(mix.call(&1).unwrap_err()).may_have_run());
        is_a_fault(runtime.pause(LONG).unwrap_err());
        is_a_fault(runtime.shutdown(LONG).unwrap_err());
    });
}

#[test]
#[ignore = "needs a GPU"]
fn an_illegal_access_fails_every_waiter_and_the_runtime() {
    isolated(|| {
        let (logged, runtime) = (
            warnings(),
            Runtime::builder().lanes(2).start(wild_program()).unwrap(),
        );
        let double = runtime
            .client::<wild::Double>()
            .unwrap()
            .take_lane()
            .unwrap();
        let mut held = runtime.mapped_buffer::<u32>(1 << 16).unwrap();
        held.fill(7);
        let answered = double.submit(&21).unwrap();
        assert_eq!(double.call(&1).unwrap(), 2);
        thread::scope(|scope| {
            let bystander = scope.spawn(|| (0..).find_map(|number| double.call(&number).err()));
            let peek = runtime.client::<wild::Peek>().unwrap();
            assert!(is_a_fault(peek.call_timeout(&8, LONG).unwrap_err()).may_have_run());
            is_a_fault(bystander.join().unwrap().unwrap());
        });
        assert_eq!(runtime.health(), Health::Failed);
        assert!(logged("the GPU faulted"));
        assert!(!is_a_fault(double.call(&1).unwrap_err()).may_have_run());
        is_a_fault(runtime.shutdown(LONG).unwrap_err());
        drop(runtime);
        assert_eq!(answered.wait().unwrap(), 42);
        is_a_fault(try_start(Runtime::builder()).unwrap_err());
        assert!(held.iter().all(|word| *word == 7));
    });
}

/// Gives `ticket` back once health calls its handler stuck.
fn running(runtime: &Runtime, ticket: Ticket<Spin>) -> Ticket<Spin> {
    eventually("the handler is stuck", || {
        matches!(runtime.health(), Health::Stuck { .. })
    });
    ticket
}

#[test]
fn a_stuck_handler_is_named_and_holds_up_only_its_lane() {
    isolated(|| {
        let warned = warnings();
        let runtime = start(builder().lanes(2).stuck_after(millis(100)));
        let spin = runtime.client::<Spin>().unwrap().take_lane().unwrap();
        let (behind, beside) = (
            spin.sibling::<Mix>().unwrap(),
            runtime.client::<Mix>().unwrap(),
        );
        let mut stuck = running(&runtime, spin.submit(&1_500_000).unwrap());
        let Health::Stuck {
            lane, operation, ..
        } = runtime.health()
        else {
            panic!("{runtime:?}");
        };
        assert_eq!((Some(lane), &*operation), (spin.lane(), "Spin"));
        eventually("it is logged", || warned("a handler has not returned"));
        assert_eq!(
            behind.call_timeout(&1, millis(10)).unwrap_err().kind(),
            ErrorKind::Timeout
        );
        assert_eq!(beside.call_timeout(&1, LONG).unwrap(), Mix::of(1));

        assert_eq!(
            runtime.pause(millis(50)).unwrap_err().kind(),
            ErrorKind::Timeout
        );
        assert_eq!(beside.call_timeout(&2, LONG).unwrap(), Mix::of(2));
        assert!(
            stuck.try_wait().is_none(),
            "the other lane waited for the handler"
        );

        stuck.wait().unwrap();
        assert_eq!(behind.call_timeout(&3, LONG).unwrap(), Mix::of(3));
        eventually("health recovers", || {
            !matches!(runtime.health(), Health::Stuck { .. })
        });
    });
}

#[test]
fn shutdown_reports_a_stuck_handler_within_its_bound() {
    isolated(|| {
        let keep_context = start(builder());
        keep_context.shutdown(LONG).unwrap();
        let threads = count("task");
        let runtime = start(builder().stuck_after(millis(50)));
        let spin = runtime.client::<Spin>().unwrap();
        let stuck = running(&runtime, spin.submit(&1_500_000).unwrap());
        let error = within(millis(1000), || runtime.shutdown(millis(50))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Stuck);
        assert!(error.to_string().contains("`Spin` on lane 0"), "{error}");
        let error = stuck.wait().unwrap_err();
        assert_eq!(
            (error.kind(), error.may_have_run()),
            (ErrorKind::Stuck, true)
        );
        drop((runtime, spin));
        eventually("the launcher cleans up after the handler", || {
            count("task") <= threads
        });
    });
}
