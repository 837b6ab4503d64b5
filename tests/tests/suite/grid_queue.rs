//! How requests reach a grid's blocks, by each route: alone, from its queue, and in batches.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use warpmail::testing::{Fixture, reply};
use warpmail::{
    Backend, Builder, Client, DeviceInfo, ErrorKind, Failure, Grid, Operation, Payload, Program,
    RequestMemory, Residency, Result, Runtime, Shared, Wire,
};
use warpmail_tests::{LONG, backend, builder, deadline, on_gpu, ptx, rng};

use crate::programs::QUEUED;
use crate::programs::queued::*;
use crate::support::{may_have_run, never_ran, on_threads, start_program};

const BLOCKS: u32 = 3;

/// Through device memory, in a cluster, with every block polling, fenced, and on one CPU thread.
fn routes() -> impl Iterator<Item = Builder> {
    let plain = builder().cluster(false);
    let pushed = plain
        .clone()
        .request_memory(RequestMemory::DeviceIfPossible);
    let fenced = plain.clone().wire(Wire::Fenced);
    let one_thread = (!on_gpu()).then(|| Runtime::builder().backend(backend()));
    let all = [plain, builder(), pushed, fenced]
        .into_iter()
        .chain(one_thread);
    let leases = Residency::Leased(Duration::from_millis(1));
    all.map(move |builder| builder.grid_blocks(BLOCKS as usize).residency(leases))
}

/// The outcomes of `inputs`, which are all in the ring before any runs.
fn together<O: Operation<Buffers = (), Input: Sized>>(
    runtime: &Runtime,
    inputs: &[O::Input],
) -> Vec<Result<<O::Output as Payload>::Owned>> {
    let (client, pause) = (runtime.client::<O>().unwrap(), runtime.pause(LONG).unwrap());
    let tickets = Vec::from_iter(inputs.iter().map(|input| client.submit(input).unwrap()));
    drop(pause);
    Vec::from_iter(tickets.into_iter().map(|ticket| ticket.wait()))
}

/// Checks that replies which each give the size of their batch come in runs of that length, and
/// returns the largest.
#[track_caller]
fn largest_batch(sizes: impl IntoIterator<Item = u32>) -> u32 {
    let (sizes, mut at) = (Vec::from_iter(sizes), 0);
    while let Some(&size) = sizes.get(at) {
        assert_eq!(sizes[at..][..size as usize], vec![size; size as usize]);
        at += size.max(1) as usize;
    }
    sizes.into_iter().max().unwrap()
}

/// A scout may take one request before the queue has the others, so a full batch can take some tries.
#[track_caller]
fn reaches(wanted: RangeInclusive<u32>, attempt: impl Fn() -> u32) {
    let mut largest = 0;
    for _ in 0..100 {
        if largest < *wanted.start() {
            largest = largest.max(attempt());
        }
    }
    assert!(wanted.contains(&largest), "the largest batch had {largest}");
}

fn flips(runtime: &Runtime) -> u32 {
    let inputs = Vec::from_iter((0..40).map(|n| [n, n + 50, n + 100]));
    let replies = together::<Flip>(runtime, &inputs).into_iter().zip(inputs);
    largest_batch(replies.map(|(reply, [a, b, c])| {
        let [x, y, z, place, size] = reply.unwrap();
        assert!([x, y, z] == [c, b, a] && place < size);
        size.into()
    }))
}

fn raises(runtime: &Runtime) -> u32 {
    let inputs = Vec::from_iter((0..40).map(|n| std::array::from_fn(|at| n * 1000 + at as u32)));
    let replies = together::<Raise>(runtime, &inputs).into_iter().zip(inputs);
    largest_batch(replies.map(|(reply, input)| {
        let size = reply.as_ref().unwrap()[0] - input[0];
        assert_eq!(reply.unwrap(), input.map(|word| word + size));
        size
    }))
}

#[test]
fn each_request_of_a_batch_gets_its_own_reply() {
    let _deadline = deadline();
    for builder in routes() {
        let runtime = QUEUED.start(builder);
        // Followers that poll start the first request alone, and one that runs takes a place in the queue.
        let full = 8 - u32::from(runtime.push_route().is_ok())..=8;
        reaches(full.clone(), || flips(&runtime));
        reaches(full, || raises(&runtime));
        let inputs = Vec::from_iter((1..20).map(|n| (n % 3 > 0).then_some(n)));
        for (reply, input) in together::<Halve>(&runtime, &inputs).into_iter().zip(inputs) {
            assert_eq!(reply.unwrap(), input.map(|n| n as u8 / 2));
        }
    }
}

