//! `neighbours` and `soak`.

use crate::{backend, bench, figure, finish, names, report, report_on};

#[test]
fn neighbours_times_both_sides() {
    let report = report("neighbours --lease-ms 2 --repeats 1 --rows call/free,load/nothing");
    assert_eq!(report["lease_ms"], 2.0);
    assert!(figure(&report, "load/nothing", "took_ms") >= 200.0);
    assert!(figure(&report, "load/nothing", "samples") > 0.0);
    if backend() == "cuda" {
        assert!(figure(&report, "call/free", "took_ms") > 0.0);
    } else {
        assert_eq!(names(&report["left_out"]), ["call/free"]);
    }
}

#[test]
fn neighbours_compares_leases_with_a_dedicated_kernel() {
    let report = report_on("cpu", "neighbours --samples 10 --rounds 1");
    assert!(names(&report["ratios"]).contains(&"quiet/leased / quiet/dedicated"));
}

#[test]
fn neighbours_refuses_a_dedicated_kernel() {
    let (_, errors) = finish(&mut bench("neighbours --dedicated --backend cpu"), 1);
    assert!(errors.contains("leave out --dedicated"), "{errors}");
}

#[test]
fn soak_stops_at_the_count_of_messages() {
    let report = report("soak --seconds 40 --messages 50000 --threads 3");
    assert!(figure(&report, "soak", "messages") >= 50_000.0);
    assert!(figure(&report, "soak", "seconds") < 40.0);
}

#[test]
fn soak_fails_if_time_runs_out_first() {
    let line = "soak --seconds 0.05 --messages 1000000000000 --backend cpu";
    let (_, errors) = finish(&mut bench(line), 1);
    assert!(errors.contains("raise --seconds"), "{errors}");
}
