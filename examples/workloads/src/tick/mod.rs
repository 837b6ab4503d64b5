//! `tick`: a two-layer LSTM that takes one market tick a call, and keeps its state on the GPU.

mod cpu;
mod handlers;
mod reference;

use std::array::from_fn;

use anyhow::Result;
use warpmail::{Builder, DeviceInfo, Runtime};
use warpmail_examples::cuda::Gpu;

pub use cpu::OneCore;
pub use handlers::in_shard::{Load, SafeStep, Step};
pub use handlers::{BLOCKS, INPUTS, UNITS, WRONG_GRID};
use handlers::{Gates, OWN, Weights, in_shard, in_state};
pub use reference::Tape;

use crate::launched::{Launched, Way};
use crate::random;
use crate::variant::{CPU_LIMITS, Variant, first_that_fits};

/// The inputs of one step.
pub type Tick = [f32; INPUTS];

/// The model's program with the weights in its shards, and with them in device memory.
// SAFETY: `ptx.list` has those files compiled from those modules.
pub static VARIANTS: [Variant; 2] = unsafe {
    [
        Variant::new::<in_shard::Lstm>(include_str!("../../ptx/tick.ptx")),
        Variant::new::<in_state::Lstm>(include_str!(concat!(
            env!("OUT_DIR"),
            "/tick_in_state.ptx"
        ))),
    ]
};

/// The first of [`VARIANTS`] that fits `gpu`, or the CPU backend if that is `None`.
pub fn variant_for(gpu: Option<&DeviceInfo>) -> Result<Variant> {
    first_that_fits(&VARIANTS, |variant| variant.shared_bytes, gpu)
}

/// Weights that are seeded random numbers. They predict nothing, and cost what trained ones do.
pub struct Model(Vec<Weights>);

/// One unit of one layer.
struct Unit<'a> {
    weights: &'a [Gates],
    bias: [f32; 4],
}

impl Model {
    /// The same `seed` gives the same weights.
    pub fn random(seed: u64) -> Self {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let scale = 1.0 / (UNITS as f32).sqrt();
        let block = |rank| {
            let readout = random(rng, 1.0);
            let mut gates = || Gates {
                of: random(rng, scale),
            };
            Weights {
                first: from_fn(|_| from_fn(|_| gates())),
                second: from_fn(|_| from_fn(|_| gates())),
                bias: from_fn(|_| from_fn(|_| gates())),
                readout,
                rank: [rank, 0, 0, 0],
            }
        };
        Self((0..BLOCKS as u32).map(block).collect())
    }

    fn unit(&self, layer: usize, unit: usize) -> Unit<'_> {
        let (block, at) = (&self.0[unit / OWN], unit % OWN);
        Unit {
            weights: [&block.first[at][..], &block.second[at][..]][layer],
            bias: block.bias[layer][at].of,
        }
    }

    fn readout(&self, unit: usize) -> f32 {
        self.0[unit / OWN].readout[unit % OWN]
    }

    /// Starts a runtime that holds the model.
    pub fn start(&self, builder: Builder, variant: &Variant) -> Result<Runtime> {
        let runtime = builder
            .cpu_limits(Some(CPU_LIMITS))
            .grid_blocks(BLOCKS)
            .start(variant.program())?;
        self.load(&runtime)?;
        Ok(runtime)
    }

    /// Replaces the weights of a running model, and resets its state.
    pub fn load(&self, runtime: &Runtime) -> warpmail::Result<()> {
        let load = runtime.client::<Load>()?;
        load.stream(&self.0).collect()
    }

    /// The baseline that launches `kernels/tick.cu` for each tick.
    pub fn launched(&self, gpu: &Gpu, way: Way) -> Result<Launched<1>> {
        let (ptx, weights) = (
            include_str!("../../ptx/tick_launched.ptx"),
            bytemuck::cast_slice(&self.0),
        );
        // SAFETY: that is the data and the shape that the kernel documents.
        unsafe {
            Launched::new(
                gpu,
                way,
                ptx,
                weights,
                [BLOCKS as u32, 32 * OWN as u32],
                INPUTS,
            )
        }
    }
}
