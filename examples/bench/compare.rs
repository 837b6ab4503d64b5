//! `compare`: the mailbox beside every other way to make a round trip.

use anyhow::Result;
use warpmail_examples::baselines::{self, FIELD_BY_FIELD_BYTES};
use warpmail_examples::{Case, Harness, Report, measure};

use crate::{handlers, mailbox};

const RATIOS: [(&str, &str); 18] = [
    ("mailbox", "word-pingpong"),
    ("mailbox-pushed", "word-pingpong"),
    ("word-pushed", "word-pingpong"),
    ("mailbox-pushed", "word-pushed"),
    ("mailbox-async", "mailbox"),
    ("user-rust", "mailbox"),
    ("user-crate", "mailbox"),
    ("user-cuda", "mailbox"),
    ("user-block", "word-pingpong"),
    ("user-grid", "word-pingpong"),
    ("user-grid-pushed", "word-pingpong"),
    ("user-cluster", "word-pingpong"),
    ("fenced-ring", "mailbox"),
    ("field-by-field", "mailbox"),
    ("launch-sync", "mailbox"),
    ("launch-spin", "mailbox"),
    ("graph-spin", "mailbox"),
    ("copy-launch-copy", "mailbox"),
];

pub fn run(harness: &Harness, report: &mut Report, bytes: usize) -> Result<()> {
    let mut cases = vec![
        mailbox::blocking(harness, bytes),
        mailbox::word_pingpong(harness),
        mailbox::fenced_ring(harness, bytes),
        Case::baseline(
            "field-by-field",
            FIELD_BY_FIELD_BYTES,
            harness,
            baselines::field_by_field,
        ),
        Case::baseline("launch-sync", bytes, harness, |gpu| {
            baselines::launch_sync(gpu, bytes)
        }),
        Case::baseline("launch-spin", 4, harness, baselines::launch_spin),
        Case::baseline("graph-spin", 4, harness, baselines::graph_spin),
        Case::baseline("copy-launch-copy", bytes, harness, |gpu| {
            baselines::copy_launch_copy(gpu, bytes)
        }),
        mailbox::awaited(harness, bytes),
    ];
    cases.extend(handlers::user_cases(harness, bytes));
    cases.extend([
        mailbox::pushed(harness, bytes),
        mailbox::word_pushed(harness),
    ]);
    cases.extend(handlers::grid_cases(harness));
    measure(harness, report, cases)?;
    for (over, under) in RATIOS {
        report.ratio(over, under);
    }
    report.add_curves();
    Ok(())
}
