//! Handlers that run on a block, against plain loops on the host.

use warpmail::ErrorKind;
use warpmail_tests::{builder, deadline, on_gpu, rng};

use crate::programs::WIDE;
use crate::programs::wide::*;
use crate::support::{may_have_run, mentions, next_lease};

/// Around a warp, a block, and the longest message that stays in shared memory.
const LENGTHS: [usize; 12] = [0, 1, 2, 31, 33, 255, 256, 257, 1000, 2048, 2049, 5000];

#[test]
fn reductions_cover_every_element_once() {
    let _deadline = deadline();
    let (runtime, mut rng) = (WIDE.start(builder()), rng());
    let summarise = runtime.client::<Summarise>().unwrap();
    for len in LENGTHS {
        let input = Vec::from_iter((0..len).map(|_| rng.u32(..)));
        let expected = Summary {
            sum: input.iter().copied().map(u64::from).sum(),
            least: input.iter().copied().min().unwrap_or(u32::MAX),
            most: input.iter().copied().max().unwrap_or(0),
        };
        assert_eq!(summarise.call(&input).unwrap(), expected);
    }
}

#[test]
fn each_loop_sees_all_that_the_last_one_wrote() {
    let _deadline = deadline();
    let (runtime, mut rng) = (WIDE.start(builder()), rng());
    let scan = runtime.client::<Scan>().unwrap();
    // The scratch holds two copies of the input.
    let lengths = LENGTHS.map(|len| len.min(SCRATCH / 8));
    let inputs = lengths.map(|len| Vec::from_iter((0..len).map(|_| rng.u32(..1000))));
    for (input, totals) in inputs.iter().zip(scan.stream(inputs.clone())) {
        let expected = input.iter().scan(0, |total, next| {
            *total += next;
            Some(*total)
        });
        assert!(totals.unwrap().into_iter().eq(expected), "{}", input.len());
    }
}

#[test]
fn rows_are_summed_for_every_shape() {
    let _deadline = deadline();
    let (runtime, mut rng) = (WIDE.start(builder()), rng());
    let multiply = runtime.client::<Multiply>().unwrap();
    for (rows, columns) in [
        (0, 5),
        (3, 0),
        (1, 1),
        (7, 33),
        (64, 32),
        (65, 100),
        (200, 3),
    ] {
        let mut input = vec![rows as i32, columns as i32];
        input.extend((0..(rows + 1) * columns).map(|_| rng.i32(-99..99)));
        let line = |index: usize| &input[2 + index * columns..][..columns];
        let product = |row| line(row).iter().zip(line(0)).map(|(m, v)| m * v).sum();
        let expected: Vec<i32> = (1..=rows).map(product).collect();
        assert_eq!(multiply.call(&input).unwrap(), expected);
    }
    WIDE.panicked(multiply.call(&[2, 1, 5, 5]), "shape");
}

#[test]
fn scratch_is_zeroed_and_ends_at_the_program_s_limit() {
    let _deadline = deadline();
    let runtime = WIDE.start(builder());
    let (soil, all) = (runtime.client::<Soil>().unwrap(), SCRATCH as u32);
    for lens in [[all, 0], [1, 1], [all - 16, 16], [3, 1001], [0, all]] {
        assert_eq!(soil.call(&lens).unwrap(), 0);
    }
    for lens in [[all + 1, 0], [all - 16, 17]] {
        let error = may_have_run(soil.call(&lens), ErrorKind::TooLarge);
        mentions(&error, &["20001", "20000", "scratch"]);
    }
    may_have_run(soil.call(&[16, u32::MAX]), ErrorKind::TooLarge);
}

#[test]
fn a_fixed_message_can_be_too_long_for_shared_memory() {
    let _deadline = deadline();
    let runtime = WIDE.start(builder());
    let shift = runtime.client::<Shift>().unwrap();
    let reply = shift.call(&std::array::from_fn(|at| at as u32 + 1));
    assert!(reply.unwrap().into_iter().eq(0..4000));
}

#[test]
fn a_block_changes_its_state_once_for_each_request() {
    let _deadline = deadline();
    let runtime = WIDE.start(builder());
    let tally = runtime.client::<Tally>().unwrap();
    assert!(
        tally
            .stream([1; 100])
            .flatten()
            .eq((1..=100).map(|n| 300 * n))
    );
    next_lease(&runtime);
    runtime.params::<Wide>().unwrap().set(&7);
    assert_eq!(tally.call(&2).unwrap(), 300 * 102 + 7);
}

#[test]
fn tuned_code_gets_thread_indices_and_shuffles() {
    let _deadline = deadline();
    let runtime = WIDE.start(builder().lanes(2));
    let own = runtime.client::<Neighbours>().unwrap().take_lane().unwrap();
    let mut expected = vec![own.lane().unwrap() as u32];
    match on_gpu() {
        true => expected.extend((0..256).map(|thread| thread ^ 1)),
        false => expected.push(0),
    }
    assert_eq!(own.call(&()).unwrap(), expected);
}

#[test]
fn a_block_fails_with_its_code_or_with_too_long_a_reply() {
    let _deadline = deadline();
    let runtime = WIDE.start(builder());
    let refuse = runtime.client::<Refuse>().unwrap();
    let error = may_have_run(refuse.call(&8192), ErrorKind::Handler);
    assert_eq!(error.handler_code(), Some(8192));
    let error = may_have_run(refuse.call(&8193), ErrorKind::TooLarge);
    mentions(&error, &["65544", "65536"]);
}

#[test]
fn an_input_that_is_read_in_place_is_never_the_slot_s_last_one() {
    let _deadline = deadline();
    let (runtime, mut rng) = (WIDE.start(builder().slots(4)), rng());
    let (offset, params) = (
        runtime.client::<Offset>().unwrap(),
        runtime.params::<Wide>().unwrap(),
    );
    for by in 0..100 {
        params.set(&by);
        let mut input = |_| {
            Vec::from_iter(
                (0..rng.choice([5, 2044, 2045, 2049, 16_384]).unwrap()).map(|_| rng.u32(..)),
            )
        };
        let inputs: [_; 8] = std::array::from_fn(&mut input);
        let replies = match by % 2 {
            0 => Vec::from_iter(inputs.iter().map(|input| offset.call(input))),
            _ => Vec::from_iter(offset.stream(inputs.iter().map(|input| &input[..]))),
        };
        for (reply, input) in replies.into_iter().zip(inputs) {
            assert!(
                reply
                    .unwrap()
                    .into_iter()
                    .eq(input.iter().map(|word| word.wrapping_add(by)))
            );
        }
    }
}
