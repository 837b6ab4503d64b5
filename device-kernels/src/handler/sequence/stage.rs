//! The numbers that the runtime gives the program.

use crate::handler::primitives::activation::Activation;
use crate::handler::primitives::dimensions::Dimensions;
use crate::handler::primitives::plan::Place;

/// The most stages in a model.
pub const MOST_STAGES: usize = 32;

/// Which code a stage runs.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(usize)]
pub enum StageKind {
    /// A dense layer, and its activation.
    Dense,
    /// A stack of recurrent layers.
    Recurrent,
    /// A layer norm.
    Norm,
    /// An activation alone.
    Activation,
    /// A softmax.
    Softmax,
}

/// What concerns the whole model. Places are offsets in the scratch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Outline {
    /// How many it has.
    pub stages: usize,
    /// The floats in a request.
    pub inputs: usize,
    /// Those in a reply.
    pub outputs: usize,
    /// Where the last stage leaves its outputs, unless it replies.
    pub outputs_at: usize,
    /// Not zero if the last stage writes the reply itself.
    pub last_replies: usize,
    /// The length of the manifest.
    pub manifest_bytes: usize,
}

/// One step of a model. All its fields are words.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Stage {
    /// The same in every stage.
    pub outline: Outline,
    /// What it is.
    pub kind: StageKind,
    /// Without matrices, only `inputs` and `parts` count.
    pub dimensions: Dimensions,
    /// Its memory.
    pub place: Place,
    /// Where it leaves its outputs.
    pub outputs_at: usize,
    /// Not zero if it writes them to the reply instead. Only a dense layer that is not split can.
    pub replies: usize,
    /// From [`Stage::number_of`].
    pub activation: usize,
    /// The bits of a leaky ReLU's slope, or of a norm's epsilon.
    pub parameter: usize,
}

impl Stage {
    /// The words in one.
    pub const WORDS: usize = size_of::<Self>() / size_of::<usize>();

    /// Its words, each of which fits 32 bits.
    pub fn words(self) -> [usize; Self::WORDS] {
        // SAFETY: all its fields are words, so it has no padding.
        unsafe { core::mem::transmute(self) }
    }

    /// What stands for `activation`, and its parameter.
    pub fn number_of(activation: Activation) -> (usize, f32) {
        match activation {
            Activation::None => (0, 0.0),
            Activation::Relu => (1, 0.0),
            Activation::LeakyRelu(slope) => (2, slope),
            Activation::Sigmoid => (3, 0.0),
            Activation::Tanh => (4, 0.0),
            Activation::Silu => (5, 0.0),
            Activation::Gelu => (6, 0.0),
        }
    }

    #[inline(always)]
    pub(super) fn parameter(&self) -> f32 {
        f32::from_bits(self.parameter as u32)
    }

    /// The inverse of [`Stage::number_of`]. A jump table would hide the constant from the driver's compiler.
    #[inline(always)]
    pub(super) fn activate(&self, value: f32) -> f32 {
        let is = |number: usize| crate::platform::opaque((self.activation ^ number) as u32) == 0;
        match () {
            () if is(1) => Activation::Relu.of(value),
            () if is(2) => Activation::LeakyRelu(self.parameter()).of(value),
            () if is(3) => Activation::Sigmoid.of(value),
            () if is(4) => Activation::Tanh.of(value),
            () if is(5) => Activation::Silu.of(value),
            () if is(6) => Activation::Gelu.of(value),
            () => value,
        }
    }
}
