//! Getting device memory for pushed requests, on machines that can and that cannot.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{env, mem};

use warpmail::builtin::{Echo, Mix};
use warpmail::{Builder, ErrorKind, PushRoute, RequestMemory, Residency, Runtime, Wire};
use warpmail_tests::{LONG, Traffic, builder, eventually};

use crate::mock::{Mock, with_mock_beside};
use crate::{count, isolated, library, millis, start, try_start, within};

const LOADER: &str = "libvulkan.so.1";
const EGL: &str = "libEGL_nvidia.so.0";
const GLX: &str = "libGLX_nvidia.so.0";

/// Runs `test` where only the `present` libraries are the mock's Vulkan.
fn with_vulkan(present: &[&str], test: impl FnOnce(&Mock)) {
    // The search stops at a file that is no library, so a real one stays hidden.
    let text = env::current_dir()
        .unwrap()
        .join("libraries/embedded/pytorch.py");
    let mock = library("mock_driver");
    let file = |name| {
        if present.contains(&name) {
            &*mock
        } else {
            &*text
        }
    };
    with_mock_beside(
        &[LOADER, EGL, GLX].map(|name| (name, file(name))),
        &[],
        test,
    );
}

fn asking(memory: RequestMemory) -> Builder {
    Runtime::builder().request_memory(memory)
}

fn echoes(runtime: &Runtime) {
    let echo = runtime.client::<Echo>().unwrap();
    for len in [0, 5, 48, 49, 1000, 8192, 65_536].repeat(5) {
        let message = Vec::from_iter((0..len).map(|at| (at ^ len) as u8));
        assert!(
            echo.call_timeout(&message, LONG).unwrap() == message,
            "{len}"
        );
    }
}

#[track_caller]
fn pushes_through(mock: &Mock, route: PushRoute) {
    let files = count("fd");
    for memory in [RequestMemory::Device, RequestMemory::DeviceIfPossible] {
        let runtime = start(asking(memory));
        assert_eq!(runtime.push_route().unwrap(), route);
        assert_eq!(runtime.settings().request_memory(), RequestMemory::Device);
        echoes(&runtime);
    }
    mock.holds_nothing();
    assert_eq!(count("fd"), files);
}

/// `Device` fails with those `words`, and `DeviceIfPossible` serves from host memory and has them.
#[track_caller]
fn is_refused(mock: &Mock, prepare: impl Fn(), kind: ErrorKind, words: &str) {
    prepare();
    let refusal = try_start(asking(RequestMemory::Device)).unwrap_err();
    prepare();
    let runtime = start(asking(RequestMemory::DeviceIfPossible));
    let granted = (
        runtime.settings().request_memory(),
        runtime.settings().wire(),
    );
    assert_eq!(granted, (RequestMemory::WriteBack, Wire::Auto));
    echoes(&runtime);
    for error in [refusal, runtime.push_route().unwrap_err()] {
        let text = error.to_string();
        assert_eq!(error.kind(), kind, "{text}");
        assert!(
            text.contains(words) && text.contains("the default, `RequestMemory::WriteBack`"),
            "{text}"
        );
    }
    drop(runtime);
    mock.holds_nothing();
}

#[test]
fn the_loader_comes_before_the_driver_s_library() {
    with_vulkan(&[LOADER, EGL], |mock| {
        pushes_through(mock, PushRoute::VulkanLoader)
    });
}

#[test]
fn the_driver_s_library_serves_without_a_loader() {
    with_vulkan(&[GLX], |mock| pushes_through(mock, PushRoute::VulkanDriver));
}

#[test]
fn a_dma_buf_comes_first_unless_it_fails_the_self_test() {
    with_vulkan(&[EGL], |mock| {
        mock.set("dma_buf", 1);
        pushes_through(mock, PushRoute::DmaBuf);
        mock.set("false_mappings", 1);
        let runtime = start(asking(RequestMemory::Device));
        assert_eq!(runtime.push_route().unwrap(), PushRoute::VulkanDriver);
        echoes(&runtime);
    });
}

#[test]
fn without_vulkan_each_library_is_named() {
    with_vulkan(&[], |mock| {
        for name in [LOADER, EGL, GLX] {
            is_refused(
                mock,
                || {},
                ErrorKind::Unsupported,
                &format!("{name}: it could not be loaded"),
            );
        }
    });
}

