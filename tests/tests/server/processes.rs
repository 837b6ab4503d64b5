//! Clients and servers that are processes of their own, and die as processes do.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, io, thread};

use warpmail::{ErrorKind, Health, Runtime};
use warpmail_tests::{Killed, LONG, Rerun, deadline, eventually, in_child};

use crate::program::*;
use crate::{Fixture, SOCKET, builder, call, fails, program, weights};

fn connect() -> warpmail::Result<Runtime> {
    Runtime::builder().connect(env::var(SOCKET).unwrap())
}

fn child_of(fixture: &Fixture) -> Rerun {
    Rerun::this_test().env(SOCKET, &fixture.socket)
}

fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The open descriptors of a process, and its mappings of shared files.
fn holdings(pid: u32) -> (usize, usize) {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    (files, maps.matches("memfd:warpmail").count())
}

#[test]
fn a_client_that_is_killed_at_any_instant_frees_its_lane_and_its_memory() {
    if in_child() {
        let runtime = connect().unwrap();
        assert_eq!(call::<Add>(&runtime, &5), FIRST + 5);
        assert!(
            !fs::read_to_string("/proc/self/maps")
                .unwrap()
                .contains("libcuda")
        );
        let (echo, across) = (
            runtime.client::<Echo>().unwrap(),
            runtime.client::<EchoAcross>().unwrap(),
        );
        let _buffer = runtime.mapped_buffer::<u8>(1).unwrap();
        println!("calling");
        // Most of its time goes into writing.
        for len in [8000, 20_000].into_iter().cycle() {
            _ = (echo.try_send(&vec![1; len]), across.try_send(&vec![2; len]));
        }
    }
    let (fixture, mut rng) = (Fixture::new(builder().lanes(1)), warpmail_tests::rng());
    let pid = fixture.server.status().unwrap().gpu_pid().unwrap();
    let holdings_with_a_client = || (fixture.connect(), holdings(pid)).1;
    let before = holdings_with_a_client();
    for _ in 0..10 {
        eventually("the lane is free", || {
            fixture.server.status().unwrap().clients().is_empty()
        });
        let mut child = child_of(&fixture).spawn();
        child.line_after("calling");
        thread::sleep(Duration::from_micros(rng.u64(..3000)));
    }
    eventually("all is given back", || holdings_with_a_client() <= before);
    assert_eq!(fixture.server.status().unwrap().failovers(), 0);
}

#[test]
fn a_forked_child_connects_for_itself_and_does_not_keep_its_parents_lane() {
    if in_child() {
        let parents = connect().unwrap();
        let add = parents.client::<Add>().unwrap();
        add.call(&5).unwrap();
        // SAFETY: the child takes no lock that another thread can have, and ends with `_exit`.
        if unsafe { libc::fork() } == 0 {
            let forked = add.call(&1).map_err(|error| error.kind());
            drop(parents);
            println!(
                "forked: {forked:?} {}",
                call::<Add>(&connect().unwrap(), &0)
            );
            thread::sleep(Duration::from_secs(3));
            // SAFETY: it takes one number.
            unsafe { libc::_exit(0) }
        }
        loop {
            assert_eq!(add.call(&0).unwrap(), FIRST + 5);
            thread::sleep(Duration::from_millis(1));
        }
    }
    let fixture = Fixture::new(builder());
    let mut child = child_of(&fixture).spawn();
    assert_eq!(child.line_after("forked: "), format!("Err(Forked) {FIRST}"));
    let pids = || {
        Vec::from_iter(
            fixture
                .server
                .status()
                .unwrap()
                .clients()
                .iter()
                .map(|client| client.pid()),
        )
    };
    eventually("only the parent is left", || pids() == [child.0.id()]);
    drop(child);
    let start = std::time::Instant::now();
    eventually("its lane is free", || pids().is_empty());
    assert!(
        start.elapsed() < Duration::from_secs(2),
        "it took the forked child's exit"
    );
}

#[test]
fn gpu_processes_end_with_their_server_and_its_clients_are_told() {
    if in_child() {
        let server = builder()
            .standby(true)
            .serve(program(), env::var(SOCKET).unwrap())
            .unwrap();
        eventually("a standby is ready", || {
            server.status().unwrap().standby_pid().is_some()
        });
        let status = server.status().unwrap();
        println!(
            "pids: {} {}",
            status.gpu_pid().unwrap(),
            status.standby_pid().unwrap()
        );
        return thread::sleep(LONG);
    }
    let (_deadline, folder) = (deadline(), tempfile::tempdir().unwrap());
    let socket = folder.path().join("a");
    let mut server: Killed = Rerun::this_test().env(SOCKET, &socket).spawn();
    let (pids, runtime) = (
        server.line_after("pids: "),
        Runtime::builder().connect(&socket).unwrap(),
    );
    let stuck = runtime
        .client::<Hang>()
        .unwrap()
        .submit(&[KEY, 30_000_000])
        .unwrap();
    drop(server);
    assert!(fails(stuck.wait(), ErrorKind::Unavailable, "the server has gone").may_have_run());
    let refused = runtime.client::<Add>().unwrap().call(&1);
    assert!(!fails(refused, ErrorKind::Unavailable, "connect again").may_have_run());
    assert_eq!(runtime.health(), Health::Failed);
    eventually("both have ended", || !pids.split(' ').any(is_running));
}

