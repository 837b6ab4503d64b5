//! The serve loop, compiled both for the GPU and for the CPU backend.
//!
//! A lane's block has three roles. Seven *scouts* poll the timed copies in turn. The *control warp*
//! polls the ring and the control words, and ends the lease. Whichever sees the next request takes
//! the lane's claim and posts a job for the *workers*, which run the handler and write the reply.
//! Pollers never run a handler, so a stop is seen however long one takes.
//!
//! On the GPU the roles are warps (`kernel`); on the CPU one thread takes them in turn (`host`).

pub mod entry;
pub mod execute;
#[cfg(target_arch = "nvptx64")]
mod grid;
mod lease;
mod poll;

pub(crate) use lease::block::BlockState;
