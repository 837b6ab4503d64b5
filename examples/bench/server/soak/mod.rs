//! `server-soak`: four clients check every outcome, while they and their server are killed at random.

mod client;
mod leftovers;

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use warpmail::{Backend, Runtime, ServerStatus};
use warpmail_examples::{
    BackendChoice, Harness, Options, Progress, Report, Row, STOP_LIMIT, between,
};

use super::process::{self, PATIENCE, Process, await_parent};
use crate::programs::committed;
use crate::programs::marks::Marks;
pub use client::Client;
use client::Tally;
use leftovers::Holdings;

const CLIENTS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// How many processes to kill
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = between(1, 1_000_000))]
    kills: usize,

    /// The seed of the choice of whom to kill, and when
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

/// Serves the soak's program at `socket`, until its parent has finished.
#[derive(clap::Args)]
pub struct Server {
    socket: PathBuf,
}

impl Server {
    pub fn run(&self, options: &Options) -> Result<()> {
        let backend = match options.backend {
            BackendChoice::Cpu => Backend::Cpu,
            _ => Backend::Cuda,
        };
        // A killed client's lane may not be free yet when the next one comes, which then tries again.
        let server = (Runtime::builder().backend(backend))
            .device(options.device.unwrap_or(0))
            .lanes(CLIENTS)
            .standby(true)
            .max_backoff(Duration::ZERO)
            .serve(committed!(Marks, "marks"), &self.socket)?;
        println!("serving");
        await_parent();
        Ok(server.shutdown(STOP_LIMIT)?)
    }
}

/// The processes of a soak, and what its clients have reported.
struct Soak<'a> {
    socket: &'a Path,
    flags: [String; 2],
    server: Option<Process>,
    clients: Vec<Process>,
    tally: Tally,
}

