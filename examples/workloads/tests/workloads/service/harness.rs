//! The service's process, and an HTTP client for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::{fs, ptr};

use serde_json::{Value, json};
use ureq::http::{Request, Response};
use warpmail_tests::LONG;
use warpmail_workloads::nearest::Neighbour;

use crate::program;

/// The address of a server that this test has started.
pub struct Server(pub String);

impl Server {
    pub fn send(&self, method: &str, path: &str, body: &str) -> Response<String> {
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
    pub fn expect(&self, status: u16, method: &str, path: &str, body: &str) -> String {
        let response = self.send(method, path, body);
        assert_eq!(
            response.status(),
            status,
            "{method} {path}: {}",
            response.body()
        );
        response.into_body()
    }

    pub fn search(&self, vector: &[f32]) -> Vec<Neighbour> {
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
    pub fn connect(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.0).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    /// A search that the server has begun, and whose body of `len` bytes it now waits for.
    pub fn begin_search(&self, len: usize) -> TcpStream {
        let mut stream = TcpStream::connect(&self.0).unwrap();
        write!(stream, "POST /nearest HTTP/1.1\r\nhost: test\r\nconnection: close\r\nexpect: 100-continue\r\ncontent-length: {len}\r\n\r\n").unwrap();
        let mut interim = *b"HTTP/1.1 100 Continue\r\n\r\n";
        stream.read_exact(&mut interim).unwrap();
        assert!(interim.starts_with(b"HTTP/1.1 100"));
        stream
    }
}

pub fn body(vector: &[f32]) -> String {
    json!({"vector": vector}).to_string()
}

pub fn rest(mut stream: impl Read) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

/// The program itself. It is killed if its test fails.
pub struct Process(pub Child);

impl Process {
    pub fn start(line: &str) -> (Self, Server) {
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

    pub fn descriptors(&self) -> u64 {
        let folder = fs::read_dir(format!("/proc/{}/fd", self.0.id()));
        folder.unwrap().count() as u64
    }

    pub fn limit_descriptors(&self, most: u64) {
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
    pub fn terminate(&mut self) {
        // SAFETY: the child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, libc::SIGTERM) }, 0);
        let mut lines = BufReader::with_capacity(1, self.0.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "stopping"));
    }

    pub fn last_words(mut self) -> String {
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
