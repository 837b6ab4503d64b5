//! `--plot` and `plot`.

use std::fs;

use serde_json::json;
use tempfile::tempdir;

use crate::{bench, finish};

#[test]
fn a_saved_run_draws_the_same_picture() {
    for command in ["compare", "sweep"] {
        let folder = tempdir().unwrap();
        let run = |line: &str| finish(bench(line).current_dir(&folder), 0).0;
        let flags = "--backend cpu --rows mailbox --samples 30 --json --plot live.svg";
        fs::write(
            folder.path().join("run.json"),
            run(&format!("{command} {flags}")),
        )
        .unwrap();
        run("plot run.json saved.svg");
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        let live = read("live.svg");
        assert!(live.starts_with("<svg") && live.contains("mailbox"));
        assert!(live.contains("not GPU figures"));
        assert_eq!(live, read("saved.svg"));
    }
}

#[test]
fn names_in_a_saved_run_stay_text() {
    let folder = tempdir().unwrap();
    let row = json!({"name": "<b>&", "bytes": 8, "pacing": "paused", "p50_us": 2.0});
    let run = json!({"command": "sweep", "backend": "cuda", "device": "<i>", "rows": [row]});
    fs::write(folder.path().join("run.json"), run.to_string()).unwrap();
    finish(bench("plot run.json run.svg").current_dir(&folder), 0);
    let svg = fs::read_to_string(folder.path().join("run.svg")).unwrap();
    assert!(svg.contains("&lt;b&gt;&amp;") && svg.contains("&lt;i&gt;"));
}

#[test]
fn a_file_that_cannot_be_drawn_leaves_the_old_picture() {
    let folder = tempdir().unwrap();
    let picture = folder.path().join("run.svg");
    fs::write(&picture, "old").unwrap();
    for (text, said) in [
        ("name  bytes", "cannot read run.json"),
        (r#"{"command":"ping","rows":[]}"#, "compare or sweep"),
        (
            r#"{"command":"sweep","rows":[{"pacing":"paused"}]}"#,
            "no paused row",
        ),
    ] {
        fs::write(folder.path().join("run.json"), text).unwrap();
        let (_, stderr) = finish(bench("plot run.json run.svg").current_dir(&folder), 1);
        assert!(stderr.contains(said), "{stderr}");
        assert_eq!(fs::read_to_string(&picture).unwrap(), "old");
    }
}

#[test]
fn rows_are_printed_even_if_the_picture_cannot_be_written() {
    let folder = tempdir().unwrap();
    let line = "sweep --backend cpu --bytes 8 --samples 5 --plot missing/run.svg";
    let (stdout, stderr) = finish(bench(line).current_dir(&folder), 1);
    assert!(stdout.contains("p50_us") && stderr.contains("cannot write missing/run.svg"));
}
