//! The examples of `docs/models.md`.

#[path = "../../programs/docs_model.rs"]
mod handlers;
#[path = "../../programs/docs_streams.rs"]
mod streams;

use std::error::Error;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use handlers::{Model, Net, Step};
use safetensors::Dtype;
use warpmail::{Program, Weights};
use warpmail_tests::{deadline, safetensors_file};

use crate::Runtime;

/// A model that always predicts `bias`.
fn constant(bias: f32) -> Vec<u8> {
    let tensor = |(name, shape): (&str, &[usize])| {
        let value = if name == "head.bias" { bias } else { 0.0 };
        (
            name.into(),
            shape.into(),
            vec![value; shape.iter().product()],
        )
    };
    safetensors_file(
        Dtype::F32,
        &Vec::from_iter(Weights::<Net>::zeroed().tensors().map(tensor)),
    )
}

#[test]
fn a_saved_model_is_served_and_replaced() -> Result<(), Box<dyn Error>> {
    let (_deadline, folder) = (deadline(), tempfile::tempdir()?);
    let path = &folder.path().join("model.safetensors");
    fs::write(path, constant(0.5))?;
    // SAFETY: `cargo ptx` compiled it from that module, which is safe Rust.
    let program = unsafe { Program::from_ptx::<Model>(warpmail_tests::ptx("docs_model")) };

    let weights = Weights::<Net>::from_safetensors(&fs::read(path)?)?;
    let runtime = Runtime::builder().start(program.with_weights(&weights))?;
    let step = runtime.client::<Step>()?;
    let [prediction] = step.call(&[0.5; 8])?;

    assert_eq!(prediction, 0.5);
    fs::write(path, constant(2.0))?;

    let retrained = Weights::<Net>::from_safetensors(&fs::read(path)?)?;
    runtime.replace_weights(&retrained, Duration::from_secs(5))?;

    assert_eq!(step.call(&[0.5; 8])?, [2.0]);
    Ok(())
}

#[test]
fn each_user_has_a_history_until_it_is_forgotten() -> warpmail::Result<()> {
    let (_deadline, mut weights) = (deadline(), Weights::<streams::Net>::zeroed());
    weights.set("gru.bias_ih_l0", &[1.0; 96])?;
    weights.set(
        "head.weight",
        &Vec::from_iter((0..50 * 32).map(|at| (at / 32) as f32)),
    )?;
    // SAFETY: `cargo ptx` compiled it from that module, which is safe Rust.
    let program =
        unsafe { Program::from_ptx::<streams::Model>(warpmail_tests::ptx("docs_streams")) };
    let runtime = Runtime::builder().start(program.with_weights(&weights))?;
    let suggest = runtime.client::<streams::Suggest>()?;

    let first = suggest.call(&[999, 0])?;
    assert_eq!(first.map(|best| best.index), [49, 48, 47]);
    assert!(suggest.call(&[999, 0])?[0].score > first[0].score);
    assert_eq!(suggest.call(&[7, 0])?, first);
    runtime.client::<streams::Forget>()?.call(&999)?;
    assert_eq!(suggest.call(&[999, 0])?, first);
    Ok(())
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn trained_models_answer_as_pytorch_does() {
    let test = env::current_exe().unwrap();
    let server = test.ancestors().nth(2).unwrap().join("serve-saved");
    let mut python = Command::new("timeout");
    python.args(["-s", "KILL", "55", "python3", "trained.py"]);
    assert!(python.arg(server).status().unwrap().success());
}
