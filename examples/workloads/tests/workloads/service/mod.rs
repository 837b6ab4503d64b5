//! The service, driven by an HTTP client on ports that these tests open themselves.

mod harness;
mod workers;

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;
use std::{future, thread};

use serde_json::{Value, json};
use warpmail::Runtime;
use warpmail_tests::{LONG, builder, deadline, eventually};
use warpmail_workloads::nearest::{self, Answer, Neighbour, Size, random_vectors};
use warpmail_workloads::service::{MAX_BODY_BYTES, router, serve};

use self::harness::{Process, Server, body, rest};
use crate::{gpu, program};

/// The size that the service chooses.
fn size() -> Size {
    Size::largest_for(gpu().as_ref()).unwrap()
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
