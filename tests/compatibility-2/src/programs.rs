//! The flags, JSON and exit codes of `warpmail`, and the benchmarks' new commands and rows.

use std::fs::{self, File};
use std::path::Path;
use std::process::{self, Child, Command, Stdio};

use rustix::process::{Pid, Signal, getegid, kill_process};
use serde_json::{Value, json};
use warpmail::builtin::Mix;
use warpmail::{Backend, Result, Runtime};

use crate::handlers::Rate;
use crate::models::safetensors;
use crate::{call, wait_for};

const TIMES: &str = "samples p50_us p99_us p999_us max_us";

/// Some rows, and the keys that each has.
type Rows = &'static [(&'static str, &'static str)];

const RUNS: [(&str, Rows); 9] = [
    ("warpmail-bench ping --pushed", &[("mailbox", TIMES)]),
    (
        "warpmail-bench compare --rows user-*,mailbox-pushed",
        &[("user-crate mailbox-pushed user-grid-pushed", TIMES)],
    ),
    (
        "warpmail-bench logging",
        &[
            ("no-line one-line", TIMES),
            ("line-cost", "added_us lines dropped"),
        ],
    ),
    (
        "warpmail-bench fairness --repeats 1",
        &[
            (
                "1000-tasks-20us beside-full-ring-20us timeout-5ms busy-cores-40us",
                TIMES,
            ),
            (
                "blocking-15us awaited-15us beside-long-chains cancel-long-chain",
                TIMES,
            ),
        ],
    ),
    (
        "warpmail-bench lifecycle --repeats 1 --seconds 0.01",
        &[("idle-fill wake-thread", "p50_us")],
    ),
    (
        "warpmail-bench neighbours --repeats 1 --rows lanes/idle,deploy/replace",
        &[
            ("lanes/idle", "others_answered"),
            ("deploy/replace", "took_ms stalled_ms"),
        ],
    ),
    (
        "warpmail-bench server --repeats 1",
        &[
            ("remote remote-4 remote-grid remote-beside-connect", TIMES),
            (
                "failover/crash failover/fault failover/stuck",
                "took_ms median_ms median_heard_ms",
            ),
        ],
    ),
    (
        "warpmail-bench server-soak --kills 1 --seed 1",
        &[
            (
                "server-soak",
                "clients_killed gpu_processes_killed standbys_killed servers_killed",
            ),
            (
                "server-soak",
                "seconds answered may_have_run never_ran descriptors_left",
            ),
            (
                "server-soak",
                "mappings_left server_growth_kib gpu_kib_left",
            ),
        ],
    ),
    (
        "warpmail-workloads lstm-s",
        &[(
            "lstm-s/mailbox lstm-s/cpu",
            "p50_us worst_error sustained_per_second",
        )],
    ),
];

/// A child that does not outlive a failed assertion.
struct Running(Child);

impl Running {
    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    fn exit_code(&mut self) -> Option<i32> {
        wait_for("a program's end", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
    }
}

struct Shell<'a> {
    folder: &'a Path,
    scratch: &'a Path,
}

impl Shell<'_> {
    /// Its output goes to the files `name.out` and `name.err`.
    fn spawn(&self, name: &str, line: &str) -> Running {
        let file = |end| File::create(self.scratch.join(name).with_extension(end)).unwrap();
        let (program, arguments) = line.split_once(' ').unwrap();
        let mut command = Command::new(self.folder.join(program));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.scratch);
        command
            .stdin(Stdio::null())
            .stdout(file("out"))
            .stderr(file("err"));
        Running(command.spawn().expect(program))
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.scratch.join(file)).unwrap()
    }

    #[track_caller]
    fn run(&self, line: &str, status: i32) -> String {
        let code = self.spawn("run", line).exit_code();
        assert_eq!(code, Some(status), "{line}: {}", self.read("run.err"));
        self.read("run.out")
    }

    fn serve(&self, arguments: &str) -> (Running, Runtime) {
        let line = format!("warpmail serve {arguments} --socket cli.sock");
        let mut server = self.spawn("serve", &line);
        let client = wait_for("the server", || {
            let ended = server.0.try_wait().unwrap();
            assert_eq!(ended, None, "{line}: {}", self.read("serve.err"));
            Runtime::builder()
                .connect(self.scratch.join("cli.sock"))
                .ok()
        });
        (server, client)
    }
}

