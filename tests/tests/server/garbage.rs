//! A client that writes anything into its own memory harms nobody else.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{slice, thread};

use warpmail::{Runtime, Wire};
use warpmail_device::abi::status;
use warpmail_device::wire::{
    Cell, Chunk, Geometry, HEAD_CELLS, Head, ReplyHead, RequestHead, Ring, Words, release,
};
use warpmail_tests::{LONG, Rng};

use crate::program::*;
use crate::{Fixture, builder, call};

const SLOTS: usize = 32;
/// The most bytes in a request of the fixture's server, with its parameters and buffers.
const REQUEST_BYTES: usize = 22_512;
/// The words of the garbage client's one buffer, which is all of its first chunk.
const WORDS: usize = 1 << 19;
/// For each operation: its buffers, and its input's bytes unless they vary.
const SHAPES: [(usize, Option<usize>); 14] = [
    (0, Some(8)),
    (0, Some(8)),
    (0, Some(8)),
    (0, None),
    (2, Some(0)),
    (1, Some(2)),
    (0, Some(16)),
    (1, Some(8)),
    (0, Some(8)),
    (0, Some(8)),
    (0, Some(8)),
    (0, None),
    (2, Some(0)),
    (0, Some(16)),
];

/// The client's end of lane `index`, without its runtime's knowledge.
struct RawLane {
    requests: Ring,
    replies: Ring,
    seq: u32,
}

impl RawLane {
    fn of(runtime: &Runtime, index: usize) -> Self {
        let [requests, replies, _] = runtime.__shared_memory().unwrap();
        let geometry = Geometry::new(
            SLOTS,
            REQUEST_BYTES,
            runtime.settings().wire() == Wire::Auto,
        );
        assert_eq!(
            [requests.len(), replies.len()],
            [2 * 16 * geometry.cells(); 2]
        );
        // SAFETY: each has two such rings, and the runtime outlives this.
        let [requests, replies] =
            [requests, replies].map(|all| unsafe { Ring::new(all.cast(), index, geometry) });
        Self {
            requests,
            replies,
            seq: 0,
        }
    }

    /// Writes `bytes` in both forms, whatever `request` says, so that the device finds it whole.
    fn send(&mut self, request: RequestHead, bytes: &[u8], copied: bool) {
        let (ring, slot, seq) = (&self.requests, request.slot() % SLOTS, self.seq);
        let cell = |index: usize| {
            let word = |at: usize| {
                bytes
                    .get(12 * index + 4 * at..)
                    .and_then(|rest| rest.first_chunk())
                    .map_or(0, |word| u32::from_ne_bytes(*word))
            };
            Words([word(0), word(1), word(2), request.0.tag(seq, index)])
        };
        // SAFETY: those are the slot's body and its tail.
        let tail = unsafe {
            Cell::write_bytes(ring.body(slot), &bytes[..bytes.len().min(REQUEST_BYTES)]);
            slice::from_raw_parts(ring.tail(slot), ring.geometry.tail_cells())
        };
        (HEAD_CELLS..)
            .zip(tail)
            .for_each(|(index, to)| to.store(cell(index)));
        release();
        let copies = (0..7 * usize::from(copied)).map(|copy| &ring.copy(copy)[..]);
        for cells in copies.chain([&ring.head(seq as usize)[..]]) {
            cells
                .iter()
                .enumerate()
                .for_each(|(index, to)| to.store(cell(index)));
        }
        self.seq += 1;
    }

    fn status(&self, seq: u32, slot: usize) -> u32 {
        let start = Instant::now();
        loop {
            if let Some(head) = Head::open(
                self.replies
                    .head(slot)
                    .each_ref()
                    .map(|cell| cell.load().tag()),
                seq,
            ) {
                return ReplyHead(head).status();
            }
            assert!(start.elapsed() < LONG, "request {seq} has no reply");
            thread::yield_now();
        }
    }
}

/// A number near one that matters, or any.
fn near(rng: &mut Rng, numbers: &[u64]) -> u64 {
    let number = numbers[rng.usize(..numbers.len())];
    match rng.u8(..10) {
        0 => rng.u64(..) >> rng.u32(..64),
        1 => number.wrapping_add_signed(rng.i64(-4..=4)),
        _ => number,
    }
}

/// A request that is right in most respects, so that it gets past the first check.
fn garbage(rng: &mut Rng, slot: usize) -> (RequestHead, Vec<u8>) {
    let op = rng.usize(..SHAPES.len());
    let ((buffers, input), flags) = (SHAPES[op], rng.u32(..) & rng.u32(..) & !0x1f_ffff);
    let mut bytes =
        Vec::from_iter((0..16 * usize::from(flags & RequestHead::PARAMS != 0)).map(|_| rng.u8(..)));
    for _ in 0..buffers {
        let (all, first) = (4 * WORDS as u64, Chunk::handle(0));
        let address = near(
            rng,
            &[
                first,
                first,
                first + 256,
                first + all - 8,
                first + all,
                Chunk::handle(1),
                Chunk::handle(64),
                0,
            ],
        );
        let sizes = [
            0,
            1,
            1,
            2,
            2,
            4,
            4,
            64,
            all,
            1 << 32,
            1 << 62,
            1 << 63,
            u64::MAX,
        ];
        bytes.extend(
            [
                address,
                near(rng, &sizes),
                near(rng, &sizes),
                near(rng, &sizes),
            ]
            .map(u64::to_ne_bytes)
            .as_flattened(),
        );
    }
    let input = input.unwrap_or_else(|| {
        near(rng, &[0, 48, 96, 384, 1152, 8192, 20_000, 22_512]) as usize % (1 << 21)
    });
    let len = near(rng, &[(bytes.len() + input) as u64]) as usize % (1 << 21);
    bytes.resize_with(len.min(REQUEST_BYTES) + 4, || rng.u8(..));
    let (op, slot) = (
        near(rng, &[op as u64]) as u16,
        (slot + SLOTS * near(rng, &[0]) as u16 as usize) as u16,
    );
    (RequestHead::new(op, slot, len, flags), bytes)
}

