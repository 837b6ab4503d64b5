//! The circular functions and their inverses.

use core::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, PI, SQRT_2};

use super::real::{Real, inverse_factorials, inverse_odds};

/// The binary digits of `2 / pi`, from 64 places before the point.
static TWO_OVER_PI: [u64; 20] = [
    0x0000_0000_0000_0000,
    0xa2f9_836e_4e44_1529,
    0xfc27_57d1_f534_ddc0,
    0xdb62_9599_3c43_9041,
    0xfe51_63ab_debb_c561,
    0xb724_6e3a_424d_d2e0,
    0x0649_2eea_09d1_921c,
    0xfe1d_eb1c_b129_a73e,
    0xe882_35f5_2ebb_4484,
    0xe99c_7026_b45f_7e41,
    0x3991_d639_8353_39f4,
    0x9c84_5f8b_bdf9_283b,
    0x1ff8_97ff_de05_980f,
    0xef2f_118b_5a0a_6d1f,
    0x6d36_7ecf_27cb_09b7,
    0x4f46_3f66_9e5f_ea2d,
    0x7527_bac7_ebe5_f17b,
    0x3d07_39f7_8a52_92ea,
    0x6bfb_5fb1_1f8d_5d08,
    0x5603_3046_fc7b_6bab,
];

/// `pi / 2` as a sum of three `f64`, and of three `f32`.
const QUARTER_TURN_F64: [f64; 3] = [FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33];
const QUARTER_TURN_F32: [f64; 3] = [
    1.5707963705062866,
    -4.371138828673793e-08,
    -1.7151245100058819e-15,
];

/// `(r, n)` with `x = r + n pi/2` and `|r|` about `pi/4` at most. Only `n`'s last two bits count.
#[inline(always)]
fn reduce<R: Real>(x: R) -> (R, i32) {
    let (parts, limit) = if R::IS_DOUBLE {
        (QUARTER_TURN_F64, 1e9)
    } else {
        (QUARTER_TURN_F32, 1e5)
    };
    if x.magnitude() > R::of(limit) && x.magnitude() < R::INFINITY {
        let (r, n) = reduce_large(x.magnitude().widen());
        return if x < R::ZERO {
            (R::of(-r), -n)
        } else {
            (R::of(r), n)
        };
    }
    let n = (x * R::of(FRAC_2_PI)).nearest();
    (
        parts.into_iter().fold(x, |r, part| n.fma(R::of(-part), r)),
        n.to_integer(),
    )
}

/// Payne and Hanek's reduction: multiplies by just those digits of `2 / pi` that decide the
/// quadrant and the fraction. For finite `x >= 1`.
#[cold]
#[inline(never)]
fn reduce_large(x: f64) -> (f64, i32) {
    let mantissa = u128::from(x.to_bits() & ((1 << 52) - 1) | 1 << 52);
    // Earlier digits only add whole turns.
    let first_digit = (x.to_bits() >> 52) as usize - 1013;
    let word =
        |index: usize| u128::from(TWO_OVER_PI[(first_digit / 64 + index) % TWO_OVER_PI.len()]);
    let product =
        |index| ((word(index) << 64 | word(index + 1)) << (first_digit % 64) >> 64) * mantissa;
    // Quarter turns, with two bits before the point.
    let turns = (product(0) << 64)
        .wrapping_add(product(1))
        .wrapping_add(product(2) >> 64);
    let fraction = turns << 2;
    let unit = f64::power_of_two(-64);
    let low = fraction as u64 as f64;
    let quarter_turns = low.fma(unit, (fraction >> 64) as i64 as f64) * unit;
    (
        quarter_turns * FRAC_PI_2,
        (turns.wrapping_add(1 << 125) >> 126) as i32,
    )
}

#[inline]
pub(super) fn sin_cos<R: Real>(x: R) -> (R, R) {
    let (r, quadrant) = reduce(x);
    let z = -(r * r);
    let sin = (r * z).fma(z.series(const { inverse_factorials::<8>(3, 2) }, 4), r);
    let cos = z.fma(z.series(const { inverse_factorials::<8>(2, 2) }, 5), R::ONE);
    let (sin, cos) = if quadrant & 1 == 0 {
        (sin, cos)
    } else {
        (cos, -sin)
    };
    let (sin, cos) = if quadrant & 2 == 0 {
        (sin, cos)
    } else {
        (-sin, -cos)
    };
    (if x == R::ZERO { x } else { sin }, cos)
}

#[inline]
pub(super) fn sin<R: Real>(x: R) -> R {
    sin_cos(x).0
}

#[inline]
pub(super) fn cos<R: Real>(x: R) -> R {
    sin_cos(x).1
}

#[inline]
pub(super) fn tan<R: Real>(x: R) -> R {
    let (sin, cos) = sin_cos(x);
    sin / cos
}

#[inline]
pub(super) fn atan<R: Real>(x: R) -> R {
    let a = x.magnitude();
    // Turn by a multiple of pi/4, to an angle of at most pi/8.
    let (base, rise, run) = if a > R::of(SQRT_2 + 1.0) {
        (FRAC_PI_2, -R::ONE, a)
    } else if a > R::of(SQRT_2 - 1.0) {
        (FRAC_PI_4, a - R::ONE, a + R::ONE)
    } else {
        (0.0, a, R::ONE)
    };
    let t = rise / run;
    let z = -(t * t);
    (R::of(base) + (t * z).fma(z.series(const { inverse_odds::<20>(3) }, 8), t)).with_sign_of(x)
}

#[inline]
pub(super) fn atan2<R: Real>(y: R, x: R) -> R {
    let (rise, run) = (y.magnitude(), x.magnitude());
    // The quotient has no value for two zeros or two infinities.
    let slope = if rise != run {
        rise / run
    } else if rise == R::ZERO {
        R::ZERO
    } else {
        R::ONE
    };
    let angle = atan(slope);
    (if x.is_negative() {
        R::of(PI) - angle
    } else {
        angle
    })
    .with_sign_of(y)
}

/// The other short side of a right triangle whose long side is 1.
#[inline(always)]
fn other_side<R: Real>(x: R) -> R {
    x.fma(-x, R::ONE).root()
}

#[inline]
pub(super) fn asin<R: Real>(x: R) -> R {
    atan(x / other_side(x))
}

#[inline]
pub(super) fn acos<R: Real>(x: R) -> R {
    atan2(other_side(x), x)
}

#[inline]
pub(super) fn hypot<R: Real>(x: R, y: R) -> R {
    let (x, y) = (x.magnitude(), y.magnitude());
    if x == R::INFINITY || y == R::INFINITY {
        return R::INFINITY;
    }
    let (long, short) = if x > y { (x, y) } else { (y, x) };
    let ratio = if short == R::ZERO {
        short
    } else {
        short / long
    };
    long * ratio.fma(ratio, R::ONE).root()
}
