//! Files of weights, as PyTorch saves them.

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use warpmail::{Bf16, F16};

/// A safetensors file of these names, shapes and values. A `dtype` that is no float gets their `f32` bits.
///
/// # Panics
/// If a shape does not suit its values.
pub fn safetensors_file(dtype: Dtype, tensors: &[(String, Vec<usize>, Vec<f32>)]) -> Vec<u8> {
    let bytes_of = |&value: &f32| match dtype {
        Dtype::F16 => F16::from_f32(value).to_bits().to_le_bytes().to_vec(),
        Dtype::BF16 => Bf16::from_f32(value).to_bits().to_le_bytes().to_vec(),
        _ => value.to_le_bytes().to_vec(),
    };
    let data = Vec::from_iter(
        tensors
            .iter()
            .map(|(.., values)| Vec::from_iter(values.iter().flat_map(bytes_of))),
    );
    let views = (tensors.iter().zip(&data)).map(|((name, shape, _), data)| {
        (name, TensorView::new(dtype, shape.clone(), data).unwrap())
    });
    safetensors::serialize(views, Some([("format".into(), "pt".into())].into())).unwrap()
}
