//! Layer norm and softmax. Every block has the whole vector, so neither needs an exchange.

use super::activation::exp;
use super::context::{Context, PlanIn, whole};
use super::layers::Layer;
use super::part::{self, Memory, Stored};
use super::plan::{Kind, Parts, Planned, Split};
use crate::handler::{Block, Failure, Handlers, Shared};
use crate::math::Float;

/// PyTorch's `LayerNorm(N)`. Its tensors are `weight` and `bias`, which are kept as `f32`.
pub struct LayerNorm<const N: usize>(Memory);

impl<const N: usize> Layer for LayerNorm<N> {
    const KIND: Kind = {
        assert!(N > 0, "no size of a layer can be 0");
        Kind::Norm(N)
    };

    #[inline(always)]
    unsafe fn open(memory: Memory) -> Self {
        Self(memory)
    }
}

impl<const N: usize> LayerNorm<N> {
    /// `(input - mean) / sqrt(variance + epsilon) * weight + bias`, in new scratch. PyTorch's `epsilon`
    /// is 1e-5 by default.
    ///
    /// # Errors
    /// If the scratch has no room for it. By default it has, for one call of each layer.
    #[inline(always)]
    pub fn forward<'a, C: Context<'a>>(
        &self,
        cx: &mut C,
        input: &[f32; N],
        epsilon: f32,
    ) -> Result<Shared<'a, [f32; N]>, Failure> {
        let (block, parts) = (whole(cx, &self.0), const { PlanIn::<'a, C>::PLAN.parts() });
        // SAFETY: that is this layer's memory, and `normalise` writes every element.
        unsafe {
            let out = block.raw_scratch::<f32>(N)?.place.cast::<f32>();
            normalise(block, parts, &self.0, input, epsilon, out);
            Ok(Shared::new(out.cast()))
        }
    }
}

/// Writes the norm of `input` to `out`.
///
/// # Safety
/// That is the memory of a layer norm as wide as `input`, and `out` is scratch for as many floats.
#[inline(always)]
pub unsafe fn normalise<P: Handlers>(
    block: &mut Block<'_, P>,
    parts: Parts,
    memory: &Memory,
    input: &[f32],
    epsilon: f32,
    out: *mut f32,
) {
    let (len, share) = (input.len(), 1.0 / input.len() as f32);
    let mean = share * block.fold_quickly(len, 0.0, |at| input[at], |a, b| a + b);
    let square = |at: usize| (input[at] - mean) * (input[at] - mean);
    let variance = share * block.fold_quickly(len, 0.0, square, |a, b| a + b);
    let scale = 1.0 / Float::sqrt(variance + epsilon);
    let rank = part::ranks(
        parts,
        Split {
            blocks: 1,
            each: len,
        },
    )
    .start;
    let (start, end) = (
        memory.place.hot as u32,
        (memory.place.hot + 16 * len) as u32,
    );
    let pairs = Stored::new(parts, memory.scratch, rank, start..end, end);
    // SAFETY: the plan has put a pair there for each element, and each belongs to one thread.
    block.in_parallel(len, |at| unsafe {
        let [weight, bias, ..] = pairs.floats(at as u32);
        out.add(at)
            .write((input[at] - mean) * scale * weight + bias);
    });
}

impl<P: Handlers> Block<'_, P> {
    /// Replaces each of `values` with its `exp`, divided by the sum of those. `values` is a slice or an
    /// array. Each result has an absolute error under 1e-6.
    #[inline(always)]
    pub fn softmax<T: AsRef<[f32]> + Numbers + ?Sized>(&mut self, values: &mut Shared<'_, T>) {
        let all: &[f32] = (**values).as_ref();
        let len = all.len();
        let most = self.fold_quickly(len, f32::NEG_INFINITY, |at| all[at], f32::max);
        let sum = self.fold_quickly(len, 0.0, |at| exp(all[at] - most), |a, b| a + b);
        let (first, scale) = (values.place.cast::<f32>(), 1.0 / sum);
        // SAFETY: `values` is that many floats and is borrowed in all threads. Each has its own.
        self.in_parallel(len, |at| unsafe {
            *first.add(at) = exp(*first.add(at) - most) * scale
        });
    }
}

/// A slice or an array of `f32`, and nothing else.
pub trait Numbers {}

impl Numbers for [f32] {}
impl<const N: usize> Numbers for [f32; N] {}
