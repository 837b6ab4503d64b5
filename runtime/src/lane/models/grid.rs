//! A grid's start and its exchanges, and the exit vote, with a thread for each block.

use warpmail_device::abi::status;
use warpmail_device::wire::{LeaseStatus, RequestHead};

use super::rig::{GATHER, LINGER, Rig, RigShape, TRIP, join, model, until};
use crate::lane::RequestKind;
use crate::sync::Ordering::Relaxed;

const GRID: RigShape = RigShape {
    grid_blocks: 2,
    ..RigShape::TAGGED
};

/// Sends `input` to the grid, and returns the reply once both blocks have left.
fn ask(op: u16, input: u64) -> (u32, Vec<u8>) {
    let rig = Rig::new(GRID);
    let kind = RequestKind {
        op,
        flags: RequestHead::BLOCK,
    };
    let input = [rig.pages.as_ptr() as u64, input].map(u64::to_le_bytes);
    let id = rig.send(kind, input.as_flattened()).unwrap();
    join([0, 1].map(|index| rig.spawn(move |rig| _ = rig.serve_block(index, 0))));
    rig.collect(id).unwrap()
}

/// Whichever block is first, neither waits for ever for the other.
#[test]
fn a_grid_s_start_against_its_retirement() {
    model(2, || {
        let rig = Rig::new(GRID);
        let blocks = [0, 1].map(|index| rig.spawn(move |rig| _ = rig.serve_block(index, 0)));
        rig.retire();
        join(blocks);
        assert!(!rig.lane.lease_status().resident);
    });
}

/// The third exchange writes the cells of the first.
#[test]
fn an_exchange_against_the_next_two() {
    model(1, || {
        // The sums are 11, 23 and 47.
        assert_eq!(ask(GATHER, 5), (status::OK, 47_u32.to_le_bytes().to_vec()));
    });
}

#[test]
fn a_failure_in_one_block_against_the_other_s_exchange() {
    for rank in [0, 1] {
        model(1, move || assert_eq!(ask(TRIP, rank).0, status::FAILED));
    }
}

const TWO_LANES: RigShape = RigShape {
    lanes: 2,
    ..RigShape::TAGGED
};

fn has_left(rig: &Rig, lane: usize) -> bool {
    let status = LeaseStatus::unpack(rig.pages[lane].lease_status.load(Relaxed));
    status.lease != 0 && !status.resident
}

/// A lane may arrive before, during or after the other's vote.
#[test]
fn the_exit_vote_against_a_lane_s_arrival() {
    model(2, || {
        let rig = Rig::new(TWO_LANES);
        rig.retire();
        join([0, 1].map(|index| rig.spawn(move |rig| _ = rig.serve_block(index, 0))));
        assert!(has_left(&rig, 0) && has_left(&rig, 1));
    });
}

/// A lane that left alone would be dead until the handler had ended.
#[test]
fn the_exit_vote_against_a_running_handler() {
    model(1, || {
        let rig = Rig::new(TWO_LANES);
        let id = rig
            .send(LINGER, &(&raw const rig.step as u64).to_le_bytes())
            .unwrap();
        let busy = rig.spawn(|rig| _ = rig.serve_block(0, 0));
        until(|| (rig.step.load(Relaxed) == 1).then_some(()));
        rig.retire();
        let idle = rig.spawn(|rig| _ = rig.serve_block(1, 0));
        loom::thread::yield_now();
        assert!(!has_left(&rig, 1));
        rig.step.store(2, Relaxed);
        join([busy, idle]);
        assert_eq!(rig.collect(id), Some((status::OK, Vec::new())));
    });
}
