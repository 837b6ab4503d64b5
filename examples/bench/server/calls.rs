//! The rows `remote`, `remote-4` and `remote-grid`: round trips from processes that have no CUDA.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use warpmail::builtin::Ping;
use warpmail::{Builder, Program, Runtime};
use warpmail_examples::{Case, Cores, Harness, Latency, Options, Progress, Report};
use warpmail_examples::{STOP_LIMIT, Sampler, echo, measure};

use super::process::{PATIENCE, Process, await_parent};
use crate::handlers;
use crate::mailbox::{self, PING_BYTES};
use crate::programs::{committed, grid};

/// More than any round trip takes on average.
const PER_SAMPLE: Duration = Duration::from_millis(50);

pub fn run(harness: &Harness, report: &mut Report) -> Result<()> {
    let pings = |name, clients| {
        let builder = harness.builder().lanes(clients);
        remote(name, PING_BYTES, builder, Program::builtin(), clients)
    };
    let blocks = handlers::grid_blocks(harness);
    let (gridded, idle) = (
        harness.builder().grid_blocks(blocks),
        committed!(grid::Idle, "grid"),
    );
    let cases = vec![
        mailbox::word_pingpong(harness),
        mailbox::blocking(harness, PING_BYTES),
        pings("remote", 1),
        pings("remote-4", 4).threads(4),
        handlers::empty_grid("user-grid", harness.builder(), blocks, false),
        remote("remote-grid", 0, gridded, idle, 1),
    ];
    measure(harness, report, cases)?;
    report.ratio("mailbox", "word-pingpong");
    report.ratio("remote", "mailbox");
    report.ratio("remote-4", "mailbox");
    report.ratio("remote-grid", "user-grid");
    Ok(())
}

fn remote(
    name: &str,
    bytes: usize,
    builder: Builder,
    program: Program,
    clients: usize,
) -> Case<'static> {
    Case::new(name, bytes, move |timer| {
        let (socket, _folder) = super::socket_path()?;
        let server = builder.clone().serve(program.clone(), &socket)?;
        timer.time_elsewhere(|cores, samples| {
            let start = |index| {
                let mut flags = vec![format!("--samples={samples}")];
                flags.extend(cores.core(index).map(|core| format!("--core={core}")));
                Process::start("caller", &socket, &flags)
            };
            let limit = PATIENCE + PER_SAMPLE.mul_f64(samples as f64);
            sample_together((0..clients).map(start).collect::<Result<_>>()?, limit)
        })?;
        Ok(server.shutdown(STOP_LIMIT)?)
    })
}

/// None starts before all have connected, and none leaves before all have their samples.
fn sample_together(mut callers: Vec<Process>, limit: Duration) -> Result<Vec<[Latency; 2]>> {
    (callers.iter()).try_for_each(|caller| caller.line(PATIENCE).map(drop))?;
    callers.iter_mut().try_for_each(Process::signal)?;
    let read = |caller: &Process| Ok(serde_json::from_str(&caller.line(limit)?)?);
    let measured = callers.iter().map(read).collect::<Result<_>>()?;
    (callers.into_iter()).try_for_each(|caller| caller.finish().map(drop))?;
    Ok(measured)
}

/// Times calls to the server at `socket`, on `--core`, and prints the samples.
#[derive(clap::Args)]
pub struct Caller {
    socket: PathBuf,
}

impl Caller {
    pub fn run(&self, options: &Options) -> Result<()> {
        let runtime = Runtime::builder().connect(&self.socket)?;
        println!("connected");
        await_parent();
        let latencies = Cores::only(options.core).run(|| {
            let progress = Progress::hidden();
            let mut sampler = Sampler::new(options.samples, &progress);
            match runtime.client::<grid::Nothing>() {
                Ok(nothing) => sampler.run(&mut echo([0; 0], |_, _| Ok(nothing.call(&())?)))?,
                Err(_) => sampler.run(&mut mailbox::echo_words::<Ping, 6>(runtime.client()?))?,
            }
            Ok(sampler.finish())
        })?;
        println!("{}", serde_json::to_string(&latencies)?);
        await_parent();
        Ok(runtime.shutdown(STOP_LIMIT)?)
    }
}
