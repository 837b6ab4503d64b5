//! What each kind of stage does. All threads of all blocks call these together, in a running handler.

use core::marker::PhantomData;
use core::{ptr, slice};

use super::stage::{Stage, StageKind};
use crate::abi;
use crate::handler::phase::Phase;
use crate::handler::primitives::dimensions::{Dimensions, Placed};
use crate::handler::primitives::matrix::{Number, Weight};
use crate::handler::primitives::part::Memory;
use crate::handler::primitives::scratch::Scratch;
use crate::handler::primitives::streams::Stack;
use crate::handler::primitives::{dense, norm, step};
use crate::handler::shared::on_chip;
use crate::handler::{Block, Handlers, Shared};

/// Gives the running stage's numbers, as its backend has them.
pub trait Given {
    /// The program.
    type Program: Handlers;

    fn stage() -> Stage;
}

/// The running stage, whose weights are `W`.
struct Layer<G, W>(PhantomData<(G, W)>);

impl<G: Given, W: Weight> Placed for Layer<G, W> {
    const NUMBER: Number = W::STORED;

    #[inline(always)]
    fn dimensions() -> Dimensions {
        G::stage().dimensions
    }
}

#[inline(always)]
unsafe fn memory<G: Given>() -> Memory {
    // SAFETY: a handler is running.
    let (place, scratch) = (G::stage().place, unsafe { Scratch::start() });
    Memory { place, scratch }
}

/// Where the running stage leaves its outputs.
#[inline(always)]
pub fn outputs<G: Given>() -> *mut u8 {
    // SAFETY: a handler is running.
    unsafe { abi::scratch() }.wrapping_add(G::stage().outputs_at)
}

/// # Safety
/// Here and below: the stage is of that kind, `input` has its inputs and `reply` room for the model's
/// outputs, both in shared memory, and the program has `stream`.
#[inline(always)]
pub unsafe fn dense<G: Given, W: Weight>(input: *mut u8, _: u32, reply: *mut u8) {
    let (stage, reply) = (G::stage(), on_chip(reply).cast::<u32>());
    // SAFETY: the caller's promise.
    unsafe {
        let memory = memory::<G>();
        let to = memory.scratch.plus(stage.outputs_at as u32);
        dense::compute::<Layer<G, W>>(
            &memory,
            on_chip(input).cast(),
            #[inline(always)]
            |value| stage.activate(value),
            to,
            #[inline(always)]
            |unit, word| match stage.replies {
                0 => to.word(unit).write([word]),
                _ => reply.add(unit as usize).write(word),
            },
        );
    }
}

#[inline(always)]
pub unsafe fn recurrent<G: Given, W: Weight>(input: *mut u8, stream: u32, _: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe {
        let memory = memory::<G>();
        let to = memory.scratch.plus(G::stage().outputs_at as u32);
        step::step::<Layer<G, W>>(&memory, stream, on_chip(input).cast(), to);
    }
}

#[inline(always)]
pub unsafe fn catch_up<G: Given, W: Weight>(_: *mut u8, _: u32, _: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe { Stack::<Layer<G, W>>::new(&memory::<G>()) }.catch_up();
}

#[inline(always)]
pub unsafe fn reset<G: Given, W: Weight>(_: *mut u8, stream: u32, _: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe { Stack::<Layer<G, W>>::new(&memory::<G>()).make_ready(stream, true) };
}

/// A stage that has no matrix.
#[inline(always)]
pub unsafe fn plain<G: Given>(input: *mut u8, _: u32, _: *mut u8) {
    let (stage, phase, out) = (
        G::stage(),
        Phase::default(),
        on_chip(outputs::<G>()).cast::<f32>(),
    );
    let (block, len) = (
        &mut Block::<G::Program>::new(0, &phase),
        stage.dimensions.inputs,
    );
    // SAFETY: the caller's promise, and the stage has scratch for its outputs, each of which has one thread.
    unsafe {
        let input = slice::from_raw_parts(on_chip(input).cast::<f32>(), len);
        if stage.kind == StageKind::Norm {
            return norm::normalise(
                block,
                stage.dimensions.parts,
                &memory::<G>(),
                input,
                stage.parameter(),
                out,
            );
        }
        block.in_parallel(
            len,
            #[inline(always)]
            |at| out.add(at).write(stage.activate(*input.get_unchecked(at))),
        );
        if stage.kind == StageKind::Softmax {
            block.softmax(&mut Shared::new(ptr::slice_from_raw_parts_mut(out, len)));
        }
    }
}