#[test]
fn a_batch_fits_the_longest_message() {
    let _deadline = deadline();
    let runtime = QUEUED.start(builder().grid_blocks(2).max_message_bytes(3999));
    reaches(3..=3, || raises(&runtime));
}

#[test]
#[ignore = "needs a GPU"]
fn a_handler_in_cuda_takes_batches_up_to_its_limit() {
    warpmail::program! {
        struct InCuda;
        grid Flip([u8; 3]) -> [u8; 5];
    }
    let _deadline = deadline();
    // SAFETY: the handlers of `queued.cu` write only what they are given.
    let program = unsafe { Program::from_ptx::<InCuda>(ptx("queued_cuda")) };
    let runtime = start_program(builder().backend(Backend::Cuda).grid_blocks(2), program);
    assert_eq!(
        runtime.client::<Flip>().unwrap().call(&[1, 2, 3]).unwrap(),
        [3, 2, 1, 0, 1]
    );
    reaches(3..=3, || flips(&runtime));
    reaches(3..=3, || raises(&runtime));
}

#[test]
fn a_failure_or_a_panic_goes_to_its_whole_batch_and_no_further() {
    let _deadline = deadline();
    for builder in routes() {
        let runtime = QUEUED.start(builder);
        let with = |bad| {
            let numbers = Vec::from_iter((0..20).map(|n| if n == 12 { bad } else { n }));
            let replies = together::<Stamp>(&runtime, &numbers).into_iter().zip(0..);
            let (good, bad): (Vec<_>, Vec<_>) = replies.partition(|(reply, _)| reply.is_ok());
            for (reply, n) in good {
                assert_eq!(reply.unwrap()[0], n * BLOCKS);
            }
            let (first, last) = (bad[0].1, bad[bad.len() - 1].1);
            assert!((first..=last).contains(&12) && last - first + 1 == bad.len() as u32);
            Vec::from_iter(bad.into_iter().map(|(reply, _)| reply))
        };
        let many = |count: usize| count.min(2) as u32;
        reaches(2..=2, || {
            let failed = with(FAILS);
            let count = failed.len();
            for reply in failed {
                let error = may_have_run(reply, ErrorKind::Handler);
                assert_eq!(error.handler_code(), Some(count as u32));
            }
            many(count)
        });
        reaches(2..=2, || {
            let sites = with(PANICS)
                .into_iter()
                .map(|reply| QUEUED.panicked(reply, "stamp"));
            many(sites.count())
        });
        reaches(2..=2, || {
            let errors = together::<Halve>(&runtime, &[Some(0); 5]).into_iter();
            let size = |error: Result<_>| error.unwrap_err().handler_error::<u64>().unwrap();
            many(largest_batch(errors.map(|error| size(error) as u32)) as usize)
        });
    }
}

#[test]
fn a_request_that_is_cancelled_in_the_queue_joins_no_batch() {
    let _deadline = deadline();
    for builder in routes() {
        let runtime = QUEUED.start(builder);
        let (stamp, pause) = (
            runtime.client::<Stamp>().unwrap(),
            runtime.pause(LONG).unwrap(),
        );
        let mut tickets = Vec::from_iter((0..12).map(|n| stamp.submit(&n).unwrap()));
        let cancelled = [tickets.remove(5), tickets.remove(0)];
        cancelled.iter().for_each(|ticket| ticket.cancel());
        drop(pause);
        for ticket in cancelled {
            never_ran(ticket.wait(), ErrorKind::Cancelled);
        }
        let seen = tickets.into_iter().map(|ticket| ticket.wait().unwrap()[1]);
        assert!(seen.eq(0..10));
    }
}

