//! The programs' flags, JSON and exit codes, on the CPU backend.

use std::path::Path;
use std::process::{self, Command};
use std::{env, fs};

use serde_json::Value;

const TIMES: &str = "bytes pacing samples p50_us p99_us p999_us max_us";

/// A command line of `warpmail-bench`, one of its rows, and that row's keys.
const RUNS: [(&str, &str, &str); 13] = [
    (
        "--bytes 8 --slots 4 --lease-ms 5 --no-pin",
        "mailbox",
        TIMES,
    ),
    (
        "ping --api async --fenced --write-combined --dedicated",
        "mailbox-async",
        TIMES,
    ),
    ("compare --plot run.svg", "user-grid", "curve p50_us"),
    (
        "sweep --rows mailbox-mixed --plot run.svg",
        "mailbox-mixed",
        TIMES,
    ),
    (
        "throughput --threads 1 --seconds 0.01",
        "mailbox",
        "threads per_second",
    ),
    (
        "load --rate 1000 --seconds 0.02 --stall-ms 1",
        "mailbox",
        "offered_per_second achieved_per_second stalled_ms p99_us",
    ),
    ("threads --threads 2", "own-lanes", TIMES),
    ("handlers", "fields-10", TIMES),
    (
        "transfers --repeats 1 --rows copy-in",
        "copy-in",
        "bytes gb_per_s mailbox_p50_us",
    ),
    (
        "lifecycle --repeats 1 --seconds 0.01",
        "after-parking",
        "p50_us",
    ),
    ("memory --calls 100", "resident", "growth_kib"),
    (
        "neighbours --repeats 1 --rows load/nothing",
        "load/nothing",
        "took_ms stalled_ms p99_us",
    ),
    (
        "soak --seconds 30 --messages 100 --threads 2 --seed 3",
        "soak",
        "messages seconds",
    ),
];

pub fn use_all(folder: &Path) {
    let scratch = env::temp_dir().join(format!("warpmail-compatibility-{}", process::id()));
    fs::create_dir_all(&scratch).unwrap();
    let run = |program: &str, line: &str, status: i32| {
        let mut command = Command::new(folder.canonicalize().unwrap().join(program));
        let output = command
            .args(line.split(' '))
            .current_dir(&scratch)
            .output()
            .unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{line}: {errors}");
        String::from_utf8(output.stdout).unwrap()
    };
    let report = |program: &str, line: &str, row: &str, keys: &str| {
        let line = format!("{line} --backend cpu --samples 10 --rounds 1 --json");
        let report: Value = serde_json::from_str(&run(program, &line, 0)).unwrap();
        assert!(
            report["schema"] == 1 && report["backend"] == "cpu",
            "{line}"
        );
        has(
            &report,
            "command backend_reason device cpu clock_ns warnings ratios left_out failed",
        );
        let mut rows = report["rows"].as_array().unwrap().iter();
        let row = rows.find(|other| other["name"] == row).expect(row);
        assert_eq!(row["wrong"], 0, "{line}");
        has(row, keys);
        report
    };

    for (line, row, keys) in RUNS {
        let report = report("warpmail-bench", line, row, keys);
        if line.starts_with("neighbours") {
            has(&report, "lease_ms");
        } else if line.starts_with("compare") {
            has(&report["ratios"][0], "name p50 p99 p999");
            has(&report["left_out"][0], "name left_out");
            fs::write(scratch.join("run.json"), report.to_string()).unwrap();
        }
    }
    run("warpmail-bench", "plot run.json saved.svg", 0);
    assert!(
        fs::read_to_string(scratch.join("saved.svg"))
            .unwrap()
            .contains("<svg")
    );
    run("warpmail-bench", "info --backend auto", 0);
    run("warpmail-bench", "--backend cuda --device 999 --core 0", 1);
    run("warpmail-bench", "--samples none", 2);

    report("warpmail-workloads", "tick --seed 2", "tick/mailbox", TIMES);
    report(
        "warpmail-workloads",
        "nearest --vectors 256 --callers 2",
        "nearest-256/cpu",
        TIMES,
    );
    let flags = "--port 0 --backend cpu --device 0 --vectors 1 --seed 1 --deadline-ms 9";
    run("warpmail-service", &format!("{flags} --slots 3"), 1);
    fs::remove_dir_all(&scratch).unwrap();
}

#[track_caller]
fn has(object: &Value, keys: &str) {
    for key in keys.split(' ') {
        assert!(object.get(key).is_some(), "no {key} in {object}");
    }
}
