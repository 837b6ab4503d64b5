//! A program for a model that is a plain sequence of layers, made without a compiler.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use warpmail_device::__private::{
    Declared, Dimensions, Kind, MOST_STAGES, Number, Outline, Plan, Sequence, Sizes, Stage,
    StageKind, Tensors,
};
use warpmail_device::__private::{Described, Text};
use warpmail_device::abi::{EXCHANGE_BYTES, SMALL_BYTES};
use warpmail_device::nn::Activation;

use crate::error::{Error, ErrorKind, Result};
use crate::program::{Program, WeightSource, Weights, with_stages};
use crate::runtime::Runtime;

/// The most inputs or outputs of a layer. With any padding they fit one exchange.
const MOST_WIDTH: usize = EXCHANGE_BYTES / 4 - 256;
const MOST_DEPTH: usize = 64;
/// A block's share must be under 2 GiB.
const MOST_WEIGHTS: usize = 1 << 28;
const MOST_STREAMS: usize = 1 << 24;

/// Where the CPU backend finds the stages.
type StageTable = [u64; MOST_STAGES * Stage::WORDS];

/// One step of a model.
#[derive(Clone, Copy, Debug)]
pub enum Layer {
    /// A dense layer, or a stack of recurrent ones. Its number is `F32` or `F16`.
    Matrices(Sizes),
    /// A layer norm, with its width and its epsilon.
    Norm(usize, f32),
    /// An activation.
    Activation(Activation),
    /// A softmax.
    Softmax,
}

/// A model's program and its weights, which start as zeros.
///
/// It has the operation `Step`. With recurrent layers it also has `Reset`, and with several streams
/// `StepStream`.
pub struct Model {
    stages: Vec<Stage>,
    manifest: String,
    plan: Plan,
    /// With the names that the layers were given.
    pub weights: Weights<()>,
}

fn refuse<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// The floats that the model takes, once each layer is known to suit the one before.
fn check(layers: &[(String, Layer)], streams: usize) -> Result<usize> {
    let (mut inputs, mut width, mut weights) = (None, None, 0);
    for (name, layer) in layers {
        let (takes, gives, gates, depth) = match *layer {
            Layer::Matrices(sizes) => (sizes.inputs, sizes.units, sizes.gates, sizes.depth),
            Layer::Norm(width, _) => (width, width, 0, 1),
            _ => continue,
        };
        let most = if inputs.is_none() { 16384 } else { MOST_WIDTH };
        if !(1..=most).contains(&takes)
            || !(1..=MOST_WIDTH).contains(&gives)
            || !(1..=MOST_DEPTH).contains(&depth)
        {
            return refuse(format!(
                "the layer {name:?} has {takes} inputs, {gives} outputs and a depth of {depth}, and the limits are 1 to {most}, {MOST_WIDTH} and {MOST_DEPTH}: use a smaller one"
            ));
        }
        if let Some(given) = width.replace(gives).filter(|given| *given != takes) {
            let message = format!(
                "the layer {name:?} takes {takes} values, and the one before gives {given}: list the layers in the order in which they run"
            );
            return Err(Error::new(ErrorKind::InvalidShape, message));
        }
        inputs.get_or_insert(takes);
        weights += gates * gives * (takes + usize::from(gates > 1) * (2 * depth - 1) * gives);
    }
    if weights > MOST_WEIGHTS {
        return refuse(format!(
            "the model has {weights} weights, and the limit is {MOST_WEIGHTS}: use a smaller one"
        ));
    }
    if !(1..=MOST_STREAMS).contains(&streams) {
        let message = format!("`streams` is {streams}, and must be from 1 to {MOST_STREAMS}");
        return Err(Error::new(ErrorKind::InvalidSetting, message));
    }
    inputs.filter(|_| weights > 0).map_or_else(
        || refuse("the model has no dense or recurrent layer: give it one".to_owned()),
        Ok,
    )
}

/// The layers that are stages, each with the activation that it does itself.
fn fused(layers: &[(String, Layer)]) -> Vec<(&str, Layer, Activation)> {
    let mut stages: Vec<(&str, Layer, Activation)> = Vec::new();
    for (name, layer) in layers {
        match (*layer, stages.last_mut()) {
            (Layer::Activation(Activation::None), _) => {}
            (
                Layer::Activation(next),
                Some((_, Layer::Matrices(sizes), own @ Activation::None)),
            ) if !sizes.is_recurrent() => *own = next,
            (Layer::Activation(own), _) => stages.push((name, *layer, own)),
            _ => stages.push((name, *layer, Activation::None)),
        }
    }
    stages
}

