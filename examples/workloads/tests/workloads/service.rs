//! The service, driven by an HTTP client on ports that these tests open themselves.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, future, ptr, thread};

use serde_json::{Value, json};
use ureq::http::{Request, Response};
use warpmail::Runtime;
use warpmail_tests::{LONG, builder, deadline, eventually};
use warpmail_workloads::nearest::{self, Answer, Neighbour, Size, random_vectors};
use warpmail_workloads::service::{MAX_BODY_BYTES, router, serve};

use crate::{gpu, program};

/// The size that the service chooses.
fn size() -> Size {
    Size::largest_for(gpu().as_ref()).unwrap()
}

/// The address of a server that this test has started.
struct Server(String);

impl Server {
    fn send(&self, method: &str, path: &str, body: &str) -> Response<String> {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(LONG));
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.0));
        let agent = config.build().new_agent();
        let response = match method {
            "GET" => agent.run(request.body(()).unwrap()),
            _ => agent.run(request.body(body).unwrap()),
        };
        response
            .unwrap()
            .map(|mut body| body.read_to_string().unwrap())
    }

    #[track_caller]
    fn expect(&self, status: u16, method: &str, path: &str, body: &str) -> String {
        let response = self.send(method, path, body);
        assert_eq!(
            response.status(),
            status,
            "{method} {path}: {}",
            response.body()
        );
        response.into_body()
    }

    fn search(&self, vector: &[f32]) -> Vec<Neighbour> {
        let reply: Value =
            serde_json::from_str(&self.expect(200, "POST", "/nearest", &body(vector))).unwrap();
        let neighbour = |found: &Value| Neighbour {
            id: found["id"].as_u64().unwrap() as u32,
            distance: found["distance"].as_f64().unwrap() as f32,
        };
        reply["neighbours"]
            .as_array()
            .unwrap()
            .iter()
            .map(neighbour)
            .collect()
    }

    /// A connection on which `text` has been sent.
    fn connect(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.0).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    /// A search that the server has begun, and whose body of `len` bytes it now waits for.
    fn begin_search(&self, len: usize) -> TcpStream {
        let mut stream = TcpStream::connect(&self.0).unwrap();
        write!(stream, "POST /nearest HTTP/1.1\r\nhost: test\r\nconnection: close\r\nexpect: 100-continue\r\ncontent-length: {len}\r\n\r\n").unwrap();
        let mut interim = *b"HTTP/1.1 100 Continue\r\n\r\n";
        stream.read_exact(&mut interim).unwrap();
        assert!(interim.starts_with(b"HTTP/1.1 100"));
        stream
    }
}

fn body(vector: &[f32]) -> String {
    json!({"vector": vector}).to_string()
}

fn rest(mut stream: impl Read) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

/// The program itself. It is killed if its test fails.
struct Process(Child);

impl Process {
    fn start(line: &str) -> (Self, Server) {
        let mut command = program("warpmail-service", line);
        command
            .args(["--port", "0"])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let (mut process, mut line) = (Self(command.spawn().unwrap()), String::new());
        BufReader::new(process.0.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        let Some(address) = line.trim().strip_prefix("listening on http://") else {
            panic!("{}", rest(process.0.stderr.take().unwrap()));
        };
        assert!(address.starts_with("127.0.0.1:"), "{address}");
        (process, Server(address.to_owned()))
    }

    fn descriptors(&self) -> u64 {
        let folder = fs::read_dir(format!("/proc/{}/fd", self.0.id()));
        folder.unwrap().count() as u64
    }

    fn limit_descriptors(&self, most: u64) {
        let limit = libc::rlimit {
            rlim_cur: most,
            rlim_max: most,
        };
        let id = self.0.id() as i32;
        // SAFETY: it only reads `limit`. The child has not been waited for, so the id is its own.
        let code = unsafe { libc::prlimit(id, libc::RLIMIT_NOFILE, &limit, ptr::null_mut()) };
        assert_eq!(code, 0);
    }

    /// Sends SIGTERM, and returns when the process says that it is stopping.
    fn terminate(&mut self) {
        // SAFETY: the child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, libc::SIGTERM) }, 0);
        let mut lines = BufReader::with_capacity(1, self.0.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "stopping"));
    }

    fn last_words(mut self) -> String {
        let words = rest(self.0.stderr.take().unwrap());
        assert!(self.0.wait().unwrap().success(), "{words}");
        words
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The routes in this process, where a test can pause the runtime behind them.
fn embedded(slots: usize, longest: Duration) -> (Arc<Runtime>, Server) {
    let runtime =
        Arc::new(nearest::start(builder().slots(slots), &size(), &random_vectors(300, 1)).unwrap());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let (address, routes) = (
        listener.local_addr().unwrap(),
        router(runtime.clone(), &size(), longest).unwrap(),
    );
    thread::spawn(|| {
        let executor = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        executor.unwrap().block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            serve(listener, routes, future::pending()).await;
        });
    });
    (runtime, Server(address.to_string()))
}

