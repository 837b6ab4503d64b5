//! Exponentials, logarithms, powers and the hyperbolic functions.
//!
//! Each reduces its argument to a short interval and sums a Taylor series there.

use core::f64::consts::{LN_2, LOG2_E, LOG10_2, LOG10_E};

use super::real::{Real, inverse_factorials, inverse_odds};

/// `ln(2) - LN_2`.
const LN_2_LOW: f64 = 2.319_046_813_846_299_6e-17;
/// `1/3` less the nearest `f64`.
const THIRD_LOW: f64 = 1.850_371_707_708_594e-17;
/// Beyond this, `exp(-x)` is too small to change a sum with 1.
const SATURATION: f64 = 40.0;

/// `exp(r) - 1` for `|r| <= ln(2) / 2`.
#[inline(always)]
fn small_exp_m1<R: Real>(r: R) -> R {
    (r * r).fma(r.series(const { inverse_factorials::<12>(2, 1) }, 6), r)
}

/// `(r, n)` with `x = r + n ln(2)`.
#[inline(always)]
fn reduce<R: Real>(x: R) -> (R, i32) {
    let n = (x * R::of(LOG2_E)).nearest();
    (
        n.fma(-R::remainder_of(LN_2, LN_2_LOW), n.fma(-R::of(LN_2), x)),
        n.to_integer(),
    )
}

/// `exp(r) * 2^n`. Two factors reach the subnormal numbers and infinity.
#[inline(always)]
fn scaled_exp<R: Real>(r: R, n: i32) -> R {
    (small_exp_m1(r) + R::ONE) * R::power_of_two(n >> 1) * R::power_of_two(n - (n >> 1))
}

/// A bound on the argument, past which `exp` and `exp2` are both zero or infinite.
#[inline(always)]
fn bounded<R: Real>(x: R) -> R {
    x.within(if R::IS_DOUBLE { 1100.0 } else { 160.0 })
}

#[inline]
pub(super) fn exp<R: Real>(x: R) -> R {
    let (r, n) = reduce(bounded(x));
    scaled_exp(r, n)
}

#[inline]
pub(super) fn exp2<R: Real>(x: R) -> R {
    let x = bounded(x);
    let n = x.nearest();
    scaled_exp((x - n) * R::of(LN_2), n.to_integer())
}

/// `exp(x) - 1` for `|x| <= SATURATION`.
#[inline(always)]
fn moderate_exp_m1<R: Real>(x: R) -> R {
    let (r, n) = reduce(x);
    let scale = R::power_of_two(n);
    small_exp_m1(r).fma(scale, scale - R::ONE).with_sign_of(x)
}

#[inline]
pub(super) fn exp_m1<R: Real>(x: R) -> R {
    if x > R::of(SATURATION) {
        exp(x)
    } else {
        moderate_exp_m1(x.within(SATURATION))
    }
}

#[inline]
pub(super) fn tanh<R: Real>(x: R) -> R {
    let t = moderate_exp_m1((x + x).magnitude().within(SATURATION));
    (t / (t + R::of(2.0))).with_sign_of(x)
}

/// `exp(a) / 2`, which is finite for some `a` where `exp(a)` is not.
#[inline(always)]
fn half_exp<R: Real>(a: R) -> R {
    let (r, n) = reduce(bounded(a));
    scaled_exp(r, n - 1)
}

#[inline]
pub(super) fn sinh<R: Real>(x: R) -> R {
    let a = x.magnitude();
    if a > R::of(SATURATION) {
        return half_exp(a).with_sign_of(x);
    }
    let t = moderate_exp_m1(a);
    (R::of(0.5) * (t + t / (t + R::ONE))).with_sign_of(x)
}

#[inline]
pub(super) fn cosh<R: Real>(x: R) -> R {
    let half = half_exp(x.magnitude());
    half + R::of(0.25) / half
}

/// `n * per_octave + ln(m) * per_nat`, where `x = m * 2^n`.
#[inline(always)]
fn logarithm<R: Real>(x: R, per_octave: f64, per_nat: f64) -> R {
    let (m, n) = x.split();
    // ln(m) = 2 atanh(s), and 2s = f - fs keeps the division's error out of the leading term.
    let f = m - R::ONE;
    let s = f / (m + R::ONE);
    let tail = R::of(2.0) * s * s * (s * s).series(const { inverse_odds::<10>(3) }, 4);
    let ordinary = n.fma(R::of(per_octave), s.fma(tail - f, f) * R::of(per_nat));
    if x > R::ZERO && x < R::INFINITY {
        ordinary
    } else if x == R::ZERO {
        -R::INFINITY
    } else if x < R::ZERO {
        R::NAN
    } else {
        x
    }
}

