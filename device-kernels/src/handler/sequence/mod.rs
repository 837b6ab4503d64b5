//! One program for every model that is a plain sequence of layers, so that serving one needs no compiler.
//!
//! It is compiled to PTX with names in place of its sizes. The runtime makes a copy of a *stage's*
//! functions for each layer, puts that layer's [`Stage`] in place of the names, and has each copy call the
//! next. The driver's compiler then finds the constants that rustc has in a model from `weights!`. On the
//! CPU the same code reads the stages from the front of the weights.

#[cfg(not(target_arch = "nvptx64"))]
mod cpu;
#[cfg(target_arch = "nvptx64")]
mod gpu;
mod program;
mod stage;
mod work;

pub use program::Sequence;
pub use stage::{MOST_STAGES, Outline, Stage, StageKind};
