//! Stacks of LSTM and GRU layers, as handlers use them.

use core::marker::PhantomData;

use super::cells::{Cell, GruCell, LstmCell};
use super::context::{Context, PlanIn, outputs, whole};
use super::dimensions::{HasSizes, Under};
use super::layers::Layer;
use super::matrix::Weight;
use super::part::Memory;
use super::plan::{Kind, Planned, Sizes};
use super::step::step;
use super::streams::Stack;
use crate::abi::status;
use crate::handler::{Failure, Shared};

/// PyTorch's `LSTM(IN, UNITS, LAYERS)`, with weights of type `W`. Without `BIAS` it is `bias=False`.
pub type Lstm<
    W,
    const IN: usize,
    const UNITS: usize,
    const LAYERS: usize = 1,
    const BIAS: bool = true,
> = Recurrent<LstmCell, W, IN, UNITS, LAYERS, BIAS>;

/// The same for PyTorch's `GRU`.
pub type Gru<
    W,
    const IN: usize,
    const UNITS: usize,
    const LAYERS: usize = 1,
    const BIAS: bool = true,
> = Recurrent<GruCell, W, IN, UNITS, LAYERS, BIAS>;

/// An [`Lstm`] or a [`Gru`]. It keeps a state for each of the program's `streams`, zeros at first.
/// In a `block` operation each lane has streams of its own, so with several lanes a client must take one.
///
/// Its tensors are `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0` and `bias_hh_l0`, and so on for each
/// layer. The half of a step that needs no input is done after the reply to the step before.
///
/// ```
/// # use warpmail_device as warpmail;
/// use warpmail::nn::Lstm;
/// use warpmail::{F16, Failure, Grid, Shared};
///
/// warpmail::weights! {
///     pub struct Net {
///         lstm: Lstm<F16, 8, 32, 2>,
///     }
/// }
///
/// fn step(cx: &mut Grid<Model>, input: &[f32; 8], mut out: Shared<f32>) -> Result<(), Failure> {
///     let outputs = cx.weights().lstm.step(cx, 0, input)?;
///     cx.once(&mut out, |out| *out = outputs[0]);
///     Ok(())
/// }
///
/// warpmail::program! {
///     pub struct Model {
///         weights: Net,
///     }
///     grid Step([f32; 8]) -> f32 = step;
/// }
/// ```
pub struct Recurrent<
    C,
    W,
    const IN: usize,
    const UNITS: usize,
    const LAYERS: usize,
    const BIAS: bool,
> {
    memory: Memory,
    types: PhantomData<fn() -> (C, W)>,
}

impl<C: Cell, W: Weight, const IN: usize, const UNITS: usize, const LAYERS: usize, const BIAS: bool>
    HasSizes for Recurrent<C, W, IN, UNITS, LAYERS, BIAS>
{
    const SIZES: Sizes = Sizes {
        number: W::STORED,
        inputs: IN,
        units: UNITS,
        gates: C::GATES,
        depth: LAYERS,
        has_bias: BIAS,
    };
}

impl<C: Cell, W: Weight, const IN: usize, const UNITS: usize, const LAYERS: usize, const BIAS: bool>
    Layer for Recurrent<C, W, IN, UNITS, LAYERS, BIAS>
{
    const KIND: Kind = Kind::Matrices(Self::SIZES);

    #[inline(always)]
    unsafe fn open(memory: Memory) -> Self {
        let types = PhantomData;
        Self { memory, types }
    }

    #[inline(always)]
    unsafe fn catch_up<P: Planned>(&self) {
        // SAFETY: the caller's promise.
        unsafe { Stack::<Under<Self, P>>::new(&self.memory) }.catch_up();
    }
}

#[inline(always)]
fn check<P: Planned>(stream: usize) -> Result<(), Failure> {
    match stream < const { P::PLAN.streams } {
        true => Ok(()),
        false => Err(Failure::of(status::NO_SUCH_STREAM, stream)),
    }
}

impl<C: Cell, W: Weight, const IN: usize, const UNITS: usize, const LAYERS: usize, const BIAS: bool>
    Recurrent<C, W, IN, UNITS, LAYERS, BIAS>
{
    /// Takes `stream` one step on, and gives the last layer's outputs in new scratch.
    ///
    /// The step counts even if the handler then fails. If the handler panics, this layer's last step
    /// in it is dropped and any earlier ones count, so reset the streams of a request that takes several.
    ///
    /// # Errors
    /// If the program has no such stream, or the scratch has no room. By default it has, for one call
    /// of each layer. The state is then unchanged.
    #[inline(always)]
    pub fn step<'a, X: Context<'a>>(
        &self,
        cx: &mut X,
        stream: usize,
        input: &[f32; IN],
    ) -> Result<Shared<'a, [f32; UNITS]>, Failure> {
        check::<PlanIn<'a, X>>(stream)?;
        // SAFETY: that is scratch for the split, all of whose outputs are written at once.
        unsafe {
            let (out, offset) = outputs(
                cx,
                &self.memory,
                Stack::<Under<Self, PlanIn<'a, X>>>::split(),
            )?;
            step::<Under<Self, PlanIn<'a, X>>>(
                &self.memory,
                stream as u32,
                input.as_ptr(),
                self.memory.scratch.plus(offset),
            );
            Ok(out)
        }
    }

    /// The same, and leaves the outputs in `out`. So a loop of steps needs no more scratch than one.
    ///
    /// # Errors
    /// As for [`Recurrent::step`].
    #[inline(always)]
    pub fn step_into<'a, X: Context<'a>>(
        &self,
        cx: &mut X,
        stream: usize,
        input: &[f32; IN],
        out: &mut Shared<'_, [f32; UNITS]>,
    ) -> Result<(), Failure> {
        let used = whole(cx, &self.memory).used;
        let values = self.step(cx, stream, input)?;
        whole(cx, &self.memory).copy(&values[..], &mut out.part(|out| &out[..]));
        whole(cx, &self.memory).used = used;
        Ok(())
    }

    /// Makes the state of `stream` zeros again.
    ///
    /// # Errors
    /// If the program has no such stream.
    #[inline(always)]
    pub fn reset<'a, X: Context<'a>>(&self, cx: &mut X, stream: usize) -> Result<(), Failure> {
        whole(cx, &self.memory);
        check::<PlanIn<'a, X>>(stream)?;
        // SAFETY: the context is that of the program whose layer this is, and which has the stream.
        unsafe {
            Stack::<Under<Self, PlanIn<'a, X>>>::new(&self.memory).make_ready(stream as u32, true)
        };
        Ok(())
    }
}
