//! Messages cross whole, whichever of their cells are seen first (E1 to E3).

use warpmail_device::abi::status;
use warpmail_device::wire::{HEAD_BYTES, HEAD_PERIOD, RequestHead, SEQ_BITS};

use super::rig::{BATCHED, ECHO, LONG, Rig, RigShape, model, until};
use crate::lane::cells::{load_tail, store_tail, tail_of};
use crate::lane::{FLAG_BITS, RequestKind};
use crate::sync::Ordering::Relaxed;

/// The serve loop against a caller. A missing cell would read as zeros, which no byte is.
fn round_trip(shape: RigShape, kind: RequestKind, len: usize) {
    model(1, move || {
        let (rig, message) = (Rig::new(shape), Vec::from_iter(1..=len as u8));
        let device = rig.spawn(Rig::serve);
        let id = rig.send(kind, &message).unwrap();
        assert_eq!(until(|| rig.collect(id)), (status::OK, message));
        rig.retire();
        assert_eq!(device.join().unwrap(), u32::from(kind.op == ECHO.op));
    });
}

#[test]
fn a_tagged_message_is_not_torn() {
    round_trip(RigShape::TAGGED, ECHO, LONG + 12);
}

#[test]
fn a_streamed_reply_is_not_torn() {
    model(1, || {
        let (rig, message) = (
            Rig::new(RigShape::TAGGED),
            Vec::from_iter(1..=HEAD_BYTES as u8),
        );
        let device = rig.spawn(Rig::serve);
        let (id, mut reply) = (rig.send(ECHO, &message).unwrap(), [[0; 64]]);
        until(|| (rig.lane.take_heads(&[id], HEAD_BYTES, &mut reply) == 1).then_some(()));
        assert_eq!(reply[0][..HEAD_BYTES], message);
        rig.retire();
        device.join().unwrap();
    });
}

#[test]
fn a_timed_copy_is_not_torn_and_runs_once() {
    round_trip(RigShape::COPIED, ECHO, LONG);
}

#[test]
fn a_tagged_batch_is_not_torn() {
    round_trip(RigShape::TAGGED, BATCHED, LONG);
}

#[test]
fn a_fenced_message_is_ordered() {
    round_trip(RigShape::FENCED, ECHO, 16);
}

#[test]
fn a_fenced_batch_is_ordered() {
    round_trip(RigShape::FENCED, BATCHED, LONG);
}

fn pushed(shape: RigShape) -> RigShape {
    RigShape {
        pushed: true,
        ..shape
    }
}

#[test]
fn a_pushed_message_is_not_torn() {
    round_trip(pushed(RigShape::COPIED), ECHO, LONG);
}

#[test]
fn a_pushed_message_in_halves_of_cells_is_ordered() {
    round_trip(pushed(RigShape::FENCED), ECHO, 20);
}

#[test]
fn a_pushed_copy_is_not_torn_by_its_wipe() {
    model(1, || {
        let (rig, message) = (Rig::new(pushed(RigShape::COPIED)), vec![1; HEAD_BYTES]);
        let id = rig.send(ECHO, &message).unwrap();
        let device = rig.spawn(Rig::serve);
        rig.lane.guard().unwrap().wipe_copies();
        assert_eq!(until(|| rig.collect(id)), (status::OK, message));
        rig.retire();
        device.join().unwrap();
    });
}

/// The same for a request that no polling warp sees, because the workers find it behind another.
fn behind_another(shape: RigShape, kind: RequestKind, len: usize) {
    model(1, move || {
        let (rig, message) = (
            Rig::new(RigShape { slots: 2, ..shape }),
            Vec::from_iter(1..=len as u8),
        );
        let flags = RequestHead::BACKLOG;
        rig.send(RequestKind { flags, ..ECHO }, &[]).unwrap();
        let device = rig.spawn(Rig::serve);
        let id = rig.send(kind, &message).unwrap();
        assert_eq!(until(|| rig.collect(id)), (status::OK, message));
        rig.retire();
        device.join().unwrap();
    });
}

#[test]
fn a_head_in_a_backlog_is_not_torn() {
    behind_another(RigShape::TAGGED, ECHO, HEAD_BYTES);
}

#[test]
fn a_fenced_message_in_a_backlog_is_ordered() {
    behind_another(RigShape::FENCED, ECHO, 16);
}

#[test]
fn a_fenced_batch_in_a_backlog_is_ordered() {
    behind_another(RigShape::FENCED, BATCHED, LONG);
}

/// As if `requests` more had gone through other slots.
fn skip(rig: &Rig, requests: u64) {
    rig.lane
        .producer
        .tail
        .fetch_add(requests << FLAG_BITS, Relaxed);
}

#[test]
fn an_old_head_does_not_outlive_its_tag() {
    model(0, || {
        let rig = Rig::new(RigShape::TAGGED);
        let old = rig.send(ECHO, &[]).unwrap();
        rig.answer(old);
        rig.collect(old).unwrap();
        skip(&rig, HEAD_PERIOD - 1);
        assert_eq!(rig.collect(rig.send(ECHO, &[]).unwrap()), None);
    });
}

#[test]
fn an_old_timed_copy_does_not_outlive_its_tag() {
    model(0, || {
        let rig = Rig::new(RigShape::COPIED);
        let old = rig.send(ECHO, &[]).unwrap();
        rig.answer(old);
        rig.collect(old).unwrap();
        let copy = &rig.lane.parts.requests.copy(0)[0];
        assert_ne!(copy.load().tag(), 0);
        skip(&rig, HEAD_PERIOD / 2 - 1);
        // A burst is not copied.
        rig.send(BATCHED, &[1; LONG]).unwrap();
        assert_eq!(copy.load().tag(), 0);
    });
}

#[test]
fn wipe_against_reply() {
    model(1, || {
        let rig = Rig::new(RigShape::TAGGED);
        skip(&rig, HEAD_PERIOD);
        let device = rig.spawn(|rig| rig.serve_from(HEAD_PERIOD as u32));
        let id = rig.send(BATCHED, &[1; LONG]).unwrap();
        assert_eq!(until(|| rig.collect(id)), (status::OK, vec![1; LONG]));
        rig.retire();
        device.join().unwrap();
    });
}

#[test]
fn an_old_tail_or_cancellation_does_not_outlive_its_tag() {
    model(0, || {
        let rig = Rig::new(RigShape::TAGGED);
        let (parts, old) = (&rig.lane.parts, rig.send(ECHO, &[1; LONG]).unwrap());
        rig.lane.cancel(old);
        store_tail(tail_of(&parts.replies, 0), old.seq as u32, &[1; 12]);
        rig.answer(old);
        rig.collect(old).unwrap();
        skip(&rig, (1 << SEQ_BITS) - 1);
        let new = rig.send(ECHO, &[]).unwrap();
        for ring in [&parts.requests, &parts.replies] {
            assert!(!load_tail(tail_of(ring, 0), new.seq as u32, &mut [0; 12]));
        }
        assert_eq!(rig.lane.page().cancelled[0].load(Relaxed), 0);
    });
}
