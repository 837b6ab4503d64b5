//! A block's state during one lease, and how it arrives and leaves.

pub mod block;
pub mod claim;
pub mod exit_vote;
pub mod hand_over;
pub mod orders;
