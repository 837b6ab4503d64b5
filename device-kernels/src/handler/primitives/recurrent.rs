//! Stacks of LSTM and GRU layers, one step at a time.

use core::hint::cold_path;
use core::marker::PhantomData;

use super::cells::{Cell, GruCell, LstmCell};
use super::context::{Context, PlanIn, outputs, whole};
use super::layers::Layer;
use super::matrix::{Shaped, Weight};
use super::multiply::{Held, encode, sums_of};
use super::part::{self, Memory};
use super::plan::{Kind, Planned, Sizes};
use super::scratch::Scratch;
use super::share::{Exchange, Outputs};
use super::streams::{First, Later, Stack, Stacked, Unit};
use crate::abi::status;
use crate::handler::{Failure, Shared};
use crate::platform::{repeat, warp};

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
    Stacked for Recurrent<C, W, IN, UNITS, LAYERS, BIAS>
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
        unsafe { Stack::<Self, P>::new(&self.memory) }.catch_up();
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
            let (out, offset) = outputs(cx, &self.memory, Stack::<Self, PlanIn<'a, X>>::SPLIT)?;
            self.compute::<PlanIn<'a, X>>(stream as u32, input, self.memory.scratch.plus(offset));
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
        unsafe { Stack::<Self, PlanIn<'a, X>>::new(&self.memory).make_ready(stream as u32, true) };
        Ok(())
    }

    /// # Safety
    /// All blocks call this, for a stream that the program has. `out` is scratch for the split.
    #[inline(always)]
    unsafe fn compute<P: Planned>(&self, stream: u32, input: &[f32; IN], out: Scratch) {
        let (split, sums) = (
            Stack::<Self, P>::SPLIT,
            part::sums::<P>(self.memory.scratch),
        );
        // SAFETY: the caller's promise, and the plan has put the matrices there.
        unsafe {
            let stack = Stack::<Self, P>::new(&self.memory);
            let to = |layer| {
                [
                    stack.outputs(layer),
                    if Self::is_last(layer) {
                        out
                    } else {
                        stack.outputs(layer)
                    },
                ]
            };
            let mut exchange = Exchange::of(split, to(0));
            for rank in part::ranks::<P>(split) {
                let held = Held::<First<Self, P>>::load(stack.input_matrix(rank, 0));
                let units = stack.units(stream, 0, rank);
                let fetch = move |at| Self::fetch(units, at);
                // The stream is read while the product is worked out, so a step seldom waits for it.
                let unready = stack.unready(stream, rank);
                let mut outputs = Outputs::new(split, rank, exchange, fetch);
                held.times(input.as_ptr(), sums);
                if warp::any(unready != 0) {
                    cold_path();
                    stack.make_ready(stream, false);
                    outputs = Outputs::new(split, rank, exchange, fetch);
                }
                Self::finish::<P, First<Self, P>>(outputs, sums, units, rank, 0, exchange);
            }
            repeat(
                LAYERS as u32 - 1,
                #[inline(always)]
                |below| {
                    let (before, layer, sums) = (exchange, below + 1, stack.later_sums());
                    exchange = exchange.following(to(layer));
                    for rank in part::ranks::<P>(split) {
                        let held = Held::<Later<Self, P>>::load(stack.input_matrix(rank, layer));
                        let units = stack.units(stream, layer, rank);
                        let outputs =
                            Outputs::new(split, rank, exchange, move |at| Self::fetch(units, at));
                        before.receive();
                        held.times_outputs(stack.outputs(below), sums);
                        Self::finish::<P, Later<Self, P>>(
                            outputs, sums, units, rank, layer, exchange,
                        );
                    }
                },
            );
            stack.set_pending(Some(stream));
            exchange.receive();
        }
    }

    #[inline(always)]
    fn is_last(layer: u32) -> bool {
        layer == LAYERS as u32 - 1
    }

    #[inline(always)]
    unsafe fn fetch(units: *const Unit, at: u32) -> ([f32; 4], f32) {
        let unit = units.wrapping_add(at as usize);
        // SAFETY: the caller passes a unit of its own block.
        unsafe { ((*unit).ahead, (*unit).memory) }
    }

    /// Turns the `sums` of matrix `M` into the outputs of `layer`, and sends them.
    #[inline(always)]
    unsafe fn finish<P: Planned, M: Shaped>(
        outputs: Outputs<([f32; 4], f32), impl Fn(u32) -> ([f32; 4], f32)>,
        sums: Scratch,
        units: *mut Unit,
        rank: u32,
        layer: u32,
        exchange: Exchange,
    ) {
        let (split, is_last) = (Stack::<Self, P>::SPLIT, Self::is_last(layer));
        // SAFETY: the caller has left the sums, and passes its block's units and the split's exchange.
        unsafe {
            outputs.send(
                #[inline(always)]
                |at, (ahead, memory), writes| {
                    let (memory, output) =
                        C::step(sums_of::<M>(sums, at, C::GATES as u32), ahead, memory);
                    if writes {
                        (*units.add(at as usize)).next_memory = memory;
                    }
                    let word = if is_last {
                        output.to_bits()
                    } else {
                        encode(W::STORED, output)
                    };
                    let is_unit =
                        split.units() == UNITS || rank * (split.each as u32) + at < UNITS as u32;
                    if is_unit { word } else { 0 }
                },
                #[inline(always)]
                |at, word| exchange.keep(at, [word]),
            )
        }
    }
}
