//! What the benchmark programs share: timing, pinning, reports, and the baselines.

pub mod baselines;
pub mod cuda;

mod cores;
mod latency;
mod open_loop;
mod payload;
mod progress;
mod report;
mod sampling;

pub use cores::{CorePlan, Cores};
pub use latency::Latency;
pub use open_loop::{Load, Pipeline, STALL, open_loop};
pub use payload::{Payload, words};
pub use progress::Progress;
pub use report::{Report, Row, curve, histogram, plot};
pub use sampling::{Pacing, REPLY_LIMIT, RoundTrip, Sampler, echo, spin_for};
