//! The host's copy of a model's weights, in PyTorch's shapes, and how it is packed for a plan.

use std::string::String;
use std::{boxed::Box, format, vec, vec::Vec};

use super::layers::Layers;
use super::matrix::{Matrix, Number};
use super::plan::{Kind, Place, Plan, Sizes};
use crate::handler::message::Text;

/// One tensor, or a table that is none.
#[derive(Clone)]
pub struct Tensor {
    /// As in a file.
    pub name: String,
    /// The name of its layer's module; `None` for a table.
    pub module: Option<&'static str>,
    /// The type of a table, as in a manifest.
    pub table: String,
    /// Its lengths, of which the last varies fastest.
    pub shape: Vec<usize>,
    /// `None` for a table of anything but floats.
    pub number: Option<Number>,
    /// Its values.
    pub bytes: Vec<u8>,
}

impl Tensor {
    fn new(module: &'static str, name: &str, number: Number, shape: &[usize]) -> Self {
        let dot = if module.is_empty() { "" } else { "." };
        Self {
            name: format!("{module}{dot}{name}"),
            module: Some(module),
            table: String::new(),
            shape: shape.into(),
            number: Some(number),
            bytes: vec![0; shape.iter().product::<usize>() * number.bytes()],
        }
    }

    fn table(name: &str, bytes: usize, describe: fn(&mut Text)) -> Self {
        let table = Text::collect(describe);
        let mut words = table.trim_start_matches('[').split(';');
        let element = words.next();
        let numbers = [Number::F32, Number::F16, Number::Bf16];
        let lengths = words.filter_map(|length| length.trim_end_matches(']').parse().ok());
        Self {
            name: name.into(),
            module: None,
            shape: lengths.rev().collect(),
            number: numbers
                .into_iter()
                .find(|number| element == Some(number.name())),
            bytes: vec![0; bytes],
            table,
        }
    }

    /// Value `index` of one that holds `f32`.
    fn value(&self, index: usize) -> f32 {
        bytemuck::pod_read_unaligned(&self.bytes[4 * index..][..4])
    }
}

/// All tensors of a model, in the order of its layers.
#[derive(Clone)]
pub struct Tensors {
    /// Its layers.
    pub layers: &'static [Kind],
    /// Only their bytes may change, and not in length.
    pub all: Vec<Tensor>,
}

impl Tensors {
    /// Zeros.
    pub fn new<L: Layers>() -> Self {
        Self::of(L::LAYERS, L::NAMES)
    }

    /// The same for `layers` with those `names`.
    pub fn of(layers: &'static [Kind], names: &[&'static str]) -> Self {
        let mut all = Vec::new();
        for (kind, name) in layers.iter().zip(names) {
            let module = name.strip_prefix("r#").unwrap_or(name);
            let mut add = |name: &str, number, shape: &[usize]| {
                all.push(Tensor::new(module, name, number, shape))
            };
            match *kind {
                Kind::Table(bytes, _, describe) => all.push(Tensor::table(module, bytes, describe)),
                Kind::Norm(width) => {
                    add("weight", Number::F32, &[width]);
                    add("bias", Number::F32, &[width]);
                }
                Kind::Matrices(sizes) if !sizes.is_recurrent() => {
                    add("weight", sizes.number, &[sizes.units, sizes.inputs]);
                    if sizes.has_bias {
                        add("bias", Number::F32, &[sizes.units]);
                    }
                }
                Kind::Matrices(sizes) => {
                    let rows = sizes.gates * sizes.units;
                    for layer in 0..sizes.depth {
                        let inputs = if layer == 0 {
                            sizes.inputs
                        } else {
                            sizes.units
                        };
                        add(
                            &format!("weight_ih_l{layer}"),
                            sizes.number,
                            &[rows, inputs],
                        );
                        add(
                            &format!("weight_hh_l{layer}"),
                            sizes.number,
                            &[rows, sizes.units],
                        );
                        if sizes.has_bias {
                            add(&format!("bias_ih_l{layer}"), Number::F32, &[rows]);
                            add(&format!("bias_hh_l{layer}"), Number::F32, &[rows]);
                        }
                    }
                }
            }
        }
        Self { layers, all }
    }

    /// Whether they are of the model that `plan` is for.
    pub fn suit(&self, plan: &Plan) -> bool {
        let same = |pair| match pair {
            (&Kind::Matrices(ours), &Kind::Matrices(theirs)) => ours == theirs,
            (&Kind::Norm(ours), &Kind::Norm(theirs)) => ours == theirs,
            (&Kind::Table(.., ours), &Kind::Table(.., theirs)) => {
                Text::collect(ours) == Text::collect(theirs)
            }
            _ => false,
        };
        self.layers.len() == plan.layers.len() && self.layers.iter().zip(plan.layers).all(same)
    }

    /// The weights as a program reads them, unless its `plan` is for another model.
    pub fn pack(&self, plan: &Plan) -> Option<Box<[u128]>> {
        let mut packed = vec![0; self.suit(plan).then(|| plan.weights_bytes() / 16)?];
        let (tables, parts) = bytemuck::cast_slice_mut(&mut packed).split_at_mut(plan.parts_at());
        let mut rest = &self.all[..];
        for (index, kind) in self.layers.iter().enumerate() {
            let count = match kind {
                Kind::Table(..) => 1,
                Kind::Norm(_) => 2,
                Kind::Matrices(sizes) => tensors_in_a_layer(sizes) * sizes.depth,
            };
            let (own, place) = (rest.split_off(..count)?, plan.place(index));
            let parts = parts.chunks_exact_mut(plan.part_bytes().max(1));
            match kind {
                Kind::Table(bytes, ..) => {
                    tables[place.table..][..*bytes].copy_from_slice(&own[0].bytes)
                }
                Kind::Norm(width) => parts.for_each(|part| {
                    let pairs =
                        (0..*width).flat_map(|at| [own[0].value(at), own[1].value(at), 0.0, 0.0]);
                    write_floats(&mut part[place.hot..], pairs);
                }),
                Kind::Matrices(sizes) => parts.enumerate().for_each(|(rank, bytes)| {
                    let split = sizes.split(plan.blocks);
                    let first = rank % split.blocks * split.each;
                    let units = first..sizes.units.min(first + split.each);
                    Part {
                        bytes,
                        sizes,
                        units,
                    }
                    .fill(own, place, plan.blocks);
                }),
            }
        }
        Some(packed.into())
    }
}

