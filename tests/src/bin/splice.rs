//! Prints a program's PTX joined with the serve loop's, as the driver gets it. Given the cubin made
//! from that, it prints the bytes of stack and of spills instead. `.ci/assemble` uses it.
//!
//! With one argument, the name of one of its models, it prints the PTX that the bindings make for that.

use std::error::Error;
use std::{env, fs};

use warpmail::Program;
use warpmail::bindings::{Layer, Model, Number, Sizes};
use warpmail::nn::Activation;

fn model(name: &str) -> Option<Model> {
    let matrices = |number, gates, [inputs, units, depth]: [usize; 3]| {
        Layer::Matrices(Sizes {
            number,
            inputs,
            units,
            gates,
            depth,
            has_bias: true,
        })
    };
    let (half, full, gelu) = (
        Number::F16,
        Number::F32,
        Layer::Activation(Activation::Gelu),
    );
    let (layers, streams) = match name {
        "lstm-s" => (
            vec![
                matrices(half, 4, [128, 96, 2]),
                matrices(half, 1, [96, 1, 1]),
            ],
            1,
        ),
        "lstm-s-f32" => (
            vec![
                matrices(full, 4, [128, 96, 2]),
                matrices(full, 1, [96, 1, 1]),
            ],
            1,
        ),
        "everything" => (
            vec![
                matrices(half, 1, [3000, 701, 1]),
                gelu,
                Layer::Norm(701, 1e-5),
                matrices(full, 3, [701, 333, 5]),
                gelu,
                Layer::Softmax,
            ],
            7,
        ),
        _ => return None,
    };
    let named = Vec::from_iter(layers.into_iter().map(|layer| (String::new(), layer)));
    Model::new(&named, streams, 0).ok()
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(env::args());
    if let [_, name] = &arguments[..] {
        print!("{}", model(name).ok_or("there is no such model")?.ptx()?);
        return Ok(());
    }
    let [_, file, sm, grid, cubin @ ..] = &arguments[..] else {
        return Err(
            "usage: splice PROGRAM.ptx SM GRID [CUBIN], such as `splice a.ptx 90 true`".into(),
        );
    };
    let (program, sm, grid) = (fs::read_to_string(file)?, sm.parse()?, grid.parse()?);
    match cubin.first().map(fs::read).transpose()? {
        None => print!("{}", Program::__splice(&program, sm, grid)?),
        Some(cubin) => {
            let (stack, spilled) = Program::__stack(&program, sm, grid, &cubin)?;
            println!("{stack} {spilled}");
        }
    }
    Ok(())
}
