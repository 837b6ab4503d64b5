//! The flags, and the index that they ask for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use warpmail::{Backend, Builder, DeviceInfo, Runtime};
use warpmail_examples::{BackendChoice, between, milliseconds};
use warpmail_workloads::nearest::{self, MOST_VECTORS, Size, Vector};
use warpmail_workloads::service::BODY_TIMEOUT;

/// Serves an exact nearest-neighbour search over HTTP on 127.0.0.1, until SIGTERM or Ctrl-C.
///
/// Routes: POST /nearest and PUT /vectors/ID take {"vector": [128 numbers]}; GET /health and
/// GET /metrics take nothing.
#[derive(Parser)]
#[command(name = "warpmail-service", version)]
pub struct Cli {
    /// The port; 0 takes any free one
    #[arg(long, default_value_t = 8080)]
    pub port: u16,

    /// Where the search runs
    #[arg(long, value_enum, default_value_t = BackendChoice::Auto)]
    pub backend: BackendChoice,

    /// The GPU's ordinal
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub device: usize,

    /// The random vectors to start with [default: 32768, or as many as the GPU holds]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = between(1, MOST_VECTORS as u64))]
    pub vectors: Option<usize>,

    /// The seed of those vectors
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,

    /// The requests that may wait for the GPU, a power of two; any more get 503
    #[arg(long, value_name = "N", default_value_t = 256)]
    pub slots: usize,

    /// The longest that a request waits for the GPU before it gets 504
    #[arg(long, value_name = "MS", default_value = "250", value_parser = milliseconds)]
    pub deadline_ms: Duration,

    /// Answer from this many processes, which share the GPU through a server with a standby. After a
    /// failover the index has the vectors that it started with
    #[arg(long, value_name = "N", value_parser = between(1, 32))]
    pub workers: Option<usize>,

    /// In a worker, whose standard input is the listener: the server's socket
    #[arg(long, hide = true, requires = "per_block")]
    pub server: Option<PathBuf>,

    /// In a worker: which size the index has
    #[arg(long, hide = true)]
    pub per_block: Option<usize>,
}

impl Cli {
    /// What an index with that many lanes starts from.
    pub fn index(&self, lanes: usize) -> Result<(Builder, Size, Vec<Vector>)> {
        let gpu = match self.backend {
            BackendChoice::Cpu => None,
            _ => DeviceInfo::query(self.device).ok(),
        };
        let (backend, place) = match (self.backend, gpu.is_some()) {
            (BackendChoice::Cpu, _) => (Backend::Cpu, "the CPU backend"),
            (BackendChoice::Auto, false) => (
                Backend::Cpu,
                "the CPU backend, because there is no GPU to use",
            ),
            _ => (Backend::Cuda, "the GPU"),
        };
        let size = Size::largest_for(gpu.as_ref())?.beside_lanes(gpu.as_ref(), lanes);
        let count = self.vectors.unwrap_or(size.most_vectors());
        eprintln!(
            "loading {count} random vectors of seed {} on {place}",
            self.seed
        );
        let builder = Runtime::builder()
            .backend(backend)
            .device(self.device)
            .lanes(lanes)
            .slots(self.slots);
        Ok((builder, size, nearest::random_vectors(count, self.seed)))
    }

    /// By this long after a stop, every request whose headers had arrived has its reply.
    pub fn grace(&self) -> Duration {
        BODY_TIMEOUT + self.deadline_ms + Duration::from_secs(1)
    }
}
