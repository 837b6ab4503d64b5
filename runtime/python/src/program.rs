//! Programs, and the models that need no handler.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use warpmail::ErrorKind;
use warpmail::bindings::{self, DEVICE_HEADERS, Layer, Number, Sizes};
use warpmail::nn::Activation;

use crate::errors::{OrRaise, exception, refusal};

#[pyclass(frozen, module = "warpmail._native")]
pub struct Program(pub warpmail::Program);

#[pymethods]
impl Program {
    #[staticmethod]
    fn builtin() -> Self {
        Self(warpmail::Program::builtin())
    }

    #[staticmethod]
    fn from_ptx(name: &str, ptx: String) -> Self {
        // SAFETY: the package's documentation passes the contract on.
        Self(unsafe { warpmail::Program::from_ptx_alone(name, ptx) })
    }

    fn with_safetensors(&self, file: &[u8]) -> Self {
        Self(self.0.clone().with_safetensors(file))
    }
}

/// The dataclass of `warpmail/_layers.py`.
#[derive(FromPyObject)]
struct GivenLayer {
    name: String,
    kind: String,
    inputs: usize,
    units: usize,
    depth: usize,
    has_bias: bool,
    parameter: f32,
}

impl GivenLayer {
    fn layer(&self, number: Number) -> Option<Layer> {
        let Self {
            inputs,
            units,
            depth,
            has_bias,
            ..
        } = *self;
        let matrices = |gates| {
            Some(Layer::Matrices(Sizes {
                number,
                inputs,
                units,
                gates,
                depth,
                has_bias,
            }))
        };
        Some(Layer::Activation(match &*self.kind {
            "dense" => return matrices(1),
            "gru" => return matrices(3),
            "lstm" => return matrices(4),
            "norm" => return Some(Layer::Norm(inputs, self.parameter)),
            "softmax" => return Some(Layer::Softmax),
            "relu" => Activation::Relu,
            "leaky_relu" => Activation::LeakyRelu(self.parameter),
            "sigmoid" => Activation::Sigmoid,
            "tanh" => Activation::Tanh,
            "silu" => Activation::Silu,
            "gelu" => Activation::Gelu,
            _ => return None,
        }))
    }
}

#[pyclass(module = "warpmail._native")]
pub struct Model(pub bindings::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python<'_>,
        layers: Vec<GivenLayer>,
        is_half: bool,
        streams: usize,
        grid_blocks: usize,
    ) -> PyResult<Self> {
        let named = |given: &GivenLayer| {
            let unknown = || {
                refusal(
                    py,
                    ErrorKind::Unsupported,
                    format!("there is no layer of the kind {:?}", given.kind),
                )
            };
            Ok((
                given.name.clone(),
                given
                    .layer(if is_half { Number::F16 } else { Number::F32 })
                    .ok_or_else(unknown)?,
            ))
        };
        let layers = layers.iter().map(named).collect::<PyResult<Vec<_>>>()?;
        bindings::Model::new(&layers, streams, grid_blocks)
            .map(Self)
            .or_raise(py)
    }

    fn tensors(&self) -> Vec<(&str, &[usize])> {
        self.0.weights.tensors().collect()
    }

    fn set(&mut self, name: &str, values: PyReadonlyArray1<'_, f32>) -> PyResult<()> {
        self.0
            .weights
            .set(name, values.as_slice()?)
            .or_raise(values.py())
    }

    fn program(&self, py: Python<'_>) -> PyResult<Program> {
        py.detach(|| self.0.program()).map(Program).or_raise(py)
    }
}

#[pyfunction]
pub fn device_headers() -> Vec<(&'static str, &'static str)> {
    DEVICE_HEADERS.into()
}

/// Each tensor's name, its values or else why it has none, and whether the file has it as `f16`.
#[pyfunction]
pub fn read_tensors<'py>(
    py: Python<'py>,
    file: &[u8],
) -> PyResult<Vec<(String, Bound<'py, PyAny>, bool)>> {
    let each =
        bindings::read_tensors(file)
            .or_raise(py)?
            .into_iter()
            .map(|(name, shape, values)| match values {
                Ok((number, values)) => Ok((
                    name,
                    PyArray1::from_vec(py, values).call_method1("reshape", (shape,))?,
                    number == Number::F16,
                )),
                Err(error) => Ok((
                    name,
                    exception(py, &error)
                        .into_value(py)
                        .into_bound(py)
                        .into_any(),
                    false,
                )),
            });
    each.collect()
}
