//! What each command prints.

use crate::{backend, bench, figure, finish, names, report, report_on};

#[test]
fn ping_is_the_default_and_has_a_row_for_each_pacing() {
    let report = report("--samples 101 --rounds 3");
    assert!(report["device"].is_string() && report["settings"].is_string());
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 2);
    for (row, pacing) in rows.iter().zip(["paused", "tight"]) {
        assert!(row["name"] == "mailbox" && row["pacing"] == pacing, "{row}");
        assert!(row["bytes"] == 48 && row["samples"] == 101, "{row}");
        let times = ["p50_us", "p99_us", "p999_us", "max_us"].map(|key| row[key].as_f64().unwrap());
        assert!(times[0] > 0.0 && times.is_sorted(), "{row}");
    }
}

#[test]
fn ping_takes_any_size_through_either_api() {
    for (api, name) in [("blocking", "mailbox"), ("async", "mailbox-async")] {
        for bytes in [0, 7, 48, 65536] {
            let report = report(&format!(
                "ping --api {api} --bytes {bytes} --samples 10 --rounds 1"
            ));
            assert_eq!(figure(&report, name, "bytes"), f64::from(bytes));
        }
    }
}

#[test]
fn text_marks_cpu_figures_and_draws_no_progress_bar_into_a_pipe() {
    let (stdout, stderr) = finish(&mut bench("--backend cpu --samples 50"), 0);
    for part in [
        "not GPU figures",
        "settings",
        "p999_us",
        "mailbox, tight",
        "#",
    ] {
        assert!(stdout.contains(part), "no {part:?} in\n{stdout}");
    }
    assert_eq!(stderr, "");
}

#[test]
fn auto_says_why_it_took_the_cpu() {
    let (stdout, _) = finish(bench("info").env("CUDA_VISIBLE_DEVICES", ""), 0);
    assert!(
        stdout.contains("cpu, because there is no GPU to use: "),
        "{stdout}"
    );
}

#[test]
fn compare_on_the_cpu_says_which_rows_it_left_out() {
    let report = report_on("cpu", "compare --samples 20");
    let measured = [
        "mailbox",
        "mailbox-async",
        "user-rust",
        "user-crate",
        "user-block",
        "user-grid",
        "mailbox-pushed",
        "user-grid-pushed",
    ];
    assert_eq!(names(&report["rows"]), measured);
    let left_out = names(&report["left_out"]);
    assert!(left_out.contains(&"user-cuda") && left_out.contains(&"word-pushed"));
    assert!(
        crate::baselines::ROWS
            .iter()
            .all(|name| left_out.contains(name))
    );
    assert_eq!(report["left_out"][0]["left_out"], "needs a GPU");
    assert!(names(&report["ratios"]).contains(&"mailbox-async / mailbox"));
}

#[test]
fn info_says_how_requests_can_be_pushed() {
    let report = report_on("cpu", "info --pushed");
    assert_eq!(report["pushing"], "through the CPU backend's stand-in");
    assert!(
        report["settings"]
            .as_str()
            .unwrap()
            .contains("Device requests")
    );
}

#[test]
fn sweep_visits_every_size() {
    let report = report("sweep --rows mailbox,mailbox-mixed --samples 10 --rounds 1");
    let rows = report["rows"].as_array().unwrap().iter();
    let paused = rows.filter(|row| row["pacing"] == "paused");
    let sizes: Vec<_> = paused.map(|row| row["bytes"].as_u64().unwrap()).collect();
    assert_eq!(sizes, [8, 48, 256, 1024, 4096, 16384, 65536, 1024]);
    assert_eq!(names(&report["rows"]), ["mailbox", "mailbox-mixed"]);
}

#[test]
fn throughput_counts_every_thread() {
    let report = report("throughput --threads 2 --seconds 0.01");
    assert_eq!(figure(&report, "mailbox", "threads"), 2.0);
    assert!(figure(&report, "mailbox", "samples") >= 2.0 * 32768.0);
    assert!(figure(&report, "mailbox", "per_second") > 0.0);
}

#[test]
fn threads_pools_the_samples_of_all_callers() {
    let report = report("threads --threads 3 --samples 20 --rounds 1");
    assert_eq!(figure(&report, "one-thread", "samples"), 20.0);
    assert_eq!(figure(&report, "shared-lanes", "samples"), 60.0);
    assert_eq!(figure(&report, "own-lanes", "samples"), 60.0);
}

#[test]
fn load_charges_a_known_stall_to_every_request_that_it_delayed() {
    // Three quarters of the 400 requests fall due during the stall, and the ring holds only 16.
    // Timed from when they were sent, the others would look quick.
    let line = "load --rate 1000 --seconds 0.4 --stall-ms 400 --slots 16 --rows mailbox";
    let report = report(line);
    let of_mailbox = |key| figure(&report, "mailbox", key);
    assert_eq!(of_mailbox("samples"), 400.0);
    assert_eq!(of_mailbox("offered_per_second"), 1000.0);
    assert!(of_mailbox("achieved_per_second") < 810.0, "{report}");
    assert!(of_mailbox("p99_us") > 380_000.0, "{report}");
    assert!(of_mailbox("p50_us") > 150_000.0, "{report}");
    assert!(of_mailbox("stalled_ms") > 380.0, "{report}");
}

#[test]
fn handlers_gives_right_answers_in_each_language() {
    let report = report("handlers --samples 10 --rounds 1");
    let mut expected = vec![
        "fields-2",
        "fields-10",
        "operations-1",
        "operations-64",
        "matvec-rust",
    ];
    expected.extend((backend() == "cuda").then_some("matvec-cuda"));
    assert_eq!(names(&report["rows"]), expected);
}

#[test]
fn logging_gives_a_line_s_cost_and_counts_the_lines() {
    let report = report("logging --samples 10 --rounds 1");
    assert_eq!(names(&report["rows"]), ["no-line", "one-line", "line-cost"]);
    let median = |name| figure(&report, name, "p50_us");
    let added = figure(&report, "line-cost", "added_us");
    assert!((median("one-line") - median("no-line") - added).abs() < 0.01);
    assert!(figure(&report, "line-cost", "lines") >= 20.0);
}

#[test]
fn lifecycle_kills_and_parks() {
    let report = report("lifecycle --repeats 3 --seconds 0.05");
    assert_eq!(figure(&report, "kill-full-ring", "samples"), 3.0);
    assert!(figure(&report, "kill-full-ring", "requests_failed") > 0.0);
    for row in ["after-parking", "idle-fill", "wake-thread"] {
        assert_eq!(figure(&report, row, "samples"), 3.0);
    }
    assert_eq!(figure(&report, "parked", "leases"), 0.0);
}

#[test]
fn memory_reads_the_resident_size_twice() {
    let report = report("memory --calls 20000");
    let of_resident = |key| figure(&report, "resident", key);
    let (early, late) = (
        of_resident("after_a_tenth_kib"),
        of_resident("at_the_end_kib"),
    );
    assert!(early > 0.0);
    assert_eq!(of_resident("growth_kib"), late - early);
}

#[test]
fn fairness_has_a_row_for_each_kind_of_wait() {
    let report = report("fairness --repeats 3");
    assert_eq!(names(&report["rows"]).len(), 8);
    assert_eq!(figure(&report, "1000-tasks-20us", "samples"), 1000.0);
    assert!(figure(&report, "timeout-5ms", "p50_us") >= 5000.0);
}
