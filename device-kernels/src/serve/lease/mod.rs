//! A block's state during one lease, and how it arrives and leaves.

pub mod baton;
pub mod block;
pub mod claim;
pub mod grid_state;
pub mod hand_over;
pub mod job;
pub mod orders;
pub mod var;