#[inline]
pub(super) fn ln<R: Real>(x: R) -> R {
    logarithm(x, LN_2, 1.0)
}

#[inline]
pub(super) fn log2<R: Real>(x: R) -> R {
    logarithm(x, 1.0, LOG2_E)
}

#[inline]
pub(super) fn log10<R: Real>(x: R) -> R {
    logarithm(x, LOG10_2, LOG10_E)
}

#[inline]
pub(super) fn ln_1p<R: Real>(x: R) -> R {
    let sum = R::ONE + x;
    if sum == R::ONE || sum == R::INFINITY {
        return x;
    }
    // To first order, what the sum rounded away adds `lost / sum`.
    let lost = x - (sum - R::ONE);
    if lost == R::ZERO {
        ln(sum)
    } else {
        ln(sum) + lost / sum
    }
}

#[inline]
pub(super) fn cbrt<R: Real>(x: R) -> R {
    let a = x.magnitude();
    if a == R::ZERO || a == R::INFINITY {
        return x;
    }
    let guess = exp(ln(a) * R::of(1.0 / 3.0));
    (a / (guess * guess) - guess)
        .fma(R::of(1.0 / 3.0), guess)
        .with_sign_of(x)
}

#[inline]
pub(super) fn powi<R: Real>(x: R, exponent: i32) -> R {
    let (mut product, mut square, mut bits) = (R::ONE, x, exponent.unsigned_abs());
    while bits != 0 {
        if bits & 1 == 1 {
            product = product * square;
        }
        square = square * square;
        bits >>= 1;
    }
    if exponent < 0 {
        R::ONE / product
    } else {
        product
    }
}

/// The unevaluated sum of a number and a much smaller one, which doubles the precision.
#[derive(Clone, Copy)]
struct Pair<R>(R, R);

impl<R: Real> Pair<R> {
    #[inline(always)]
    fn constant(high: f64, low: f64) -> Self {
        Self(R::of(high), R::remainder_of(high, low))
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        let high = self.0 * other.0;
        Self(
            high,
            self.0
                .fma(other.1, self.1.fma(other.0, self.0.fma(other.0, -high))),
        )
    }

    /// `self` must be zero, or at least as large as `smaller`.
    #[inline(always)]
    fn plus(self, smaller: Self) -> Self {
        let high = self.0 + smaller.0;
        Self(high, (self.0 - high) + smaller.0 + self.1 + smaller.1)
    }
}

/// `ln(x)` for finite `x > 0`, with the extra digits that multiplying by a large exponent exposes.
#[inline(always)]
fn precise_ln<R: Real>(x: R) -> Pair<R> {
    let (m, n) = x.split();
    let (f, inverse) = (m - R::ONE, R::ONE / (m + R::ONE));
    let high = f * inverse;
    let s = Pair(high, high.fma(-f, f - (high + high)) * inverse);
    let square = s.times(s);
    let rest = square.0 * square.0.series(const { inverse_odds::<11>(5) }, 5);
    let series = Pair::constant(1.0 / 3.0, THIRD_LOW).plus(Pair(rest, R::ZERO));
    let atanh = s.plus(s.times(square).times(series));
    let octaves = Pair(n, R::ZERO).times(Pair::constant(LN_2, LN_2_LOW));
    octaves.plus(Pair(atanh.0 + atanh.0, atanh.1 + atanh.1))
}

#[inline]
pub(super) fn powf<R: Real>(x: R, y: R) -> R {
    let a = x.magnitude();
    let is_integer = |y: R| y.toward_zero() == y;
    let size = if y == R::ZERO || x == R::ONE {
        return R::ONE;
    } else if !(x.is_number() && y.is_number())
        || (x < R::ZERO && a < R::INFINITY && !is_integer(y))
    {
        return R::NAN;
    } else if a == R::ONE {
        R::ONE
    } else if a == R::ZERO || a == R::INFINITY {
        if (a > R::ONE) == (y > R::ZERO) {
            R::INFINITY
        } else {
            R::ZERO
        }
    } else {
        let Pair(high, low) = precise_ln(a).times(Pair(y, R::ZERO));
        let (r, n) = reduce(bounded(high));
        scaled_exp(if bounded(high) == high { r + low } else { r }, n)
    };
    let is_odd = is_integer(y) && !is_integer(y * R::of(0.5));
    if is_odd { size.with_sign_of(x) } else { size }
}
