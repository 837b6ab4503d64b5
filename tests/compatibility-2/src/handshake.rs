//! Version 1 of the handshake, in the bytes that a client of the second release sends and expects.
//!
//! After the greetings each packet is one message in postcard's encoding: a variant's index and
//! then its fields, with integers and lengths as varints.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use warpmail::{Backend, ErrorKind, Health, Program, Result, Runtime, Wire};

use crate::LONG;

const GREETING: &[u8] = b"warpmail\x01\0\0\0";

struct Line(OwnedFd);

impl Line {
    fn dial(path: &Path, greeting: &[u8]) -> Self {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let line = Self(net::socket_with(family, kind, SocketFlags::CLOEXEC, None).unwrap());
        for way in [Timeout::Send, Timeout::Recv] {
            set_socket_timeout(&line.0, way, Some(LONG)).unwrap();
        }
        net::connect(&line.0, &SocketAddrUnix::new(path).unwrap()).unwrap();
        line.expect(greeting, GREETING);
        line
    }

    /// Sends `request`, and returns what follows `start` in the answer.
    #[track_caller]
    fn expect(&self, request: &[u8], start: &[u8]) -> Vec<u8> {
        net::send(&self.0, request, SendFlags::NOSIGNAL).unwrap();
        self.hear(start)
    }

    #[track_caller]
    fn hear(&self, start: &[u8]) -> Vec<u8> {
        let mut packet = [0; 4096];
        let len = rustix::io::retry_on_intr(|| rustix::io::read(&self.0, &mut packet)).unwrap();
        assert_eq!(packet[..len.min(start.len())], *start);
        packet[start.len()..len].to_vec()
    }
}

pub fn use_all(backend: Backend, scratch: &Path) -> Result<()> {
    let socket = scratch.join("handshake.sock");
    let builder = Runtime::builder()
        .backend(backend)
        .lanes(2)
        .wire(Wire::Fenced);
    let builder = builder
        .slots(16)
        .max_message_bytes(1024)
        .host_pool_bytes(1 << 24);
    let server = builder.serve(Program::builtin(), &socket)?;

    // Status. The answer is Status and Serving, and then the program's name and the other fields.
    let line = Line::dial(&socket, GREETING);
    let rest = line.expect(&[0], &[1, 0]);
    let (program, rest): (String, _) = postcard::take_from_bytes(&rest).unwrap();
    assert_eq!(program, server.status()?.program());
    type Clients = Vec<(u32, usize)>;
    type Failures = (u64, Option<String>);
    type Status = (Option<String>, usize, Clients, [Option<u32>; 2], Failures);
    let ((device, lanes, clients, pids, failures), tail): (Status, _) =
        postcard::take_from_bytes(rest).unwrap();
    assert_eq!((device.is_some(), lanes), (backend == Backend::Cuda, 2));
    assert_eq!(
        (pids, failures),
        ([server.status()?.gpu_pid(), None], (0, None))
    );
    assert!(clients.is_empty() && tail.is_empty());

    // Describe. The answer is Program, its number, no earlier manifests, and then its own.
    let description = line.expect(&[1], &[2, 0, 0]);
    let (manifest, tail): (String, _) = postcard::take_from_bytes(&description).unwrap();
    assert!(manifest.contains("Accumulate") && tail.is_empty());

    // Join with one lane. The answer is Joined, the backend, the device, no grid, no cluster, the
    // slots and the longest message. The longest request, Fenced, the pool and the program follow.
    let on_cpu = u8::from(backend == Backend::Cpu);
    let rest = line.expect(&[2, 1], &[3, on_cpu, 0, 0, 0, 16, 0x80, 0x08]);
    let (request_bytes, rest): (u32, _) = postcard::take_from_bytes(&rest).unwrap();
    assert!(request_bytes >= 1024);
    assert_eq!(
        rest,
        [&[1, 0x80, 0x80, 0x80, 0x08, 0, 0], &description[..]].concat()
    );

    // Refused with NoLane, and with Handshake. Each has a text, and no driver's code.
    let refusals = [
        Line::dial(&socket, GREETING).expect(&[2, 2], &[0, 20]),
        Line::dial(&socket, b"warpmail\0\0\0\0").hear(&[0, 36]),
    ];
    for rest in refusals {
        let ((text, code), tail): ((String, Option<u32>), _) =
            postcard::take_from_bytes(&rest).unwrap();
        assert!(!text.is_empty() && code.is_none() && tail.is_empty());
    }
    drop(line);
    indices();
    server.shutdown(LONG)
}

/// The indices of what a sound server does not send.
fn indices() {
    use ErrorKind::*;
    let kinds = [
        NoDriver,
        DriverTooOld,
        NoDevice,
        Unsupported,
        InvalidSetting,
        TooManyLanes,
        InvalidProgram,
        Rebuild,
        LayoutMismatch,
        UnknownOperation,
        Driver,
        OutOfResources,
        TooLarge,
        PoolFull,
        InvalidShape,
        OutOfRange,
        InvalidBuffer,
        WrongRuntime,
        Full,
        TicketsExhausted,
        NoLane,
        Timeout,
        Cancelled,
        Handler,
        Panicked,
        Stopped,
        Stuck,
        Faulted,
        Forked,
        Spent,
        Reset,
        InvalidMessage,
        InvalidWeights,
        Failover,
        Unavailable,
        Denied,
        Handshake,
    ];
    for (index, kind) in (0..).zip(kinds) {
        assert_eq!(postcard::to_allocvec(&kind).unwrap(), [index], "{kind:?}");
    }
    let health = |bytes: &[u8]| postcard::from_bytes::<Health>(bytes).unwrap();
    assert_eq!(
        [health(&[5]), health(&[7])],
        [Health::Stopped, Health::FailingOver]
    );
    assert!(matches!(health(b"\x08\x03why"), Health::BackingOff { cause, .. } if cause == "why"));
    let wires = [Wire::Auto, Wire::Fenced, Wire::FencedRequests];
    assert_eq!(postcard::to_allocvec(&wires).unwrap(), [0, 1, 2]);
}
