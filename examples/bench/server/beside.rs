//! The rows `remote-beside-…`: a client's traffic, while its process or another does something else.

use anyhow::Result;
use warpmail::{Program, Runtime};
use warpmail_examples::{Harness, NEEDS_GPU, Neighbour, Report, STOP_LIMIT};

use crate::neighbours::traffic::{Seen, Traffic};

const CONNECT: &str = "remote-beside-connect";
/// A [`Neighbour`]'s habits, and how often each is done. All but the first also run kernels.
const HABITS: [(&str, usize); 4] = [
    ("free", 20),
    ("free-behind-200ms", 1),
    ("100us-blocks", 1),
    ("20ms-blocks", 1),
];

pub fn run(harness: &Harness, report: &mut Report) -> Result<()> {
    let names = HABITS.map(|(habit, _)| format!("remote-beside-{habit}"));
    if !(report.wants_any(&names) | report.wants(CONNECT)) {
        return Ok(());
    }
    let ((socket, _folder), cores) = (super::socket_path()?, harness.cores(1)?);
    let server = harness
        .builder()
        .lanes(2)
        .serve(Program::builtin(), &socket)?;
    let traffic = Traffic::on(harness, cores, Runtime::builder().connect(&socket)?)?;
    report.attempt(CONNECT, |row| {
        traffic.once(row, || {
            Ok(Runtime::builder().connect(&socket)?.shutdown(STOP_LIMIT)?)
        })
    });
    let new = |(gpu, info)| Neighbour::new(gpu, info, None);
    let neighbour = harness.gpu().zip(harness.device()).map(new).transpose()?;
    for (name, (habit, repeats)) in names.iter().zip(HABITS) {
        let Some(neighbour) = &neighbour else {
            report.leave_out(name, NEEDS_GPU);
            continue;
        };
        report.attempt(name, |row| {
            let mut seen = Seen::default();
            (0..repeats).try_for_each(|_| traffic.during(&mut seen, neighbour.prepare(habit)?))?;
            Ok(seen.add_to(row))
        });
    }
    traffic.runtime.shutdown(STOP_LIMIT)?;
    Ok(server.shutdown(STOP_LIMIT)?)
}
