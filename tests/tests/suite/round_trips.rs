//! No message is lost, torn, repeated or out of order.

use std::time::Duration;

use warpmail::builtin::{Accumulate, Echo, Mix, Ping};
use warpmail::{Builder, Client, RequestMemory, Residency, Wire};
use warpmail_tests::{LONG, Rng, builder, deadline, seed};

use crate::support::{next_lease, on_threads, settled, start, start_mix};

/// A head's tag comes round again after this many requests.
const TAG_PERIOD: u64 = 1 << 15;
const SHORT_LEASES: Residency = Residency::Leased(Duration::from_millis(1));

/// Each wire form, in each kind of memory that can carry it.
pub fn forms() -> [Builder; 5] {
    let pushed = || builder().request_memory(RequestMemory::DeviceIfPossible);
    [
        builder(),
        builder().wire(Wire::Fenced),
        builder().request_memory(RequestMemory::WriteCombined),
        pushed(),
        pushed().wire(Wire::FencedRequests),
    ]
}

/// Mostly words that depend on `n`, and now and then all zeros or all ones.
fn words(n: u64) -> [u64; 6] {
    match n % 16 {
        3 | 4 => [0; 6],
        5 | 9 => [u64::MAX; 6],
        _ => std::array::from_fn(|index| n.rotate_left(11 * index as u32) ^ Mix::of(n)),
    }
}

fn bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    match rng.u8(..8) {
        0 => {}
        1 => bytes.fill(0xff),
        _ => rng.fill(&mut bytes),
    }
    bytes
}

/// One lane's traffic, with every reply checked. The running total would show a request that was
/// lost, repeated or overtaken.
struct Traffic {
    ping: Client<Ping>,
    echo: Client<Echo>,
    accumulate: Client<Accumulate>,
    rng: Rng,
    total: u64,
    pipelined: u64,
    one_at_a_time: u64,
}

impl Traffic {
    fn new(shared: &Client<Ping>, seed: u64) -> Self {
        let ping = shared.take_lane().unwrap();
        Self {
            echo: ping.sibling().unwrap(),
            accumulate: ping.sibling().unwrap(),
            ping,
            rng: Rng::with_seed(seed),
            total: 0,
            pipelined: 0,
            one_at_a_time: 0,
        }
    }

    /// Sends 134 messages for each unit of `size`.
    fn round(&mut self, size: u64) {
        let first = self.rng.u64(..1 << 60);
        let numbers = |each: u64| first..first + each * size;
        let mut replies = self.ping.stream(numbers(100).map(words));
        for n in numbers(100) {
            assert_eq!(replies.next().unwrap().unwrap(), words(n));
        }
        for n in numbers(20) {
            assert_eq!(self.ping.call(&words(n)).unwrap(), words(n));
        }

        let mut totals = self.accumulate.stream(numbers(5));
        for n in numbers(5) {
            self.total = self.total.wrapping_add(n);
            assert_eq!(totals.next().unwrap().unwrap(), self.total);
        }
        for n in numbers(5) {
            self.total = self.total.wrapping_add(n);
            assert_eq!(self.accumulate.call(&n).unwrap(), self.total);
        }

        let long_and_short = numbers(2).map(|n| {
            let longest = [48, 1200, 96, 9000, 12, 400][n as usize % 6];
            let len = self.rng.usize(longest / 2..=longest);
            bytes(&mut self.rng, len)
        });
        let messages: Vec<_> = long_and_short.collect();
        let mut replies = self.echo.stream(messages.iter().map(Vec::as_slice));
        for message in &messages {
            assert_eq!(&replies.next().unwrap().unwrap(), message);
        }
        for message in &messages {
            assert_eq!(&self.echo.call(message).unwrap(), message);
        }
        self.pipelined += 107 * size;
        self.one_at_a_time += 27 * size;
    }
}

/// Runs [`Traffic`] on every lane until there have been that many `messages` and `leases`. The
/// counters of both wrap on the way.
fn soak(form: Builder, lanes: u64, messages: u64, leases: u64) {
    let _deadline = deadline();
    let builder = form.lanes(lanes as usize);
    let first = (
        (1 << 32) - messages / lanes / 2,
        u32::MAX - leases as u32 / 2,
    );
    let runtime = start(
        builder
            .residency(SHORT_LEASES)
            .__count_from(first.0, first.1),
    );
    let (shared, seed) = (runtime.client().unwrap(), seed());
    let traffic = on_threads(lanes, |lane| {
        let mut traffic = Traffic::new(&shared, seed + lane);
        while traffic.pipelined + traffic.one_at_a_time < messages.div_ceil(lanes)
            || runtime.stats().leases() < leases
        {
            let size = traffic.rng.u64(1..=(messages / 10_000).min(200));
            traffic.round(size);
        }
        traffic
    });
    let pipelined: u64 = traffic.iter().map(|lane| lane.pipelined).sum();
    let one_at_a_time: u64 = traffic.iter().map(|lane| lane.one_at_a_time).sum();
    let leases = runtime.stats().leases();
    println!("{pipelined} pipelined, {one_at_a_time} one at a time, {leases} leases");
    assert_eq!(settled(&runtime), (pipelined + one_at_a_time, 0));
}

