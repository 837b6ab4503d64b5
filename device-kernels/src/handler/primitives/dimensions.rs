//! The numbers that a running layer needs, and how they reach its code.
//!
//! They are always constants by the time that there is machine code. rustc knows those of a model from
//! `weights!`, and only the driver's compiler knows those of a [`sequence`](crate::handler::sequence).
//! So no array may be indexed by them.

use core::marker::PhantomData;

use super::matrix::{Matrix, Number, Shaped};
use super::plan::{Parts, Planned, Sizes, Split};

/// A dense layer or a recurrent stack, under a plan. See [`Sizes`].
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Dimensions {
    pub inputs: usize,
    pub units: usize,
    pub gates: usize,
    pub depth: usize,
    pub split: Split,
    pub first: Matrix,
    pub later: Matrix,
    pub bias_bytes: usize,
    pub outputs_bytes: usize,
    pub parts: Parts,
}

impl Dimensions {
    /// Those of a layer of these `sizes`.
    pub const fn new(sizes: Sizes, parts: Parts) -> Self {
        Self {
            inputs: sizes.inputs,
            units: sizes.units,
            gates: sizes.gates,
            depth: sizes.depth,
            split: sizes.split(parts.blocks),
            first: sizes.first(parts.blocks),
            later: sizes.later(parts.blocks),
            bias_bytes: sizes.bias_bytes(parts.blocks),
            outputs_bytes: sizes.outputs_bytes(parts.blocks),
            parts,
        }
    }
}

/// Carries [`Dimensions`] to code that is compiled to suit them.
pub trait Placed {
    const NUMBER: Number;

    fn dimensions() -> Dimensions;
}

/// Carries the [`Sizes`] of a layer of `weights!`.
pub trait HasSizes {
    const SIZES: Sizes;
}

/// The layer `L` under the plan `P`.
pub struct Under<L, P>(PhantomData<(L, P)>);

impl<L: HasSizes, P: Planned> Placed for Under<L, P> {
    const NUMBER: Number = L::SIZES.number;

    #[inline(always)]
    fn dimensions() -> Dimensions {
        const { Dimensions::new(L::SIZES, P::PLAN.parts()) }
    }
}

/// The matrix that takes the inputs of the layer `L`.
pub struct First<L>(PhantomData<L>);
/// Each of its others.
pub struct Later<L>(PhantomData<L>);

macro_rules! matrices {
    ($($name:ident = $field:ident),*) => {$(
        impl<L: Placed> Shaped for $name<L> {
            const NUMBER: Number = L::NUMBER;

            #[inline(always)]
            fn matrix() -> Matrix {
                Matrix { number: L::NUMBER, ..L::dimensions().$field }
            }
        }
    )*};
}

matrices!(First = first, Later = later);
