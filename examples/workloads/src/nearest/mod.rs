//! `nearest`: the exact ten nearest of up to 32,768 vectors, which stay in the GPU's shared memory.

mod cpu;
mod handlers;
mod reference;

use anyhow::{Context, Result, ensure};
use warpmail::{Builder, ErrorKind, Program, Runtime};
use warpmail_examples::cuda::Gpu;

pub use cpu::OneCore;
pub use handlers::{
    DIMENSIONS, Index, NEIGHBOURS, NO_SUCH_ID, Neighbour, PER_BLOCK, Query, Row, Search, Store,
    Vector,
};
pub use reference::Answer;

use crate::launched::{Launched, Way};
use crate::random;

/// The most vectors in an index.
pub const MOST_VECTORS: usize = handlers::MOST_BLOCKS * PER_BLOCK;

/// What a search gives.
pub type Neighbours = [Neighbour; NEIGHBOURS];

/// The index's program, from its committed PTX.
pub fn program() -> Program {
    // SAFETY: `cargo ptx` compiles that file from `handlers.rs`.
    unsafe { Program::from_ptx::<Index>(include_str!("../../ptx/nearest.ptx")) }
}

/// `count` vectors of seeded random numbers between -1 and 1.
pub fn random_vectors(count: usize, seed: u64) -> Vec<Vector> {
    let rng = &mut fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random(rng, 1.0)).collect()
}

fn blocks_for(vectors: &[Vector]) -> Result<usize> {
    let count = vectors.len();
    ensure!(
        (1..=MOST_VECTORS).contains(&count),
        "an index holds 1 to {MOST_VECTORS} vectors, not {count}"
    );
    Ok(count.div_ceil(PER_BLOCK))
}

/// Starts a runtime that holds `vectors`, each with its index as its id.
pub fn start(builder: Builder, vectors: &[Vector]) -> Result<Runtime> {
    // The 132 SMs of an H100 then hold 128 blocks and the one lane.
    let builder = builder.grid_blocks(blocks_for(vectors)?).spare_sms(3);
    let runtime = match builder.start(program()) {
        Err(error) if error.kind() == ErrorKind::TooManyLanes => {
            return Err(error).context(format!(
                "each {PER_BLOCK} vectors take an SM, so lower --vectors"
            ));
        }
        started => started?,
    };
    let rows: Vec<_> = (0..)
        .zip(vectors)
        .map(|(id, &vector)| Row { id, vector })
        .collect();
    let batches = rows.chunks((runtime.settings().max_message_bytes() / size_of::<Row>()).max(1));
    runtime
        .client::<Store>()?
        .stream(batches)
        .collect::<warpmail::Result<()>>()?;
    Ok(runtime)
}

/// The baseline that launches `kernels/nearest.cu` for each query.
pub fn launched(gpu: &Gpu, way: Way, vectors: &[Vector]) -> Result<Launched<{ 2 * NEIGHBOURS }>> {
    let blocks = blocks_for(vectors)?;
    let mut pieces = Vec::with_capacity(blocks * PER_BLOCK * DIMENSIONS / 4);
    for block in vectors.chunks(PER_BLOCK) {
        for piece in 0..DIMENSIONS / 4 {
            pieces.extend(block.iter().map(|vector| vector.as_chunks::<4>().0[piece]));
            pieces.resize(pieces.len().next_multiple_of(PER_BLOCK), [f32::INFINITY; 4]);
        }
    }
    let (ptx, data) = (
        include_str!("../../ptx/nearest_launched.ptx"),
        bytemuck::cast_slice(&pieces),
    );
    // SAFETY: that is the data and the shape that the kernel documents.
    unsafe { Launched::new(gpu, way, ptx, data, [blocks as u32, PER_BLOCK as u32]) }
}
