//! One step of a stack of recurrent layers.

use core::hint::cold_path;

use super::cells;
use super::dimensions::{Dimensions, First, Later, Placed};
use super::matrix::Shaped;
use super::multiply::{Held, encode, sums_of};
use super::part::{self, Memory};
use super::scratch::Scratch;
use super::share::{Exchange, Outputs};
use super::streams::{Stack, Unit};
use crate::platform::{repeat, warp};

/// Takes `stream` of the stack `L` one step on, and leaves the last layer's outputs at `out`.
///
/// # Safety
/// All blocks call this, with the stack's memory and its inputs, for a stream that the program has. `out` is scratch for the split.
#[inline(always)]
pub unsafe fn step<L: Placed>(memory: &Memory, stream: u32, input: *const f32, out: Scratch) {
    let (split, sums) = (
        Stack::<L>::split(),
        part::sums(L::dimensions().parts, memory.scratch),
    );
    // SAFETY: the caller's promise, and the plan has put the matrices there.
    unsafe {
        let stack = Stack::<L>::new(memory);
        let to = |layer| {
            [
                stack.outputs(layer),
                if is_last::<L>(layer) {
                    out
                } else {
                    stack.outputs(layer)
                },
            ]
        };
        let mut exchange = Exchange::of(split, to(0));
        for rank in Stack::<L>::ranks() {
            let held = Held::<First<L>>::load(stack.input_matrix(rank, 0));
            let units = stack.units(stream, 0, rank);
            let fetch = move |at| fetch_unit(units, at);
            // The stream is read while the product is worked out, so a step seldom waits for it.
            let unready = stack.unready(stream, rank);
            let mut outputs = Outputs::new(split, rank, exchange, fetch);
            held.times(input, sums);
            if warp::any(unready != 0) {
                cold_path();
                stack.make_ready(stream, false);
                outputs = Outputs::new(split, rank, exchange, fetch);
            }
            finish::<L, First<L>>(outputs, sums, units, rank, 0, exchange);
        }
        repeat(
            L::dimensions().depth as u32 - 1,
            #[inline(always)]
            |below| {
                let (before, layer, sums) = (exchange, below + 1, stack.later_sums());
                exchange = exchange.following(to(layer));
                for rank in Stack::<L>::ranks() {
                    let held = Held::<Later<L>>::load(stack.input_matrix(rank, layer));
                    let units = stack.units(stream, layer, rank);
                    let outputs =
                        Outputs::new(split, rank, exchange, move |at| fetch_unit(units, at));
                    before.receive();
                    held.times_outputs(stack.outputs(below), sums);
                    finish::<L, Later<L>>(outputs, sums, units, rank, layer, exchange);
                }
            },
        );
        stack.set_pending(Some(stream));
        exchange.receive();
    }
}

#[inline(always)]
fn is_last<L: Placed>(layer: u32) -> bool {
    layer == L::dimensions().depth as u32 - 1
}

#[inline(always)]
unsafe fn fetch_unit(units: *const Unit, at: u32) -> ([f32; 4], f32) {
    let unit = units.wrapping_add(at as usize);
    // SAFETY: the caller passes a unit of its own block.
    unsafe { ((*unit).ahead, (*unit).memory) }
}

/// Turns the `sums` of matrix `M` into the outputs of `layer`, and sends them.
#[inline(always)]
unsafe fn finish<L: Placed, M: Shaped>(
    outputs: Outputs<([f32; 4], f32), impl Fn(u32) -> ([f32; 4], f32)>,
    sums: Scratch,
    units: *mut Unit,
    rank: u32,
    layer: u32,
    exchange: Exchange,
) {
    let (
        Dimensions {
            units: all,
            gates,
            split,
            ..
        },
        is_last,
    ) = (L::dimensions(), is_last::<L>(layer));
    // SAFETY: the caller has left the sums, and passes its block's units and the split's exchange.
    unsafe {
        outputs.send(
            #[inline(always)]
            |at, (ahead, memory), writes| {
                let (memory, output) =
                    cells::step(gates, sums_of::<M>(sums, at, gates as u32), ahead, memory);
                if writes {
                    (*units.add(at as usize)).next_memory = memory;
                }
                let word = if is_last {
                    output.to_bits()
                } else {
                    encode(L::NUMBER, output)
                };
                let is_unit = split.units() == all || rank * (split.each as u32) + at < all as u32;
                if is_unit { word } else { 0 }
            },
            #[inline(always)]
            |at, word| exchange.keep(at, [word]),
        )
    }
}
