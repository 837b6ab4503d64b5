//! A handler reads a buffer, something overwrites it, and the handler must see the new contents.

use warpmail::{RequestMemory, Runtime};
use warpmail_tests::{builder, deadline, on_gpu};

use crate::program::{Peek, Raise, RaiseAcross, Sum, SumAcross};
use crate::{mapped, rounds, runtime, start};

const LEN: usize = 64;

fn total(round: u32) -> u64 {
    u64::from(round) * LEN as u64
}

#[test]
fn after_the_cpu_writes() {
    let _deadline = deadline();
    read_after_writes(&runtime());
}

#[test]
fn after_the_cpu_writes_and_pushes_the_request() {
    let _deadline = deadline();
    read_after_writes(&start(
        builder().request_memory(RequestMemory::DeviceIfPossible),
    ));
}

fn read_after_writes(runtime: &Runtime) {
    let (sum, peek) = (
        runtime.client::<Sum>().unwrap(),
        runtime.client::<Peek>().unwrap(),
    );
    let mut cached = mapped(runtime, &[0; LEN]);
    let mut combined = runtime.write_combined_buffer(LEN).unwrap();
    let (mut all, mut one);
    for round in 1..=rounds() {
        cached.fill(round);
        (all, cached) = sum.call_with(&(), cached).unwrap();
        combined.write(0, &[round; LEN]).unwrap();
        (one, combined) = peek.call_with(&(LEN as u64 - 1), combined).unwrap();
        assert_eq!((all, one), (total(round), round));
    }
}

#[test]
fn the_cpu_sees_what_a_handler_wrote() {
    let (_deadline, runtime) = (deadline(), runtime());
    let (raise, mut buffer) = (
        runtime.client::<Raise>().unwrap(),
        mapped(&runtime, &[0; LEN]),
    );
    for round in 1..=rounds() {
        ((), buffer) = raise.call_with(&1, buffer).unwrap();
        assert_eq!(buffer[..], [round; LEN]);
    }
}

/// Four buffers take turns, so that the million rounds fit the deadline.
fn after_a_transfer(runtime: &Runtime, by_copy: bool) {
    let sum = runtime.client::<Sum>().unwrap();
    let submit =
        |round: u32, mut buffers: (warpmail::MappedBuffer<u32>, warpmail::DeviceBuffer<u32>)| {
            buffers.0.fill(round);
            let ticket = runtime.chain(buffers, |chain, (host, device)| {
                if by_copy {
                    chain.copy(host, device)
                } else {
                    chain.fill(device, round)
                }
                .call(&sum, &(), device)
            });
            (round, ticket.unwrap())
        };
    let fresh = |round| {
        submit(
            round,
            (
                mapped(runtime, &[0; LEN]),
                runtime.device_buffer(LEN).unwrap(),
            ),
        )
    };
    let mut flying: std::collections::VecDeque<_> = (1..=4).map(fresh).collect();
    while let Some((round, ticket)) = flying.pop_front() {
        let (seen, buffers) = ticket.wait().unwrap();
        assert_eq!(seen, total(round));
        flying.extend((round + 4 <= rounds()).then(|| submit(round + 4, buffers)));
    }
}

#[test]
fn after_a_copy() {
    let (_deadline, runtime) = (deadline(), runtime());
    after_a_transfer(&runtime, true);
}

#[test]
fn after_a_fill() {
    let (_deadline, runtime) = (deadline(), runtime());
    after_a_transfer(&runtime, false);
}

/// The fill lasts longer than a call, so one that was reported early would be overtaken.
#[test]
fn after_a_long_fill() {
    let (_deadline, runtime) = (deadline(), runtime());
    let peek = runtime.client::<Peek>().unwrap();
    let len = if on_gpu() { 16 << 20 } else { 1 << 16 };
    let (mut buffer, mut seen);
    buffer = runtime.device_buffer(len).unwrap();
    for round in 1..=rounds() / 50 {
        ((), buffer) = runtime.fill(buffer, round).unwrap().wait().unwrap();
        (seen, buffer) = peek.call_with(&(len as u64 - 1), buffer).unwrap();
        assert_eq!(seen, round);
    }
}

#[test]
fn after_another_lane_writes() {
    let (_deadline, runtime) = (deadline(), start(builder().lanes(2)));
    let sum = runtime.client::<Sum>().unwrap().take_lane().unwrap();
    let raise = runtime.client::<Raise>().unwrap().take_lane().unwrap();
    let (mut buffer, mut seen);
    buffer = runtime.device_buffer(LEN).unwrap();
    for round in 1..=rounds() {
        ((), buffer) = raise.call_with(&1, buffer).unwrap();
        (seen, buffer) = sum.call_with(&(), buffer).unwrap();
        assert_eq!(seen, total(round));
    }
}

#[test]
fn between_a_grid_and_a_lane() {
    let (_deadline, runtime) = (deadline(), start(builder().grid_blocks(4)));
    let (raise, sum) = (
        runtime.client::<Raise>().unwrap(),
        runtime.client::<Sum>().unwrap(),
    );
    let (raise_across, sum_across) = (
        runtime.client::<RaiseAcross>().unwrap(),
        runtime.client::<SumAcross>().unwrap(),
    );
    let (mut buffer, mut by_grid, mut by_lane);
    buffer = runtime.device_buffer(1024).unwrap();
    for round in 1..=u64::from(rounds() / 10) {
        ((), buffer) = raise.call_with(&1, buffer).unwrap();
        (by_grid, buffer) = sum_across.call_with(&(), buffer).unwrap();
        ((), buffer) = raise_across.call_with(&1, buffer).unwrap();
        (by_lane, buffer) = sum.call_with(&(), buffer).unwrap();
        assert_eq!(
            (by_grid, by_lane),
            ((2 * round - 1) * 1024, 2 * round * 1024)
        );
    }
}
