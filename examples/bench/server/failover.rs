//! The rows `failover/…`: from the end of a GPU process to the next good reply, with a standby.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use warpmail::{Client, Error, ErrorKind, Runtime, Server};
use warpmail_examples::{Harness, Progress, Report, Row, STOP_LIMIT, words};

use super::process::{self, PATIENCE};
use crate::programs::committed;
use crate::programs::unruly::{Fault, Quick, Slow, Unruly};

const KILL_AFTER: Duration = Duration::from_millis(200);
/// How long the stuck handler would run if nothing ended it.
const STUCK_US: u32 = 5_000_000;

/// Ends the GPU process, and waits until the client knows. It returns when that began.
type Cause = fn(&Runtime, u32) -> Result<Instant>;

pub fn run(harness: &Harness, report: &mut Report, repeats: usize) {
    let causes: [(_, Cause); 3] = [
        ("failover/crash", crash),
        ("failover/fault", fault),
        ("failover/stuck", stuck),
    ];
    for (name, cause) in causes {
        report.attempt(name, |row| measure(harness, row, cause, repeats));
    }
}

/// The kernel outlives the signal for a moment, so calls go on until one fails or the client has heard.
fn crash(runtime: &Runtime, pid: u32) -> Result<Instant> {
    let (quick, before) = (runtime.client::<Quick>()?, runtime.stats().failovers());
    let start = Instant::now();
    process::kill(pid)?;
    while runtime.stats().failovers() == before {
        ensure!(
            start.elapsed() < STOP_LIMIT,
            "process {pid} still serves, {STOP_LIMIT:?} after SIGKILL"
        );
        if let Err(error) = quick.call_timeout(&words(1), PATIENCE) {
            expect(Some(error), ErrorKind::Failover)?;
        }
    }
    Ok(start)
}

fn fault(runtime: &Runtime, _: u32) -> Result<Instant> {
    let (fault, start) = (runtime.client::<Fault>()?, Instant::now());
    expect(fault.call_timeout(&8, PATIENCE).err(), ErrorKind::Failover)?;
    Ok(start)
}

fn stuck(runtime: &Runtime, _: u32) -> Result<Instant> {
    let (slow, start) = (runtime.client::<Slow>()?, Instant::now());
    expect(
        slow.call_timeout(&STUCK_US, PATIENCE).err(),
        ErrorKind::Stuck,
    )?;
    Ok(start + KILL_AFTER)
}

fn expect(error: Option<Error>, kind: ErrorKind) -> Result<()> {
    let is_right =
        (error.as_ref()).is_some_and(|error| error.kind() == kind && error.may_have_run());
    ensure!(
        is_right,
        "expected an error of the kind {kind:?}, and got {error:?}"
    );
    Ok(())
}

/// The process that serves, once a standby is ready behind it.
fn await_standby(server: &Server) -> Result<u32> {
    let start = Instant::now();
    loop {
        let status = server.status()?;
        if let Some((pid, _)) = status.gpu_pid().zip(status.standby_pid()) {
            return Ok(pid);
        }
        ensure!(start.elapsed() < PATIENCE, "no standby after {PATIENCE:?}");
        sleep(Duration::from_millis(5));
    }
}

fn is_echoed(quick: &Client<Quick>, number: u64) -> Result<bool> {
    Ok(quick.call_timeout(&words(number), PATIENCE)? == words(number))
}

fn measure(harness: &Harness, row: Row, cause: Cause, repeats: usize) -> Result<Row> {
    let (cores, (socket, _folder)) = (harness.cores(1)?, super::socket_path()?);
    let server = (harness.builder().standby(true))
        .kill_after(Some(KILL_AFTER))
        .max_backoff(Duration::ZERO)
        .serve(committed!(Unruly, "unruly"), &socket)?;
    let runtime = Runtime::builder().connect(&socket)?;
    let (quick, progress) = (
        runtime.client::<Quick>()?,
        Progress::new(row.name(), repeats as u64),
    );
    let (mut heard, mut took, mut wrong) = (Vec::new(), Vec::new(), 0_u64);
    for repeat in 1..=repeats as u64 {
        let pid = await_standby(&server)?;
        cores.run(|| {
            // Traffic first, so that the kernel is resident, at any point of a lease.
            let until = Instant::now() + Duration::from_micros(fastrand::u64(20_000..30_000));
            while Instant::now() < until {
                wrong += u64::from(!is_echoed(&quick, 0)?);
            }
            let start = cause(&runtime, pid)?;
            heard.push(start.elapsed());
            let is_right = is_echoed(&quick, repeat)?;
            took.push(start.elapsed());
            wrong += u64::from(!is_right || runtime.stats().failovers() != repeat);
            Ok(())
        })?;
        progress.advance(1);
    }
    runtime.shutdown(STOP_LIMIT)?;
    server.shutdown(STOP_LIMIT)?;
    took.sort();
    heard.sort();
    let millis = |time: Duration| time.as_secs_f64() * 1e3;
    Ok(row
        .with("samples", repeats)
        .with("wrong", wrong)
        .with("took_ms", millis(took[repeats - 1]))
        .with("median_ms", millis(took[repeats / 2]))
        .with("median_heard_ms", millis(heard[repeats / 2])))
}
