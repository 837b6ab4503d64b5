//! Mistakes on the command line, and runs that fail.

use serde_json::Value;

use crate::{bench, finish, names, report};

#[test]
fn a_malformed_flag_is_named_and_gives_status_2() {
    for (line, named) in [
        ("--backend tpu", "cuda"),
        ("--samples 0", "--samples"),
        ("--bytes 65537", "65536"),
        ("--core 1 --no-pin", "--no-pin"),
        ("--lease-ms nan", "--lease-ms"),
        ("ping --api later", "blocking"),
        ("load --rate 0", "--rate"),
        ("load --seconds 1e300", "--seconds"),
        ("throughput --threads 0", "--threads"),
        ("pong", "pong"),
    ] {
        let (stdout, stderr) = finish(&mut bench(line), 2);
        assert!(
            stdout.is_empty() && stderr.contains(named),
            "{line}: {stderr}"
        );
    }
}

#[test]
fn a_flag_that_cannot_work_is_explained_and_gives_status_1() {
    for (line, said) in [
        ("--core 99999", "may not use core 99999"),
        (
            "compare --rows mailbox,mialbox",
            "no row \"mialbox\"; choose from mailbox, ",
        ),
        (
            "throughput --bytes 8",
            "--bytes 8 is for ping, compare and sweep",
        ),
        ("load --stall-ms 5000", "over the limit"),
        ("--slots 0", "slots"),
    ] {
        let (_, stderr) = finish(bench(line).args(["--backend=cpu", "--samples=5"]), 1);
        assert!(stderr.contains(said), "{line}: {stderr}");
    }
}

#[test]
fn a_gpu_that_was_asked_for_is_never_replaced_by_the_cpu() {
    for line in ["--backend cuda --device 999", "--device 999"] {
        let (stdout, stderr) = finish(&mut bench(line), 1);
        assert!(
            stdout.is_empty() && stderr.contains("cannot use GPU 999"),
            "{stderr}"
        );
    }
}

#[test]
fn a_row_that_fails_is_listed_in_the_json() {
    let (stdout, _) = finish(
        &mut bench("sweep --backend cpu --bytes 8 --slots 0 --json"),
        1,
    );
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(names(&report["failed"]), ["mailbox"]);
    assert!(names(&report["rows"]).is_empty());
}

#[test]
fn runtime_flags_reach_the_runtime() {
    let settings = |flags: &str| {
        let report = report(&format!("ping --samples 10 --rounds 1 {flags}"));
        report["settings"].as_str().unwrap().to_owned()
    };
    let usual = settings("--no-pin");
    for flags in [
        "--slots 8",
        "--lease-ms 3",
        "--dedicated",
        "--fenced",
        "--write-combined",
    ] {
        assert_ne!(settings(flags), usual, "{flags}");
    }
}