#[test]
fn searches_and_replaces_and_counts() {
    let _deadline = deadline();
    let last = 4 * size().per_block - 1;
    let count = last - 10;
    let (_process, server) =
        Process::start(&format!("--vectors {count} --seed 4 --deadline-ms 20000"));
    let vectors = random_vectors(count, 4);
    thread::scope(|scope| {
        for query in random_vectors(8, 5) {
            let (server, answer) = (&server, Answer::new(&query, &vectors, &[]));
            scope.spawn(move || assert!(answer.agrees(&server.search(&query))));
        }
    });
    server.expect(204, "PUT", &format!("/vectors/{last}"), &body(&[2.0; 128]));
    assert_eq!(
        server.search(&[2.0; 128])[0],
        Neighbour {
            id: last as u32,
            distance: 0.0
        }
    );
    server.expect(200, "GET", "/health", "");
    let metrics = server.expect(200, "GET", "/metrics", "");
    for line in [
        r#"http_replies_total{status="200"} 9"#,
        r#"http_replies_total{status="204"} 1"#,
        "warpmail_failed_total 0",
    ] {
        assert!(
            metrics.lines().any(|other| other == line),
            "no {line} in {metrics}"
        );
    }
}

#[test]
fn bad_requests_are_explained_and_change_nothing() {
    let _deadline = deadline();
    let (_process, server) = Process::start("--vectors 3 --deadline-ms 20000");
    let (good, before) = (body(&[0.0; 128]), server.search(&[0.0; 128]));
    assert_eq!(before.len(), 3);
    for (status, bad, complaint) in [
        (400, String::new(), "EOF while parsing"),
        (400, good[..100].to_owned(), "EOF while parsing"),
        (400, good.clone() + "x", "trailing characters"),
        (400, "[".repeat(5000), "expected {"),
        (400, "{}".to_owned(), "missing field `vector`"),
        (
            400,
            r#"{"\"vectors": []}"#.to_owned(),
            "unknown field `\"vectors`",
        ),
        (400, good.replacen("0.0", "null", 1), "invalid type: null"),
        (400, good.replacen("0.0", "1e999", 1), "out of range"),
        (
            400,
            good.replacen("0.0", "-1e30", 1),
            "vector[0] is -1e30, and the limit is ±1e17",
        ),
        (400, body(&[0.0; 127]), "has 127 numbers, and needs 128"),
        (400, good.replace('}', r#","deadline_ms":0}"#), "at least 1"),
        (
            413,
            format!("{good:0$}", MAX_BODY_BYTES + 1),
            "over 16384 bytes",
        ),
    ] {
        for (method, path) in [("POST", "/nearest"), ("PUT", "/vectors/0")] {
            let reply: Value =
                serde_json::from_str(&server.expect(status, method, path, &bad)).unwrap();
            assert!(
                reply["error"].as_str().unwrap().contains(complaint),
                "{reply}"
            );
        }
    }
    let ids = size().per_block;
    for id in [&ids.to_string(), "-1", "x", "4294967296"] {
        assert!(
            server
                .expect(404, "PUT", &format!("/vectors/{id}"), &good)
                .contains(&format!("from 0 to {}", ids - 1))
        );
    }
    server.expect(405, "GET", "/nearest", "");
    server.expect(200, "POST", "/nearest", &format!("{good:MAX_BODY_BYTES$}"));
    assert!(rest(server.begin_search(100)).starts_with("HTTP/1.1 408"));
    assert_eq!(server.search(&[0.0; 128]), before);
}

#[test]
fn a_full_ring_gives_503_and_loses_nothing() {
    let _deadline = deadline();
    let (runtime, server) = embedded(2, LONG);
    let pause = runtime.pause(LONG).unwrap();
    thread::scope(|scope| {
        let waiting = [(); 2].map(|()| scope.spawn(|| server.search(&[0.0; 128])));
        eventually("both searches are queued", || {
            runtime.stats().total().in_flight() == 2
        });
        let refused = server.send("POST", "/nearest", &body(&[0.0; 128]));
        assert_eq!(refused.status(), 503);
        assert_eq!(refused.headers()["retry-after"], "1");
        assert!(server.expect(503, "GET", "/health", "").contains("Paused"));
        drop(pause);
        for search in waiting {
            assert_eq!(search.join().unwrap().len(), 10);
        }
    });
    assert_eq!(server.search(&[0.0; 128]).len(), 10);
    assert!(
        server
            .expect(200, "GET", "/metrics", "")
            .contains("warpmail_refused_total 1\n")
    );
}

#[test]
fn a_missed_deadline_gives_504_and_cancels_the_request() {
    let _deadline = deadline();
    let (runtime, server) = embedded(8, LONG);
    let pause = runtime.pause(LONG).unwrap();
    let hurried = json!({"vector": vec![2.0; 128], "deadline_ms": 20}).to_string();
    assert!(
        server
            .expect(504, "PUT", "/vectors/7", &hurried)
            .contains("no reply in 20ms")
    );
    let with_point = hurried.replace(":20,", ":20.0,");
    assert_ne!(with_point, hurried);
    let complaint = server.expect(504, "PUT", "/vectors/7", &with_point);
    assert!(complaint.contains("no reply in 20ms"), "{complaint}");
    drop(pause);
    assert!(
        server.search(&[2.0; 128])[0].distance > 0.0,
        "the store ran"
    );
}

#[test]
fn a_request_cannot_ask_for_more_than_the_servers_deadline() {
    let _deadline = deadline();
    let (runtime, server) = embedded(8, Duration::from_millis(30));
    let _pause = runtime.pause(LONG).unwrap();
    let patient = json!({"vector": vec![0.0; 128], "deadline_ms": u64::MAX}).to_string();
    assert!(
        server
            .expect(504, "POST", "/nearest", &patient)
            .contains("no reply in 30ms")
    );
}

#[test]
fn sigterm_lets_a_begun_request_finish() {
    let _deadline = deadline();
    let (mut process, server) = Process::start("--vectors 300 --deadline-ms 20000");
    let body = body(&[0.0; 128]);
    let mut stream = server.begin_search(body.len());
    process.terminate();
    stream.write_all(body.as_bytes()).unwrap();
    let reply = rest(stream);
    assert!(
        reply.starts_with("HTTP/1.1 200") && reply.contains("neighbours"),
        "{reply}"
    );
    assert_eq!(process.last_words(), "stopped\n");
}

#[test]
fn a_silent_client_cannot_hold_up_the_stop() {
    let _deadline = deadline();
    let (mut process, server) = Process::start("--vectors 300");
    let _stream = server.connect("POST /nearest HTTP/1.1\r\nhost");
    server.expect(200, "GET", "/health", "");
    process.terminate();
    assert!(process.last_words().ends_with("stopped\n"));
}

#[test]
fn connections_with_no_whole_request_are_closed() {
    let _deadline = deadline();
    let (_process, server) = Process::start("--vectors 3");
    let cases = [
        ("", ""),
        ("POST /nearest HTTP/1.1\r\nhost", ""),
        ("GET /health HTTP/1.1\r\n\r\n", "HTTP/1.1 200 OK"),
        ("GET /health HTTP/1.1\r\n\r\nGET /hea", "HTTP/1.1 200 OK"),
        (
            "GET /health HTTP/1.1\r\ncontent-length: 9\r\n\r\n",
            "HTTP/1.1 200 OK",
        ),
        (
            "POST /nearest HTTP/1.1\r\ncontent-length: 9\r\n\r\n",
            "HTTP/1.1 408 Request Timeout",
        ),
    ];
    let streams = cases.map(|(sent, _)| server.connect(sent));
    let mut slow = server.connect("GET /health HTTP/1.1\r\nendless: ");
    while slow.write_all(b"x").is_ok() {
        thread::sleep(Duration::from_millis(100));
    }
    for (stream, (sent, status)) in streams.into_iter().zip(cases) {
        assert_eq!(rest(stream).lines().next().unwrap_or(""), status, "{sent}");
    }
    server.expect(200, "GET", "/health", "");
}

#[test]
fn a_request_may_wait_for_longer_than_an_idle_connection() {
    let _deadline = deadline();
    let (runtime, server) = embedded(8, LONG);
    let pause = runtime.pause(LONG).unwrap();
    thread::scope(|scope| {
        let waiting = scope.spawn(|| server.search(&[0.0; 128]));
        eventually("the search is queued", || {
            runtime.stats().total().in_flight() == 1
        });
        assert_eq!(rest(server.connect("")), "");
        drop(pause);
        assert_eq!(waiting.join().unwrap().len(), 10);
    });
}

#[test]
fn the_service_recovers_when_idle_clients_take_every_descriptor() {
    let _deadline = deadline();
    let (process, server) = Process::start("--vectors 3");
    let limit = process.descriptors() + 4;
    process.limit_descriptors(limit);
    let _idle = [(); 6].map(|()| server.connect(""));
    eventually("no descriptor is left", || process.descriptors() >= limit);
    server.expect(200, "GET", "/health", "");
}

#[test]
fn a_body_may_start_with_a_byte_order_mark() {
    let _deadline = deadline();
    let (_process, server) = Process::start("--vectors 3 --deadline-ms 20000");
    let plain = body(&[2.0; 128]);
    let marked = format!("\u{feff}{plain}");
    server.expect(204, "PUT", "/vectors/7", &marked);
    assert_eq!(server.search(&[2.0; 128])[0].id, 7);
    assert_eq!(
        server.expect(200, "POST", "/nearest", &marked),
        server.expect(200, "POST", "/nearest", &plain)
    );
}

#[test]
fn a_port_in_use_is_explained() {
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = taken.local_addr().unwrap().port();
    let output = program("warpmail-service", &format!("--port {port}"))
        .output()
        .unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1)
            && stderr.contains(&format!("cannot listen on port {port}")),
        "{stderr}"
    );
}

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
