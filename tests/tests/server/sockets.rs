//! The socket: its file, its handshake, and whatever comes over it.

use std::fs;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rustix::fs::{SealFlags, fcntl_get_seals, ftruncate};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use warpmail::{ErrorKind, Runtime, ServerStatus};
use warpmail_tests::{LONG, deadline, eventually};

use crate::program::*;
use crate::{Fixture, builder, call, fails, program};

const GREETING: &[u8] = b"warpmail\x01\0\0\0";
/// Requests of version 1: for the status, for one lane, and for a chunk of 4096 bytes.
const STATUS: &[u8] = &[0];
const JOIN: &[u8] = &[2, 1];
const SHARE: &[u8] = &[3, 0, 0x80, 0x20];

/// One end of a connection, with no library between.
struct Raw(OwnedFd);

impl Raw {
    fn new() -> Self {
        let socket = net::socket_with(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )
        .unwrap();
        set_socket_timeout(&socket, Timeout::Recv, Some(LONG)).unwrap();
        Self(socket)
    }

    fn connect(path: &Path) -> Self {
        let raw = Self::new();
        net::connect(&raw.0, &SocketAddrUnix::new(path).unwrap()).unwrap();
        raw
    }

    fn listen(path: &Path) -> Self {
        let raw = Self::new();
        net::bind(&raw.0, &SocketAddrUnix::new(path).unwrap()).unwrap();
        net::listen(&raw.0, 1).unwrap();
        raw
    }

    fn greeted(path: &Path) -> Self {
        let raw = Self::connect(path);
        assert!(raw.send(GREETING, None) && raw.receive().0 == GREETING);
        raw
    }

    fn send(&self, bytes: &[u8], file: Option<&OwnedFd>) -> bool {
        let (files, mut space) = (
            Vec::from_iter(file.map(AsFd::as_fd)),
            [MaybeUninit::uninit(); 64],
        );
        let mut control = SendAncillaryBuffer::new(&mut space);
        file.map(|_| control.push(SendAncillaryMessage::ScmRights(&files)));
        net::sendmsg(
            &self.0,
            &[IoSlice::new(bytes)],
            &mut control,
            SendFlags::NOSIGNAL,
        )
        .is_ok()
    }

