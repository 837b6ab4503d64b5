//! The examples of `docs/handlers.md`, except the first program, which `tests/guide` builds.

#[path = "../../programs/docs_after.rs"]
mod after;
#[path = "../../programs/docs.rs"]
mod program;

use std::time::Duration;

use program::{Bank, Center, Spend};
use warpmail::{Program, Result};
use warpmail_tests::deadline;

use crate::Runtime;

fn program() -> Program {
    // SAFETY: `cargo ptx` compiled it from that module, which is safe Rust.
    unsafe { Program::from_ptx::<Bank>(warpmail_tests::ptx("docs")) }
}

#[test]
fn a_block_subtracts_the_mean() -> Result<()> {
    let _deadline = deadline();
    let runtime = Runtime::builder().start(program())?;
    let centered = runtime.client::<Center>()?.call(&[1.0, 2.0, 6.0])?;
    assert_eq!(centered, [-2.0, -1.0, 3.0]);
    Ok(())
}

#[test]
fn a_balance_is_kept_and_reported_when_it_is_low() -> Result<()> {
    let _deadline = deadline();
    let runtime = Runtime::builder().start(program())?;

    runtime.params::<Bank>()?.set(&100);
    let warnings = runtime.events::<Bank>()?;
    let spend = runtime.client::<Spend>()?.take_lane()?;

    assert_eq!(spend.call(&950)?, 50);
    assert_eq!(warnings.recv_timeout(Duration::from_secs(10))?, 50);
    assert_eq!(spend.call(&60).unwrap_err().handler_code(), Some(7));
    Ok(())
}

#[test]
fn a_runtime_with_a_larger_stack_serves() -> Result<()> {
    let _deadline = deadline();

    let builder = Runtime::builder().stack_bytes(Some(32 * 1024));

    let runtime = builder.start(program())?;
    assert_eq!(runtime.settings().stack_bytes(), Some(32 * 1024));
    assert_eq!(runtime.client::<Spend>()?.call(&1)?, 999);
    Ok(())
}

#[test]
fn the_mean_is_ready_for_the_next_price() -> Result<()> {
    let _deadline = deadline();
    // SAFETY: `cargo ptx` compiled it from that module, which is safe Rust.
    let program = unsafe { Program::from_ptx::<after::Prices>(warpmail_tests::ptx("docs_after")) };
    let runtime = Runtime::builder().start(program)?;
    let surprise = runtime.client::<after::Surprise>()?;
    assert_eq!(surprise.call(&2000.0)?, 2000.0);
    assert_eq!(surprise.call(&5.0)?, 3.0);
    Ok(())
}
