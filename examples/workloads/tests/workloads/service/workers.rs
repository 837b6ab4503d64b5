//! The service as several workers on one server.

use std::fs;
use std::io::Write;

use warpmail_tests::{deadline, eventually};
use warpmail_workloads::nearest::random_vectors;

use super::harness::{Process, Server, body, rest};

/// A gauge or counter of the worker that answers.
fn metric(server: &Server, name: &str) -> Option<u32> {
    let (text, start) = (
        server.expect(200, "GET", "/metrics", ""),
        format!("warpmail_{name} "),
    );
    text.lines()
        .find_map(|line| line.strip_prefix(&start)?.parse().ok())
}

/// The children of `parent` whose command lines have `word`, or lack it.
fn children(parent: u32, word: &str, has_it: bool) -> Vec<u32> {
    let read =
        |pid: u32, file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let is_child =
        |pid| read(pid, "status").contains(&format!("\nPPid:\t{parent}\n")) && is_running(pid);
    let pids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| is_child(pid) && read(pid, "cmdline").contains(word) == has_it)
        .collect()
}

fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn signal(pid: u32, signal: i32) {
    // SAFETY: it has no pointers, and the process is one of this test's.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

#[test]
fn workers_share_one_index_and_outlive_each_other_and_the_gpu_process() {
    let _deadline = deadline();
    let (mut process, server) = Process::start("--vectors 300 --workers 2 --deadline-ms 20000");
    let (parent, stored, first) = (process.0.id(), [9.0; 128], random_vectors(300, 1)[7]);
    let workers = children(parent, "--server", true);
    assert_eq!(workers.len(), 2);
    // With one worker stopped, the other takes every connection.
    signal(workers[0], libc::SIGSTOP);
    server.expect(204, "PUT", "/vectors/5", &body(&stored));
    assert_eq!(metric(&server, "process_id"), Some(workers[1]));
    signal(workers[1], libc::SIGKILL);
    signal(workers[0], libc::SIGCONT);
    assert_eq!(server.search(&stored)[0].id, 5);
    eventually("another worker answers", || {
        !workers.contains(&metric(&server, "process_id").unwrap())
    });

    children(parent, "--server", false)
        .into_iter()
        .for_each(|pid| signal(pid, libc::SIGKILL));
    eventually("a worker has failed over", || {
        metric(&server, "failovers_total") >= Some(1)
    });
    eventually("it serves again", || {
        server.send("POST", "/nearest", &body(&first)).status() == 200
    });
    assert_eq!(server.search(&first)[0].id, 7);
    assert!(server.search(&stored)[0].distance > 1.0);

    let all = children(parent, "", true);
    let body = body(&first);
    let mut stream = server.begin_search(body.len());
    process.terminate();
    stream.write_all(body.as_bytes()).unwrap();
    assert!(rest(stream).starts_with("HTTP/1.1 200"));
    assert_eq!(process.last_words(), "stopped\n");
    assert!(!all.into_iter().any(is_running));
}

#[test]
fn workers_end_with_their_parent() {
    let _deadline = deadline();
    let (process, server) = Process::start("--vectors 300 --workers 2");
    server.expect(200, "GET", "/health", "");
    let all = children(process.0.id(), "", true);
    assert!(all.len() >= 3, "{all:?}");
    drop(process);
    eventually("they have ended", || !all.iter().copied().any(is_running));
}