    /// No bytes mean a hang-up.
    fn receive(&self) -> (Vec<u8>, Vec<OwnedFd>) {
        let (mut bytes, mut space) = (vec![0; 5000], [MaybeUninit::uninit(); 64]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        match net::recvmsg(
            &self.0,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        ) {
            Err(rustix::io::Errno::CONNRESET | rustix::io::Errno::INTR) => return self.receive(),
            received => bytes.truncate(received.unwrap().bytes),
        }
        let files = control.drain().flat_map(|message| match message {
            RecvAncillaryMessage::ScmRights(files) => Vec::from_iter(files),
            _ => Vec::new(),
        });
        (bytes, files.collect())
    }

    /// All that comes before the hang-up.
    fn rest(&self) -> String {
        let packets =
            std::iter::repeat_with(|| self.receive().0).take_while(|bytes| !bytes.is_empty());
        String::from_utf8_lossy(&Vec::from_iter(packets.flatten())).into()
    }
}

#[test]
fn a_stale_socket_is_replaced_and_anything_else_is_left_alone() {
    let (_deadline, folder) = (deadline(), tempfile::tempdir().unwrap());
    let (path, invalid) = (folder.path().join("a"), ErrorKind::InvalidSetting);
    drop(Raw::listen(&path));
    fails(
        ServerStatus::query(&path),
        ErrorKind::Unavailable,
        "no server answers at",
    );
    let server = builder().serve(program(), &path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
    fails(
        builder().serve(program(), &path),
        invalid,
        "a server is listening there",
    );
    assert_eq!(ServerStatus::query(&path).unwrap().lanes(), 4);
    fs::remove_file(&path).unwrap();
    fs::write(&path, "mine").unwrap();
    drop(server);
    fails(
        builder().serve(program(), &path),
        invalid,
        "it is no socket",
    );
    assert_eq!(fs::read(&path).unwrap(), b"mine");
    fails(
        builder().serve(program(), folder.path().join("no/a")),
        invalid,
        "a folder that you can write",
    );
    fails(
        builder().connect(folder.path().join("a".repeat(200))),
        invalid,
        "1 to 108 bytes",
    );
    fails(
        builder()
            .grid_blocks(9)
            .serve(program(), folder.path().join("b")),
        invalid,
        "`grid_blocks` is 9",
    );
    assert!(!folder.path().join("b").exists());
}

#[test]
fn another_version_is_a_clear_error_at_both_ends() {
    let fixture = Fixture::new(builder());
    let raw = Raw::connect(&fixture.socket);
    raw.send(
        b"warpmail\x07\0\0\0 and whatever follows in that version",
        None,
    );
    assert!(
        raw.rest()
            .contains("the client speaks version 7 of warpmail's handshake, and this end speaks 1")
    );

    let path = fixture.socket.with_extension("other");
    let (listener, quick) = (
        Raw::listen(&path),
        Runtime::builder().start_timeout(Duration::from_millis(500)),
    );
    for (greeting, kind, words) in [
        (
            &b"warpmail\x02\0\0\0"[..],
            ErrorKind::Handshake,
            "the server speaks version 2",
        ),
        (b"220 ready", ErrorKind::Handshake, "no warpmail server"),
        (GREETING, ErrorKind::Timeout, "did not answer within 500ms"),
    ] {
        std::thread::scope(|scope| {
            let connecting = scope.spawn(|| quick.clone().connect(&path));
            let other = Raw(net::accept(&listener.0).unwrap());
            other.send(greeting, None);
            fails(connecting.join().unwrap(), kind, words);
        });
    }
}

#[test]
fn every_shared_file_is_sealed_against_shrinking() {
    let fixture = Fixture::new(builder());
    let raw = Raw::greeted(&fixture.socket);
    let files =
        [JOIN, SHARE].map(|request| raw.send(request, None).then(|| raw.receive().1).unwrap());
    assert_eq!(files.each_ref().map(Vec::len), [3, 1]);
    for file in files.iter().flatten() {
        assert_eq!(
            fcntl_get_seals(file).unwrap(),
            SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL
        );
        assert!(ftruncate(file, 0).is_err());
    }
    let granted = (0..100).filter(|_| raw.send(SHARE, None) && raw.receive().1.len() == 1);
    assert_eq!(granted.count(), 63);
}

#[test]
fn silent_and_deaf_connections_are_dropped_and_hold_nobody_up() {
    let fixture = Fixture::new(builder());
    let silent = Vec::from_iter((0..100).map(|_| Raw::connect(&fixture.socket)));
    let deaf = Raw::greeted(&fixture.socket);
    assert!((0..100_000).any(|_| !deaf.send(STATUS, None)));
    assert_eq!(call::<Add>(&fixture.connect(), &1), FIRST + 1);
    assert!(
        silent[0]
            .rest()
            .contains("64 connections that are not clients yet")
    );
    assert!(silent[99].rest().contains("sent nothing"));
}

#[test]
fn garbage_on_the_socket_harms_no_other_client() {
    let fixture = Fixture::new(builder());
    let (good, (pipe, _writer)) = (fixture.connect(), std::io::pipe().unwrap());
    let (pipe, add) = (OwnedFd::from(pipe), good.client::<Add>().unwrap());
    let begun = (0..9_u8, prop::collection::vec(any::<u8>(), 0..12));
    let packet = prop_oneof![
        6 => begun.prop_map(|(kind, rest)| [&[kind][..], &rest].concat()),
        3 => prop::sample::select(vec![GREETING, STATUS, JOIN, SHARE, &[0xff], &[7, 0, 1, 0]]).prop_map(Vec::from),
        1 => prop::collection::vec(any::<u8>(), 0..6000),
    ];
    let config = Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(warpmail_tests::seed()),
        failure_persistence: None,
        ..Config::default()
    };
    let conversation = (
        0..3_usize,
        prop::collection::vec((packet, any::<bool>()), 1..6),
    );
    let result = TestRunner::new(config).run(&conversation, |(opening, packets)| {
        let (raw, before) = (Raw::connect(&fixture.socket), add.call(&1).unwrap());
        for request in &[GREETING, JOIN][..opening] {
            raw.send(request, None);
            raw.receive();
        }
        // A read of that descriptor would never return.
        packets
            .iter()
            .for_each(|(bytes, with_file)| _ = raw.send(bytes, with_file.then_some(&pipe)));
        net::shutdown(&raw.0, net::Shutdown::Write).unwrap();
        raw.rest();
        prop_assert_eq!(add.call(&0).unwrap(), before);
        Ok(())
    });
    result.unwrap();
    eventually("their lanes are free", || {
        fixture.server.status().unwrap().clients().len() == 1
    });
    assert_eq!(
        call::<Scale>(
            &Runtime::builder()
                .lanes(3)
                .connect(&fixture.socket)
                .unwrap(),
            &0
        ),
        [0, 1]
    );
    assert_eq!(good.stats().failovers(), 0);
}

#[test]
fn descriptors_that_are_never_read_are_bounded() {
    let fixture = Fixture::new(builder().lanes(2));
    let (good, clients) = (fixture.connect(), || {
        fixture.server.status().unwrap().clients().len()
    });
    let deaf = [(); 32].map(|()| {
        let raw = Raw::greeted(&fixture.socket);
        raw.send(JOIN, None);
        eventually("it has joined", || clients() == 2);
        (0..6).for_each(|_| _ = raw.send(SHARE, None));
        eventually("it is dropped", || clients() == 1);
        raw
    });
    fails(
        ServerStatus::query(&fixture.socket),
        ErrorKind::Unavailable,
        "32 connections",
    );
    fixture.crash(&good);
    assert_eq!(call::<Add>(&good, &1), FIRST + 1);
    drop(deaf);
    eventually("others connect", || {
        ServerStatus::query(&fixture.socket).is_ok()
    });
}
