//! The examples of `docs/sharing.md`.

use std::ffi::c_void;
use std::time::Duration;

use warpmail::builtin::Mix;
use warpmail::{Health, Program, Residency, Result};
use warpmail_tests::{builder, deadline, eventually};

use crate::Runtime;

#[test]
fn a_runtime_serves_across_shorter_leases() -> Result<()> {
    let _deadline = deadline();
    let program = Program::builtin();

    let lease = Residency::Leased(Duration::from_millis(2));
    let runtime = Runtime::builder().residency(lease).start(program)?;

    assert_eq!(runtime.settings().residency(), lease);
    let mix = runtime.client::<Mix>()?;
    eventually("some leases have passed", || {
        assert_eq!(mix.call(&7).unwrap(), Mix::of(7));
        runtime.stats().leases() > 3
    });
    Ok(())
}

#[test]
fn other_work_runs_while_the_runtime_is_paused() -> Result<()> {
    let _deadline = deadline();
    let runtime = builder().start(Program::builtin())?;
    let load_the_model = || assert_eq!(runtime.health(), Health::Paused);

    let pause = runtime.pause(Duration::from_secs(10))?;
    load_the_model();
    drop(pause);

    assert_eq!(runtime.client::<Mix>()?.call(&7)?, Mix::of(7));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_reservation_gives_a_stream_on_the_other_sms() -> Result<()> {
    let _deadline = deadline();
    let program = Program::builtin();
    let all = warpmail::DeviceInfo::query(0)?.sm_count();
    let launch_my_kernels = |stream: *mut c_void, sms| {
        assert!(!stream.is_null());
        assert!((1..all).contains(&sms), "{sms} of {all} SMs remain");
    };

    let runtime = Runtime::builder().reserve_sms(true).start(program)?;
    let rest = runtime.remaining_sms().expect("this is a GPU");
    launch_my_kernels(rest.raw_stream(), rest.sm_count());

    assert_eq!(runtime.client::<Mix>()?.call(&7)?, Mix::of(7));
    Ok(())
}
