//! A buffer in flight outlives whatever happens on the host.
//!
//! Each device pool here has room for one buffer, so an allocation shows whether it was released.

use std::time::Duration;

use warpmail::{Buffer, BufferTicket, DeviceBuffer, ErrorKind, Events, MappedBuffer, Runtime};
use warpmail_tests::{LONG, Rerun, builder, deadline, eventually, in_child, on_gpu};

use crate::program::{Data, Hold, Leash, Raise};
use crate::{download, mapped, start};

const LEN: usize = 1024;
const BRIEF: Duration = Duration::from_millis(10);

type Held = BufferTicket<DeviceBuffer<u32>>;

/// A handler that has begun, and will write its buffer when the flag is set.
struct Scene {
    runtime: Runtime,
    flag: MappedBuffer<u32>,
    events: Events<u32>,
}

impl Scene {
    fn open(chained: bool) -> (Self, Held) {
        let runtime = start(builder().device_pool_bytes(LEN * 4));
        let (flag, buffer) = (mapped(&runtime, &[0]), runtime.device_buffer(LEN).unwrap());
        let (hold, events) = (
            runtime.client::<Hold>().unwrap(),
            runtime.events::<Data>().unwrap(),
        );
        let looks = if on_gpu() { 10_000_000 } else { 1 << 36 };
        let leash = Leash {
            flag: flag.device_address().unwrap(),
            looks,
        };
        let ticket = match chained {
            true => runtime.chain(buffer, |chain, buffer| {
                chain.fill(buffer, 1).call(&hold, &leash, buffer)
            }),
            false => hold.submit_with(&leash, buffer),
        };
        assert_eq!(events.recv_timeout(LONG).unwrap(), 1);
        (
            Self {
                runtime,
                flag,
                events,
            },
            ticket.unwrap(),
        )
    }

    fn released(&self) -> bool {
        self.runtime.device_buffer::<u32>(LEN).is_ok()
    }

    fn let_go(&mut self) {
        // SAFETY: it is the buffer's element, which the handler only reads.
        unsafe { self.flag.as_mut_ptr().write_volatile(1) };
    }
}

/// Runs `check` on a plain request and on a chain, in a process where no other test's frees can
/// wait for the handler.
fn both_ways(check: impl Fn(Scene, Held)) {
    if !in_child() {
        return Rerun::this_test().passes();
    }
    let _deadline = deadline();
    for (scene, ticket) in [false, true].into_iter().map(Scene::open) {
        check(scene, ticket);
    }
}

#[test]
fn a_timeout_leaves_the_buffer_in_the_ticket() {
    both_ways(|mut scene, mut ticket| {
        let failed = ticket.wait_timeout(BRIEF).unwrap_err();
        assert_eq!(
            (failed.kind(), failed.error().may_have_run()),
            (ErrorKind::Timeout, true)
        );
        assert!(
            failed.into_buffers().is_none() && ticket.try_wait().is_none() && !scene.released()
        );
        scene.let_go();
        let ((), buffer) = ticket.wait_timeout(LONG).unwrap();
        assert_eq!(download(&scene.runtime, buffer, LEN).0, [0xdead_beef; LEN]);
        assert_eq!(ticket.wait().unwrap_err().kind(), ErrorKind::Spent);
    });
}

#[test]
fn a_dropped_ticket_frees_its_buffer_only_after_the_handler() {
    both_ways(|mut scene, ticket| {
        drop(ticket);
        std::thread::sleep(BRIEF);
        assert!(!scene.released());
        scene.let_go();
        eventually("the buffer is back in its pool", || scene.released());
        assert_eq!(scene.events.try_recv(), Some(2));
    });
}

#[test]
fn a_forgotten_ticket_leaks_its_buffer() {
    both_ways(|mut scene, ticket| {
        std::mem::forget(ticket);
        scene.let_go();
        assert_eq!(scene.events.recv_timeout(LONG).unwrap(), 2);
        scene.runtime.shutdown(LONG).unwrap();
        assert!(!scene.released());
    });
}

#[test]
fn a_kill_keeps_the_buffer_of_a_stuck_handler() {
    both_ways(|mut scene, ticket| {
        assert_eq!(
            scene.runtime.kill(BRIEF).unwrap_err().kind(),
            ErrorKind::Stuck
        );
        let failed = ticket.wait().unwrap_err();
        assert_eq!(
            (failed.kind(), failed.error().may_have_run()),
            (ErrorKind::Stuck, true)
        );
        assert!(failed.into_buffers().is_none() && !scene.released());
        scene.let_go();
        // The handler writes the buffer now, so its memory must outlive the runtime too.
        let Scene { runtime, flag, .. } = scene;
        std::mem::forget(flag);
        drop(runtime);
        std::thread::sleep(10 * BRIEF);
    });
}

#[test]
fn a_buffer_in_flight_outlives_its_runtime() {
    if !in_child() {
        return Rerun::this_test().passes();
    }
    let (_deadline, runtime) = (deadline(), crate::runtime());
    let raise = runtime.client::<Raise>().unwrap();
    let pause = runtime.pause(LONG).unwrap();
    let direct = raise.submit_with(&1, mapped(&runtime, &[1; LEN])).unwrap();
    let chained = runtime.chain(mapped(&runtime, &[0; LEN]), |chain, all| {
        chain.call(&raise, &1, all).call(&raise, &1, all)
    });
    drop((pause, raise, runtime));
    for ticket in [direct, chained.unwrap()] {
        assert_eq!(ticket.wait().unwrap().1[..], [2; LEN]);
    }
}

#[test]
fn a_kill_returns_the_buffers_of_requests_that_never_ran() {
    let (_deadline, runtime) = (deadline(), start(builder().slots(2)));
    let (raise, _pause) = (
        runtime.client::<Raise>().unwrap(),
        runtime.pause(LONG).unwrap(),
    );
    let mut tickets = vec![raise.submit_with(&1, mapped(&runtime, &[5])).unwrap()];
    // One of these gets into the ring, and the others wait for a slot.
    for _ in 0..3 {
        tickets.push(
            runtime
                .chain(mapped(&runtime, &[5]), |chain, all| {
                    chain.call(&raise, &1, all).fill(all, 0)
                })
                .unwrap(),
        );
    }
    eventually("the ring is full", || {
        runtime.stats().total().submitted() == 2
    });
    runtime.kill(LONG).unwrap();
    for ticket in tickets {
        assert_eq!(
            crate::refused(ticket.wait(), ErrorKind::Stopped, "stopped")[..],
            [5]
        );
    }
    crate::refused(
        runtime.fill(mapped(&runtime, &[5]), 0),
        ErrorKind::Stopped,
        "stopped",
    );
}
