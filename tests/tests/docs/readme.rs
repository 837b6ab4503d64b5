//! The example of `README.md`.

use std::time::Duration;
use warpmail::{Program, Runtime, builtin::Mix};

fn main() -> warpmail::Result<()> {
    let runtime = Runtime::builder().start(Program::builtin())?;
    let mix = runtime.client::<Mix>()?;
    assert_eq!(mix.call(&7)?, Mix::of(7));
    runtime.shutdown(Duration::from_secs(1))
}

/// The example imports `Runtime` itself, so the stand-in has to come from a module of this name.
mod warpmail {
    pub(super) use ::warpmail::{Program, Result, builtin};

    pub(super) use crate::Runtime;
}

#[test]
fn the_first_call_is_answered_and_the_runtime_stops() {
    let _deadline = warpmail_tests::deadline();
    main().unwrap();
}