impl Layer {
    /// What the plan has for it, if it has weights.
    fn kind(&self) -> Option<Kind> {
        match *self {
            Self::Matrices(sizes) => Some(Kind::Matrices(sizes)),
            Self::Norm(width, _) => Some(Kind::Norm(width)),
            _ => None,
        }
    }

    /// Its sizes if it takes `width` values. One without matrices passes for a dense layer of one unit.
    fn sizes(&self, width: usize) -> Sizes {
        match *self {
            Self::Matrices(sizes) => sizes,
            _ => Sizes {
                number: Number::F32,
                inputs: width,
                units: 1,
                gates: 1,
                depth: 1,
                has_bias: false,
            },
        }
    }
}

impl Model {
    /// `layers` have the names of their modules. `grid_blocks` is zero for as many as suit them.
    ///
    /// # Errors
    /// If a size is past its limit, or a layer does not suit the one before.
    pub fn new(layers: &[(String, Layer)], streams: usize, grid_blocks: usize) -> Result<Self> {
        let (inputs, steps) = (check(layers, streams)?, fused(layers));
        if steps.len() > MOST_STAGES || grid_blocks > 128 {
            return refuse(format!(
                "the model has {} layers on {grid_blocks} blocks, and the limits are {MOST_STAGES} and 128: use fewer",
                steps.len()
            ));
        }
        let table = Kind::Table(
            size_of::<StageTable>(),
            align_of::<StageTable>(),
            StageTable::describe,
        );
        // A few words for each layer, which plans and tensors borrow for good.
        let weighted = steps
            .iter()
            .filter_map(|(name, layer, _)| Some((&*(*name).to_owned().leak(), layer.kind()?)));
        let (names, kinds): (Vec<_>, Vec<_>) = [("warpmail stages", table)]
            .into_iter()
            .chain(weighted)
            .unzip();
        let kinds = &*kinds.leak();
        let plan_with = |scratch| {
            Plan::new(
                kinds,
                Declared {
                    has_grid: true,
                    grid_blocks,
                    streams,
                    scratch: Some(scratch),
                    shard: 0,
                },
            )
        };

        // Only the outputs' places depend on the blocks, and only the layers' own memory on the scratch.
        let blocks = plan_with(0).blocks;
        let mut scratch =
            usize::from(4 * inputs >= SMALL_BYTES) * (4 * inputs).next_multiple_of(16);
        let (mut width, mut places) = (inputs, Vec::new());
        for (_, layer, _) in &steps {
            let sizes = layer.sizes(width);
            places.push((sizes, scratch));
            let mut room = width;
            if let Layer::Matrices(_) = layer {
                (width, room) = (sizes.units, sizes.split(blocks).units());
            }
            scratch += (4 * room).next_multiple_of(16);
        }
        let (plan, (last, outputs_at)) = (plan_with(scratch), places[places.len() - 1]);
        // Weights suit a program only if all its steps are the same, which the table's name stands for.
        let mut hasher = DefaultHasher::new();
        (steps.iter()).for_each(|(_, layer, activation)| {
            format!("{layer:?}{activation:?}").hash(&mut hasher)
        });
        let manifest = manifest(&plan, hasher.finish(), inputs, width);
        let is_dense =
            matches!(steps[steps.len() - 1].1, Layer::Matrices(sizes) if !sizes.is_recurrent());
        let outline = Outline {
            stages: steps.len(),
            inputs,
            outputs: width,
            outputs_at,
            last_replies: usize::from(
                is_dense && last.split(blocks).blocks == 1 && 4 * width <= SMALL_BYTES,
            ),
            manifest_bytes: manifest.len(),
        };
        let (mut stages, mut index) = (Vec::new(), 0);
        for ((_, layer, activation), (sizes, outputs_at)) in steps.iter().zip(places) {
            let (activation, slope) = Stage::number_of(*activation);
            let (kind, parameter) = match *layer {
                Layer::Matrices(sizes) if sizes.is_recurrent() => (StageKind::Recurrent, 0.0),
                Layer::Matrices(_) => (StageKind::Dense, slope),
                Layer::Norm(_, epsilon) => (StageKind::Norm, epsilon),
                Layer::Activation(_) => (StageKind::Activation, slope),
                Layer::Softmax => (StageKind::Softmax, 0.0),
            };
            index += usize::from(layer.kind().is_some());
            stages.push(Stage {
                outline,
                kind,
                dimensions: Dimensions::new(sizes, plan.parts()),
                place: plan.place(index),
                outputs_at,
                replies: outline.last_replies * usize::from(stages.len() + 1 == steps.len()),
                activation,
                parameter: parameter.to_bits() as usize,
            });
        }
        let mut tensors = Tensors::of(kinds, &names);
        let words = stages
            .iter()
            .flat_map(|stage| stage.words())
            .flat_map(|word| (word as u64).to_ne_bytes());
        (tensors.all[0].bytes.iter_mut().zip(words)).for_each(|(to, byte)| *to = byte);
        Ok(Self {
            stages,
            manifest,
            plan,
            weights: Weights::of(tensors),
        })
    }

