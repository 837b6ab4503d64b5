//! Weights, layers, and the other operations of the crate in `model`.

use std::marker::PhantomData;
use std::net::Ipv4Addr;
use std::ops::Bound;

use compatibility_model::{Best, Classify, Forget, Load, Model, Net, Rank, Relay, Rule, Step};
use serde_json::json;
use warpmail::nn::{self, Activation, Ranked};
use warpmail::{Backend, ErrorKind, Result, Runtime, Weights};

use crate::call;
use crate::handlers::{Rate, Tables};

/// A safetensors file of one tensor.
pub fn safetensors(name: &str, shape: &[usize], values: &[f32]) -> Vec<u8> {
    let data: &[u8] = bytemuck::cast_slice(values);
    let header = json!({name: {"dtype": "F32", "shape": shape, "data_offsets": [0, data.len()]}});
    let header = header.to_string();
    [
        &(header.len() as u64).to_le_bytes(),
        header.as_bytes(),
        data,
    ]
    .concat()
}

pub fn use_all(backend: Backend) -> Result<()> {
    let program = warpmail::include_program!(Model, "compatibility-model");
    let builder = Runtime::builder().backend(backend).allow_spills(true);
    let error = builder.clone().start(program.clone()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidWeights);
    let runtime = builder.clone().start(program.with_weights(&weights()?))?;
    layers(&runtime)?;
    others(&runtime)?;
    drop(runtime);

    let file = safetensors("model.rates", &[2], &[1.0, 2.0]);
    assert_eq!(
        Weights::<Tables>::from_safetensors(&file)?.get("rates")?,
        [1.0, 2.0]
    );
    let under = Weights::<Tables>::from_safetensors_under(&file, "model")?;
    assert_eq!(under.get("rates")?, [1.0, 2.0]);
    let error = Weights::<Tables>::from_safetensors(&file[..20]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidWeights);
    let runtime = builder.start(crate::runtimes::desk().with_safetensors(file))?;
    assert_eq!(call::<Rate>(&runtime, &1)?, 2.0);

    let sigmoid = 1.0 / (1.0 + 1.0_f32.exp());
    let functions = [nn::exp, nn::sigmoid, nn::tanh];
    assert_near(&functions.map(|of| of(-1.0)), &[0.3679, sigmoid, -0.7616]);
    use Activation::{Gelu, LeakyRelu, Relu, Sigmoid, Silu, Tanh};
    let all = [
        Activation::None,
        Relu,
        LeakyRelu(0.5),
        Sigmoid,
        Tanh,
        Silu,
        Gelu,
    ];
    assert_near(
        &all.map(|activation| activation.of(-1.0)),
        &[-1.0, 0.0, -0.5, sigmoid, -0.7616, -sigmoid, -0.1587],
    );
    Ok(())
}

fn weights() -> Result<Weights<Net>> {
    let mut weights = Weights::<Net>::zeroed();
    let has = |name: &str, shape: &[usize]| weights.tensors().any(|tensor| tensor == (name, shape));
    assert!(has("0.bias", &[4]) && has("lstm.weight_hh_l1", &[16, 4]) && !has("head.bias", &[4]));
    let identity: [f32; 16] = std::array::from_fn(|at| f32::from(at % 5 == 0));
    weights.set("items.weight", &[0.0, 0.0, 0.0, 0.0, -3.0, 2.0, 0.0, 2.0])?;
    weights.set("0.weight", &identity)?;
    weights.set("norm.weight", &[1.0; 4])?;
    weights.set("head.weight", &identity)?;
    weights.set("lstm.bias_ih_l1", &[1.0; 16])?;
    weights.set("gru.weight_ih_l0", &[0.25; 48])?;
    let error = weights.set("head.weight", &[1e5; 16]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidWeights);
    assert_eq!(weights.get("head.weight")?, identity);
    Ok(weights)
}

fn layers(runtime: &Runtime) -> Result<()> {
    assert_near(
        &call::<Classify>(runtime, &1)?,
        &[0.0596, 0.4404, 0.0596, 0.4404],
    );

    let sigmoid = |x: f32| 1.0 / (1.0 + (-x).exp());
    let lstm = sigmoid(1.0) * (sigmoid(1.0) * 1.0_f32.tanh()).tanh();
    let first = [(1.0 - sigmoid(lstm)) * lstm.tanh(); 4];
    assert_near(&call::<Step>(runtime, &0)?, &first);
    assert!(call::<Step>(runtime, &0)?[0] > first[0] + 0.01);
    assert_near(&call::<Step>(runtime, &2)?, &first);
    call::<Forget>(runtime, &0)?;
    assert_near(&call::<Step>(runtime, &0)?, &first);
    assert_eq!(
        call::<Step>(runtime, &3).unwrap_err().kind(),
        ErrorKind::OutOfRange
    );
    Ok(())
}

fn others(runtime: &Runtime) -> Result<()> {
    assert_eq!(call::<Rank>(runtime, &[2.0, f32::NAN, 3.0])?, [2, 2, 0]);
    assert_eq!(call::<Load>(runtime, &())?, [4.0, 5.0]);
    let best = call::<Best>(runtime, &())?.map(|Ranked { index, score }| (index, score));
    assert_eq!(best, [(1, 5.0), (3, 4.0)]);
    let rule = Rule {
        address: Ipv4Addr::new(192, 0, 2, 1),
        ports: [Bound::Excluded(1), Bound::Unbounded],
        sizes: (1, -2, -3),
        unit: PhantomData,
    };
    assert_eq!(call::<Relay>(runtime, &rule)?, rule);
    Ok(())
}

#[track_caller]
fn assert_near(got: &[f32], wanted: &[f32]) {
    let near = got.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-3);
    assert!(
        near && got.len() == wanted.len(),
        "{got:?} is not {wanted:?}"
    );
}
