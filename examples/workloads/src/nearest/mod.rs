//! `nearest`: the exact ten nearest of up to 32,768 vectors, which stay in the GPU's shared memory.

mod cpu;
mod handlers;
mod reference;
mod size;

use anyhow::Result;
use warpmail::{Builder, Runtime};
use warpmail_examples::cuda::Gpu;

pub use cpu::OneCore;
pub use handlers::programs::of_256::{Search, Store};
pub use handlers::{DIMENSIONS, NEIGHBOURS, NO_SUCH_ID, Neighbour, Query, Row, Vector};
pub use reference::Answer;
pub use size::{MOST_VECTORS, SIZES, Size};

use crate::launched::{Launched, Way};
use crate::random;
use crate::variant::CPU_LIMITS;

/// The vectors in a block of the launched baseline, on any GPU: `THREADS` in `kernels/nearest.cu`.
const LAUNCHED_PER_BLOCK: usize = 256;

/// What a search gives.
pub type Neighbours = [Neighbour; NEIGHBOURS];

/// `count` vectors of seeded random numbers between -1 and 1.
pub fn random_vectors(count: usize, seed: u64) -> Vec<Vector> {
    let rng = &mut fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random(rng, 1.0)).collect()
}

/// Starts a runtime that holds `vectors`, each with its index as its id.
pub fn start(builder: Builder, size: &Size, vectors: &[Vector]) -> Result<Runtime> {
    let runtime = sized(builder, size, vectors.len())?.start(size.variant.program())?;
    load(&runtime, vectors)?;
    Ok(runtime)
}

/// `builder` with a grid that has room for `count` vectors.
pub fn sized(builder: Builder, size: &Size, count: usize) -> Result<Builder> {
    size.check(count)?;
    Ok(builder
        .cpu_limits(Some(CPU_LIMITS))
        .grid_blocks(count.div_ceil(size.per_block))
        .spare_sms(size::SPARE_SMS))
}

/// Stores `vectors`, each with its index as its id.
pub fn load(runtime: &Runtime, vectors: &[Vector]) -> warpmail::Result<()> {
    let rows: Vec<_> = (0..)
        .zip(vectors)
        .map(|(id, &vector)| Row { id, vector })
        .collect();
    let batches = rows.chunks((runtime.settings().max_message_bytes() / size_of::<Row>()).max(1));
    runtime.client::<Store>()?.stream(batches).collect()
}

/// The baseline that launches `kernels/nearest.cu` for each query.
pub fn launched(
    gpu: &Gpu,
    way: Way,
    size: &Size,
    vectors: &[Vector],
) -> Result<Launched<{ 2 * NEIGHBOURS }>> {
    // Its blocks wait for each other. They are no more than those of `size`, so each has an SM.
    size.check(vectors.len())?;
    let blocks = vectors.len().div_ceil(LAUNCHED_PER_BLOCK);
    let mut pieces = Vec::with_capacity(blocks * LAUNCHED_PER_BLOCK * DIMENSIONS / 4);
    for block in vectors.chunks(LAUNCHED_PER_BLOCK) {
        for piece in 0..DIMENSIONS / 4 {
            pieces.extend(block.iter().map(|vector| vector.as_chunks::<4>().0[piece]));
            pieces.resize(
                pieces.len().next_multiple_of(LAUNCHED_PER_BLOCK),
                [f32::INFINITY; 4],
            );
        }
    }
    let (ptx, data) = (
        include_str!("../../ptx/nearest_launched.ptx"),
        bytemuck::cast_slice(&pieces),
    );
    // SAFETY: that is the data and the shape that the kernel documents.
    unsafe {
        Launched::new(
            gpu,
            way,
            ptx,
            data,
            [blocks as u32, LAUNCHED_PER_BLOCK as u32],
            DIMENSIONS,
        )
    }
}