/// What a subscriber has written.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_supervised_runtime_logs_in_its_parent_and_leaves_nothing_behind() {
    if !in_child() {
        return Rerun::this_test().passes();
    }
    let (log, own) = (Log::default(), std::process::id());
    let writer = log.clone();
    tracing_subscriber::fmt()
        .with_writer(move || writer.clone())
        .init();
    let text = || String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let threads = || fs::read_dir("/proc/self/task").unwrap().count();
    let before = (holdings(own), threads());
    {
        let runtime = builder()
            .supervised(true)
            .standby(true)
            .start(program())
            .unwrap();
        let _buffer = runtime.mapped_buffer::<u8>(1).unwrap();
        runtime.on_failover(|runtime| runtime.replace_weights(&weights(2.0), LONG));
        fails(
            runtime.client::<Fault>().unwrap().call(&KEY),
            ErrorKind::Failover,
            "ended",
        );
        assert_eq!(call::<Scale>(&runtime, &0), [0, 2]);
        call::<Announce>(&runtime, &1);
        eventually("the handler's line has come", || {
            text().contains("warpmail::handler: announced")
        });
        assert!(
            !fs::read_to_string("/proc/self/maps")
                .unwrap()
                .contains("libcuda")
        );
    }
    eventually("nothing is left", || (holdings(own), threads()) == before);
    let text = text();
    let pids = Vec::from_iter(
        text.split("a GPU process is serving pid=")
            .skip(1)
            .filter_map(|rest| rest.lines().next()),
    );
    assert!(
        pids.len() == 2 && !pids.into_iter().any(is_running),
        "{text}"
    );
}

#[test]
fn only_the_servers_user_and_its_group_may_connect() {
    const GROUP: u32 = 4242;
    if in_child() {
        let groups = Vec::from_iter(env::var("GROUP").unwrap().parse::<u32>());
        // SAFETY: the list is that long. This process has no other work that needs its rights.
        unsafe {
            assert_eq!(
                [
                    libc::setgroups(groups.len(), groups.as_ptr()),
                    libc::setgid(4000),
                    libc::setuid(4000)
                ],
                [0; 3]
            )
        };
        let outcome = connect().and_then(|runtime| {
            assert_eq!(call::<Add>(&runtime, &1), FIRST + 1);
            fails(
                runtime.replace(program(), LONG),
                ErrorKind::Denied,
                "`allow_replace`",
            );
            runtime.replace_weights(&weights(2.0), LONG)
        });
        return println!("outcome: {}", fails(outcome, ErrorKind::Denied, ""));
    }
    let is_root = rustix::process::geteuid().is_root();
    let group = if is_root {
        GROUP
    } else {
        rustix::process::getegid().as_raw()
    };
    let fixture = Fixture::new(builder().group(Some(group)).allow_replace(true));
    let file = fs::metadata(&fixture.socket).unwrap();
    assert_eq!((file.gid(), file.mode() & 0o777), (group, 0o660));
    if !is_root {
        return println!("only root can try another user");
    }
    let outcome = |group: &str| {
        child_of(&fixture)
            .env("GROUP", group)
            .spawn()
            .line_after("outcome: ")
    };
    let open = |path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    open(fixture.socket.parent().unwrap(), 0o755);
    assert_eq!(
        outcome("4242"),
        "only the server's own user may replace its weights"
    );
    assert!(outcome("").starts_with("this user may not open"));
    // The credentials are checked too, whatever the file allows.
    open(&fixture.socket, 0o666);
    assert!(outcome("4243").starts_with("the server belongs to user 0, and this process to 4000"));
}

#[test]
fn a_dead_clients_handler_is_told_to_stop() {
    if in_child() {
        let runtime = connect().unwrap();
        call::<Add>(&runtime, &1);
        let _running = runtime.client::<Hang>().unwrap().submit(&[KEY, 0]).unwrap();
        thread::sleep(Duration::from_millis(50));
        println!("running");
        return thread::sleep(LONG);
    }
    let fixture = Fixture::new(builder().lanes(1).kill_after(Some(Duration::from_secs(2))));
    child_of(&fixture).spawn().line_after("running");
    eventually("it has gone", || {
        fixture.server.status().unwrap().clients().is_empty()
    });
    assert_eq!(call::<Add>(&fixture.connect(), &1), FIRST + 1);
    assert_eq!(fixture.server.status().unwrap().failovers(), 0);
}

#[test]
fn a_servers_death_is_noticed_though_its_forked_child_has_its_sockets() {
    if in_child() {
        let server = builder()
            .serve(program(), env::var(SOCKET).unwrap())
            .unwrap();
        println!("serving");
        eventually("the client is there", || {
            !server.status().unwrap().clients().is_empty()
        });
        // SAFETY: the child only sleeps and ends.
        unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::sleep(LONG.as_secs() as u32);
                libc::_exit(0);
            }
            println!("forked: {pid}");
        }
        return thread::sleep(LONG);
    }
    let (_deadline, folder) = (deadline(), tempfile::tempdir().unwrap());
    let socket = folder.path().join("a");
    let mut server = Rerun::this_test().env(SOCKET, &socket).spawn();
    server.line_after("serving");
    let (runtime, forked) = (
        Runtime::builder().connect(&socket).unwrap(),
        server.line_after("forked: "),
    );
    drop(server);
    eventually("the client knows", || runtime.health() == Health::Failed);
    let next = builder().serve(program(), &socket);
    assert!(is_running(&forked));
    crate::signal(forked.parse().unwrap(), rustix::process::Signal::KILL);
    next.unwrap();
}

#[test]
fn a_gpu_process_has_one_hardware_queue_whatever_its_parent_has() {
    const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
    if !in_child() {
        return Rerun::this_test().env(QUEUES, "32").passes();
    }
    let fixture = Fixture::new(builder());
    let pid = fixture.server.status().unwrap().gpu_pid().unwrap();
    let environment = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
    let values = (environment.split('\0')).filter_map(|entry| entry.strip_prefix(QUEUES));
    assert_eq!(Vec::from_iter(values), ["=1"]);
}
