//! `warpmail-workloads`, run as a user does. No test here depends on how fast anything is.

use serde_json::Value;
use warpmail_tests::on_gpu;

use crate::program;

/// The rows of a good run, all of which have no wrong reply.
fn rows(line: &str) -> Vec<Value> {
    let output = program("warpmail-workloads", line)
        .args(["--json", "--samples", "20", "--rounds", "1"])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(
        report["data"]
            .as_str()
            .unwrap()
            .contains("random numbers of seed")
    );
    let rows = report["rows"].as_array().unwrap();
    for row in rows {
        assert!(
            row["wrong"] == 0 && row["p50_us"].as_f64().unwrap() > 0.0,
            "{row}"
        );
    }
    rows.clone()
}

fn paused_rows(line: &str) -> Vec<String> {
    let paused = rows(line)
        .into_iter()
        .filter(|row| row["pacing"] == "paused");
    paused
        .map(|row| row["name"].as_str().unwrap().to_owned())
        .collect()
}

fn expected(workload: &str, ways: &str) -> Vec<String> {
    let runs_here = |way: &&str| on_gpu() || !["graph", "launch", "mailbox-streams"].contains(way);
    ways.split(' ')
        .filter(runs_here)
        .map(|way| format!("{workload}/{way}"))
        .chain(on_gpu().then(|| "word-pingpong".into()))
        .collect()
}

#[test]
fn tick_runs_every_way() {
    assert_eq!(
        paused_rows("tick --seed 9"),
        expected("tick", "mailbox mailbox-safe graph launch cpu")
    );
}

#[test]
fn nearest_runs_every_way() {
    let ways = "mailbox mailbox-pushed graph launch cpu mailbox-callers mailbox-replacing";
    assert_eq!(
        paused_rows("nearest --vectors 700 --callers 2"),
        expected("nearest-700", ways)
    );
}

#[test]
fn an_lstm_runs_every_way() {
    let ways = "mailbox mailbox-pushed graph cpu mailbox-streams";
    assert_eq!(paused_rows("lstm-odd"), expected("lstm-odd", ways));
}

#[test]
fn a_model_s_rows_give_their_error_and_their_rate() {
    let rows = rows("mlp --rows mlp/mailbox,mlp/cpu");
    assert!(!rows.is_empty());
    for row in rows {
        let error = row["worst_error"].as_f64().unwrap();
        assert!(
            error > 0.0 && error < 1e-4 && row["sustained_per_second"].is_u64(),
            "{row}"
        );
    }
}

#[test]
fn the_whole_index_has_the_plain_name() {
    assert_eq!(paused_rows("--rows nearest/mailbox"), ["nearest/mailbox"]);
}

#[test]
fn bad_arguments_name_the_value_and_the_limit() {
    for (line, complaint) in [
        ("--vectors 40000", "40000 is not in 1..=32768"),
        ("--callers 0", "0 is not in 1..=256"),
        ("tock", "possible values: tick, nearest"),
        ("tick --rows tick/none", "choose from tick/mailbox"),
    ] {
        let output = program("warpmail-workloads", line).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && stderr.contains(complaint),
            "{line}: {stderr}"
        );
    }
}