#[test]
fn each_unfit_machine_says_why() {
    with_vulkan(&[EGL], |mock| {
        for (name, value, kind, words) in [
            ("uuid", 2, ErrorKind::Unsupported, "MIG"),
            ("ordered_writes", 0, ErrorKind::Unsupported, "in order"),
            (
                "bar_free_bytes",
                0,
                ErrorKind::OutOfResources,
                "Lower `lanes`",
            ),
            (
                "false_mappings",
                1,
                ErrorKind::Unsupported,
                "did not see the host's stores",
            ),
        ] {
            let usual = mock.get(name);
            is_refused(mock, || mock.set(name, value), kind, words);
            mock.set(name, usual);
        }
    });
}

#[test]
fn a_small_bar_is_named_with_its_size() {
    with_vulkan(&[EGL], |mock| {
        mock.set("bar_bytes", 1 << 20);
        is_refused(
            mock,
            || {},
            ErrorKind::OutOfResources,
            "BAR shows the host only 1048576 bytes",
        );
    });
}

#[test]
fn each_driver_call_of_a_pushing_start_fails_in_turn_and_leaks_nothing() {
    with_vulkan(&[EGL], |mock| {
        let pushing = || asking(RequestMemory::Device).max_message_bytes(64);
        drop(start(pushing()));
        mock.holds_nothing();
        let (files, threads, mut reported) = (count("fd"), count("task"), BTreeSet::new());
        // The first lease is the first to follow a word that its stream writes.
        for skip in 0.. {
            mock.fail(skip, 1, 999);
            let outcome = try_start(pushing()).map(drop);
            let function = mock.failed_function();
            if let Err(error) = outcome {
                assert!(error.to_string().contains(function), "{function}: {error}");
                reported.insert(function);
            }
            mock.holds_nothing();
            eventually("the threads have ended", || count("task") == threads);
            assert_eq!(count("fd"), files, "{function}");
            if function == "cuStreamWriteValue32_v2" {
                break;
            }
        }
        assert!(
            reported.contains("cuImportExternalMemory")
                && reported.contains("cuExternalMemoryGetMappedBuffer")
        );
    });
}

#[test]
fn threads_may_push_while_vulkan_unmaps_the_rings_at_exit() {
    with_vulkan(&[EGL], |_| {
        let runtime = start(asking(RequestMemory::Device));
        mem::forget((Traffic::start(&runtime), runtime));
    });
}

/// Hands a runtime that pushes to `test` during the exit, once the mock's Vulkan has ended.
fn after_vulkan_s_end(prepare: fn(), test: fn(Runtime)) {
    static LAST: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);
    extern "C" fn last() {
        let test = LAST.lock().unwrap().take().unwrap();
        test();
    }
    with_vulkan(&[EGL], |_| {
        prepare();
        // SAFETY: it only keeps the function, which runs after those that are registered later.
        unsafe { libc::atexit(last) };
        let runtime = start(asking(RequestMemory::Device));
        *LAST.lock().unwrap() = Some(Box::new(move || test(runtime)));
    });
}

#[test]
fn after_vulkan_s_end_a_runtime_can_be_dropped_and_none_starts() {
    after_vulkan_s_end(
        || (),
        |runtime| {
            drop(runtime);
            let refusal = try_start(asking(RequestMemory::Device)).unwrap_err();
            assert!(refusal.to_string().contains("is exiting"), "{refusal}");
        },
    );
}

#[test]
fn any_other_fault_at_exit_goes_to_the_process_s_own_handler() {
    static SIGNALS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn count_one(_: i32) {
        assert_eq!(SIGNALS.fetch_add(1, Relaxed), 0);
    }
    after_vulkan_s_end(
        // SAFETY: it only keeps the function.
        || _ = unsafe { libc::signal(libc::SIGSEGV, count_one as *const () as usize) },
        |runtime| {
            // SAFETY: it has no memory to get wrong.
            unsafe { libc::raise(libc::SIGSEGV) };
            let unseen = (runtime.client::<Mix>().unwrap()).call_timeout(&7, millis(20));
            assert_eq!(unseen.unwrap_err().kind(), ErrorKind::Timeout);
            assert_eq!(SIGNALS.load(Relaxed), 1);
        },
    );
}

#[test]
#[ignore = "needs a GPU"]
fn pushing_starts_and_stops_beside_an_endless_kernel() {
    isolated(|| {
        let endless = start(builder().residency(Residency::Dedicated).park_after(None));
        for wire in [Wire::Auto, Wire::FencedRequests, Wire::Fenced] {
            let pushing = start(builder().request_memory(RequestMemory::Device).wire(wire));
            echoes(&pushing);
            within(millis(2000), || drop(pushing));
            assert_eq!(
                endless.client::<Mix>().unwrap().call(&7).unwrap(),
                Mix::of(7)
            );
        }
    });
}
