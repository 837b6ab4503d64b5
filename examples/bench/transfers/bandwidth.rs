//! Copies and fills of 16 MiB, one at a time, while another thread keeps calling.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warpmail::builtin::Ping;
use warpmail::{Message, Pitched, Program, WaitPolicy};
use warpmail_examples::{
    Cores, Harness, Latency, Progress, Report, RoundTrip, Row, STOP_LIMIT, Sampler, baselines,
};

use super::bare::{Bare, Shape, Way};
use crate::mailbox::echo_words;

const BYTES: usize = 16 << 20;
/// The width of a 2D row in words, which no alignment suits.
const ODD_WIDTH: usize = 1921;
/// The longest that calls go on beside one row's transfers, which an endless kernel could block.
const CALLING_LIMIT: Duration = Duration::from_secs(20);

pub fn run(harness: &Harness, report: &mut Report, repeats: usize) {
    let (line, rows) = ((BYTES / 4, 1), (ODD_WIDTH, BYTES.div_ceil(4 * ODD_WIDTH)));
    let test = |way, size| Test {
        harness,
        way,
        size,
        repeats,
    };
    for (name, way, size) in [
        ("copy-in", Way::In, line),
        ("copy-out", Way::Out, line),
        ("copy-in-2d", Way::In, rows),
        ("copy-out-2d", Way::Out, rows),
        ("fill-2d", Way::Fill(4), rows),
    ] {
        report.attempt(name, |row| test(way, size).measure::<u32>(row));
    }
    let fill = |bytes| test(Way::Fill(bytes), (BYTES / bytes, 1));
    report.attempt("fill-8", |row| fill(1).measure::<u8>(row));
    report.attempt("fill-16", |row| fill(2).measure::<u16>(row));
    report.attempt("fill-32", |row| fill(4).measure::<u32>(row));
    report.attempt("fill-64", |row| fill(8).measure::<u64>(row));
}

struct Test<'a> {
    harness: &'a Harness,
    way: Way,
    /// The width in elements, and the height.
    size: (usize, usize),
    repeats: usize,
}