#[test]
fn a_running_batch_stops_for_a_kill_and_for_no_one_caller() {
    let _deadline = deadline();
    for builder in routes() {
        let runtime = QUEUED.start(builder);
        let (stamp, events) = (
            runtime.client::<Stamp>().unwrap(),
            runtime.events::<Queued>().unwrap(),
        );
        let pause = runtime.pause(LONG).unwrap();
        let mut tickets = Vec::from_iter((0..40).map(|_| stamp.submit(&HOLDS).unwrap()));
        drop(pause);
        // One that runs alone does stop for its caller.
        let size = loop {
            match events.recv_timeout(LONG).unwrap() {
                1 => {
                    tickets[0].cancel();
                    may_have_run(tickets.remove(0).wait(), ErrorKind::Cancelled);
                }
                size => break size as usize,
            }
        };
        tickets[..size].iter().for_each(|ticket| ticket.cancel());
        let waited = tickets[0].wait_timeout(Duration::from_millis(20));
        assert_eq!(waited.unwrap_err().kind(), ErrorKind::Timeout);
        runtime.kill(LONG).unwrap();
        for (at, ticket) in tickets.into_iter().enumerate() {
            assert_eq!(ticket.wait().unwrap_err().may_have_run(), at < size);
        }
    }
}

#[test]
fn batches_from_many_callers_run_each_request_once() {
    let _deadline = deadline();
    let each = if on_gpu() { 20_000 } else { 300 };
    for builder in routes() {
        let runtime = QUEUED.start(builder);
        let stamp = runtime.client::<Stamp>().unwrap();
        let call = |n: u32| {
            let [sum, seen, _] = stamp.call(&n).unwrap();
            assert_eq!(sum, n * BLOCKS);
            seen
        };
        // On a busy machine each hop between the CPU backend's blocks takes a time slice.
        let end = Instant::now() + Duration::from_secs(5);
        let seen = on_threads(6, |thread| {
            let numbers = (0..each).take_while(|n| *n < 10 || Instant::now() < end);
            Vec::from_iter(numbers.map(|n| call(n * 6 + thread as u32)))
        });
        assert!(seen.iter().all(|seen| seen.is_sorted()));
        let mut seen = seen.concat();
        seen.sort_unstable();
        assert!(seen.iter().copied().eq(0..seen.len() as u32));
    }
}

/// Checks that every block got `bytes` and has run as many requests, and returns that number.
#[track_caller]
fn runs_of(reply: &[[u32; 2]], bytes: &[u8]) -> u32 {
    let terms = (0..)
        .zip(bytes)
        .map(|(at, byte)| u32::from(*byte) * (at % 7 + 1));
    assert_eq!(reply, vec![[reply[0][0], terms.sum()]; reply.len()]);
    reply[0][0]
}

/// Sizes on both sides of each limit: a head, a copy, what followers poll, and shared memory.
const SIZES: [usize; 18] = [
    0, 1, 48, 49, 248, 249, 384, 385, 624, 625, 1152, 1153, 2040, 2041, 4088, 4089, 8192, 8193,
];

fn tally_every_size(tally: &Client<Tally>) {
    let (mut rng, mut runs) = (rng(), 1..);
    let mut message = || {
        let len = rng.choice(SIZES).unwrap();
        [(); 2].map(|()| Vec::from_iter((0..len).map(|_| rng.u8(..))))
    };
    let inputs = Vec::from_iter((0..150).flat_map(|_| message()));
    let alone = inputs.iter().map(|bytes| tally.call(bytes));
    let replies = Vec::from_iter(alone)
        .into_iter()
        .chain(tally.stream(inputs.iter().map(|b| &b[..])));
    for (reply, bytes) in replies.zip(inputs.iter().cycle()) {
        assert_eq!(Some(runs_of(&reply.unwrap(), bytes)), runs.next());
    }
}

#[test]
fn every_block_gets_each_request_whole_and_in_order() {
    let _deadline = deadline();
    for builder in routes() {
        tally_every_size(&QUEUED.start(builder).client().unwrap());
    }
}

