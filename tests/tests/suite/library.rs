//! Ordinary uses of `core` give what they give on the host, and a stack that runs out is a panic.

use std::time::Duration;

use warpmail::{Backend, Builder, ErrorKind, Operation, Payload, Runtime};
use warpmail_tests::{builder, deadline_after, rng};

use crate::programs::LIBRARY;
use crate::programs::library::*;
use crate::support::{may_have_run, mentions, never_ran, traced};

/// The driver takes a while to compile this much of `core`.
const PATIENCE: Duration = Duration::from_secs(110);

fn start(builder: Builder) -> Runtime {
    LIBRARY.start(builder.grid_blocks(3).start_timeout(PATIENCE))
}

#[track_caller]
fn call<O: Operation<Buffers = ()>>(
    runtime: &Runtime,
    input: &O::Input,
) -> <O::Output as Payload>::Owned {
    runtime.client::<O>().unwrap().call(input).unwrap()
}

#[test]
fn sorting_and_selection_agree_with_the_host() {
    let (_deadline, runtime, mut rng) = (deadline_after(PATIENCE), start(builder()), rng());
    for round in 0..50 {
        let numbers: [u64; 64] = std::array::from_fn(|_| rng.u64(..) >> round);
        let mut sorted = numbers;
        sorted.sort();
        assert_eq!(call::<Sort>(&runtime, &numbers), sorted);
        let below = numbers.iter().filter(|n| **n < numbers[0]).count() as u64;
        assert_eq!(call::<Select>(&runtime, &numbers), [sorted[32], below]);
    }
    for len in [0, 1, 33, 1000, 16_384] {
        let mut numbers = Vec::from_iter((0..len).map(|_| rng.f32() - 0.5));
        let sorted = call::<SortFloats>(&runtime, &numbers);
        numbers.sort_by(f32::total_cmp);
        assert!(sorted == numbers);
    }
}

#[test]
fn formatting_and_parsing_agree_with_the_host() {
    let (_deadline, runtime, mut rng) = (deadline_after(PATIENCE), start(builder()), rng());
    let on_cpu = start(builder().backend(Backend::Cpu));
    let text = String::from_utf8(call::<Format>(&runtime, &-26.125)).unwrap();
    mentions(&text, &["-26.12 -2.6125e1 -0000026 ", "\"tab\\t\"", "26µs"]);
    let odd = [0.0, f64::NAN, f64::INFINITY, f64::MAX, 5e-324, 0.3];
    for number in odd
        .into_iter()
        .chain((0..100).map(|_| f64::from_bits(rng.u64(..))))
    {
        assert_eq!(
            call::<Format>(&runtime, &number),
            call::<Format>(&on_cpu, &number)
        );
        // The exact decimal expansion takes the parser's slow path.
        let words = format!("{number:.60e}, -7");
        let sums = call::<Parse>(&runtime, words.as_bytes());
        assert_eq!(format!("{sums:?}"), format!("{:?}", [number - 7.0, -7.0]));
    }
    let failed = runtime.client::<Parse>().unwrap().call(b"1,x");
    assert_eq!(failed.unwrap_err().handler_code(), Some(2));
}

#[test]
fn trait_objects_large_arrays_and_recursion_agree_with_the_host() {
    let (_deadline, runtime, mut rng) = (deadline_after(PATIENCE), start(builder()), rng());
    let on_cpu = start(builder().backend(Backend::Cpu));
    // A stream runs them in batches, with a stack for each thread.
    let values = Vec::from_iter((0..300).map(|_| rng.u64(..)));
    let [found, wanted] = [&runtime, &on_cpu].map(|runtime| {
        let dispatch = runtime.client::<Dispatch>().unwrap();
        Vec::from_iter(dispatch.stream(&values).map(Result::unwrap))
    });
    assert_eq!(found, wanted);
    assert_eq!(call::<Sieve>(&runtime, &4096), 564);
    assert_eq!(call::<Recurse>(&runtime, &20), 210);
    assert_eq!(call::<RecurseIndirectly>(&runtime, &20), 210);
    assert_eq!(call::<RecurseInBlock>(&runtime, &20), 210);
    assert_eq!(call::<RecurseInGrid>(&runtime, &20), 210);
}

/// Goes deeper until `O` runs out of stack, and returns the last depth that it reached.
fn deepest<O: Operation<Input = u64, Output = u64, Buffers = ()>>(runtime: &Runtime) -> u64 {
    let (client, mut reached, mut failed) = (runtime.client::<O>().unwrap(), 0, 1 << 20);
    while failed - reached > 1 {
        let depth = (reached + failed) / 2;
        match client.call(&depth) {
            Ok(sum) => {
                assert_eq!(sum, depth * (depth + 1) / 2);
                reached = depth;
            }
            outcome => {
                let error = may_have_run(outcome, ErrorKind::Panicked);
                mentions(&error, &[O::NAME, "bytes of stack", "`stack_bytes`"]);
                failed = depth;
            }
        }
    }
    reached
}

#[test]
#[ignore = "needs a GPU"]
fn recursion_past_the_stack_is_a_panic_until_the_setting_is_raised() {
    let _deadline = deadline_after(PATIENCE);
    let [usual, raised] = [None, Some(64 * 1024)].map(|bytes| {
        let runtime = start(builder().stack_bytes(bytes));
        let batch = Vec::from_iter((0..200).map(|n| if n % 50 == 7 { 1 << 20 } else { 4 }));
        for (depth, outcome) in batch
            .iter()
            .zip(runtime.client::<Recurse>().unwrap().stream(&batch))
        {
            assert_eq!(
                outcome.map_err(|e| e.kind()),
                if *depth == 4 {
                    Ok(10)
                } else {
                    Err(ErrorKind::Panicked)
                }
            );
        }
        [
            deepest::<Recurse>(&runtime),
            deepest::<RecurseIndirectly>(&runtime),
            deepest::<RecurseInBlock>(&runtime),
            deepest::<RecurseInGrid>(&runtime),
        ]
    });
    println!("depths: {usual:?}, and then {raised:?}");
    for (usual, raised) in usual.into_iter().zip(raised) {
        assert!(20 < usual && usual < raised && raised < 100_000);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn reserved_sms_have_the_whole_stack_too() {
    let _deadline = deadline_after(PATIENCE);
    assert!(deepest::<Recurse>(&start(builder().reserve_sms(true))) > 20);
}

#[test]
fn a_stack_past_cuda_s_limit_is_refused() {
    let result = builder()
        .stack_bytes(Some(1 << 20))
        .start((LIBRARY.program)());
    let error = never_ran(result, ErrorKind::InvalidSetting);
    mentions(&error, &["`stack_bytes` is 1048576", "524288"]);
}

#[test]
fn a_line_is_logged_once_and_formatting_it_cannot_part_the_threads() {
    let _deadline = deadline_after(PATIENCE);
    let Some(log) = traced(|| {
        let runtime = start(builder());
        call::<LogFloat>(&runtime, &1.239);
        assert_eq!(call::<LogAndBranch>(&runtime, &()), 1000);
        assert_eq!(call::<LogAndBranchInGrid>(&runtime, &()), 1000);
    }) else {
        return;
    };
    assert_eq!(
        ["price 1.24", "counted"].map(|line| log.matches(line).count()),
        [1, 2],
        "{log}"
    );
}
