//! What the benchmark programs share: flags, timing, pinning, reports, and the baselines.
//!
//! A program flattens [`Options`] into its command line and calls [`Harness::run`], which hands it
//! a [`Report`] to fill:
//!
//! - For round trips one at a time, list [`Case`]s and pass them to [`measure`].
//! - For round trips on a schedule, use [`open_loop`].
//! - For anything else, build a [`Row`] inside [`Report::attempt`], on [`Harness::cores`].

pub mod baselines;
pub mod cuda;

mod case;
mod cores;
mod harness;
mod latency;
mod machine;
mod matmul;
mod neighbour;
mod open_loop;
mod options;
mod payload;
mod pipeline;
mod progress;
mod report;
mod sampling;

pub use case::{Case, Timer, measure};
pub use cores::{CorePlan, Cores};
pub use harness::{Harness, NEEDS_GPU, STOP_LIMIT, exit_status};
pub use latency::Latency;
pub use machine::{Machine, ThreadTime, cpu_time, resident_kib, resident_kib_of, thread_times};
pub use matmul::Matmul;
pub use neighbour::{Act, Habit, Neighbour};
pub use open_loop::{Load, Pipeline, STALL, open_loop};
pub use options::{BackendChoice, Options, between, milliseconds, seconds};
pub use payload::{Payload, are_words, words};
pub use pipeline::PingPipeline;
pub use progress::Progress;
pub use report::{Report, Row, plot};
pub use sampling::{Pacing, REPLY_LIMIT, RoundTrip, Sampler, echo, spin_for};
