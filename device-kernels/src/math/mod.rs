//! The float functions that `std` has and `core` lacks, for handlers.

mod circular;
mod exponential;
mod real;

use real::Real;

mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for f64 {}
}

/// Declares the trait and implements it for both types, from one table.
macro_rules! functions {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty = $function:path;)*) => {
        /// The usual methods of `f32` and `f64`, for the GPU, which has no `std`.
        ///
        /// With this trait in scope, `x.exp()` compiles for both backends. On the CPU backend it
        /// calls `std`'s method; `Float::exp(x)` runs the GPU's algorithm on either.
        ///
        /// Rounding, `sqrt` and `mul_add` are exact or correctly rounded, and `powi` rounds once for
        /// each multiplication. Every other result is within 5 units in the last place of the true
        /// one, over the whole range. Infinities, NaN and signed zeros behave as they do in `std`.
        ///
        /// ```
        /// # use warpmail_device as warpmail;
        /// use warpmail::Float;
        /// assert!((Float::tanh(0.5_f32) - 0.5_f32.tanh()).abs() <= 5.0 * f32::EPSILON);
        /// ```
        pub trait Float: Copy + sealed::Sealed {
            $($(#[$doc])* #[must_use] fn $name(self $(, $argument: $type)*) -> $output;)*
        }
        impl Float for f32 {
            $(#[inline] fn $name(self $(, $argument: $type)*) -> $output { $function(self $(, $argument)*) })*
        }
        impl Float for f64 {
            $(#[inline] fn $name(self $(, $argument: $type)*) -> $output { $function(self $(, $argument)*) })*
        }
    };
}

functions! {
    /// The largest integer that is not above `self`.
    fn floor() -> Self = Real::down;
    /// The smallest integer that is not below `self`.
    fn ceil() -> Self = Real::up;
    /// The integer part.
    fn trunc() -> Self = Real::toward_zero;
    /// The nearest integer, with halves rounded away from zero.
    fn round() -> Self = round;
    /// The nearest integer, with halves rounded to even.
    fn round_ties_even() -> Self = Real::nearest;
    /// The fractional part.
    fn fract() -> Self = fract;
    /// `self * factor + term`, rounded once.
    fn mul_add(factor: Self, term: Self) -> Self = Real::fma;
    /// The square root.
    fn sqrt() -> Self = Real::root;
    /// The cube root.
    fn cbrt() -> Self = exponential::cbrt;
    /// The length of the vector `(self, other)`, without overflow on the way.
    fn hypot(other: Self) -> Self = circular::hypot;
    /// `self` to an integer power.
    fn powi(exponent: i32) -> Self = exponential::powi;
    /// `self` to any power.
    fn powf(exponent: Self) -> Self = exponential::powf;
    /// e to the power `self`.
    fn exp() -> Self = exponential::exp;
    /// 2 to the power `self`.
    fn exp2() -> Self = exponential::exp2;
    /// `exp(self) - 1`, accurate near zero.
    fn exp_m1() -> Self = exponential::exp_m1;
    /// The natural logarithm.
    fn ln() -> Self = exponential::ln;
    /// `ln(1 + self)`, accurate near zero.
    fn ln_1p() -> Self = exponential::ln_1p;
    /// The logarithm to base 2.
    fn log2() -> Self = exponential::log2;
    /// The logarithm to base 10.
    fn log10() -> Self = exponential::log10;
    /// The hyperbolic sine.
    fn sinh() -> Self = exponential::sinh;
    /// The hyperbolic cosine.
    fn cosh() -> Self = exponential::cosh;
    /// The hyperbolic tangent.
    fn tanh() -> Self = exponential::tanh;
    /// The sine of an angle in radians.
    fn sin() -> Self = circular::sin;
    /// The cosine of an angle in radians.
    fn cos() -> Self = circular::cos;
    /// The sine and the cosine, for the price of one.
    fn sin_cos() -> (Self, Self) = circular::sin_cos;
    /// The tangent of an angle in radians.
    fn tan() -> Self = circular::tan;
    /// The angle whose sine is `self`.
    fn asin() -> Self = circular::asin;
    /// The angle whose cosine is `self`.
    fn acos() -> Self = circular::acos;
    /// The angle whose tangent is `self`.
    fn atan() -> Self = circular::atan;
    /// The angle of the point `(x, self)`.
    fn atan2(x: Self) -> Self = circular::atan2;
}

#[inline]
fn fract<R: Real>(x: R) -> R {
    x - x.toward_zero()
}

#[inline]
fn round<R: Real>(x: R) -> R {
    let whole = x.toward_zero();
    if (x - whole).magnitude() >= R::of(0.5) {
        whole + R::ONE.with_sign_of(x)
    } else {
        whole
    }
}