impl Test<'_> {
    /// The mean seconds of a transfer, after a warm-up.
    fn time(&self, mut transfer: impl FnMut() -> Result<()>) -> Result<f64> {
        let repeats = self.repeats
            * if matches!(self.way, Way::Fill(_)) {
                10
            } else {
                1
            };
        (0..repeats.div_ceil(10)).try_for_each(|_| transfer())?;
        let start = Instant::now();
        (0..repeats).try_for_each(|_| transfer())?;
        Ok(start.elapsed().as_secs_f64() / repeats as f64)
    }

    fn measure<T: Message + PartialEq>(&self, row: Row) -> Result<Row> {
        let (cores, (width, height)) = (self.harness.cores(2)?, self.size);
        let bytes = width * height * size_of::<T>();
        let (seconds, mailbox, pitch) = self.served::<T>(&cores)?;
        let shape = Shape {
            width: width * size_of::<T>(),
            height,
            device_pitch: pitch * size_of::<T>(),
        };
        let bare = self.harness.gpu().map(|gpu| {
            let bare = Bare::new(gpu, self.way, shape)?;
            let load = || self.time(bare.transfer()?);
            anyhow::Ok((
                cores.run(load)?,
                beside(&cores, load, || baselines::word_pingpong(gpu))?.1,
            ))
        });
        let (raw, pingpong) = bare.transpose()?.unzip();
        let rate = |seconds| bytes as f64 / seconds / 1e9;
        let (p50, floor) = (
            mailbox.percentile_us(50.0),
            pingpong.as_ref().map(|latency| latency.percentile_us(50.0)),
        );
        Ok(row
            .with("bytes", bytes)
            .with(
                "wrong",
                mailbox.wrong() + pingpong.map_or(0, |latency| latency.wrong()),
            )
            .with("gb_per_s", rate(seconds))
            .with("raw_gb_per_s", raw.map(rate))
            .with("of_raw", raw.map(|raw| raw / seconds))
            .with("mailbox_p50_us", p50)
            .with("mailbox_p99_us", mailbox.percentile_us(99.0))
            .with("pingpong_p50_us", floor)
            .with("of_pingpong", floor.map(|floor| p50 / floor)))
    }

    /// The seconds of a transfer, the calls made meanwhile, and the pitch on the device.
    fn served<T: Message + PartialEq>(&self, cores: &Cores) -> Result<(f64, Latency, usize)> {
        // As the bare call's sync does. A caller that sleeps also waits to be woken.
        let builder = self.harness.builder().wait_policy(WaitPolicy::Spin);
        let (runtime, (width, height)) = (builder.start(Program::builtin())?, self.size);
        let mut expected = vec![T::zeroed(); width * height];
        fastrand::Rng::new().fill(bytemuck::cast_slice_mut(&mut expected));
        let (mut source, value) = (runtime.mapped_buffer(expected.len())?, expected[0]);
        source.copy_from_slice(&expected);
        let rows = |buffer| Pitched::new(buffer, width, height, width);
        let (device, target) = (
            runtime.device_buffer_2d(width, height)?,
            runtime.mapped_buffer(expected.len())?,
        );
        let pitch = device.pitch();

        // The data always goes from the source, through the device, to the target. The step that
        // is being timed is the only one that can have taken it across its part of that way.
        let mut buffers = Some((rows(source)?, device, rows(target)?));
        let mut step = |way| {
            let ticket = runtime.chain(
                buffers.take().context("a transfer failed")?,
                |chain, (source, device, target)| match way {
                    Way::In => chain.copy(source, device),
                    Way::Out => chain.copy(device, target),
                    Way::Fill(_) => chain.fill(device, value),
                },
            );
            buffers = Some(ticket?.wait()?.1);
            Ok(())
        };
        if self.way == Way::Out {
            step(Way::In)?;
        }
        let ping = runtime.client::<Ping>()?;
        let (seconds, mut calls) = beside(
            cores,
            || self.time(|| step(self.way)),
            || Ok(echo_words::<Ping, 6>(ping)),
        )?;
        if self.way != Way::Out {
            step(Way::Out)?;
        }
        if let Way::Fill(_) = self.way {
            expected.fill(value);
        }
        calls.check(buffers.is_some_and(|(.., target)| target.into_inner()[..] == expected));
        runtime.shutdown(STOP_LIMIT)?;
        Ok((seconds, calls, pitch))
    }
}

/// Runs `load` on one core, and for as long paused round trips on another.
fn beside<T: RoundTrip>(
    cores: &Cores,
    load: impl FnOnce() -> Result<f64> + Send,
    start: impl FnOnce() -> Result<T> + Send,
) -> Result<(f64, Latency)> {
    let (calling, loaded) = (AtomicBool::new(false), AtomicBool::new(false));
    let (mut seconds, mut latency) = (0.0, Latency::default());
    let caller = || {
        let trip = start();
        calling.store(true, SeqCst);
        // The sampler only paces the calls, since their number is not known beforehand.
        let (mut trip, progress, since) = (trip?, Progress::new("calling", 1), Instant::now());
        let mut pacer = Sampler::new(1, &progress);
        for number in 0.. {
            trip.prepare(number);
            let sent = pacer.start();
            trip.call()?;
            latency.record(sent.elapsed());
            latency.check(trip.is_right());
            if loaded.load(SeqCst) || sent - since > CALLING_LIMIT {
                break;
            }
        }
        Ok(())
    };
    let loader = || {
        while !calling.load(SeqCst) {
            std::thread::yield_now();
        }
        let result = load();
        loaded.store(true, SeqCst);
        result.map(|result| seconds = result)
    };
    let roles: [Box<dyn FnOnce() -> Result<()> + Send>; 2] = [Box::new(caller), Box::new(loader)];
    cores.run_each(roles, |role| role())?;
    Ok((seconds, latency))
}
