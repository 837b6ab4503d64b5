//! The rows that only a GPU has.

use crate::{figure, names, report_on};

pub const ROWS: [&str; 7] = [
    "word-pingpong",
    "fenced-ring",
    "field-by-field",
    "launch-sync",
    "launch-spin",
    "graph-spin",
    "copy-launch-copy",
];

#[test]
#[ignore = "needs a GPU"]
fn every_baseline_echoes_every_size() {
    for bytes in [0, 7, 16385, 65536] {
        let line = format!(
            "compare --samples 50 --bytes {bytes} --rows {}",
            ROWS.join(",")
        );
        assert_eq!(names(&report_on("cuda", &line)["rows"]), ROWS);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn compare_leaves_out_only_what_the_gpu_cannot_do() {
    let report = report_on("cuda", "compare --samples 50 --rounds 1");
    let info = report_on("cuda", "info");
    let mut expected = match info["pushing"].as_str().unwrap().starts_with("through") {
        true => vec![],
        false => vec!["mailbox-pushed", "word-pushed", "user-grid-pushed"],
    };
    let gpu = warpmail::DeviceInfo::query(0).unwrap();
    expected.extend((gpu.compute_capability() < (9, 0)).then_some("user-cluster"));
    assert_eq!(names(&report["left_out"]), expected);
    assert!(names(&report["ratios"]).contains(&"user-cuda / mailbox"));
}

#[test]
#[ignore = "needs a GPU"]
fn the_bare_ring_streams_on_several_threads() {
    let report = report_on(
        "cuda",
        "throughput --threads 3 --seconds 0.05 --rows raw-stream",
    );
    assert!(figure(&report, "raw-stream", "per_second") > 0.0);
}
