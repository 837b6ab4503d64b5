//! The examples of `docs/handlers-cuda.md`, except the first program, which `tests/guide` builds.

use warpmail::{Program, Result};
use warpmail_tests::{builder, deadline};

warpmail::program! {
    struct Bank {
        state: u64,
        scratch: 16384,
    }
    thread Spend(u64) -> u64;
}

#[test]
#[ignore = "needs a GPU"]
fn a_balance_in_cuda_starts_full_and_is_kept() -> Result<()> {
    let _deadline = deadline();
    // SAFETY: `spend` in `docs.cu` writes only its output and its state.
    let program = unsafe { Program::from_ptx::<Bank>(warpmail_tests::ptx("docs_cuda")) };
    let runtime = builder().start(program)?;
    let spend = runtime.client::<Spend>()?;
    assert_eq!(spend.call(&950)?, 50);
    assert_eq!(spend.call(&60).unwrap_err().handler_code(), Some(7));
    assert_eq!(spend.call(&50)?, 0);
    Ok(())
}
