//! Laying weights out as a program reads them, by what its manifest says.

use std::sync::Arc;

use warpmail_device::__private::{Declared, Kind, Number, Plan, Sizes, Tensors, Text};

use super::layout::Layout;
use super::model::Model;
use crate::error::{Error, ErrorKind, Result};

type PackFile = fn(&[u8], &Model) -> Result<Arc<[u128]>>;

/// The weights that a program brings.
#[derive(Clone)]
pub enum WeightSource {
    Tensors(Arc<Tensors>),
    /// For this program's model, by another process.
    Packed(Arc<[u128]>),
    /// The bytes of a file, and what packs those for a model.
    File(Arc<[u8]>, PackFile),
}

fn another_model() -> Error {
    let message = "these weights are not of the model that the program declares as its `weights`: make them with that type";
    Error::new(ErrorKind::LayoutMismatch, message)
}

impl WeightSource {
    /// Checks what can be checked without the work of packing.
    pub fn check(&self, model: &Model) -> Result<()> {
        let suits = match self {
            Self::Tensors(tensors) => model.has_layers(tensors.layers),
            Self::Packed(units) => size_of_val(&**units) == model.weights_bytes(),
            Self::File(..) => model.has_weights(),
        };
        suits.then_some(()).ok_or_else(another_model)
    }

    pub fn pack(&self, model: &Model) -> Result<Arc<[u128]>> {
        self.check(model)?;
        match self {
            Self::Tensors(tensors) => model.pack(tensors).map(Arc::from),
            Self::Packed(units) => Ok(units.clone()),
            Self::File(bytes, pack) => pack(bytes, model),
        }
    }
}

/// The name and the kind of the layer on a `line` of a manifest.
pub(super) fn parse_layer(line: &str) -> Option<(&str, Kind)> {
    let words: [&str; 8] = Vec::from_iter(line.split(' ')).try_into().ok()?;
    let [_, name, kind, number, sizes @ ..] = words;
    let [inputs, units, depth, has_bias] = sizes.map(|size| size.parse::<usize>().ok());
    let gates = match kind {
        "norm" => return Some((name, Kind::Norm(inputs?))),
        "dense" => 1,
        "gru" => 3,
        "lstm" => 4,
        _ => return None,
    };
    let sizes = Sizes {
        number: parse_number(number)?,
        inputs: inputs?,
        units: units?,
        gates,
        depth: depth?,
        has_bias: has_bias? != 0,
    };
    Some((name, Kind::Matrices(sizes)))
}

pub(super) fn parse_number(name: &str) -> Option<Number> {
    let numbers = [Number::F32, Number::F16, Number::Bf16];
    numbers.into_iter().find(|number| number.name() == name)
}

impl Model {
    /// Where the blocks' parts start in its weights.
    pub(super) fn parts_at(&self) -> usize {
        let tables = self.tables.as_ref().and_then(Layout::size);
        tables.unwrap_or(0).next_multiple_of(128)
    }

    pub fn weights_bytes(&self) -> usize {
        let parts = (self.split).map(|split| split.blocks.saturating_mul(split.part_bytes));
        self.parts_at().saturating_add(parts.unwrap_or(0))
    }

    /// Whether these are its tables and its other layers, whatever their names.
    fn has_layers(&self, layers: &[Kind]) -> bool {
        let mut tables = self.table_fields().iter().map(|field| &field.layout);
        let mut lines = self.layers.iter().map(|line| Some(parse_layer(line)?.1));
        let mut is_next = |layer: &Kind| match *layer {
            Kind::Table(0, ..) if self.tables.is_none() => true,
            Kind::Table(.., describe) => {
                tables.next() == Layout::parse(&Text::collect(describe)).as_ref()
            }
            Kind::Norm(ours) => {
                matches!(lines.next(), Some(Some(Kind::Norm(theirs))) if ours == theirs)
            }
            Kind::Matrices(ours) => {
                matches!(lines.next(), Some(Some(Kind::Matrices(theirs))) if ours == theirs)
            }
        };
        layers.iter().all(&mut is_next) && tables.next().is_none() && lines.next().is_none()
    }

    /// `tensors`, whose layers are its own.
    pub(super) fn pack(&self, tensors: &Tensors) -> Result<Box<[u128]>> {
        // Only the number of blocks decides where weights go.
        let declared = Declared {
            has_grid: true,
            grid_blocks: self.split.map_or(1, |split| split.blocks),
            streams: 1,
            scratch: Some(0),
            shard: 0,
        };
        (tensors.pack(&Plan::new(tensors.layers, declared))).ok_or_else(another_model)
    }
}
