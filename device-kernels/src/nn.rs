//! Building blocks for models: layers whose weights stay on the GPU, and quick activations.
//!
//! [`weights!`](crate::weights!) declares a model, and has an example. [`Block`](crate::Block) has
//! `softmax`, `arg_max` and `top_k`.

pub use crate::handler::primitives::activation::{Activation, exp, sigmoid, tanh};
pub use crate::handler::primitives::cells::{GruCell, LstmCell};
pub use crate::handler::primitives::context::{Context, Loaded};
pub use crate::handler::primitives::dense::Dense;
pub use crate::handler::primitives::layers::Layers;
pub use crate::handler::primitives::matrix::Weight;
pub use crate::handler::primitives::norm::LayerNorm;
pub use crate::handler::primitives::recurrent::{Gru, Lstm, Recurrent};
pub use crate::handler::primitives::table::Table;
pub use crate::handler::primitives::top_k::{Ranked, top_k_scratch};