/// Runs `abuse` on a client of its own, while another is checked on its lane, on the grid and in its buffer.
fn beside_a_good_client(wire: Wire, abuse: impl FnOnce(&Runtime)) {
    let fixture = Fixture::new(
        builder()
            .wire(wire)
            .kill_after(Some(Duration::from_secs(5))),
    );
    let (good, done) = (fixture.connect(), AtomicBool::new(false));
    let bad = Runtime::builder()
        .park_after(None)
        .connect(&fixture.socket)
        .unwrap();
    let [mut guarded, _own] =
        [&good, &bad].map(|runtime| runtime.mapped_buffer::<u32>(WORDS).unwrap());
    guarded.fill(0x600d);
    thread::scope(|scope| {
        let checking = scope.spawn(|| {
            for calls in (1..).take_while(|_| !done.load(Relaxed)) {
                assert_eq!(call::<Add>(&good, &1), FIRST + calls);
                assert_eq!(call::<Infer>(&good, &[2.0, 3.0]), [33.0]);
                thread::sleep(Duration::from_millis(1));
            }
        });
        let abused = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| abuse(&bad)));
        done.store(true, Relaxed);
        checking.join().unwrap();
        abused.unwrap();
    });
    assert!(guarded.iter().all(|word| *word == 0x600d));
    _ = bad.kill(Duration::ZERO);
    let next = Runtime::builder()
        .lanes(3)
        .connect(&fixture.socket)
        .unwrap();
    assert_eq!(
        (
            call::<Add>(&next, &0),
            fixture.server.status().unwrap().failovers()
        ),
        (FIRST, 0)
    );
}

#[test]
fn every_malformed_request_is_answered_and_none_faults() {
    for wire in [Wire::Auto, Wire::Fenced] {
        beside_a_good_client(wire, |runtime| {
            let (mut rng, mut seen) = (warpmail_tests::rng(), std::collections::BTreeMap::new());
            for index in 0..2 {
                let mut lane = RawLane::of(runtime, index);
                while lane.seq < 4000 {
                    let (first, count) =
                        (lane.seq, if rng.bool() { 1 } else { rng.usize(1..=SLOTS) });
                    for slot in 0..count {
                        let (request, bytes) = garbage(&mut rng, slot);
                        lane.send(request, &bytes, count == 1 || rng.bool());
                    }
                    for (seq, slot) in (first..).zip(0..count) {
                        *seen.entry((index, lane.status(seq, slot))).or_insert(0) += 1;
                    }
                }
            }
            let expected = [
                status::OK,
                status::UNKNOWN_OPERATION,
                status::INVALID_BUFFER,
            ];
            assert!(
                seen.keys()
                    .copied()
                    .eq((0..2).flat_map(|index| expected.map(|status| (index, status)))),
                "{seen:?}"
            );
            assert!(seen.values().all(|count| *count > 50), "{seen:?}");
        });
    }
}

#[test]
fn noise_in_all_of_a_clients_memory_holds_nobody_up() {
    beside_a_good_client(Wire::Auto, |runtime| {
        let (mut rng, mut lanes) = (
            warpmail_tests::rng(),
            [0, 1].map(|index| RawLane::of(runtime, index)),
        );
        for _ in 0..300 {
            for lane in &mut lanes {
                let (request, bytes) = garbage(&mut rng, 0);
                lane.send(request, &bytes, true);
            }
            for memory in runtime.__shared_memory().unwrap() {
                // SAFETY: it is whole cells, which any process may write.
                let cells =
                    unsafe { slice::from_raw_parts(memory.cast::<Cell>(), memory.len() / 16) };
                for _ in 0..50 {
                    // The words that matter most are at the start of each half.
                    let at = rng.usize(..2) * cells.len() / 2
                        + (rng.usize(..cells.len() / 2) >> rng.u32(..12));
                    cells[at].store(Words([(); 4].map(|()| rng.u32(..) * u32::from(rng.bool()))));
                }
            }
            thread::sleep(Duration::from_millis(1));
        }
    });
}

#[test]
fn a_request_that_is_never_finished_is_not_taken_for_a_stuck_handler() {
    let fixture = Fixture::new(builder().kill_after(Some(Duration::from_millis(200))));
    let bad = Runtime::builder()
        .park_after(None)
        .connect(&fixture.socket)
        .unwrap();
    for (index, op) in [(0, 3), (1, 11)] {
        let (lane, request) = (RawLane::of(&bad, index), RequestHead::new(op, 0, 5000, 0));
        (lane.requests.head(0).iter().enumerate())
            .for_each(|(index, cell)| cell.store(Words([0, 0, 0, request.0.tag(0, index)])));
    }
    thread::sleep(Duration::from_millis(600));
    assert_eq!(call::<Count>(&fixture.connect(), &1), FIRST + 1);
    assert_eq!(fixture.server.status().unwrap().failovers(), 0);
}
