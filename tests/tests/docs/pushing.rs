//! The example of `docs/pushing.md`.

use warpmail::builtin::Mix;
use warpmail::{Program, RequestMemory, Result};
use warpmail_tests::deadline;

use crate::Runtime;

#[test]
fn a_runtime_serves_whether_or_not_it_can_push() -> Result<()> {
    let _deadline = deadline();

    let builder = Runtime::builder().request_memory(RequestMemory::DeviceIfPossible);
    let runtime = builder.start(Program::builtin())?;
    match runtime.push_route() {
        Ok(route) => println!("requests are pushed through {route}"),
        Err(why) => println!("{why}"),
    }

    assert_eq!(runtime.client::<Mix>()?.call(&7)?, Mix::of(7));
    Ok(())
}
