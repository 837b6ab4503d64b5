//! The examples of `docs/grids.md`.

#[path = "../../programs/docs_batch.rs"]
mod batched;
#[path = "../../programs/docs_grid.rs"]
mod program;

use program::{Load, Model, Score};
use warpmail::{Program, Result};
use warpmail_tests::deadline;

use crate::Runtime;

#[test]
fn each_block_scores_with_the_weights_that_it_loaded() -> Result<()> {
    let _deadline = deadline();
    // SAFETY: `cargo ptx` compiled it from that module, which is safe Rust.
    let program = unsafe { Program::from_ptx::<Model>(warpmail_tests::ptx("docs_grid")) };

    let runtime = Runtime::builder().start(program)?;

    let rows: Vec<[f32; 256]> = (0..32).map(|row| [row as f32; 256]).collect();
    let weights = runtime.upload(&rows)?;
    runtime.client::<Load>()?.call_with(&(), weights)?;

    let scores = runtime.client::<Score>()?.call(&[0.5; 256])?;
    assert_eq!(scores[3], 3.0 * 0.5 * 256.0);

    let expected: Vec<_> = (0..32).map(|row| row as f32 * 128.0).collect();
    assert_eq!(scores, expected);
    Ok(())
}

#[test]
fn each_request_of_a_batch_gets_its_total() -> Result<()> {
    let _deadline = deadline();
    // SAFETY: `cargo ptx` compiled it from that module, which is safe Rust.
    let program = unsafe { Program::from_ptx::<batched::Model>(warpmail_tests::ptx("docs_batch")) };
    let runtime = Runtime::builder().start(program)?;
    runtime.client::<batched::Load>()?.call(&())?;
    let inputs = (0..50).map(|n| [n as f32; 256]);
    let totals: Result<Vec<_>> = runtime.client::<batched::Total>()?.stream(inputs).collect();
    assert!(
        totals?
            .into_iter()
            .eq((0..50).map(|n| (n * 6 * 256) as f32))
    );
    Ok(())
}
