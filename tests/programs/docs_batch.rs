//! The batched handler of `docs/grids.md`.

use warpmail::{Failure, Grid, Shared};

/// Gives each block a row whose elements are its rank.
fn load(cx: &mut Grid<Model>, _: &(), _: Shared<()>) -> Result<(), Failure> {
    cx.for_each_shard(|block, rank, mut weights| {
        block.once(&mut weights, |weights| *weights = [rank as f32; 256]);
        Ok(())
    })
}

fn total(
    cx: &mut Grid<Model>,
    inputs: &[[f32; 256]],
    mut totals: Shared<[f32]>,
) -> Result<(), Failure> {
    let blocks = cx.blocks();
    let mut scores = cx.scratch::<[f32; 8]>(blocks)?;
    cx.gather(&mut scores, |block, _rank, weights, mut mine| {
        let mut sums = mine.part(|mine| &mine[0][..inputs.len()]);
        block.for_each(&mut sums, |request, sum| {
            *sum = (0..256).map(|at| weights[at] * inputs[request][at]).sum();
        });
        Ok(())
    })?;
    cx.for_each(&mut totals, |request, total| {
        *total = scores.iter().map(|row| row[request]).sum();
    });
    Ok(())
}

warpmail::program! {
    pub struct Model {
        shard: [f32; 256],
        grid_blocks: 4,
        max_batch: 8,
    }
    grid Load(()) -> () = load;
    grid Total([f32; 256]) -> f32 = total, batched;
}