#[test]
fn a_request_runs_in_all_blocks_or_in_none_through_cancels_and_pauses() {
    let _deadline = deadline();
    let mut rng = rng();
    for builder in routes() {
        let runtime = QUEUED.start(builder);
        let (tally, done, mut runs) = (
            runtime.client::<Tally>().unwrap(),
            AtomicBool::new(false),
            0,
        );
        let mut call = || {
            let ticket = tally.submit(&[5; 20]).unwrap();
            if rng.bool() {
                ticket.cancel();
            }
            match ticket.wait() {
                Ok(reply) => {
                    runs += 1;
                    assert_eq!(runs_of(&reply, &[5; 20]), runs);
                }
                outcome => drop(never_ran(outcome, ErrorKind::Cancelled)),
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..if on_gpu() { 1000 } else { 100 } {
                    drop(runtime.pause(LONG).unwrap());
                    thread::sleep(Duration::from_micros(300));
                }
                done.store(true, Relaxed);
            });
            while !done.load(Relaxed) {
                call();
            }
        });
        assert_eq!(runs_of(&tally.call(&[]).unwrap(), &[]), runs + 1);
    }
}

#[test]
fn a_grid_of_up_to_sixteen_blocks_is_a_cluster_where_the_gpu_has_them() {
    let _deadline = deadline();
    let has_them = !on_gpu() || DeviceInfo::query(0).unwrap().compute_capability() == (9, 0);
    for (blocks, cluster) in [(1, false), (2, true), (8, true), (16, true), (17, false)] {
        let runtime = QUEUED.start(builder().grid_blocks(blocks));
        assert!(
            runtime.settings().cluster() == cluster || !has_them,
            "{blocks} blocks"
        );
        tally_every_size(&runtime.client().unwrap());
    }
    let runtime = QUEUED.start(builder().grid_blocks(8).cluster(false));
    assert!(!runtime.settings().cluster());
}

#[test]
fn a_reply_is_gathered_from_parts_of_any_size() {
    let _deadline = deadline();
    for builder in routes() {
        let runtime = QUEUED.start(builder);
        let ranks = runtime.client::<Ranks>().unwrap();
        for len in [0, 1, 3, 6, 10, 960, 966, 6000, 30_001] {
            let expected = (0..len).map(|at| (at / u32::div_ceil(len, BLOCKS)) as u16);
            assert!(
                ranks.call(&[len, BLOCKS]).unwrap().into_iter().eq(expected),
                "{len}"
            );
            for rank in 0..BLOCKS {
                let error = may_have_run(ranks.call(&[len, rank]), ErrorKind::Handler);
                assert_eq!(error.handler_code(), Some(rank));
            }
        }
    }
}

#[test]
fn a_fixture_gets_a_gathered_reply_and_its_failure() {
    let (mut fixture, mut out) = (Fixture::<Queued>::new().grid_blocks(3), Vec::new());
    let mut gather = |failing| {
        fixture.grid(|cx, _| {
            cx.gather_reply(reply(&mut out), 5, |block, rank, _, mut part| {
                block.for_each(&mut part, |_, element| *element = rank as u8);
                (rank != failing).then_some(()).ok_or(Failure::new(9))
            })
        })
    };
    assert_eq!((gather(1), gather(3)), (Err(Failure::new(9)), Ok(())));
    assert_eq!(out, [0, 0, 1, 1, 2]);
}

#[test]
fn requests_to_a_batched_operation_that_was_replaced_are_each_refused() {
    fn ignore<P, I>(_: &mut Grid<P>, _: &[I], _: Shared<[u8]>) -> Result<(), Failure> {
        Ok(())
    }
    warpmail::program! {
        struct Before;
        grid Long([u64; 144]) -> u8 = ignore, batched;
    }
    warpmail::program! {
        struct After;
        grid Short(u8) -> u8 = ignore, batched;
    }
    let _deadline = deadline();
    // SAFETY: the CPU backend does not use the PTX.
    let (before, after) = unsafe {
        (
            Program::from_ptx::<Before>(""),
            Program::from_ptx::<After>(""),
        )
    };
    let builder = builder().backend(Backend::Cpu).grid_blocks(2);
    let runtime = builder.start(before).unwrap();
    let long = runtime.client::<Long>().unwrap();
    runtime.replace(after, LONG).unwrap();
    let pause = runtime.pause(LONG).unwrap();
    let tickets = Vec::from_iter((0..40).map(|_| long.submit(&[u64::MAX; 144]).unwrap()));
    drop(pause);
    for ticket in tickets {
        assert_eq!(
            ticket.wait().unwrap_err().kind(),
            ErrorKind::UnknownOperation
        );
    }
    assert_eq!(runtime.client::<Short>().unwrap().call(&1).unwrap(), 0);
}
