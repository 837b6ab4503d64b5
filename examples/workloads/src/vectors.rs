//! The CPU baselines' activation functions, on whole vectors.

use pulp::Simd;

/// `tanh(x / 2)`, as `t / (t + 2)` with `t = exp(x) - 1`: a Taylor series at `x / 64`, doubled
/// six times.
#[inline(always)]
fn half_tanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let x = simd.min_f32s(
        simd.max_f32s(x, simd.splat_f32s(-18.0)),
        simd.splat_f32s(18.0),
    );
    let (x, two) = (
        simd.mul_f32s(x, simd.splat_f32s(1.0 / 64.0)),
        simd.splat_f32s(2.0),
    );
    let mut t = simd.splat_f32s(1.0 / 24.0);
    for coefficient in [1.0 / 6.0, 0.5, 1.0, 0.0] {
        t = simd.mul_add_e_f32s(t, x, simd.splat_f32s(coefficient));
    }
    for _ in 0..6 {
        t = simd.mul_f32s(t, simd.add_f32s(t, two));
    }
    simd.div_f32s(t, simd.add_f32s(t, two))
}

#[inline(always)]
pub fn tanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    half_tanh(simd, simd.add_f32s(x, x))
}

#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let half = simd.splat_f32s(0.5);
    simd.mul_add_e_f32s(half_tanh(simd, x), half, half)
}
