//! Reading weights from a safetensors file.

use std::sync::Arc;

use safetensors::{Dtype, SafeTensorError, SafeTensors};
use warpmail_device::__private::{Number, Tensor, Tensors};
use warpmail_device::nn::Layers;

use super::Program;
use super::layout::{Field, Layout};
use super::model::Model;
use super::packing::{WeightSource, parse_layer, parse_number};
use super::weights::{Weights, invalid, widen};
use crate::error::{Error, Result};

/// The names that an error lists.
const MOST_NAMES: usize = 12;

fn unreadable(bytes: &[u8], cause: SafeTensorError) -> Error {
    let len = bytes.len();
    let reason = match cause {
        _ if bytes.starts_with(b"PK") => {
            "is a zip archive, as `torch.save` writes: use `safetensors.torch.save_file`".to_owned()
        }
        _ if bytes.starts_with(b"version https://git-lfs") => {
            "is only a pointer of Git LFS: run `git lfs pull`".to_owned()
        }
        SafeTensorError::MetadataIncompleteBuffer => {
            "is truncated, or has bytes after its last tensor: copy it again".to_owned()
        }
        SafeTensorError::HeaderTooSmall | SafeTensorError::InvalidHeaderLength => {
            "is truncated within its header, or is no safetensors file: copy it again".to_owned()
        }
        cause => {
            format!("is no safetensors file ({cause}): save it with `safetensors.torch.save_file`")
        }
    };
    invalid(format!("the file of {len} bytes {reason}"))
}

fn number_of(name: &str, dtype: Dtype) -> Result<Number> {
    match dtype {
        Dtype::F32 => Ok(Number::F32),
        Dtype::F16 => Ok(Number::F16),
        Dtype::BF16 => Ok(Number::Bf16),
        other => Err(invalid(format!(
            "{name:?} is {other} in the file, and can be F32, F16 or BF16: save it after `.float()`"
        ))),
    }
}

/// A tensor's name and shape, and its type and values unless it is not one of floats.
pub type FileTensor = (String, Vec<usize>, Result<(Number, Vec<f32>)>);

/// All tensors in the bytes of a safetensors file.
///
/// # Errors
/// If it is truncated or damaged.
pub fn read_tensors(bytes: &[u8]) -> Result<Vec<FileTensor>> {
    let file = SafeTensors::deserialize(bytes).map_err(|cause| unreadable(bytes, cause))?;
    let each = file.tensors().into_iter().map(|(name, tensor)| {
        let values = number_of(&name, tensor.dtype())
            .map(|number| (number, widen(number, tensor.data()).collect()));
        (name, tensor.shape().to_vec(), values)
    });
    Ok(each.collect())
}

fn listed(mut names: Vec<&str>) -> String {
    names.sort_unstable();
    let more = match names.len().saturating_sub(MOST_NAMES) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    format!("{:?}{more}", &names[..names.len().min(MOST_NAMES)])
}

/// The layer of a recurrent stack's tensor.
fn layer_of(name: &str) -> Option<usize> {
    name.rsplit_once("h_l")?.1.parse().ok()
}

/// A layer's weights are looked for before its biases, and a stack's layers in order.
fn fix_for_missing(name: &str) -> &'static str {
    let is_bias = name
        .rsplit('.')
        .next()
        .is_some_and(|last| last.starts_with("bias"));
    match layer_of(name) {
        _ if is_bias => {
            "if it was trained with `bias=False`, give its type a last parameter `false`"
        }
        Some(1..) => "declare as many layers as it was trained with",
        _ => "name the field as the file does, or put `= \"name\"` after its type",
    }
}

impl<L: Layers> Weights<L> {
    /// Reads the bytes of a safetensors file, as PyTorch's `save_file(model.state_dict(), path)` writes it.
    ///
    /// Its tensors can be `f32`, `f16` or `bf16`, and are rounded to each layer's type. Their names may all
    /// have one prefix, such as `model.` or `_orig_mod.`. The tensors of other modules are ignored, and a
    /// table that is no tensor of floats stays zeros.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidWeights`](crate::ErrorKind::InvalidWeights) if the file is truncated or damaged,
    /// or holds the model under several prefixes. Also if a tensor is missing, has another shape or type,
    /// is refused by [`Weights::set`], or is in a layer's module and not in the layer.
    pub fn from_safetensors(bytes: &[u8]) -> Result<Self> {
        Self::zeroed().read_file(bytes)
    }

