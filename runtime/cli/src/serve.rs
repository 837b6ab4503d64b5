//! `warpmail serve`.

use std::ffi::CString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::level_filters::LevelFilter;
use warpmail::{Backend, Builder, Program, Runtime};

use crate::files;

#[derive(Clone, Copy, ValueEnum)]
enum BackendChoice {
    /// An NVIDIA GPU
    Cuda,
    /// Threads that stand in for it, which can run only `builtin`
    Cpu,
}

#[derive(clap::Args)]
pub struct Args {
    /// A program's PTX file, or `builtin`
    program: PathBuf,

    /// Where clients connect
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,

    /// A safetensors file, whose modules are named like the fields of the program's model
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,

    /// Where handlers run
    #[arg(long, value_enum, default_value_t = BackendChoice::Cuda)]
    backend: BackendChoice,

    /// The GPU's ordinal
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,

    /// The lanes that clients can have in all; each client takes at least one
    #[arg(long, value_name = "N", default_value_t = 4)]
    lanes: usize,

    /// The blocks of the grid [default: what the program declares]
    #[arg(long, value_name = "N")]
    grid_blocks: Option<usize>,

    /// The requests that a lane can hold [default: 256]
    #[arg(long, value_name = "N")]
    slots: Option<usize>,

    /// The longest request or reply [default: 65536]
    #[arg(long, value_name = "N")]
    max_message_bytes: Option<usize>,

    /// The memory that each client's buffers can pin [default: 1073741824]
    #[arg(long, value_name = "N")]
    host_pool_bytes: Option<usize>,

    /// The SMs that lanes and the grid must leave free [default: 4]
    #[arg(long, value_name = "N")]
    spare_sms: Option<usize>,

    /// Keep a second GPU process ready to take over
    #[arg(long)]
    standby: bool,

    /// End a handler that runs for this long
    #[arg(long, value_name = "S", default_value = "10", value_parser = seconds)]
    kill_after: Duration,

    /// The longest wait before the next GPU process, if they keep failing
    #[arg(long, value_name = "S", default_value = "10", value_parser = seconds)]
    max_backoff: Duration,

    /// How long a start or a reload may take
    #[arg(long, value_name = "S", default_value = "30", value_parser = seconds)]
    start_timeout: Duration,

    /// How long clients get to finish after SIGTERM
    #[arg(long, value_name = "S", default_value = "10", value_parser = seconds)]
    drain_timeout: Duration,

    /// Let the members of this group connect too, by its name or its id
    #[arg(long, value_name = "GROUP", value_parser = group)]
    group: Option<u32>,

    /// Let other processes of this user replace the program
    #[arg(long)]
    allow_replace: bool,

    /// The most that is logged on standard error: off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
}

fn seconds(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds @ 0.001..=1e6) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected seconds, from 0.001 to 1000000".to_owned()),
    }
}

fn group(text: &str) -> Result<u32, String> {
    let by_name = |name: CString| {
        // SAFETY: the name ends in a zero, and no other thread exists to overwrite the answer.
        unsafe { libc::getgrnam(name.as_ptr()).as_ref() }.map(|group| group.gr_gid)
    };
    (CString::new(text)
        .ok()
        .and_then(by_name)
        .or(text.parse().ok()))
    .ok_or_else(|| "there is no such group: `id` lists yours".to_owned())
}

impl Args {
    fn builder(&self) -> Builder {
        let backend = match self.backend {
            BackendChoice::Cuda => Backend::Cuda,
            BackendChoice::Cpu => Backend::Cpu,
        };
        let builder = (Runtime::builder().backend(backend).device(self.device))
            .lanes(self.lanes)
            .standby(self.standby)
            .kill_after(Some(self.kill_after))
            .max_backoff(self.max_backoff)
            .start_timeout(self.start_timeout)
            .group(self.group)
            .allow_replace(self.allow_replace);
        type Setter = fn(Builder, usize) -> Builder;
        let numbers: [(_, Setter); 5] = [
            (self.grid_blocks, Builder::grid_blocks),
            (self.slots, Builder::slots),
            (self.max_message_bytes, Builder::max_message_bytes),
            (self.host_pool_bytes, Builder::host_pool_bytes),
            (self.spare_sms, Builder::spare_sms),
        ];
        (numbers.into_iter()).fold(builder, |builder, (number, set)| {
            number.into_iter().fold(builder, set)
        })
    }

    fn program(&self) -> Result<Program> {
        files::program(&self.program, self.weights.as_deref())
    }

    pub fn run(&self) -> Result<ExitCode> {
        let logger = tracing_subscriber::fmt().with_writer(std::io::stderr);
        // A closed standard error must not end the server.
        logger
            .with_max_level(self.log)
            .log_internal_errors(false)
            .init();
        // A client with many buffers takes seventy descriptors.
        let maximum = getrlimit(Resource::Nofile).maximum;
        _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        );
        let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
        let server = self.builder().serve(self.program()?, &self.socket)?;
        tracing::info!(socket = ?self.socket, "listening");
        for _ in signals.forever().take_while(|signal| *signal == SIGHUP) {
            match self
                .program()
                .and_then(|program| Ok(server.replace(program, self.start_timeout)?))
            {
                Ok(()) => tracing::info!("reloaded"),
                Err(error) => tracing::error!("the reload has failed: {error:#}"),
            }
        }
        server.shutdown(self.drain_timeout)?;
        Ok(ExitCode::SUCCESS)
    }
}
