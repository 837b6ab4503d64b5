//! Who gets a slot, who frees it, and who is woken for it.

use std::sync::Arc;
use std::task::{Wake, Waker};

use loom::thread;

use super::rig::{ECHO, Rig, RigShape, join, model, until};
use crate::lane::RequestId;
use crate::sync::Notify;

#[test]
fn claim_against_claim() {
    model(3, || {
        let rig = Rig::new(RigShape {
            slots: 2,
            ..RigShape::TAGGED
        });
        let other = rig.spawn(|rig| rig.send(ECHO, &[]).unwrap());
        let (mine, other) = (rig.send(ECHO, &[]).unwrap(), other.join().unwrap());
        assert!(mine.slot != other.slot && mine.seq + other.seq == 1);
        assert_eq!((rig.lane.submitted(), rig.send(ECHO, &[])), (2, None));
    });
}

#[test]
fn taking_a_lane_against_a_shared_request() {
    model(3, || {
        let rig = Rig::new(RigShape::TAGGED);
        let shared = rig.spawn(|rig| {
            // SAFETY: an empty request fits any ring.
            (rig.lane.shared_guard())
                .and_then(|mut guard| unsafe { guard.push(ECHO, &[], &[], false) })
        });
        assert!(rig.lane.take());
        let before = rig.lane.submitted();
        assert_eq!(u64::from(shared.join().unwrap().is_some()), before);
    });
}

#[test]
fn abandon_against_complete() {
    model(2, || {
        let rig = Rig::new(RigShape::TAGGED);
        let old = rig.send(ECHO, &[]).unwrap();
        let device = rig.spawn(move |rig| rig.answer(old));
        let monitor = rig.spawn(|rig| rig.lane.sweep());
        rig.lane.abandon(old, None);
        let early = rig.send(ECHO, &[]);
        join([device, monitor]);
        // The slot was freed once, and the late reply is not the next request's.
        let new = early.or_else(|| rig.send(ECHO, &[])).unwrap();
        assert_eq!((rig.collect(new), rig.lane.finished()), (None, (1, 0)));
        assert_eq!(rig.lane.free_slots(), 0);
    });
}

#[test]
fn a_retained_against_complete() {
    /// Like a buffer, it must not be dropped before the device has finished.
    struct Retained(Arc<Rig>, RequestId);

    impl Drop for Retained {
        fn drop(&mut self) {
            assert!(std::thread::panicking() || self.0.lane.succeeded(self.1).is_some());
        }
    }

    model(2, || {
        let rig = Rig::new(RigShape::TAGGED);
        let id = rig.send(ECHO, &[]).unwrap();
        let device = rig.spawn(move |rig| rig.answer(id));
        let monitor = rig.spawn(|rig| rig.lane.sweep());
        rig.lane
            .abandon(id, Some(Box::new(Retained(rig.clone(), id))));
        rig.lane.sweep();
        join([device, monitor]);
        assert_eq!((rig.lane.free_slots(), rig.lane.finished()), (1, (1, 0)));
        assert_eq!(Arc::strong_count(&rig), 1);
    });
}

#[derive(Default)]
struct Sleeper(Notify);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

/// Sleeps, as a caller does, until the monitor says that the reply has come.
fn sleep_for(rig: &Rig, id: RequestId) {
    let sleeper = Arc::<Sleeper>::default();
    rig.lane
        .watch(id, false, Some(&Waker::from(sleeper.clone())));
    rig.monitor.notify();
    sleeper.0.wait(None);
}

#[test]
fn sleep_against_wake() {
    model(2, || {
        let rig = Rig::new(RigShape::TAGGED);
        let id = rig.send(ECHO, &[]).unwrap();
        let device = rig.spawn(move |rig| rig.answer(id));
        let monitor = rig.spawn(|rig| {
            loop {
                match rig.lane.wake_ready(0) {
                    (0, 0) => _ = rig.monitor.wait(None),
                    (0, _) => thread::yield_now(),
                    _ => return,
                }
            }
        });
        sleep_for(&rig, id);
        assert!(rig.lane.head_arrived(id));
        join([device, monitor]);
    });
}

#[test]
fn a_late_wake_against_the_slot_s_next_request() {
    model(3, || {
        let rig = Rig::new(RigShape::TAGGED);
        let (old, waker) = (rig.send(ECHO, &[]).unwrap(), Waker::noop());
        rig.lane.watch(old, false, Some(waker));
        rig.answer(old);
        let monitor = rig.spawn(|rig| rig.lane.wake_ready(0));
        until(|| rig.collect(old));
        let new = rig.send(ECHO, &[]).unwrap();
        rig.lane.watch(new, false, Some(waker));
        monitor.join().unwrap();
        // The new request is still watched, which is all that cancels it at a deadline.
        assert_eq!(rig.lane.wake_ready(0), (0, 1));
    });
}
