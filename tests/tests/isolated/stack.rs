//! The context's limit on the stack, which every kernel of the process shares.

use libloading::Library;
use warpmail::builtin::{Builtin, Mix};
use warpmail::{ErrorKind, Program, Runtime};
use warpmail_examples::cuda::Gpu;
use warpmail_tests::eventually;

use crate::mock::with_mock;
use crate::{isolated, start};

const RECURSIVE: &str = include_str!("../../released/632d442/counter.ptx");

#[path = "../../released/632d442/counter.rs"]
pub mod counter;

/// Checks how runtimes treat the `limit`, which `set` changes as an application would.
fn the_limit_is_only_raised(recursive: Program, limit: impl Fn() -> usize, set: impl Fn(usize)) {
    let plain = start(Runtime::builder());
    assert_eq!(plain.client::<Mix>().unwrap().call(&1).unwrap(), Mix::of(1));
    assert_eq!(limit(), 1024);
    drop(plain);

    let builder = Runtime::builder().slots(16).park_after(None);
    let runtime = builder.clone().start(recursive.clone()).unwrap();
    let needed = limit();
    assert!(needed > 4096, "{needed}");
    let pause = runtime.pause(warpmail_tests::LONG).unwrap();
    set(1024);
    drop(pause);
    eventually("the limit is back", || limit() == needed);
    drop(runtime);

    set(needed + 1024);
    drop(builder.clone().start(recursive.clone()).unwrap());
    assert_eq!(limit(), needed + 1024);
    drop(
        builder
            .stack_bytes(Some(needed + 2048))
            .start(recursive)
            .unwrap(),
    );
    assert_eq!(limit(), needed + 2048);
}

#[test]
fn only_a_program_that_needs_more_stack_raises_the_mock_s_limit() {
    with_mock(&[], |mock| {
        // SAFETY: the mock runs the built-in program, whatever it is given.
        let recursive = unsafe { Program::from_ptx::<Builtin>(RECURSIVE) };
        let (limit, set) = (
            || mock.get("stack") as usize,
            |bytes| mock.set("stack", bytes as i64),
        );
        the_limit_is_only_raised(recursive, limit, set);
        mock.holds_nothing();
    });
}

#[test]
#[ignore = "needs a GPU"]
fn only_a_program_that_needs_more_stack_raises_the_limit() {
    isolated(|| {
        let gpu = Gpu::open(0).unwrap();
        gpu.bind().unwrap();
        // SAFETY: those are the signatures in `cuda.h`, and `gpu` keeps a context current.
        unsafe {
            let driver = Library::new("libcuda.so.1").unwrap();
            let get = driver
                .get::<extern "C" fn(&mut usize, u32) -> u32>(b"cuCtxGetLimit")
                .unwrap();
            let set = driver
                .get::<extern "C" fn(u32, usize) -> u32>(b"cuCtxSetLimit")
                .unwrap();
            let limit = || {
                let mut bytes = 0;
                assert_eq!(get(&mut bytes, 0), 0);
                bytes
            };
            let recursive = Program::from_ptx::<counter::Counter>(RECURSIVE);
            the_limit_is_only_raised(recursive.clone(), limit, |bytes| {
                assert_eq!(set(0, bytes), 0)
            });

            // That much for every thread is more memory than the GPU has.
            let error = Runtime::builder()
                .stack_bytes(Some(512 * 1024))
                .start(recursive)
                .unwrap_err();
            assert_ne!(error.kind(), ErrorKind::Faulted);
            assert!(error.to_string().contains("lower `stack_bytes`"), "{error}");
        }
    });
}