pub fn use_all(backend: Backend, folder: &Path, scratch: &Path) -> Result<()> {
    let shell = Shell { folder, scratch };
    builtin(&shell, backend)?;
    if backend == Backend::Cuda {
        from_files(&shell)?;
    }
    shell.run("warpmail --version", 0);
    shell.run("warpmail status --socket cli.sock", 1);
    shell.run("warpmail status", 2);
    shell.run(
        "warpmail serve builtin --socket cli.sock --backend cpu --weights missing",
        1,
    );
    shell.run(
        "warpmail serve builtin --socket cli.sock --backend cpu --kill-after soon",
        2,
    );
    benchmarks(&shell);
    Ok(())
}

fn builtin(shell: &Shell, backend: Backend) -> Result<()> {
    let name = if backend == Backend::Cuda {
        "cuda"
    } else {
        "cpu"
    };
    let (mut server, client) = shell.serve(&format!(
        "builtin --backend {name} --device 0 --lanes 2 --grid-blocks 0 --slots 16 \
         --max-message-bytes 1024 --host-pool-bytes 16777216 --spare-sms 2 --standby \
         --kill-after 30 --max-backoff 0.5 --start-timeout 60 --drain-timeout 30 --group {} \
         --allow-replace --log warn",
        getegid().as_raw()
    ));
    assert_eq!(call::<Mix>(&client, &7)?, Mix::of(7));
    let got = client.settings();
    assert_eq!(
        (got.backend(), got.slots(), got.max_message_bytes()),
        (backend, 16, 1024)
    );

    let status = wait_for("a standby", || {
        let text = shell.run("warpmail status --socket cli.sock --json", 0);
        let status: Value = serde_json::from_str(&text).unwrap();
        status["standby_pid"].is_u64().then_some(status)
    });
    let expected = [
        ("/health", json!("serving")),
        ("/lanes", json!(2)),
        ("/clients/0/pid", json!(process::id())),
        ("/clients/0/lanes", json!(1)),
        ("/failovers", json!(0)),
        ("/last_failure", Value::Null),
    ];
    for (path, value) in expected {
        assert_eq!(status.pointer(path), Some(&value), "{path} in {status}");
    }
    assert!(status["program"].as_str().unwrap().ends_with("Builtin"));
    assert!(status["gpu_pid"].is_u64() && status["device"].is_string() == (name == "cuda"));
    assert!(
        shell
            .run("warpmail status --socket cli.sock", 0)
            .contains("serving")
    );
    shell.run("warpmail serve builtin --socket cli.sock --backend cpu", 1);

    server.signal(Signal::HUP);
    assert_eq!(call::<Mix>(&client, &8)?, Mix::of(8));
    server.signal(Signal::TERM);
    assert_eq!(server.exit_code(), Some(0));
    assert!(!shell.scratch.join("cli.sock").exists());
    Ok(())
}

fn from_files(shell: &Shell) -> Result<()> {
    let save = |rate| {
        let file = safetensors("rates", &[2], &[0.0, rate]);
        fs::write(shell.scratch.join("rates.safetensors"), file).unwrap();
    };
    fs::write(shell.scratch.join("desk.ptx"), crate::runtimes::IN_CPP).unwrap();
    save(0.5);
    let (mut server, client) = shell.serve("desk.ptx --weights rates.safetensors");
    assert_eq!(call::<Rate>(&client, &1)?, 0.5);
    save(2.0);
    server.signal(Signal::HUP);
    wait_for("the reload", || {
        call::<Rate>(&client, &1).ok().filter(|rate| *rate == 2.0)
    });
    server.signal(Signal::INT);
    assert_eq!(server.exit_code(), Some(0));
    Ok(())
}

fn benchmarks(shell: &Shell) {
    for (line, groups) in RUNS {
        let line = format!("{line} --backend cpu --samples 10 --rounds 1 --json");
        let report: Value = serde_json::from_str(&shell.run(&line, 0)).unwrap();
        assert!(
            report["schema"] == 1 && report["backend"] == "cpu",
            "{line}"
        );
        assert!(!line.contains("neighbours") || report["grid_blocks"].is_u64());
        for (names, keys) in groups {
            for name in names.split(' ') {
                let mut rows = report["rows"].as_array().unwrap().iter();
                let row = rows.find(|row| row["name"] == name).expect(name);
                assert_eq!(row["wrong"], 0, "{line}");
                for key in keys.split(' ') {
                    assert!(row.get(key).is_some(), "no {key} in {row}");
                }
            }
        }
    }
}
