//! Serves a model of `docs/models.md` for `tests/trained.py`, with raw floats on standard input and output.

#[path = "../../programs/docs_classifier.rs"]
mod classifier;
#[path = "../../programs/docs_model.rs"]
mod model;

use std::error::Error;
use std::io::{Read, Write, stdin, stdout};
use std::{env, fs};

use warpmail::{Handlers, Operation, Program, Weights};
use warpmail_tests::{builder, ptx};

fn serve<P, O, const IN: usize, const OUT: usize>(
    name: &str,
    path: &str,
) -> Result<(), Box<dyn Error>>
where
    P: Handlers,
    O: Operation<Input = [f32; IN], Output = [f32; OUT], Buffers = ()>,
{
    let weights = Weights::<P::Weights>::from_safetensors(&fs::read(path)?)?;
    // SAFETY: `cargo ptx` compiled it from that module, which is safe Rust.
    let program = unsafe { Program::from_ptx::<P>(ptx(name)) };
    let runtime = builder().start(program.with_weights(&weights))?;
    let (client, mut bytes) = (runtime.client::<O>()?, Vec::new());
    stdin().read_to_end(&mut bytes)?;
    let floats = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes));
    for input in floats.as_chunks().0 {
        stdout().write_all(client.call(input)?.map(f32::to_ne_bytes).as_flattened())?;
    }
    Ok(stdout().flush()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    match &Vec::from_iter(env::args())[..] {
        [_, kind, path] if kind == "lstm" => {
            serve::<model::Model, model::Step, 8, 1>("docs_model", path)
        }
        [_, kind, path] if kind == "mlp" => {
            serve::<classifier::Model, classifier::Classify, 20, 5>("docs_classifier", path)
        }
        _ => Err("usage: serve-saved lstm|mlp FILE".into()),
    }
}
