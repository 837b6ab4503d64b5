//! The step with a warp for each unit, and no barriers but the exchanges' own.

use core::ops::Deref;

use warpmail::{Block, Failure, Grid, Shared};

use super::super::{Gates, INPUTS, Memory, OWN, UNITS, check_grid};
use super::{Lstm, State, weights};

const ON_GPU: bool = cfg!(target_arch = "nvptx64");
/// The threads of a warp and of a block. On the CPU one thread stands for all.
const LANES: usize = if ON_GPU { 32 } else { 1 };
const THREADS: usize = if ON_GPU { 256 } else { 1 };

/// Two instructions of the special function unit, each good to 2 units in the last place.
#[cfg(target_arch = "nvptx64")]
#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    let mut y = -core::f32::consts::LOG2_E * x;
    // SAFETY: it only computes.
    unsafe {
        core::arch::asm!(
            "ex2.approx.ftz.f32 {0}, {0}; add.f32 {0}, {0}, 1.0; rcp.approx.ftz.f32 {0}, {0};",
            inout(reg32) y, options(pure, nomem, nostack),
        );
    }
    y
}
#[cfg(not(target_arch = "nvptx64"))]
use super::super::sigmoid;

/// `start` and the terms `0..count`, which is a multiple of 32, summed.
///
/// # Safety
/// A whole warp calls this together.
#[inline(always)]
unsafe fn warp_sum<const N: usize>(
    block: &Block<Lstm>,
    start: [f32; N],
    count: usize,
    add_term: impl Fn(usize, [f32; N]) -> [f32; N],
) -> [f32; N] {
    // SAFETY: the index only picks terms.
    let lane = unsafe { block.raw_thread() }.0 & (LANES - 1);
    let mut sums = (0..count / LANES).fold(
        start.map(|x| if lane == 0 { x } else { 0.0 }),
        |sums, turn| add_term(turn * LANES + lane, sums),
    );
    for step in 0..LANES.ilog2() {
        sums = sums.map(|sum| {
            // SAFETY: the caller's promise.
            sum + f32::from_bits(unsafe { block.raw_shuffle_xor(sum.to_bits(), 1 << step) })
        });
    }
    sums
}

/// Advances each unit's `memory` on `input`, and has one thread `finish` with the unit's output
/// and its `companion`, which is read early so that nothing waits for it.
///
/// # Safety
/// The whole block calls this together, and nothing else uses `memory` before the next barrier.
#[inline(always)]
unsafe fn layer<const N: usize>(
    block: &Block<Lstm>,
    (weights, bias): (&[[Gates; N]; OWN], &[Gates; OWN]),
    memory: *mut [Memory; OWN],
    input: impl Fn(usize) -> f32,
    companion: impl Fn(usize) -> f32,
    finish: impl Fn(usize, f32, f32),
) {
    // SAFETY: the index only picks units. All threads of a warp have the same unit, and one of them
    // writes its memory, after a shuffle has shown that all have read it.
    unsafe {
        let (thread, _) = block.raw_thread();
        for turn in 0..OWN.div_ceil(THREADS / LANES) {
            let unit = turn * (THREADS / LANES) + thread / LANES;
            if unit >= OWN {
                break;
            }
            let (bias, last, companion) = (bias[unit], (*memory)[unit], companion(unit));
            let of = warp_sum(block, bias.of, N, |at, sums: [f32; 4]| {
                let (weights, x) = (weights[unit][at].of, input(at));
                core::array::from_fn(|gate| multiply_add(weights[gate], x, sums[gate]))
            });
            let next = last.next(Gates { of }, sigmoid);
            if thread.is_multiple_of(LANES) {
                finish(unit, next.output, companion);
                (*memory)[unit] = next;
            }
        }
    }
}

/// A CPU without the instruction would call a library for it.
#[inline(always)]
fn multiply_add(a: f32, b: f32, c: f32) -> f32 {
    if ON_GPU {
        warpmail::Float::mul_add(a, b, c)
    } else {
        a * b + c
    }
}

#[inline(always)]
pub fn step(
    cx: &mut Grid<Lstm>,
    tick: &[f32; INPUTS],
    mut out: Shared<f32>,
    state: impl Deref<Target = State> + Sync,
) -> Result<(), Failure> {
    check_grid(cx)?;
    // SAFETY: the gathers write all of both before anything is read.
    let (mut outputs, mut terms) = unsafe {
        (
            cx.raw_scratch::<[f32; 2]>(UNITS)?,
            cx.raw_scratch::<f32>(UNITS)?,
        )
    };
    cx.gather(&mut outputs, |block, rank, mut shard, mut part| {
        let (shard, part) = (shard.as_mut_ptr(), part.as_mut_ptr().cast::<[f32; 2]>());
        // SAFETY: a unit's memory and its element of the part belong to the thread that finishes
        // it, and a barrier follows.
        unsafe {
            let (weights, recurrent) = (weights(shard, &state, rank), &(*shard).recurrent);
            let input = |at: usize| {
                if at < INPUTS {
                    tick[at]
                } else {
                    recurrent[at - INPUTS]
                }
            };
            layer(
                block,
                (&weights.first, &weights.bias[0]),
                &raw mut (*shard).first,
                input,
                |unit| (*shard).second[unit].output,
                |unit, first, second| part.add(unit).write([first, second]),
            );
        }
        Ok(())
    })?;
    // SAFETY: as above, and each element of `recurrent` belongs to one thread. After the gather
    // only the first warp of the replying block acts, and one thread of it writes the reply.
    unsafe {
        let (thread, _) = cx.raw_thread();
        let replies = cx.raw_gather_last(&mut terms, |block, rank, mut shard, mut part| {
            let (shard, part) = (shard.as_mut_ptr(), part.as_mut_ptr().cast::<f32>());
            let weights = weights(shard, &state, rank);
            let input = |at: usize| {
                if at < UNITS {
                    outputs[at][0]
                } else {
                    outputs[at - UNITS][1]
                }
            };
            layer(
                block,
                (&weights.second, &weights.bias[1]),
                &raw mut (*shard).second,
                input,
                |unit| weights.readout[unit],
                |unit, output, readout| part.add(unit).write(output * readout),
            );
            // The last warps have no unit.
            let mut unit = THREADS - 1 - thread;
            while unit < UNITS {
                (*shard).recurrent[unit] = outputs[unit][0];
                unit += THREADS;
            }
            Ok(())
        })?;
        if replies && thread < LANES {
            let [prediction] = warp_sum(cx, [0.0], UNITS, |unit, [sum]| [sum + terms[unit]]);
            if thread == 0 {
                out.as_mut_ptr().write(prediction);
            }
        }
    }
    Ok(())
}
