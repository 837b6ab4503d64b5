//! Handlers that run on a grid. `interruptions` cancels and kills them.

#[path = "grid_sizes.rs"]
mod grid_sizes;

use std::time::Duration;

use warpmail::{Builder, DeviceInfo, ErrorKind, Health, Residency, Wire};
use warpmail_tests::{LONG, backend, builder, deadline, eventually, on_gpu, request_memory, rng};

use crate::programs::WHOLE;
use crate::programs::whole::*;
use crate::support::{may_have_run, mentions, never_ran, next_lease, on_threads};

/// No block has this rank, and no step of `Trip` this number.
const NONE: u32 = u32::MAX;
const TRIP_SUM: u32 = 9999 * 5000;

fn large() -> u32 {
    grid_sizes::large_grid(on_gpu().then(|| DeviceInfo::query(0).unwrap()).as_ref())
}

fn sizes() -> [u32; 4] {
    [1, 2, 7, large()]
}

/// On the CPU the large grid runs on one thread, as users' grids do, and the others on one for each block.
fn grid(blocks: u32) -> Builder {
    let builder = if blocks == large() {
        warpmail::Runtime::builder()
            .backend(backend())
            .request_memory(request_memory())
    } else {
        builder()
    };
    let leases = Residency::Leased(Duration::from_millis(1));
    builder.grid_blocks(blocks as usize).residency(leases)
}

fn numbered(blocks: u32, each: u32, param: u32) -> Vec<u32> {
    let part = |rank| (0..each).map(move |at| 1_000_000 * rank + param + at);
    (0..blocks).flat_map(part).collect()
}

fn remembered(blocks: u32, times: u32) -> Vec<u32> {
    Vec::from_iter((1..=blocks).map(|rank| times * rank * SHARD as u32))
}

#[test]
fn gather_brings_every_block_s_part() {
    let _deadline = deadline();
    for (blocks, wire) in sizes()
        .into_iter()
        .zip([Wire::Fenced, Wire::Auto].repeat(2))
    {
        let runtime = WHOLE.start(grid(blocks).wire(wire).max_message_bytes(1 << 17));
        let number = runtime.client::<Number>().unwrap();
        let most = 8192 / blocks * 2;
        let sizes = [0, 1, 2, 3, 100, most, most + 1].repeat(5);
        for (each, all) in sizes.iter().zip(number.stream(&sizes)) {
            assert!(
                all.unwrap() == numbered(blocks, *each, 0),
                "{blocks} by {each}"
            );
        }
    }
}

#[test]
fn reductions_span_the_grid() {
    let _deadline = deadline();
    let mut rng = rng();
    for blocks in sizes() {
        let runtime = WHOLE.start(grid(blocks));
        let reduce = runtime.client::<SumAndMost>().unwrap();
        for len in [0, 1, 63, 510, 511, 3, 2048, 2049, 16_384, 12] {
            let input = Vec::from_iter((0..len).map(|_| rng.u32(..)));
            let wide = input.iter().copied().map(u64::from);
            let expected = [wide.clone().sum(), wide.max().unwrap_or(0)];
            assert_eq!(reduce.call(&input).unwrap(), expected, "{len} on {blocks}");
        }
    }
}

#[test]
fn shards_are_kept_across_leases_pauses_and_parking() {
    let _deadline = deadline();
    let runtime = WHOLE.start(grid(7).park_after(Some(Duration::from_millis(200))));
    let remember = runtime.client::<Remember>().unwrap();
    let mut times = 0;
    let mut once_more = || {
        times += 1;
        assert_eq!(remember.call(&1).unwrap(), remembered(7, times));
    };
    while runtime.stats().leases() < 30 {
        once_more();
    }
    for _ in 0..20 {
        drop(runtime.pause(LONG).unwrap());
        once_more();
    }
    eventually("it parks", || runtime.health() == Health::Parked);
    once_more();
}

