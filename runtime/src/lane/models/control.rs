//! Stopping, closing, cancelling and parking (E6 to E8).

use warpmail_device::abi::status;
use warpmail_device::wire::tail_tag;

use super::rig::{ECHO, HOLD, Rig, RigShape, model, until};
use crate::sync::Ordering::Relaxed;

#[test]
fn stop_against_lease_arrival() {
    model(2, || {
        let rig = Rig::new(RigShape::TAGGED);
        let id = rig.send(ECHO, &[7]).unwrap();
        let device = rig.spawn(Rig::serve);
        rig.lane.close();
        rig.lane.stop();
        // As a waiter does: the end first, and then one last look for the reply.
        let end = until(|| rig.lane.end());
        let (reply, runs) = (rig.collect(id), device.join().unwrap());
        match reply {
            Some((status::OK, bytes)) => assert_eq!((runs, bytes), (1, vec![7])),
            Some((status, _)) => assert_eq!((runs, status), (0, status::STOPPED)),
            None => assert_eq!((runs, end.may_have_run(id)), (0, false)),
        }
    });
}

#[test]
fn cancel_against_a_running_handler() {
    model(2, || {
        let rig = Rig::new(RigShape::TAGGED);
        let id = rig.send(HOLD, &[]).unwrap();
        let device = rig.spawn(Rig::serve);
        rig.lane.cancel(id);
        rig.retire();
        // A handler that missed the cancellation would never return.
        device.join().unwrap();
        let status = rig.collect(id).map(|(status, _)| status);
        assert!(matches!(
            status,
            None | Some(status::CANCELLED | status::INTERRUPTED)
        ));
    });
}

#[test]
fn a_late_cancellation_against_that_of_the_slot_s_next_request() {
    model(2, || {
        let rig = Rig::new(RigShape::TAGGED);
        let old = rig.send(ECHO, &[]).unwrap();
        let monitor = rig.spawn(move |rig| rig.lane.cancel(old));
        rig.answer(old);
        rig.collect(old).unwrap();
        let new = rig.send(ECHO, &[]).unwrap();
        rig.lane.cancel(new);
        monitor.join().unwrap();
        let mark = rig.lane.page().cancelled[new.slot as usize].load(Relaxed);
        assert_eq!((new.slot, mark), (old.slot, tail_tag(new.seq as u32)));
    });
}

#[test]
fn claim_against_close() {
    model(3, || {
        let rig = Rig::new(RigShape::TAGGED);
        let caller = rig.spawn(|rig| rig.send(ECHO, &[]));
        rig.lane.close();
        let drained = rig.lane.drained();
        // Nothing answers here, so a shutdown must wait exactly if the request was accepted.
        assert_eq!(drained, caller.join().unwrap().is_none());
        assert!(rig.lane.closed() && rig.lane.guard().is_none());
    });
}

#[test]
fn park_against_submit() {
    model(3, || {
        let rig = Rig::new(RigShape::TAGGED);
        let caller = rig.spawn(|rig| rig.send(ECHO, &[]).unwrap());
        // As the launcher does. Nothing answers, so resting for ever would strand the request.
        let mut parked = rig.lane.park();
        while parked {
            rig.launcher.wait(None);
            parked = rig.lane.parked();
        }
        let id = caller.join().unwrap();
        assert_eq!(
            (rig.lane.parked(), rig.lane.oldest_unanswered()),
            (false, Some(id))
        );
    });
}