impl Soak<'_> {
    fn start_server(&mut self) -> Result<()> {
        let server = self
            .server
            .insert(Process::start("soak-server", self.socket, &self.flags)?);
        server.line(PATIENCE).map(drop)
    }

    fn start_client(&mut self) -> Result<()> {
        self.clients
            .push(Process::start("soak-client", self.socket, &[])?);
        Ok(())
    }

    /// The first status for which `is_ready`.
    fn await_status(&self, is_ready: impl Fn(&ServerStatus) -> bool) -> Result<ServerStatus> {
        let start = Instant::now();
        loop {
            let status = ServerStatus::query(self.socket)?;
            if is_ready(&status) {
                return Ok(status);
            }
            ensure!(
                start.elapsed() < PATIENCE,
                "the server has not recovered: {status:?}"
            );
            sleep(Duration::from_millis(2));
        }
    }

    /// Waits until each client has had a good reply that it has not reported before.
    fn await_replies(&mut self) -> Result<()> {
        for client in &self.clients {
            client
                .lines
                .try_iter()
                .try_for_each(|line| self.tally.add(&line))?;
            let (before, start) = (self.tally.answered, Instant::now());
            while self.tally.answered == before {
                ensure!(
                    start.elapsed() < PATIENCE,
                    "process {} gets no replies",
                    client.id()
                );
                self.tally.add(&client.line(PATIENCE)?)?;
            }
        }
        Ok(())
    }

    fn kill_client(&mut self, index: usize) -> Result<()> {
        let lines = self.clients.swap_remove(index).kill()?;
        lines.iter().try_for_each(|line| self.tally.add(line))?;
        self.start_client()
    }

    fn kill_gpu_process(&self, which: fn(&ServerStatus) -> Option<u32>) -> Result<()> {
        let pid = which(&self.await_status(|status| which(status).is_some())?);
        process::kill(pid.expect("it was waited for"))?;
        self.await_status(|status| which(status) != pid).map(drop)
    }

    fn kill_server(&mut self) -> Result<()> {
        self.server.take().context("there is no server")?.kill()?;
        self.start_server()
    }

    /// What the supervisor's process, the GPU process and the standby hold with no client.
    fn idle_holdings(&self) -> Result<Vec<Holdings>> {
        let is_idle = |status: &ServerStatus| {
            status.clients().is_empty()
                && status.gpu_pid().is_some()
                && status.standby_pid().is_some()
        };
        let status = self.await_status(is_idle)?;
        let server = self.server.as_ref().map(Process::id);
        sleep(Duration::from_millis(300));
        let pids = [server, status.gpu_pid(), status.standby_pid()];
        pids.into_iter().flatten().map(Holdings::of).collect()
    }

    /// The descriptors and the mappings that they have beyond `before`, once they have had time to let
    /// go of the last clients, and how much the supervisor's process has grown.
    fn leftovers(&self, before: &[Holdings]) -> Result<([usize; 2], i64)> {
        let start = Instant::now();
        loop {
            let after = self.idle_holdings()?;
            let each = after
                .iter()
                .zip(before)
                .map(|(after, before)| after.beyond(before));
            let left = each.fold([0; 2], |all, one| [all[0] + one[0], all[1] + one[1]]);
            if left == [0; 2] {
                return Ok((left, after[0].resident_kib - before[0].resident_kib));
            }
            ensure!(
                start.elapsed() < STOP_LIMIT,
                "something is left: {before:?} became {after:?}"
            );
        }
    }

    fn finish_clients(&mut self) -> Result<()> {
        for client in self.clients.drain(..) {
            client
                .finish()?
                .iter()
                .try_for_each(|line| self.tally.add(line))?;
        }
        Ok(())
    }
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report) -> Result<()> {
        report.attempt("server-soak", |row| self.soak(harness, row));
        Ok(())
    }

    fn soak(&self, harness: &Harness, row: Row) -> Result<Row> {
        let ((socket, _folder), start) = (super::socket_path()?, Instant::now());
        harness.cores(0)?;
        leftovers::adopt_orphans()?;
        let free_before = harness.gpu().map(|gpu| gpu.free_bytes()).transpose()?;
        let mut soak = Soak {
            socket: &socket,
            flags: [
                format!("--backend={}", harness.gpu().map_or("cpu", |_| "cuda")),
                format!("--device={}", harness.options().device.unwrap_or(0)),
            ],
            server: None,
            clients: Vec::new(),
            tally: Tally::default(),
        };
        // One client first, since the driver opens some files only when it first needs them.
        soak.start_server()?;
        soak.start_client()?;
        soak.await_replies()?;
        soak.finish_clients()?;
        let before = soak.idle_holdings()?;
        (0..CLIENTS).try_for_each(|_| soak.start_client())?;
        let killed = self.kill_at_random(&mut soak)?;
        soak.await_replies()?;
        soak.finish_clients()?;
        let ([descriptors, mappings], growth_kib) = soak.leftovers(&before)?;
        soak.server.take().context("there is no server")?.finish()?;

        let processes = leftovers::await_no_children();
        let free_after = harness.gpu().map(|gpu| gpu.free_bytes()).transpose()?;
        let gpu_kib = free_before
            .zip(free_after)
            .map_or(0, |(before, after)| before.saturating_sub(after) / 1024);
        ensure!(!processes, "a process is left");
        ensure!(!socket.exists(), "the socket is left");
        let tally = &soak.tally;
        Ok(row
            .with("seconds", start.elapsed().as_secs_f64())
            .with("clients_killed", killed[0])
            .with("gpu_processes_killed", killed[1])
            .with("standbys_killed", killed[2])
            .with("servers_killed", killed[3])
            .with("answered", tally.answered)
            .with("may_have_run", tally.may_have_run)
            .with("never_ran", tally.never_ran)
            .with("wrong", tally.wrong)
            .with("descriptors_left", descriptors)
            .with("mappings_left", mappings)
            .with("server_growth_kib", growth_kib)
            .with("gpu_kib_left", gpu_kib))
    }

    /// Returns how many clients, serving GPU processes, standbys and whole servers it killed. The last
    /// server lives through half of the kills at least, so that what it leaks adds up.
    fn kill_at_random(&self, soak: &mut Soak) -> Result<[u64; 4]> {
        let (mut rng, mut killed) = (Rng::with_seed(self.seed), [0; 4]);
        let progress = Progress::new("killing", self.kills as u64);
        for kill in 0..self.kills {
            // The others fall in the middle of a recovery, or of a client's start.
            if rng.u8(..4) > 0 {
                soak.await_replies()?;
            }
            sleep(Duration::from_micros(rng.u64(..10_000)));
            let (whom, outcome) = match rng.u8(..if kill < self.kills / 2 { 12 } else { 10 }) {
                0..=4 => (0, soak.kill_client(rng.usize(..CLIENTS))),
                5..=8 => (1, soak.kill_gpu_process(ServerStatus::gpu_pid)),
                9 => (2, soak.kill_gpu_process(ServerStatus::standby_pid)),
                _ => (3, soak.kill_server()),
            };
            outcome.with_context(|| format!("at kill {kill}"))?;
            killed[whom] += 1;
            progress.advance(1);
        }
        Ok(killed)
    }
}
