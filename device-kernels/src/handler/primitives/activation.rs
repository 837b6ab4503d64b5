//! Quick activation functions. They use the GPU's own approximations, and are a few instructions each.

use core::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

macro_rules! approximations {
    ($($name:ident = $instruction:literal, $exact:expr;)*) => {$(
        #[inline(always)]
        fn $name(x: f32) -> f32 {
            #[cfg(not(target_arch = "nvptx64"))]
            return $exact(x);
            #[cfg(target_arch = "nvptx64")]
            // SAFETY: it only computes.
            unsafe {
                let y;
                core::arch::asm!(concat!($instruction, " {}, {};"), out(reg32) y, in(reg32) x, options(pure, nomem, nostack));
                y
            }
        }
    )*};
}

approximations! {
    exp2 = "ex2.approx.ftz.f32", f32::exp2;
    reciprocal = "rcp.approx.ftz.f32", f32::recip;
}

/// e to the power `x`, with a relative error under 1e-5. A result under 1.2e-38 may be 0.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    exp2(x * LOG2_E)
}

/// `1 / (1 + exp(-x))`, with an absolute error under 5e-7.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    reciprocal(1.0 + exp2(x * -LOG2_E))
}

/// The hyperbolic tangent, with an absolute error under 1e-6.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    2.0 * reciprocal(1.0 + exp2(x * (-2.0 * LOG2_E))) - 1.0
}

/// The share of a normal distribution that is below `x`, from formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn normal_below(x: f32) -> f32 {
    let z = x.abs() * FRAC_1_SQRT_2;
    let t = reciprocal(1.0 + 0.327_591_1 * z);
    let series = -0.284_496_72 + t * (1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4));
    let tail = 0.5 * t * (0.254_829_6 + t * series) * exp(-z * z);
    if x < 0.0 { tail } else { 1.0 - tail }
}

/// What a [`Dense`](super::dense::Dense) layer does to each output, after it adds the bias.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// Nothing.
    None,
    /// Makes a negative value 0.
    Relu,
    /// Multiplies a negative value by this slope.
    LeakyRelu(f32),
    /// [`sigmoid`].
    Sigmoid,
    /// [`tanh`].
    Tanh,
    /// `x * sigmoid(x)`.
    Silu,
    /// PyTorch's default GELU, with an error under 1e-6 times the larger of `|x|` and 1.
    Gelu,
}

impl Activation {
    /// The function's value at `x`. NaN gives NaN.
    #[inline(always)]
    pub fn of(self, x: f32) -> f32 {
        match self {
            Self::Relu if x < 0.0 => 0.0,
            Self::LeakyRelu(slope) if x < 0.0 => slope * x,
            Self::None | Self::Relu | Self::LeakyRelu(_) => x,
            Self::Sigmoid => sigmoid(x),
            Self::Tanh => tanh(x),
            Self::Silu => x * sigmoid(x),
            Self::Gelu => x * normal_below(x),
        }
    }
}