    fn packed(&self) -> WeightSource {
        let packed = self.weights.as_ref().pack(&self.plan);
        WeightSource::Packed(Arc::from(
            packed.expect("both were made from one list of layers"),
        ))
    }

    /// Its GPU code.
    ///
    /// # Errors
    /// Only if warpmail's own PTX is out of date.
    pub fn ptx(&self) -> Result<String> {
        with_stages(&self.stages, &self.manifest)
    }

    /// The program, with the weights as they are now.
    ///
    /// # Errors
    /// As for [`Model::ptx`].
    pub fn program(&self) -> Result<Program> {
        let ptx = self.ptx()?;
        // SAFETY: that is the PTX of `Sequence`, for the stages that are in its manifest and its weights.
        let program = unsafe { Program::from_ptx::<Sequence>(ptx) };
        Ok(Program {
            name: "the model".into(),
            declared: Some(self.manifest.as_str().into()),
            weights: Some(self.packed()),
            ..program
        })
    }

    /// Gives its weights to a `runtime` whose program is of a model with the same layers.
    ///
    /// # Errors
    /// As for [`Runtime::replace_weights`].
    pub fn replace_weights(&self, runtime: &Runtime, timeout: Duration) -> Result<()> {
        let running = runtime
            .mailbox
            .programs
            .catalogue_in(runtime.mailbox.process)?
            .current
            .manifest
            .clone();
        if *running.text != self.manifest {
            let message = "these weights are of another model than the runtime's: give it the same layers, `dtype` and `streams`";
            return Err(Error::new(ErrorKind::LayoutMismatch, message));
        }
        runtime.replace_weights_from(&self.packed(), timeout)
    }
}

fn manifest(plan: &Plan, hash: u64, inputs: usize, outputs: usize) -> String {
    let mut text = format!(
        "state {{}}0\nparams {{}}0\nevent {{}}0\nshard {{}}0\nscratch {}\ngrid_blocks {}\ntables {{stages_{hash:x}@0:[u64;{}],}}{}\n",
        plan.scratch_bytes(),
        plan.blocks,
        size_of::<StageTable>() / 8,
        plan.tables_bytes(),
    );
    for (index, kind) in plan.layers.iter().enumerate() {
        text += &Text::collect(|text| kind.describe(text, &format!("layer{index}")));
    }
    let (part, streams, stream_bytes) = (plan.part_bytes(), plan.streams, plan.stream_bytes());
    _ = writeln!(
        text,
        "split {} {part} {streams} {stream_bytes}",
        plan.blocks
    );
    _ = writeln!(
        text,
        "op Step grid stateless [f32;{inputs}] [f32;{outputs}]"
    );
    if stream_bytes > 0 {
        text += "op Reset grid stateless u32 {}0\n";
    }
    if stream_bytes > 0 && streams > 1 {
        let (at, size) = (4 * inputs, 4 * inputs + 4);
        _ = writeln!(
            text,
            "op StepStream grid stateless {{input@0:[f32;{inputs}],stream@{at}:u32,}}{size} [f32;{outputs}]"
        );
    }
    text
}