#[test]
#[ignore = "needs a GPU"]
fn a_hundred_million_tagged_round_trips() {
    soak(builder(), 8, 100_000_000, 2000);
}

#[test]
#[ignore = "needs a GPU"]
fn a_hundred_million_fenced_round_trips() {
    soak(builder().wire(Wire::Fenced), 8, 100_000_000, 2000);
}

#[test]
fn tagged_round_trips_survive_lease_changes() {
    soak(builder(), 2, 40_000, 50);
}

#[test]
fn fenced_round_trips_survive_lease_changes() {
    soak(builder().wire(Wire::Fenced), 2, 40_000, 50);
}

#[test]
fn pushed_round_trips_survive_lease_changes() {
    for wire in [Wire::Auto, Wire::FencedRequests] {
        let form = builder().request_memory(RequestMemory::DeviceIfPossible);
        soak(form.wire(wire), 2, 40_000, 50);
    }
}

#[test]
fn counters_cross_every_wrap_point() {
    let _deadline = deadline();
    let seed = seed();
    for bits in [13, 15, 29, 30, 32] {
        // The wrap falls in a stream, among single calls, and among long messages.
        for (form, below) in forms()
            .into_iter()
            .zip([50, 110, 131].into_iter().cycle().skip(bits))
        {
            let form = form.slots(16).residency(SHORT_LEASES);
            let runtime = start(form.__count_from((1 << bits) - below, u32::MAX - 1));
            let mut traffic = Traffic::new(&runtime.client().unwrap(), seed);
            traffic.round(1);
            next_lease(&runtime);
            traffic.round(1);
            assert_eq!(settled(&runtime), (2 * 134, 0));
        }
    }
}

#[test]
fn every_length_comes_back_in_every_form() {
    let _deadline = deadline();
    let mut rng = Rng::with_seed(seed());
    let around = |edge: usize| edge - 17..=(edge + 17).min(65_536);
    let edges = [384, 1152, 4096, 8192, 65_536].into_iter().flat_map(around);
    let lengths: Vec<usize> = (0..=200).chain(edges).collect();
    for form in forms() {
        let runtime = start(form);
        let echo = runtime.client::<Echo>().unwrap();
        for len in lengths.iter().chain(lengths.iter().rev()) {
            let message = bytes(&mut rng, *len);
            assert!(echo.call(&message).unwrap() == message, "{len} bytes");
        }
    }
}

#[test]
fn the_limits_on_a_message_can_be_reached() {
    let _deadline = deadline();
    let mut rng = Rng::with_seed(seed());
    for limit in [0, 1, 49, 8192, 8193, 1 << 20] {
        for form in forms() {
            let runtime = start(form.slots(2).max_message_bytes(limit));
            let echo = runtime.client::<Echo>().unwrap();
            let messages = [limit, limit / 2, limit, limit].map(|len| bytes(&mut rng, len));
            let mut replies = echo.stream(messages.iter().map(Vec::as_slice));
            for message in &messages {
                assert!(replies.next().unwrap().unwrap() == *message, "{limit}");
            }
        }
    }
}

#[test]
fn an_old_reply_is_not_taken_for_a_new_one_with_the_same_tag() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder().slots(256));
    // This slot keeps its reply while the others serve a whole period.
    let old = mix.submit(&1).unwrap();
    let others = mix.stream(1..TAG_PERIOD - 255);
    assert_eq!(others.flatten().count() as u64, TAG_PERIOD - 256);
    let pause = runtime.pause(LONG).unwrap();
    let _in_the_way = crate::support::submit_all(&mix, 255);
    assert_eq!(old.wait().unwrap(), Mix::of(1));
    let mut new = mix.submit(&2).unwrap();
    assert!(new.try_wait().is_none());
    drop(pause);
    assert_eq!(new.wait().unwrap(), Mix::of(2));
}

#[test]
fn an_old_request_does_not_run_again_when_its_tag_comes_round() {
    let _deadline = deadline();
    let runtime = start(builder());
    let accumulate = runtime.client::<Accumulate>().unwrap();
    let mix = runtime.client::<Mix>().unwrap();
    // A single call goes into the timed copies, and a stream leaves them alone.
    assert_eq!(accumulate.call(&5).unwrap(), 5);
    let others = mix.stream(1..TAG_PERIOD);
    assert_eq!(others.flatten().count() as u64, TAG_PERIOD - 1);
    next_lease(&runtime);
    assert_eq!(accumulate.call_timeout(&1, LONG).unwrap(), 6);
}