fn tensors_in_a_layer(sizes: &Sizes) -> usize {
    (1 + usize::from(sizes.has_bias)) * (1 + usize::from(sizes.is_recurrent()))
}

fn write_floats(to: &mut [u8], values: impl Iterator<Item = f32>) {
    (to.chunks_exact_mut(4).zip(values))
        .for_each(|(to, value)| to.copy_from_slice(&value.to_ne_bytes()));
}

/// The part of a block that has `units` of a layer.
struct Part<'a> {
    bytes: &'a mut [u8],
    sizes: &'a Sizes,
    units: core::ops::Range<usize>,
}

impl Part<'_> {
    fn fill(mut self, tensors: &[Tensor], place: Place, blocks: usize) {
        let sizes = self.sizes;
        let mut hot = self.matrix(place.hot, sizes.first(blocks), &tensors[0]);
        if !sizes.is_recurrent() {
            let biases = tensors.get(1).into_iter();
            let biases = biases.flat_map(|bias| {
                self.units
                    .clone()
                    .flat_map(|unit| [bias.value(unit), 0.0, 0.0, 0.0])
            });
            return write_floats(&mut self.bytes[hot..], biases);
        }
        let mut cold = place.cold;
        for (layer, tensors) in tensors.chunks(tensors_in_a_layer(sizes)).enumerate() {
            if layer > 0 {
                hot = self.matrix(hot, sizes.later(blocks), &tensors[0]);
            }
            cold = self.matrix(cold, sizes.later(blocks), &tensors[1]);
            if let [_, _, input, own] = tensors {
                let of_unit = |unit: usize| {
                    let gate = |bias: &Tensor, gate: usize| bias.value(gate * sizes.units + unit);
                    let both = |at: usize| gate(input, at) + gate(own, at);
                    match sizes.gates {
                        3 => [both(0), both(1), gate(own, 2), gate(input, 2)],
                        _ => [0, 1, 2, 3].map(both),
                    }
                };
                write_floats(
                    &mut self.bytes[cold..],
                    self.units.clone().flat_map(of_unit),
                );
            }
            cold += sizes.bias_bytes(blocks);
        }
    }

    /// Writes the block's rows of `tensor` from `start` on, and returns where they end.
    fn matrix(&mut self, start: usize, matrix: Matrix, tensor: &Tensor) -> usize {
        let (size, Sizes { gates, units, .. }) = (matrix.number.bytes(), *self.sizes);
        for row in 0..self.units.len() * gates {
            let from = (row % gates * units + self.units.start + row / gates) * matrix.columns;
            let values = &tensor.bytes[from * size..][..matrix.columns * size];
            for (step, values) in values.chunks(16 * size).enumerate() {
                let to = &mut self.bytes[start + matrix.offset(row, step)..];
                for (pair, values) in values.chunks(2 * size).enumerate() {
                    to[matrix.within_step(2 * pair)..][..values.len()].copy_from_slice(values);
                }
            }
        }
        start + matrix.bytes()
    }
}
