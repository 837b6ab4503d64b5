//! What the workloads choose on smaller GPUs, which the mock driver presents.

use std::os::unix::fs::symlink;
use std::process::Command;

use warpmail::{DeviceInfo, ErrorKind, Runtime};
use warpmail_tests::{Rerun, in_child};
use warpmail_workloads::nearest::{self, SIZES, Size};
use warpmail_workloads::tick::{self, Model};
use warpmail_workloads::variant::Variant;

use crate::beside_the_tests;

/// Runs `test` in a child process whose GPU is the mock's `card`.
fn on_card(card: &str, test: impl FnOnce(&DeviceInfo)) {
    if in_child() {
        return test(&DeviceInfo::query(0).unwrap());
    }
    let mock = [
        "deps/libwarpmail_mock_driver.so",
        "libwarpmail_mock_driver.so",
    ]
    .map(beside_the_tests);
    let mock = mock.iter().find(|file| file.exists()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    symlink(mock, folder.path().join("libcuda.so.1")).unwrap();
    Rerun::this_test()
        .env("LD_LIBRARY_PATH", folder.path())
        .env("WARPMAIL_MOCK_CARD", card)
        .passes();
}

/// What ends a start of `variant` once it has counted the SMs: the mock runs only the built-in
/// program, and a fresh clone lacks the smaller builds.
fn obstacle(variant: &Variant) -> (ErrorKind, &'static str) {
    match variant.has_ptx() {
        true => (ErrorKind::LayoutMismatch, "on the host and"),
        false => (
            ErrorKind::InvalidProgram,
            "needs a smaller build: run `.ci/install-tools` and `cargo ptx`",
        ),
    }
}

#[track_caller]
fn has_its_sms(variant: &Variant, started: anyhow::Result<Runtime>) {
    let error: warpmail::Error = started.unwrap_err().downcast().unwrap();
    let (kind, words) = obstacle(variant);
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

fn service_complaint(arguments: &[&str]) -> String {
    let mut service = Command::new(beside_the_tests("warpmail-service"));
    let output = service
        .args(["--port", "0"])
        .args(arguments)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

fn workloads_fit(card: &str, tick_variant: usize, vectors: usize) {
    on_card(card, |gpu| {
        let variant = tick::variant_for(Some(gpu)).unwrap();
        assert!(variant.shared_bytes <= gpu.program_shared_bytes());
        assert_eq!(
            variant.shared_bytes,
            tick::VARIANTS[tick_variant].shared_bytes
        );
        let started = Model::random(1).start(Runtime::builder(), &variant);
        has_its_sms(&variant, started);

        let size = Size::largest_for(Some(gpu)).unwrap();
        assert!(size.variant.shared_bytes <= gpu.program_shared_bytes());
        assert_eq!(size.most_vectors(), vectors);
        let started = nearest::start(Runtime::builder(), &size, &vec![[0.0; 128]; vectors]);
        has_its_sms(&size.variant, started);

        // The service gets as far.
        let by_default = service_complaint(&[]);
        assert!(
            by_default.contains(&format!(
                "loading {vectors} random vectors of seed 1 on the GPU"
            )) && by_default.contains(obstacle(&size.variant).1),
            "{by_default}"
        );
        let more = (vectors + 1).to_string();
        let refusal = service_complaint(&["--vectors", &more]);
        assert!(
            refusal.contains(&format!("room for {vectors} vectors"))
                && refusal.contains(&format!("not for {more}: lower --vectors")),
            "{refusal}"
        );
    });
}

#[test]
fn the_workloads_fit_a_t4() {
    workloads_fit("T4", 1, 36 * 24);
}

#[test]
fn the_workloads_fit_an_l4() {
    workloads_fit("L4", 0, 54 * 64);
}

#[test]
fn the_workloads_fit_an_a100() {
    workloads_fit("A100", 0, 104 * 192);
}

#[test]
fn the_largest_builds_are_always_embedded() {
    assert!(tick::VARIANTS[0].has_ptx());
    assert!(SIZES[0].variant.has_ptx());
}

#[test]
#[ignore = "needs `cargo ptx`"]
fn every_build_is_embedded_once_it_is_made() {
    assert!(tick::VARIANTS.iter().all(Variant::has_ptx));
    assert!(SIZES.iter().all(|size| size.variant.has_ptx()));
}

#[test]
fn the_cpu_backend_has_the_whole_index() {
    let size = Size::largest_for(None).unwrap();
    assert_eq!((size.per_block, size.most_vectors()), (256, 32_768));
    assert!(SIZES.is_sorted_by(|a, b| a.variant.shared_bytes > b.variant.shared_bytes));
}