    fn read_file(self, bytes: &[u8]) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes).map_err(|cause| unreadable(bytes, cause))?;
        let prefix = self.prefix_in(&file)?;
        self.read(&file, prefix)
    }

    /// The same for the tensors whose names start with `prefix`, such as `teacher` or `teacher.`.
    ///
    /// # Errors
    /// As for [`Weights::from_safetensors`].
    pub fn from_safetensors_under(bytes: &[u8], prefix: &str) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes).map_err(|cause| unreadable(bytes, cause))?;
        let dot = if prefix.is_empty() || prefix.ends_with('.') {
            ""
        } else {
            "."
        };
        Self::zeroed().read(&file, &format!("{prefix}{dot}"))
    }

    /// The prefix under which the file has most of the model's tensors, and none if that is as good.
    fn prefix_in<'f>(&self, file: &'f SafeTensors<'_>) -> Result<&'f str> {
        let mut counts = std::collections::BTreeMap::from([("", 0)]);
        for found in file.names() {
            let prefixes = self
                .tensors()
                .filter_map(|(name, _)| found.strip_suffix(name));
            for prefix in prefixes.filter(|prefix| prefix.is_empty() || prefix.ends_with('.')) {
                *counts.entry(prefix).or_default() += 1;
            }
        }
        let most = counts.values().copied().max().unwrap_or(0);
        counts.retain(|_, count| *count == most);
        match Vec::from_iter(counts.into_keys())[..] {
            [prefix] | [prefix @ "", ..] => Ok(prefix),
            ref prefixes => Err(invalid(format!(
                "the file has the model's tensors under each of {}: choose one with `from_safetensors_under`",
                listed(prefixes.into())
            ))),
        }
    }

    fn read(mut self, file: &SafeTensors<'_>, prefix: &str) -> Result<Self> {
        let wanted = self
            .tensors()
            .map(|(name, shape)| (name.to_owned(), shape.to_vec()));
        for (own, shape) in Vec::from_iter(wanted) {
            let name = format!("{prefix}{own}");
            let tensor = file.tensor(&name).map_err(|_| {
                invalid(format!(
                    "the file has no tensor {name:?}, only {}: {}",
                    listed(file.names()),
                    fix_for_missing(&own)
                ))
            })?;
            if tensor.shape() != shape {
                return Err(invalid(format!(
                    "{name:?} has the shape {:?} in the file, and {shape:?} in the model: declare the sizes that it was trained with{}",
                    tensor.shape(),
                    layer_of(&own).map_or(
                        "",
                        |_| ". An LSTM has four rows for each unit, and a GRU three"
                    )
                )));
            }
            let number = number_of(&name, tensor.dtype())?;
            self.set(&own, &Vec::from_iter(widen(number, tensor.data())))?;
        }
        self.check_unused(file, prefix).map(|()| self)
    }

    /// A further layer, direction or bias would make the file another model than the one that is served.
    fn check_unused(&self, file: &SafeTensors<'_>, prefix: &str) -> Result<()> {
        let all = &self.tensors.all;
        let is_left_out = |name: &&str| {
            name.strip_prefix(prefix).is_some_and(|name| {
                let (module, last) = name.rsplit_once('.').unwrap_or(("", name));
                (last.starts_with("weight") || last.starts_with("bias"))
                    && all.iter().any(|tensor| tensor.module == Some(module))
                    && all.iter().all(|tensor| tensor.name != name)
            })
        };
        match Vec::from_iter(file.names().into_iter().filter(is_left_out)) {
            names if names.is_empty() => Ok(()),
            names => Err(invalid(format!(
                "the file also has {}, which the model would leave out: declare all its layers and biases, and use no second direction or projection",
                listed(names)
            ))),
        }
    }
}

impl Program {
    /// The same program, to start with the weights in the bytes of a safetensors file. It needs no
    /// type for the model, so it suits [`Program::from_ptx_alone`].
    ///
    /// The file is read as by [`Weights::from_safetensors`] when the program loads. Its modules must be
    /// named like the model's fields, since GPU code does not keep a `= "name"`.
    #[must_use]
    pub fn with_safetensors(self, bytes: impl Into<Arc<[u8]>>) -> Self {
        let weights = Some(WeightSource::safetensors(bytes.into()));
        Self { weights, ..self }
    }
}

impl WeightSource {
    pub fn safetensors(bytes: Arc<[u8]>) -> Self {
        Self::File(bytes, pack_file)
    }
}

/// Zeros for the table `field`.
fn table(field: &Field) -> Tensor {
    let (mut element, mut shape) = (&field.layout, Vec::new());
    while let Layout::Array(inner, len) = element {
        shape.push(*len);
        element = inner;
    }
    Tensor {
        name: field.name.clone(),
        module: None,
        table: field.layout.to_string(),
        shape,
        number: parse_number(&element.to_string()),
        bytes: vec![0; field.layout.size().unwrap_or(0)],
    }
}

fn pack_file(bytes: &[u8], model: &Model) -> Result<Arc<[u128]>> {
    let unknown = || invalid("the program has a layer that this warpmail lacks: upgrade it".into());
    let layers = model.layers.iter().map(|line| {
        let (name, kind) = parse_layer(line).ok_or_else(unknown)?;
        Ok((&*name.to_owned().leak(), kind))
    });
    // A few words for each layer, which tensors borrow for good.
    let (names, kinds): (Vec<_>, Vec<_>) = layers.collect::<Result<_>>()?;
    let (mut tensors, fields) = (Tensors::of(kinds.leak(), &names), model.table_fields());
    let in_layers = tensors.all.len();
    tensors.all.extend(fields.iter().map(table));
    let tensors = Weights::<()>::of(tensors).read_file(bytes)?.tensors;
    let mut packed = vec![0_u128; model.parts_at() / 16];
    for (field, table) in fields.iter().zip(&tensors.all[in_layers..]) {
        let place = bytemuck::cast_slice_mut(&mut packed).get_mut(field.offset..);
        let place = place.and_then(|rest| rest.get_mut(..table.bytes.len()));
        place.ok_or_else(unknown)?.copy_from_slice(&table.bytes);
    }
    packed.extend(model.pack(&tensors)?);
    Ok(packed.into())
}
