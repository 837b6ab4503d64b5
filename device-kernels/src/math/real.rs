//! What the algorithms need of `f32` and `f64`: each method is one GPU instruction, or a few.

use core::ops::{Add, Div, Mul, Neg, Sub};

#[cfg(not(target_arch = "nvptx64"))]
extern crate std;

/// `f32` or `f64`. The names differ from `std`'s, so that neither is ever picked for the other.
pub(super) trait Real:
    Copy
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    const IS_DOUBLE: bool;
    const ZERO: Self;
    const ONE: Self;
    const INFINITY: Self;
    const NAN: Self;

    /// The nearest value to `x`.
    fn of(x: f64) -> Self;
    fn widen(self) -> f64;
    fn from_integer(n: i32) -> Self;
    fn to_integer(self) -> i32;
    fn magnitude(self) -> Self;
    fn with_sign_of(self, other: Self) -> Self;
    fn is_negative(self) -> bool;
    fn is_number(self) -> bool;
    /// `2^n`, for `n` in the range of normal numbers.
    fn power_of_two(n: i32) -> Self;
    /// `(m, n)` with `self = m * 2^n` and `m` within a factor `sqrt(2)` of 1, for finite `self > 0`.
    fn split(self) -> (Self, Self);
    fn fma(self, factor: Self, term: Self) -> Self;
    fn root(self) -> Self;
    fn down(self) -> Self;
    fn up(self) -> Self;
    fn toward_zero(self) -> Self;
    fn nearest(self) -> Self;

    /// Of the constant `high + low`, what `Self::of(high)` leaves out.
    #[inline(always)]
    fn remainder_of(high: f64, low: f64) -> Self {
        Self::of((high - Self::of(high).widen()) + low)
    }

    /// Limits `self` to `-bound..=bound`, and lets NaN through.
    #[inline(always)]
    fn within(self, bound: f64) -> Self {
        if self.magnitude() > Self::of(bound) {
            Self::of(bound).with_sign_of(self)
        } else {
            self
        }
    }

    /// The polynomial in `self` with these coefficients, lowest first. `f32` needs only `short` of them.
    #[inline(always)]
    fn series<const N: usize>(self, coefficients: [f64; N], short: usize) -> Self {
        let last = if Self::IS_DOUBLE { N } else { short } - 1;
        let lower = coefficients[..last].iter().rev();
        lower.fold(Self::of(coefficients[last]), |sum, &next| {
            sum.fma(self, Self::of(next))
        })
    }
}

/// `1/first!`, `1/(first + step)!` and so on.
pub(super) const fn inverse_factorials<const N: usize>(first: usize, step: usize) -> [f64; N] {
    let (mut terms, mut factorial, mut n) = ([0.0; N], 1.0, 1);
    while n < first + step * N {
        factorial *= n as f64;
        if n >= first && (n - first).is_multiple_of(step) {
            terms[(n - first) / step] = 1.0 / factorial;
        }
        n += 1;
    }
    terms
}

/// `1/first`, `1/(first + 2)` and so on.
pub(super) const fn inverse_odds<const N: usize>(first: usize) -> [f64; N] {
    let (mut terms, mut index) = ([0.0; N], 0);
    while index < N {
        terms[index] = 1.0 / (first + 2 * index) as f64;
        index += 1;
    }
    terms
}

/// A method that is a PTX instruction on the GPU and `std`'s method on the host.
macro_rules! instruction {
    ($name:ident($($argument:ident),*) = $std:ident, $class:ident, $($ptx:expr),+) => {
        #[inline(always)]
        fn $name(self $(, $argument: Self)*) -> Self {
            #[cfg(not(target_arch = "nvptx64"))]
            let result = self.$std($($argument),*);
            #[cfg(target_arch = "nvptx64")]
            // SAFETY: the instruction only computes one register from others.
            let result = unsafe {
                let result;
                core::arch::asm!(
                    concat!($($ptx),+), out($class) result, in($class) self, $(in($class) $argument,)*
                    options(pure, nomem, nostack),
                );
                result
            };
            result
        }
    };
}

macro_rules! real {
    ($float:ident, $bits:ty, $signed:ty, $class:ident, $ptx:literal) => {
        impl Real for $float {
            const IS_DOUBLE: bool = size_of::<Self>() == 8;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const INFINITY: Self = $float::INFINITY;
            const NAN: Self = $float::NAN;

            #[inline(always)]
            fn of(x: f64) -> Self {
                x as Self
            }
            #[inline(always)]
            fn widen(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn from_integer(n: i32) -> Self {
                n as Self
            }
            #[inline(always)]
            fn to_integer(self) -> i32 {
                self as i32
            }
            #[inline(always)]
            fn magnitude(self) -> Self {
                self.abs()
            }
            #[inline(always)]
            fn with_sign_of(self, other: Self) -> Self {
                self.copysign(other)
            }
            #[inline(always)]
            fn is_negative(self) -> bool {
                self.is_sign_negative()
            }
            #[inline(always)]
            fn is_number(self) -> bool {
                !self.is_nan()
            }
            #[inline(always)]
            fn power_of_two(n: i32) -> Self {
                Self::from_bits(((n + Self::MAX_EXP - 1) as $bits) << (Self::MANTISSA_DIGITS - 1))
            }
            #[inline(always)]
            fn split(self) -> (Self, Self) {
                let lift = if self < Self::MIN_POSITIVE { 64 } else { 0 };
                let bits = (self * Self::power_of_two(lift)).to_bits() as $signed;
                let lowest = core::$float::consts::FRAC_1_SQRT_2.to_bits() as $signed;
                let n = bits.wrapping_sub(lowest) >> (Self::MANTISSA_DIGITS - 1);
                let m = bits.wrapping_sub(n << (Self::MANTISSA_DIGITS - 1));
                (
                    Self::from_bits(m as $bits),
                    Self::from_integer(n as i32 - lift),
                )
            }
            instruction!(
                fma(factor, term) = mul_add,
                $class,
                "fma.rn",
                $ptx,
                " {}, {}, {}, {};"
            );
            instruction!(root() = sqrt, $class, "sqrt.rn", $ptx, " {}, {};");
            instruction!(down() = floor, $class, "cvt.rmi", $ptx, $ptx, " {}, {};");
            instruction!(up() = ceil, $class, "cvt.rpi", $ptx, $ptx, " {}, {};");
            instruction!(
                toward_zero() = trunc,
                $class,
                "cvt.rzi",
                $ptx,
                $ptx,
                " {}, {};"
            );
            instruction!(
                nearest() = round_ties_even,
                $class,
                "cvt.rni",
                $ptx,
                $ptx,
                " {}, {};"
            );
        }
    };
}

real!(f32, u32, i32, reg32, ".f32");
real!(f64, u64, i64, reg64, ".f64");
