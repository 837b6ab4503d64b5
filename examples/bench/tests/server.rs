//! The commands that start other processes.

use crate::{backend, figure, names, report};

#[test]
fn server_measures_other_processes_and_each_failover() {
    let report = report("server --samples 21 --rounds 1 --repeats 1");
    let rows = names(&report["rows"]);
    assert_eq!(figure(&report, "remote", "samples"), 21.0);
    assert_eq!(figure(&report, "remote-4", "samples"), 84.0);
    for name in ["failover/crash", "failover/fault", "failover/stuck"] {
        assert!(figure(&report, name, "took_ms") > 0.0);
    }
    assert!(rows.contains(&"remote-grid") && rows.contains(&"remote-beside-connect"));
    assert_eq!(rows.contains(&"remote-beside-free"), backend() == "cuda");
    assert!(names(&report["ratios"]).contains(&"remote-4 / mailbox"));
}

#[test]
fn the_servers_soak_kills_every_kind_of_process() {
    let report = report("server-soak --kills 12 --seed 3");
    let killed = ["clients", "gpu_processes", "standbys", "servers"]
        .map(|whom| figure(&report, "server-soak", &format!("{whom}_killed")));
    assert!(
        killed.iter().sum::<f64>() == 12.0 && !killed.contains(&0.0),
        "{killed:?}"
    );
    assert!(figure(&report, "server-soak", "answered") > 0.0);
}
