//! Every function of `Float` against `std`, over special values and the whole range.

#[path = "../programs/math.rs"]
mod math;

use std::f64::consts::FRAC_PI_2;

use math::{Double, Math, NAMES, Single, by_std};
use warpmail::{Message, Operation, Program};

/// The documented bounds, in units in the last place.
fn tolerance(function: &str) -> u64 {
    match function {
        "floor" | "ceil" | "trunc" | "round" | "round_ties_even" | "fract" | "sqrt" => 0,
        // The reference for `f32` is rounded twice.
        "mul_add" => 1,
        _ => 5,
    }
}

/// Pairs of arguments: every pair of special values, then seeded random ones from several ranges.
fn arguments() -> Vec<(f64, f64)> {
    let sizes = [
        0.0,
        5e-324,
        1e-45,
        0.5,
        1.0,
        2.0,
        2.5,
        3.0,
        f32::MAX.into(),
        f64::MAX,
        f64::INFINITY,
        f64::NAN,
    ];
    let special: Vec<f64> = sizes.iter().flat_map(|&size| [size, -size]).collect();
    let mut random = warpmail_tests::rng();
    let mut draw = || {
        let unit = random.f64() * 2.0 - 1.0;
        match random.u8(..8) {
            0 => f64::from_bits(random.u64(..)),
            1 => f32::from_bits(random.u32(..)).into(),
            // Where reducing an angle cancels most digits.
            2 => f64::from(random.u16(..)) * FRAC_PI_2,
            3 => 1.0 + unit * 0.4,
            range => unit * [1.0, 4.0, 110.0, 2000.0][usize::from(range - 4)],
        }
    };
    let pairs = special
        .iter()
        .flat_map(|&x| special.iter().map(move |&y| (x, y)));
    pairs.chain((0..20_000).map(|_| (draw(), draw()))).collect()
}

fn check<O, T>(narrow: fn(f64) -> T, bits: fn(T) -> u64)
where
    O: Operation<Input = [[T; 3]], Output = [T], Buffers = ()>,
    T: Message + Into<f64>,
{
    // SAFETY: the file is compiled from `math.rs`, which is safe Rust.
    let program = unsafe { Program::from_ptx::<Math>(warpmail_tests::ptx("math")) };
    let runtime = warpmail_tests::builder().start(program).unwrap();
    let client = runtime.client::<O>().unwrap();
    let arguments = arguments();
    for (function, name) in NAMES.iter().enumerate() {
        // As in `std`, the products inside `powi` may overflow or underflow before the result does.
        let promised = |&&(x, _): &&(f64, f64)| {
            *name != "powi" || !x.is_normal() || x.abs().log10().abs() < 9.0
        };
        let cases: Vec<_> = arguments
            .iter()
            .filter(promised)
            .map(|&(x, y)| [function as f64, x, y].map(narrow))
            .collect();
        let results: Vec<T> = cases
            .chunks(2000)
            .flat_map(|chunk| client.call(chunk).unwrap())
            .collect();
        assert_eq!(results.len(), cases.len());
        for (case, result) in cases.into_iter().zip(results) {
            let [_, x, y] = case.map(T::into);
            let expected = narrow(by_std(function, x, y));
            let (got, wanted): (f64, f64) = (result.into(), expected.into());
            let close = bits(result).abs_diff(bits(expected)) <= tolerance(name);
            let agree = if wanted.is_nan() { got.is_nan() } else { close };
            assert!(agree, "{name}({x:e}, {y:e}) is {got:e}, not {wanted:e}");
        }
    }
}

#[test]
fn f32_functions_keep_their_tolerances() {
    check::<Single, f32>(|x| x as f32, |x| x.to_bits().into());
}

#[test]
fn f64_functions_keep_their_tolerances() {
    check::<Double, f64>(|x| x, f64::to_bits);
}
