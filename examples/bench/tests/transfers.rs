//! What `transfers` prints.

use crate::{backend, figure, names, report};

#[test]
fn every_transfer_is_checked_and_compared_with_the_bare_call() {
    let wanted = ["copy-in", "copy-out-2d", "fill-64"];
    let report = report(&format!(
        "transfers --repeats 1 --rows {}",
        wanted.join(",")
    ));
    assert_eq!(names(&report["rows"]), wanted);
    for (name, row) in wanted.iter().zip(report["rows"].as_array().unwrap()) {
        assert!(figure(&report, name, "bytes") >= f64::from(16 << 20));
        assert!(figure(&report, name, "gb_per_s") > 0.0);
        assert_eq!(
            row["raw_gb_per_s"].is_number(),
            backend() == "cuda",
            "{row}"
        );
    }
}

#[test]
fn frames_parameters_and_sums_have_their_ratios() {
    let rows =
        "frames-serial,frames-overlapped,params-plain,params-set,block-zero-copy,block-copied";
    let report = report(&format!(
        "transfers --repeats 3 --samples 3 --rounds 1 --rows {rows}"
    ));
    let ratios = [
        "frames-overlapped / frames-serial",
        "params-set / params-plain",
        "block-zero-copy / block-copied",
    ];
    assert_eq!(names(&report["ratios"]), ratios);
}
