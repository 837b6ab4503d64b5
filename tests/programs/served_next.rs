//! The next release of `served.rs`: fewer operations, in another order, and two that are new.

use warpmail::nn::{Dense, Table};
use warpmail::{Failure, Grid, Shared, Thread};

type Outcome = Result<(), Failure>;

/// A new lane's total.
pub const FIRST: u64 = 5000;
/// What `Scale` now gives in place of a bonus.
pub const MARK: u64 = 77_000;

warpmail::weights! {
    pub struct Net {
        bonus: Table<[f32; 2]>,
        head: Dense<f32, 2, 1>,
    }
}

fn first(total: &mut u64) {
    *total = FIRST;
}

fn add(_: &mut Thread<Next>, amount: &u64, out: &mut u64, total: &mut u64) -> Outcome {
    *total = total.wrapping_add(*amount);
    *out = *total;
    Ok(())
}

fn scale(cx: &mut Thread<Next>, number: &u64, out: &mut [u64; 2]) -> Outcome {
    *out = [number * *cx.params(), MARK + cx.weights().bonus[1] as u64];
    Ok(())
}

fn negate(_: &mut Thread<Next>, number: &i32, out: &mut i32) -> Outcome {
    *out = -number;
    Ok(())
}

fn count(
    cx: &mut Grid<Next>,
    amount: &u64,
    mut out: Shared<u64>,
    mut total: Shared<u64>,
) -> Outcome {
    cx.once(&mut total, |total| *total += amount);
    cx.once(&mut out, |out| *out = *total);
    Ok(())
}

fn factor(cx: &mut Grid<Next>, _: &(), mut out: Shared<u64>) -> Outcome {
    let factor = *cx.params();
    cx.once(&mut out, |out| *out = factor);
    Ok(())
}

warpmail::program! {
    pub struct Next {
        state: u64 = first,
        params: u64,
        event: u64,
        weights: Net,
        grid_blocks: 3,
    }
    thread Negate(i32) -> i32 = negate;
    grid Count(u64) -> u64 = count, stateful;
    thread Scale(u64) -> [u64; 2] = scale;
    grid Factor(()) -> u64 = factor;
    thread Add(u64) -> u64 = add, stateful;
}
