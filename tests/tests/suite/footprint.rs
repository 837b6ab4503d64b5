//! What calls cost the process: allocations, resident memory, and threads that run.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::{Duration, Instant};
use std::{fs, thread};

use futures_lite::future::block_on;
use warpmail::builtin::{Echo, Mix, Spin};
use warpmail::{Health, WaitPolicy};
use warpmail_tests::{LONG, Rerun, builder, deadline, eventually, in_child};

use crate::round_trips::forms;
use crate::support::{on_threads, start, start_mix};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations(body: impl FnOnce()) -> u64 {
    let before = ALLOCATIONS.get();
    body();
    ALLOCATIONS.get() - before
}

#[test]
fn a_round_trip_allocates_nothing() {
    let _deadline = deadline();
    assert_eq!(allocations(|| drop(std::hint::black_box(Box::new(1)))), 1);
    for form in forms() {
        // A caller that sleeps may take a contended lock, which sets up its thread on first use.
        let (runtime, mix) =
            start_mix(form.lanes(2).wait_policy(WaitPolicy::Spin).park_after(None));
        let (echo, message) = (runtime.client::<Echo>().unwrap(), [7; 10_000]);
        let (mut output, mut stream) = (Vec::with_capacity(message.len()), mix.stream(0..1000));
        let count = allocations(|| {
            assert!(stream.by_ref().flatten().eq((0..1000).map(Mix::of)));
            for n in 0..200 {
                assert_eq!(mix.call(&n).unwrap(), Mix::of(n));
                assert_eq!(mix.call_timeout(&n, LONG).unwrap(), Mix::of(n));
                assert_eq!(mix.submit(&n).unwrap().wait().unwrap(), Mix::of(n));
                mix.send(&n).unwrap();
                echo.call_into(&message[..50 * n as usize], &mut output)
                    .unwrap();
            }
        });
        assert_eq!(count, 0);
    }
}

/// The number after `field` in a status file of `/proc`.
fn status(text: &str, field: &str) -> u64 {
    let line = text.lines().find_map(|line| line.strip_prefix(field));
    line.unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

/// Compares resident memory after a tenth of `calls` and after all of them.
fn memory_is_flat(lanes: u64, calls: u64) {
    let _deadline = deadline();
    if !in_child() {
        return Rerun::this_test().passes();
    }
    let (runtime, mix) = start_mix(builder().lanes(lanes as usize));
    let resident_after = |calls: u64| {
        on_threads(lanes, |_| {
            while runtime.stats().total().submitted() < calls {
                assert!(mix.stream(0..2000).flatten().eq((0..2000).map(Mix::of)));
                for n in 0..10 {
                    assert_eq!(block_on(mix.call_async(&n)).unwrap(), mix.call(&n).unwrap());
                    mix.cancel_after(LONG).submit(&n).unwrap().cancel();
                    mix.send(&n).unwrap();
                }
            }
        });
        status(&fs::read_to_string("/proc/self/status").unwrap(), "VmRSS:")
    };
    let (early, late) = (resident_after(calls / 10), resident_after(calls));
    println!(
        "{early} KiB after {} calls, {late} KiB after {calls}",
        calls / 10
    );
    assert!(late <= early + 512);
}

#[test]
fn resident_memory_is_flat_over_a_million_calls() {
    memory_is_flat(1, 1_000_000);
}

#[test]
#[ignore = "needs a GPU"]
fn resident_memory_is_flat_from_ten_to_a_hundred_million_calls() {
    memory_is_flat(4, 100_000_000);
}

/// How often the threads whose names start with `prefix` have left their cores, if all are asleep.
fn switches_if_asleep(prefix: &str) -> Option<u64> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let texts = tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
    let named = Vec::from_iter(texts.filter(|text| text.starts_with(&format!("Name:\t{prefix}"))));
    let asleep = !named.is_empty() && named.iter().all(|text| text.contains("State:\tS"));
    // Not every kernel reports switches.
    let switches = |text: &String| {
        text.contains("\nvoluntary")
            .then(|| status(text, "voluntary_ctxt_switches:"))
    };
    asleep.then(|| named.iter().filter_map(switches).sum())
}

fn comes_to_rest(prefix: &str) {
    eventually(&format!("{prefix} is at rest"), || {
        let before = switches_if_asleep(prefix);
        (0..10).all(|_| {
            thread::sleep(Duration::from_millis(5));
            before.is_some() && switches_if_asleep(prefix) == before
        })
    });
}

#[test]
fn the_monitor_only_ticks_when_nobody_waits_and_every_thread_sleeps_when_parked() {
    let _deadline = deadline();
    if !in_child() {
        return Rerun::this_test().passes();
    }
    let runtime = start(builder().park_after(Some(Duration::from_millis(300))));
    block_on(runtime.client::<Spin>().unwrap().call_async(&5000)).unwrap();
    eventually("the monitor wakes about once a millisecond", || {
        let (start, before) = (Instant::now(), switches_if_asleep("warpmail-monito"));
        thread::sleep(Duration::from_millis(20));
        let switches = before.zip(switches_if_asleep("warpmail-monito"));
        switches.is_some_and(|(before, after)| {
            u128::from(after - before) <= 2 * start.elapsed().as_millis()
        })
    });
    eventually("it parks", || runtime.health() == Health::Parked);
    comes_to_rest("warpmail-");
}

#[test]
fn a_caller_sleeps_through_a_long_wait() {
    let _deadline = deadline();
    let (runtime, mix) = start_mix(builder());
    let pause = runtime.pause(LONG).unwrap();
    let caller = thread::Builder::new().name("patient".into());
    let caller = caller.spawn(move || mix.call(&1)).unwrap();
    comes_to_rest("patient");
    drop(pause);
    assert_eq!(caller.join().unwrap().unwrap(), Mix::of(1));
}
