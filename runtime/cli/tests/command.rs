//! Runs `warpmail` as an operator does.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::Value;
use warpmail::builtin::{Accumulate, Spin};
use warpmail::{ErrorKind, Runtime, ServerStatus};
use warpmail_tests::{Killed, deadline, eventually, on_gpu};

const BUILTIN_PTX: &str = warpmail::__private::BUILTIN_PTX;

fn warpmail(line: &str, socket: &Path) -> Command {
    let mut command = Command::new(
        env::current_exe()
            .unwrap()
            .ancestors()
            .nth(2)
            .unwrap()
            .join("warpmail"),
    );
    command
        .args(line.split_whitespace())
        .arg("--socket")
        .arg(socket);
    command
}

fn serve(program: impl AsRef<OsStr>, flags: &str, socket: &Path) -> Command {
    let backend = if on_gpu() { "cuda" } else { "cpu" };
    let mut command = warpmail(&format!("serve --backend {backend} {flags}"), socket);
    command.arg(program);
    command
}

/// A server that logs to `socket` with `.log`.
fn start(program: impl AsRef<OsStr>, flags: &str, socket: &Path) -> Killed {
    let log = fs::File::create(socket.with_extension("log")).unwrap();
    let server = Killed(
        serve(program, flags, socket)
            .stdin(Stdio::null())
            .stderr(log)
            .spawn()
            .unwrap(),
    );
    await_line(socket, "listening");
    server
}

fn await_line(socket: &Path, words: &str) {
    eventually(words, || {
        fs::read_to_string(socket.with_extension("log"))
            .unwrap()
            .contains(words)
    });
}

/// Its standard output and error, after that exit status.
#[track_caller]
fn finish(mut command: Command, status: i32) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{text}");
    text
}

fn signal(pid: u32, signal: i32) {
    // SAFETY: it takes two numbers.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

#[test]
fn it_serves_reports_reloads_and_drains() {
    let (_deadline, folder) = (deadline(), tempfile::tempdir().unwrap());
    let socket = folder.path().join("a");
    assert!(finish(warpmail("status", &socket), 1).contains("no server answers"));
    // This one leaves its socket behind.
    drop(start("builtin", "", &socket));
    let mut server = start("builtin", "--lanes 2 --standby --slots 8", &socket);
    let runtime = Runtime::builder().connect(&socket).unwrap();
    let total = runtime.client::<Accumulate>().unwrap();
    assert_eq!(
        (total.call(&2).unwrap(), runtime.settings().slots()),
        (2, 8)
    );

    signal(
        ServerStatus::query(&socket).unwrap().gpu_pid().unwrap(),
        libc::SIGKILL,
    );
    eventually("the client has heard", || runtime.stats().failovers() == 1);
    assert_eq!(total.call(&3).unwrap(), 3);
    let status: Value =
        serde_json::from_str(&finish(warpmail("status --json", &socket), 0)).unwrap();
    assert_eq!(
        status["clients"],
        serde_json::json!([{"pid": std::process::id(), "lanes": 1}])
    );
    assert!(status["health"] == "serving" && status["lanes"] == 2 && status["failovers"] == 1);
    assert!(
        finish(warpmail("status", &socket), 0).contains("last_failure  the GPU process crashed")
    );

    signal(server.0.id(), libc::SIGHUP);
    await_line(&socket, "reloaded");
    runtime.client::<Spin>().unwrap().send(&300_000).unwrap();
    let last = total.submit(&4).unwrap();
    signal(server.0.id(), libc::SIGTERM);
    assert_eq!(
        (last.wait().unwrap(), server.0.wait().unwrap().code()),
        (7, Some(0))
    );
    assert_eq!(total.call(&1).unwrap_err().kind(), ErrorKind::Stopped);
    assert!(!socket.exists());
}

#[test]
fn ptx_is_served_as_editors_save_it_and_a_bad_reload_changes_nothing() {
    let (_deadline, folder) = (deadline(), tempfile::tempdir().unwrap());
    let (socket, file) = (
        folder.path().join("a"),
        folder.path().join("my program.ptx"),
    );
    let saved = format!("\u{feff}{}", BUILTIN_PTX.replace('\n', "\r\n"));
    fs::write(
        &file,
        Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes)),
    )
    .unwrap();
    if !on_gpu() {
        return assert!(
            finish(serve(&file, "", &socket), 1).contains("my program.ptx` is only GPU code")
        );
    }
    let server = start(&file, "", &socket);
    let runtime = Runtime::builder().connect(&socket).unwrap();
    let total = runtime.client::<Accumulate>().unwrap();
    for (text, logged, expected) in [
        (&saved[..saved.len() / 2], "the reload has failed", 1),
        (&saved, "reloaded", 2),
    ] {
        fs::write(&file, text).unwrap();
        signal(server.0.id(), libc::SIGHUP);
        await_line(&socket, logged);
        assert_eq!(total.call(&1).unwrap(), expected);
    }
}

#[test]
fn mistakes_name_their_cause() {
    let (_deadline, folder) = (deadline(), tempfile::tempdir().unwrap());
    let [socket, source, huge] =
        ["a", "handlers.rs", "huge.ptx"].map(|name| folder.path().join(name));
    fs::write(&source, "fn main() {}").unwrap();
    fs::File::create(&huge).unwrap().set_len(1 << 30).unwrap();
    for (program, flags, status, words) in [
        (
            Path::new("missing.ptx"),
            "",
            1,
            "cannot read \"missing.ptx\"",
        ),
        (&source, "", 1, "is not the PTX of a warpmail program"),
        (
            &huge,
            "",
            1,
            "has 1073741824 bytes, and the limit is 33554432",
        ),
        (folder.path(), "", 1, "is no ordinary file"),
        (Path::new("builtin"), "--slots 3", 1, "`slots` is 3"),
        (Path::new("builtin"), "--lanes 0", 1, "`lanes` is 0"),
        (Path::new("builtin"), "--kill-after 0", 2, "from 0.001"),
        (
            Path::new("builtin"),
            "--group no-such-group",
            2,
            "no such group",
        ),
    ] {
        let text = finish(serve(program, flags, &socket), status);
        assert!(text.contains(words) && !socket.exists(), "{text}");
    }
}
