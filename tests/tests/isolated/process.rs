//! What happens to the process while the kernel is resident.

use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command};
use std::{env, fs, mem, thread};

use warpmail::builtin::Mix;
use warpmail::{Builder, ErrorKind, Health, RequestMemory, Residency, Runtime};
use warpmail_examples::cuda::{Code, Gpu};
use warpmail_examples::resident_kib;
use warpmail_tests::{LONG, Rerun, Traffic, builder, eventually, in_child, on_gpu, request_memory};

use crate::mock::with_mock;
use crate::{count, isolated, millis, start, warnings};

const ROLE: &str = "WARPMAIL_TEST_ROLE";

#[track_caller]
fn answers(runtime: &Runtime) {
    let mix = runtime.client::<Mix>().unwrap();
    assert_eq!(mix.call_timeout(&7, LONG).unwrap(), Mix::of(7));
}

/// Calls `end` under traffic, with each residency. The process must end with that exit code or
/// signal, and the next one must find the GPU usable.
fn ends(expected: (Option<i32>, Option<i32>), end: fn()) {
    if !in_child() {
        for role in ["leased", "dedicated"] {
            let output = Rerun::this_test().env(ROLE, role).output();
            let status = (output.status.code(), output.status.signal());
            assert_eq!(status, expected, "{role}: {output:?}");
            assert!(
                String::from_utf8_lossy(&output.stdout).contains("resident"),
                "{output:?}"
            );
        }
        return Rerun::this_test().env(ROLE, "afterwards").passes();
    }
    let runtime = match &*env::var(ROLE).unwrap() {
        "leased" => start(builder()),
        "dedicated" => start(builder().residency(Residency::Dedicated)),
        _ => return answers(&start(builder())),
    };
    mem::forget((Traffic::start(&runtime), runtime));
    println!("resident");
    end();
}

fn raise(signal: i32) {
    // SAFETY: it has no memory to get wrong.
    unsafe { libc::raise(signal) };
}

#[test]
fn main_returns() {
    ends((Some(0), None), || ());
}

#[test]
fn exit_is_called() {
    ends((Some(3), None), || process::exit(3));
}

#[test]
fn sigterm() {
    ends((None, Some(libc::SIGTERM)), || raise(libc::SIGTERM));
}

#[test]
fn sigkill() {
    ends((None, Some(libc::SIGKILL)), || raise(libc::SIGKILL));
}

#[test]
fn sigstop_then_sigcont_loses_nothing() {
    isolated(|| {
        let (warned, runtime) = (warnings(), start(builder().stuck_after(millis(400))));
        let traffic = Traffic::start(&runtime);
        let script = "kill -STOP $PPID; sleep 0.5; kill -CONT $PPID";
        assert!(
            Command::new("sh")
                .args(["-c", script])
                .status()
                .unwrap()
                .success()
        );
        traffic.flows();
        traffic.finish().unwrap();
        eventually("health recovers", || runtime.health() == Health::Serving);
        assert!(!warned("has not returned"));
    });
}

#[test]
fn a_thread_that_panics_stops_the_runtime_that_it_owns() {
    isolated(|| {
        let runtime = start(builder());
        let mix = runtime.client::<Mix>().unwrap();
        let caller = mix.clone();
        let holding_a_ticket = thread::spawn(move || {
            let _ticket = caller.submit(&1);
            panic!("on purpose");
        });
        holding_a_ticket.join().unwrap_err();
        answers(&runtime);
        let owning = thread::spawn(move || {
            let _runtime = runtime;
            panic!("on purpose");
        });
        owning.join().unwrap_err();
        assert_eq!(mix.call(&1).unwrap_err().kind(), ErrorKind::Stopped);
        answers(&start(builder()));
    });
}

#[test]
fn a_forked_child_cannot_use_or_stop_the_parents_kernel() {
    isolated(|| {
        let runtime = start(builder());
        let (traffic, mix) = (Traffic::start(&runtime), runtime.client::<Mix>().unwrap());
        let ticket = mix.submit(&7).unwrap();
        // SAFETY: the child only calls the runtime, which is under test, and leaves by `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let errors = [
                mix.call(&1).err(),
                ticket.wait().err(),
                runtime.pause(LONG).err(),
                runtime.shutdown(LONG).err(),
                runtime.kill(LONG).err(),
            ];
            let stopped = runtime.health() == Health::Stopped && runtime.stats().leases() > 0;
            drop((runtime, mix));
            let refused =
                errors.map(|error| error.map(|error| error.kind())) == [Some(ErrorKind::Forked); 5];
            // SAFETY: it runs nothing more in this process.
            unsafe { libc::_exit(i32::from(!(refused && stopped))) };
        }
        let mut status = -1;
        // SAFETY: it writes one integer.
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
        assert_eq!(status, 0);
        assert_eq!(ticket.wait().unwrap(), Mix::of(7));
        let leases = runtime.stats().leases();
        eventually("more leases have passed", || {
            runtime.stats().leases() > leases + 2
        });
        traffic.flows();
        traffic.finish().unwrap();
        runtime.shutdown(LONG).unwrap();
    });
}

/// A thousand starts and stops. Whatever one of them leaked would show a thousand times.
fn cycle(builder: &Builder, free_device_kib: impl Fn() -> usize) {
    let run = |cycles| {
        for number in 0..cycles {
            let runtime = start(builder.clone());
            answers(&runtime);
            match number % 3 {
                0 => runtime.shutdown(LONG).unwrap(),
                1 => runtime.kill(LONG).unwrap(),
                _ => drop(runtime),
            }
        }
    };
    let mappings = || {
        fs::read_to_string("/proc/self/maps")
            .unwrap()
            .lines()
            .count()
    };

    run(20);
    let (threads, files, mapped) = (count("task"), count("fd"), mappings());
    let (resident, free) = (resident_kib().unwrap(), free_device_kib());
    run(1000);
    eventually("the threads have ended", || count("task") <= threads);
    assert!(count("fd") <= files && mappings() < mapped + 100);
    let grown = resident_kib().unwrap().saturating_sub(resident);
    assert!(grown < 32 * 1024, "the process grew by {grown} KiB");
    let taken = free.saturating_sub(free_device_kib());
    assert!(taken < 32 * 1024, "the GPU lost {taken} KiB");
}

#[test]
fn a_thousand_cycles_leak_no_memory_thread_or_file() {
    // A start that pushes also maps memory through Vulkan and tests it, which takes most of its time.
    if on_gpu() && request_memory() == RequestMemory::Device && !in_child() {
        return Rerun::this_test().within(millis(240_000)).passes();
    }
    isolated(|| {
        // It also keeps the context, which would otherwise be made anew for each cycle.
        let gpu = on_gpu().then(|| Gpu::open(0).unwrap());
        let free_kib = |gpu: &Gpu| {
            let (mut free, mut total) = (0_usize, 0_usize);
            gpu.bind().unwrap();
            // SAFETY: that is its signature.
            let query = unsafe {
                gpu.function::<extern "C" fn(&mut usize, &mut usize) -> Code>("cuMemGetInfo_v2")
            };
            assert_eq!(query.unwrap()(&mut free, &mut total), 0);
            free / 1024
        };
        cycle(&builder(), || gpu.as_ref().map_or(0, free_kib));
    });
}

#[test]
fn cycles_leak_no_driver_object() {
    with_mock(&[], |mock| {
        for number in 0..20 {
            answers(&start(Runtime::builder().reserve_sms(number % 2 == 0)));
            mock.holds_nothing();
        }
    });
}