#[test]
fn every_block_sees_the_parameters_even_of_a_cancelled_request() {
    let _deadline = deadline();
    let runtime = WHOLE.start(grid(7));
    let (number, params) = (
        runtime.client::<Number>().unwrap(),
        runtime.params::<Whole>().unwrap(),
    );
    for param in 1..20 {
        params.set(&param);
        assert_eq!(number.call(&1).unwrap(), numbered(7, 1, param));
    }
    let pause = runtime.pause(LONG).unwrap();
    params.set(&500);
    let carrier = number.submit(&1).unwrap();
    carrier.cancel();
    drop(pause);
    never_ran(carrier.wait(), ErrorKind::Cancelled);
    next_lease(&runtime);
    assert_eq!(number.call(&1).unwrap(), numbered(7, 1, 500));
}

#[test]
fn a_failure_in_one_block_fails_the_request() {
    let _deadline = deadline();
    let runtime = WHOLE.start(grid(7));
    let trip = runtime.client::<Trip>().unwrap();
    for rank in 0..7 {
        let error = may_have_run(trip.call(&[1, rank]), ErrorKind::Handler);
        assert_eq!(error.handler_code(), Some(100 + rank));
        assert_eq!(trip.call(&[NONE, 0]).unwrap(), TRIP_SUM);
    }
}

#[test]
fn a_grid_survives_a_panic_in_one_block_or_in_all() {
    let _deadline = deadline();
    let cases = [
        (0, 0, "body"),
        (2, 0, "term"),
        (2, 9999, "term"),
        (3, 0, "shard"),
        (4, 0, "end"),
    ];
    for builder in [
        grid(2),
        grid(large()),
        grid(7).residency(Residency::Dedicated),
    ] {
        let runtime = WHOLE.start(builder);
        let trip = runtime.client::<Trip>().unwrap();
        let remember = runtime.client::<Remember>().unwrap();
        let blocks = runtime.settings().grid_blocks() as u32;
        for (times, (step, at, site)) in (1..).zip(cases.repeat(4)) {
            assert_eq!(remember.call(&1).unwrap(), remembered(blocks, times));
            WHOLE.panicked(trip.call(&[step, at]), site);
            assert_eq!(trip.call(&[NONE, 0]).unwrap(), TRIP_SUM);
        }
    }
}

#[test]
fn the_blocks_copies_of_the_state_stay_equal_through_panics() {
    let _deadline = deadline();
    let blocks = large();
    let runtime = WHOLE.start(grid(blocks));
    let count = runtime.client::<Count>().unwrap();
    for round in 0..if on_gpu() { 2000 } else { 64 } {
        assert_eq!(
            count.call(&NONE).unwrap(),
            vec![7 + 2 * round + 1; blocks as usize]
        );
        WHOLE.panicked(count.call(&(round % blocks)), "count");
    }
}

#[test]
fn a_grid_serves_beside_ordinary_lanes_that_panic() {
    let _deadline = deadline();
    let runtime = WHOLE.start(grid(7).lanes(2));
    let (number, share) = (
        runtime.client::<Number>().unwrap(),
        runtime.client::<Share>().unwrap(),
    );
    on_threads(4, |thread| {
        for n in 0..300 {
            match (thread % 2, n % 30) {
                (0, each) => assert_eq!(number.call(&each).unwrap(), numbered(7, each, 0)),
                (_, 0) => WHOLE.panicked(share.call(&0), "share"),
                (_, among) => {
                    let [lane, part] = share.call(&among).unwrap();
                    assert!(lane < 2 && part == 360 / among);
                }
            }
        }
    });
    assert_eq!(runtime.stats().lanes()[2].completed(), 600);
    never_ran(number.take_lane(), ErrorKind::NoLane);
}

#[test]
fn a_grid_operation_needs_a_grid() {
    let _deadline = deadline();
    let runtime = WHOLE.start(builder());
    let error = never_ran(runtime.client::<Number>(), ErrorKind::InvalidSetting);
    mentions(&error, &["Number", "grid_blocks"]);
    assert_eq!(
        runtime.client::<Share>().unwrap().call(&2).unwrap(),
        [0, 180]
    );
}

#[test]
fn a_grid_that_cannot_be_resident_is_refused() {
    let _deadline = deadline();
    let blocks = if on_gpu() { 1024 } else { 1025 };
    let result = grid(blocks).start((WHOLE.program)());
    mentions(
        &never_ran(result, ErrorKind::TooManyLanes),
        &[&blocks.to_string()],
    );
}
