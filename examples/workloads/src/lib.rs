//! Workloads whose data stays on the GPU, spread over the shared memory of many SMs.
//!
//! Each has grid handlers, an `f64` reference, and baselines: the same device work in a kernel
//! that is launched for each request, and one vectorised CPU core.

pub mod launched;
pub mod models;
pub mod nearest;
pub mod service;
pub mod tick;
pub mod variant;
mod vectors;

/// `N` seeded random numbers between `-scale` and `scale`.
fn random<const N: usize>(rng: &mut fastrand::Rng, scale: f32) -> [f32; N] {
    std::array::from_fn(|_| (2.0 * rng.f32() - 1.0) * scale)
}
