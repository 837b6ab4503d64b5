//! A dense layer.

use core::marker::PhantomData;

use super::activation::Activation;
use super::context::{Context, PlanIn, outputs, whole};
use super::dimensions::{Dimensions, First, HasSizes, Placed, Under};
use super::layers::Layer;
use super::matrix::{Shaped, Weight};
use super::multiply::{Held, sums_of};
use super::part::{self, Memory, Stored};
use super::plan::{Kind, Planned, Sizes, Split};
use super::scratch::Scratch;
use super::share::{Exchange, Outputs};
use crate::handler::{Failure, Shared};

/// PyTorch's `Linear(IN, OUT)`, with weights of type `W`. Without `BIAS` it is `bias=False`.
///
/// Its tensors are `weight`, of `OUT` rows and `IN` columns, and `bias`. [`weights!`](crate::weights!)
/// has an example.
pub struct Dense<W, const IN: usize, const OUT: usize, const BIAS: bool = true> {
    memory: Memory,
    weight: PhantomData<W>,
}

impl<W: Weight, const IN: usize, const OUT: usize, const BIAS: bool> Layer
    for Dense<W, IN, OUT, BIAS>
{
    const KIND: Kind = Kind::Matrices(Self::SIZES);

    #[inline(always)]
    unsafe fn open(memory: Memory) -> Self {
        let weight = PhantomData;
        Self { memory, weight }
    }
}

impl<W: Weight, const IN: usize, const OUT: usize, const BIAS: bool> HasSizes
    for Dense<W, IN, OUT, BIAS>
{
    const SIZES: Sizes = Sizes {
        number: W::STORED,
        inputs: IN,
        units: OUT,
        gates: 1,
        depth: 1,
        has_bias: BIAS,
    };
}

impl<W: Weight, const IN: usize, const OUT: usize, const BIAS: bool> Dense<W, IN, OUT, BIAS> {
    #[inline(always)]
    fn split<P: Planned>() -> Split {
        const { Self::SIZES.split(P::PLAN.blocks) }
    }

    /// `activation(weight * input + bias)`, in new scratch.
    ///
    /// # Errors
    /// If the scratch has no room for it. By default it has, for one call of each layer.
    #[inline(always)]
    pub fn forward<'a, C: Context<'a>>(
        &self,
        cx: &mut C,
        input: &[f32; IN],
        activation: Activation,
    ) -> Result<Shared<'a, [f32; OUT]>, Failure> {
        // SAFETY: that is scratch for the split, all of whose outputs are written at once.
        unsafe {
            let (out, offset) = outputs(cx, &self.memory, Self::split::<PlanIn<'a, C>>())?;
            let to = self.memory.scratch.plus(offset);
            compute::<Under<Self, PlanIn<'a, C>>>(
                &self.memory,
                input.as_ptr(),
                #[inline(always)]
                |value| activation.of(value),
                to,
                |unit, word| to.word(unit).write([word]),
            );
            Ok(out)
        }
    }

    /// The same in `out`, such as the request's output.
    ///
    /// # Errors
    /// As for [`Dense::forward`], though the scratch is free again afterwards.
    #[inline(always)]
    pub fn forward_into<'a, C: Context<'a>>(
        &self,
        cx: &mut C,
        input: &[f32; IN],
        activation: Activation,
        out: &mut Shared<'_, [f32; OUT]>,
    ) -> Result<(), Failure> {
        let used = whole(cx, &self.memory).used;
        if Self::split::<PlanIn<'a, C>>().blocks == 1 {
            let first = out.place.cast::<u32>();
            // SAFETY: the block has all the units, and `out` is borrowed in all its threads.
            unsafe {
                compute::<Under<Self, PlanIn<'a, C>>>(
                    &self.memory,
                    input.as_ptr(),
                    #[inline(always)]
                    |value| activation.of(value),
                    Scratch::NONE,
                    |unit, word| first.add(unit as usize).write(word),
                )
            };
            return Ok(());
        }
        let values = self.forward(cx, input, activation)?;
        whole(cx, &self.memory).copy(&values[..], &mut out.part(|out| &out[..]));
        whole(cx, &self.memory).used = used;
        Ok(())
    }
}

/// Leaves the outputs of the layer `L` at `to`, or gives them to `keep` if the block has all the units.
///
/// # Safety
/// All blocks call this, with the layer's memory and its inputs, and `to` has room for the split.
#[inline(always)]
pub unsafe fn compute<L: Placed>(
    memory: &Memory,
    input: *const f32,
    activate: impl Fn(f32) -> f32,
    to: Scratch,
    keep: impl Fn(u32, u32),
) {
    let Dimensions {
        units,
        split,
        bias_bytes,
        parts,
        ..
    } = L::dimensions();
    let (sums, start) = (part::sums(parts, memory.scratch), memory.place.hot as u32);
    let biases = start + First::<L>::matrix().bytes() as u32;
    let end = biases + bias_bytes as u32;
    // SAFETY: the caller's promise, and the plan has put the matrix and the biases there.
    unsafe {
        let exchange = Exchange::of(split, [to; 2]);
        for rank in part::ranks(parts, split) {
            let held =
                Held::<First<L>>::load(Stored::new(parts, memory.scratch, rank, start..end, end));
            let biases = Stored::new(parts, memory.scratch, rank, biases..end, end);
            let outputs = Outputs::new(split, rank, exchange, |unit| biases.floats(unit)[0]);
            held.times(input, sums);
            outputs.send(
                #[inline(always)]
                |unit, bias, _| activate(sums_of::<First<L>>(sums, unit, 1)[0] + bias).to_bits(),
                #[inline(always)]
                |unit, word| {
                    if split.each <= units || unit < units as u32 {
                        keep(unit, word);
                    }
                },
            );
        }
        exchange.receive();
    }
}
