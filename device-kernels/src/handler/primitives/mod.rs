//! Tuned building blocks for models.
//!
//! A layer is a handle to weights that the host has split into a *part* for each block. `plan.rs` says
//! where everything is, `multiply` does a block's share of a product, and `share.rs` hands the results
//! to all blocks.

pub mod activation;
pub mod cells;
pub mod context;
pub mod dense;
pub mod dimensions;
pub mod layers;
pub mod matrix;
mod multiply;
pub mod norm;
pub mod part;
pub mod plan;
pub mod recurrent;
pub mod scratch;
mod select;
mod share;
pub mod step;
pub mod streams;
pub mod table;
#[cfg(not(target_arch = "nvptx64"))]
pub mod tensors;
pub mod top_k;
