//! The host's copy of a model's weights.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use warpmail_device::__private::{Number, Tensor, Tensors, Text};
use warpmail_device::nn::Layers;
use warpmail_device::{Bf16, F16, Message};

use super::packing::WeightSource;
use crate::error::{Error, ErrorKind, Result};

/// The weights of the model `L`, which [`weights!`](crate::weights!) declares, as tensors with PyTorch's
/// names and shapes. Give them to [`Program::with_weights`](crate::Program::with_weights) or
/// [`Runtime::replace_weights`](crate::Runtime::replace_weights). A clone is cheap.
///
/// ```
/// use warpmail::{F16, Weights, nn::Dense};
///
/// warpmail::weights! {
///     struct Net {
///         head: Dense<F16, 3, 1>,
///     }
/// }
/// let mut weights = Weights::<Net>::zeroed();
/// weights.set("head.weight", &[0.5, -1.0, 0.1])?;
/// assert_eq!(weights.get("head.weight")?, [0.5, -1.0, 0.099975586]);
/// assert!(weights.set("head.weight", &[0.5, -1.0, 1e5]).is_err());
/// # Ok::<(), warpmail::Error>(())
/// ```
pub struct Weights<L> {
    pub(super) tensors: Arc<Tensors>,
    model: PhantomData<fn() -> L>,
}

pub(super) fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidWeights, message)
}

fn number_of(tensor: &Tensor) -> Result<Number> {
    let Tensor { name, table, .. } = tensor;
    (tensor.number).ok_or_else(|| {
        invalid(format!(
            "`{name}` holds {table}, which is no tensor of floats: use `set_table`"
        ))
    })
}

/// The values in `bytes`.
pub(super) fn widen(number: Number, bytes: &[u8]) -> impl ExactSizeIterator<Item = f32> {
    let bits =
        |bytes: &[u8]| (bytes.iter().rev()).fold(0, |bits, byte| bits << 8 | u32::from(*byte));
    (bytes.chunks_exact(number.bytes())).map(move |bytes| number.widen(bits(bytes)))
}

/// `values`, rounded for `tensor`. Only a table may hold what is not finite.
fn narrow(tensor: &Tensor, values: impl ExactSizeIterator<Item = f32>) -> Result<Vec<u8>> {
    let (name, number, mut bytes) = (&tensor.name, number_of(tensor)?, Vec::new());
    let (len, shape) = (tensor.bytes.len() / number.bytes(), &tensor.shape);
    if values.len() != len {
        let given = values.len();
        return Err(invalid(format!(
            "`{name}` has the shape {shape:?}, so it takes {len} values and not {given}"
        )));
    }
    bytes.reserve_exact(tensor.bytes.len());
    for (index, value) in values.enumerate() {
        let (bits, largest) = match number {
            Number::F32 => (value.to_bits(), f32::MAX),
            Number::F16 => (F16::from_f32(value).to_bits().into(), 65504.0),
            Number::Bf16 => (Bf16::from_f32(value).to_bits().into(), 3.389_531_4e38),
        };
        if value.is_finite() && !number.widen(bits).is_finite() {
            let number = number.name();
            return Err(invalid(format!(
                "value {index} of `{name}` is {value:?}, and the largest {number} is {largest:?}: scale the weights down, or declare them as f32"
            )));
        } else if !value.is_finite() && tensor.module.is_some() {
            return Err(invalid(format!(
                "value {index} of `{name}` is {value}, and a layer's must be finite: check the training"
            )));
        }
        bytes.extend_from_slice(&bits.to_le_bytes()[..number.bytes()]);
    }
    Ok(bytes)
}

impl<L: Layers> Weights<L> {
    /// All zeros.
    pub fn zeroed() -> Self {
        Self::of(Tensors::new::<L>())
    }

    pub(crate) fn of(tensors: Tensors) -> Self {
        Self {
            tensors: Arc::new(tensors),
            model: PhantomData,
        }
    }

    pub(crate) fn source(&self) -> WeightSource {
        WeightSource::Tensors(self.tensors.clone())
    }

    /// The name and the shape of each tensor of floats.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &[usize])> {
        let floats = self
            .tensors
            .all
            .iter()
            .filter(|tensor| tensor.number.is_some());
        floats.map(|tensor| (&tensor.name[..], &tensor.shape[..]))
    }

    fn find(&self, name: &str) -> Result<&Tensor> {
        let all = &self.tensors.all;
        all.iter()
            .find(|tensor| tensor.name == name)
            .ok_or_else(|| {
                let names = Vec::from_iter(all.iter().map(|tensor| &tensor.name[..])).join(", ");
                invalid(format!(
                    "the model has no tensor {name:?}: use one of {names}"
                ))
            })
    }

    /// Gives `bytes` to the tensor `name`, and to any other layer's that shares the name.
    fn store(&mut self, name: &str, bytes: impl Fn(&Tensor) -> Result<Vec<u8>>) -> Result<()> {
        self.find(name)?;
        let is_named = |tensor: &Tensor| tensor.name == name;
        let named = self.tensors.all.iter().filter(|tensor| is_named(tensor));
        let new: Vec<_> = named.map(bytes).collect::<Result<_>>()?;
        let named =
            (Arc::make_mut(&mut self.tensors).all.iter_mut()).filter(|tensor| is_named(tensor));
        named
            .zip(new)
            .for_each(|(tensor, bytes)| tensor.bytes = bytes);
        Ok(())
    }

    /// The values of a tensor, row by row, as they were rounded.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidWeights`] if the model has no such tensor of floats.
    pub fn get(&self, name: &str) -> Result<Vec<f32>> {
        let tensor = self.find(name)?;
        Ok(widen(number_of(tensor)?, &tensor.bytes).collect())
    }

    /// Sets a tensor, row by row. The values are rounded to the layer's type.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidWeights`] if the model has no such tensor of floats, the count is wrong, a
    /// value overflows that type, or a layer's is not finite. Nothing has then changed.
    pub fn set(&mut self, name: &str, values: &[f32]) -> Result<()> {
        self.store(name, |tensor| narrow(tensor, values.iter().copied()))
    }

    /// Sets a [`Table`](crate::nn::Table) of any type.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidWeights`] if the model has no such table of that type.
    pub fn set_table<T: Message>(&mut self, name: &str, value: &T) -> Result<()> {
        let given = Text::collect(T::describe);
        self.store(name, |tensor| match &tensor.table[..] {
            table if table == given => Ok(bytemuck::bytes_of(value).into()),
            "" => Err(invalid(format!("`{name}` is no table: use `set`"))),
            table => Err(invalid(format!(
                "the table `{name}` holds {table}, and not {given}"
            ))),
        })
    }
}

impl<L> Clone for Weights<L> {
    fn clone(&self) -> Self {
        let (tensors, model) = (self.tensors.clone(), PhantomData);
        Self { tensors, model }
    }
}

#[doc(hidden)]
impl<L> AsRef<Tensors> for Weights<L> {
    fn as_ref(&self) -> &Tensors {
        &self.tensors
    }
}

impl<L> fmt::Debug for Weights<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Weights")
            .field(&std::any::type_name::<L>())
            .finish()
    }
}
