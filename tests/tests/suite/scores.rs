//! Activations, softmax and top-k against `f64` and a sort.

use warpmail::nn::Ranked;
use warpmail_tests::{Rng, backend, builder, deadline, rng};

use crate::programs::SCORES;
use crate::programs::scores::*;
use crate::reference::{activate, assert_near, wide};

const LENGTHS: [usize; 12] = [0, 1, 2, 6, 31, 33, 64, 65, 255, 257, 1000, 4001];

fn start() -> warpmail::Runtime {
    SCORES.start(builder().grid_blocks(1).max_message_bytes(64 * 1024))
}

#[test]
fn activations_keep_their_stated_errors() {
    let (_deadline, mut rng, runtime) = (deadline(), rng(), start());
    let client = runtime.client::<Activate>().unwrap();
    for scale in [1e-20, 1e-3, 1.0, 3.0, 10.0, 87.0, 1e30] {
        let inputs = Vec::from_iter((0..2000).map(|_| scale * (2.0 * rng.f32() - 1.0)));
        for (x, found) in wide(&inputs).into_iter().zip(client.call(&inputs).unwrap()) {
            let limits = [
                0.0,
                0.0,
                0.0,
                5e-7,
                1e-6,
                1e-6 * x.abs().max(1.0),
                1e-6 * x.abs().max(1.0),
            ];
            for ((activation, limit), found) in ACTIVATIONS.into_iter().zip(limits).zip(found) {
                let error = (f64::from(found) - activate(activation, x)).abs();
                assert!(error <= limit, "{activation:?} of {x} is off by {error}");
            }
            let (found, wanted) = (f64::from(found[7]), x.exp());
            assert!(
                x.abs() > 87.0 || (found - wanted).abs() < 1e-5 * wanted,
                "exp({x}) is {found}"
            );
        }
    }
    let found = client
        .call(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY])
        .unwrap();
    assert!(found[0].iter().all(|y| y.is_nan()));
    assert_eq!(
        [found[1][3], found[1][4], found[1][7]],
        [1.0, 1.0, f32::INFINITY]
    );
    assert_eq!([found[2][3], found[2][4], found[2][7]], [0.0, -1.0, 0.0]);
}

#[test]
fn softmax_matches_at_any_length_and_size() {
    let (_deadline, mut rng, runtime) = (deadline(), rng(), start());
    let client = runtime.client::<Softmax>().unwrap();
    for (len, offset) in LENGTHS
        .into_iter()
        .zip([0.0, 1000.0, -1000.0].into_iter().cycle())
    {
        let inputs = Vec::from_iter((0..len).map(|_| offset + 20.0 * rng.f32()));
        let powers = wide(&inputs)
            .into_iter()
            .map(|x| (x - f64::from(offset)).exp());
        let sum: f64 = powers.clone().sum();
        let wanted = Vec::from_iter(powers.map(|power| power / sum));
        assert_near("softmax", &client.call(&inputs).unwrap(), &wanted, 1e-6);
    }
}

/// Scattered, rising, masked, falling, equal, and full of special values.
fn patterns(rng: &mut Rng, len: usize) -> [Vec<f32>; 6] {
    let special = [
        f32::NAN,
        -f32::NAN,
        0.0,
        -0.0,
        f32::INFINITY,
        f32::NEG_INFINITY,
        1e-40,
        -1.0,
    ];
    [
        (0..len).map(|_| 20.0 * rng.f32() - 10.0).collect(),
        (0..len).map(|at| at as f32).collect(),
        (0..len)
            .map(|at| [at as f32, f32::NEG_INFINITY][at % 2])
            .collect(),
        (0..len).map(|at| -(at as f32)).collect(),
        vec![2.5; len],
        (0..len)
            .map(|_| special[rng.usize(..special.len())])
            .collect(),
    ]
}

#[track_caller]
fn assert_best(found: &[Ranked], scores: &[f32]) {
    let mut order = Vec::from_iter(0..scores.len());
    order.sort_by(|&a, &b| {
        let (a, b) = (scores[a], scores[b]);
        b.partial_cmp(&a).unwrap_or(a.is_nan().cmp(&b.is_nan()))
    });
    for (place, found) in found.iter().enumerate() {
        let (index, score) =
            (order.get(place)).map_or((u32::MAX, f32::NAN), |&at| (at as u32, scores[at]));
        assert_eq!(found.index, index, "place {place} of {}", scores.len());
        assert!(found.score == score || found.score.is_nan() && score.is_nan());
    }
}

#[test]
fn top_k_and_arg_max_agree_with_a_sort() {
    let (_deadline, mut rng, runtime) = (deadline(), rng(), start());
    let client = runtime.client::<Rank>().unwrap();
    for scores in LENGTHS.into_iter().flat_map(|len| patterns(&mut rng, len)) {
        let best = client.call(&scores).unwrap();
        for found in [&best.one[..], &best.seven, &best.most] {
            assert_best(found, &scores);
        }
        assert_eq!(best.arg_max as i64, i64::from(best.one[0].index as i32));
    }
}

#[test]
fn the_best_of_all_shards_agree_with_a_sort() {
    let (_deadline, mut rng) = (deadline(), rng());
    let on_one_thread = warpmail::Runtime::builder().backend(backend());
    for (builder, blocks) in [
        (builder(), 1),
        (builder(), 3),
        (builder().cluster(false), 9),
        (on_one_thread, MOST_BLOCKS),
    ] {
        let runtime = SCORES.start(builder.grid_blocks(blocks).max_message_bytes(64 * 1024));
        let client = runtime.client::<RankShards>().unwrap();
        for scores in [0, 1, 5, MOST_EACH]
            .into_iter()
            .flat_map(|each| patterns(&mut rng, each * blocks))
        {
            let lists: [fn(f32) -> f32; 3] = [|x| x, |x| -x, |x| x as i32 as f32];
            for (found, list) in client.call(&scores).unwrap().iter().zip(lists) {
                assert_best(found, &Vec::from_iter(scores.iter().copied().map(list)));
            }
        }
    }
}
