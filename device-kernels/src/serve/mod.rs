//! The serve loop, compiled both for the GPU and for the CPU backend.
//!
//! A lane's block has three roles. Up to seven *scouts* poll the timed copies in turn. The *control
//! warp* polls the ring and the control words, and ends the lease. Whichever sees the next request
//! takes the lane's claim. A scout runs a small `thread` request itself; any other becomes a job for
//! the *workers*. The control warp never runs a handler, so a stop is seen however long one takes.
//!
//! Each folder imports only from those after it: `entry`, `poll`, `execute`, `grid`, `lease`.

pub mod entry;
mod execute;
mod grid;
mod lease;
mod poll;
