//! A grid's start and its exchanges and its end (E12, E15), with a thread for each block.

use warpmail_device::abi::status;
use warpmail_device::wire::{Launch, Order, RequestHead};

use super::rig::{GATHER, LEASE, Rig, RigShape, TRIP, VISIT, join, model, until};
use crate::lane::RequestKind;

const GRID: RigShape = RigShape {
    grid_blocks: 2,
    ..RigShape::TAGGED
};

fn kind(op: u16) -> RequestKind {
    let flags = RequestHead::BLOCK;
    RequestKind { op, flags }
}

/// Sends `input` to the grid, and returns the reply once both blocks have left.
fn ask(op: u16, input: u64) -> (u32, Vec<u8>) {
    let rig = Rig::new(GRID);
    let input = [rig.pages.as_ptr() as u64, input].map(u64::to_le_bytes);
    let id = rig.send(kind(op), input.as_flattened()).unwrap();
    join([0, 1].map(|index| rig.spawn(move |rig| _ = rig.serve_block(index, rig.launch))));
    rig.collect(id).unwrap()
}

/// Whichever block is first, neither waits for ever for the other.
#[test]
fn a_grid_s_start_against_its_retirement() {
    model(2, || {
        let rig = Rig::new(GRID);
        let blocks =
            [0, 1].map(|index| rig.spawn(move |rig| _ = rig.serve_block(index, rig.launch)));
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

/// A follower that is late for its own lease is in no way part of the next one's grid.
#[test]
fn a_late_follower_against_the_next_lease() {
    model(1, || {
        let rig = Rig::new(GRID);
        rig.retire();
        rig.serve_block(0, rig.launch);
        let (lease, input) = (
            LEASE + 1,
            [rig.pages.as_ptr() as u64, 5].map(u64::to_le_bytes),
        );
        let id = rig.send(kind(GATHER), input.as_flattened()).unwrap();
        rig.lane.order(Order::Serve, lease);
        let leader = rig.spawn(move |rig| {
            _ = rig.serve_block(
                0,
                Launch {
                    lease,
                    ..rig.launch
                },
            )
        });
        let followers = rig.spawn(move |rig| {
            rig.serve_block(1, rig.launch);
            rig.serve_block(
                1,
                Launch {
                    lease,
                    ..rig.launch
                },
            );
        });
        join([leader, followers]);
        assert_eq!(
            rig.collect(id),
            Some((status::OK, 47_u32.to_le_bytes().to_vec()))
        );
    });
}

/// A pushed request runs in both blocks and is answered, or runs in neither.
#[test]
fn a_follower_s_own_start_against_the_leader_s_retirement() {
    model(1, || {
        let rig = Rig::new(RigShape {
            pushed: true,
            copies: 1,
            ..GRID
        });
        let id = rig.send(kind(VISIT), &[]).unwrap();
        let leader = rig.spawn(Rig::serve);
        let follower = rig.spawn(|rig| {
            until(|| rig.lane.lease_status().resident.then_some(()));
            rig.retire();
            rig.serve_block(1, rig.launch)
        });
        let runs = [leader, follower].map(|block| block.join().unwrap());
        let succeeded = rig.collect(id).is_some_and(|(code, _)| code == status::OK);
        assert_eq!(runs, [u32::from(succeeded); 2]);
    });
}
