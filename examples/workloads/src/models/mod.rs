//! `lstm-s`, `lstm-m`, `lstm-l`, `lstm-odd` and `mlp`: models that are written with `warpmail::nn`.

mod cpu;
mod graph;
pub mod handlers;
mod network;
mod reference;

use anyhow::Result;
use warpmail::nn::Layers;
use warpmail::{Builder, Handlers, Operation, Program, Runtime, Weights};

pub use cpu::OneCore;
pub use handlers::STREAMS;
use network::Network;
pub use reference::{TOLERANCE, Tape};

use crate::variant::CPU_LIMITS;

/// The outputs of a model, followed by zeros.
pub type Outputs = [f32; 10];
/// Takes one step, of a stream if the model has any.
pub type Call = Box<dyn Fn(u32, &[f32]) -> Result<Outputs> + Send + Sync>;

/// A model with seeded random weights. They predict nothing, and cost what trained ones do.
pub struct Model {
    network: Network,
    program: Program,
    kind: &'static Kind,
}

/// One of the models.
pub struct Kind {
    /// The name of its rows.
    pub name: &'static str,
    /// The blocks of its grid.
    pub blocks: usize,
    random: fn(u64) -> Result<(Network, Program)>,
    one_stream: fn(&Runtime) -> Result<Call>,
    all_streams: Option<fn(&Runtime) -> Result<Call>>,
    launched_ptx: &'static str,
}

fn padded<const N: usize>(outputs: [f32; N]) -> Outputs {
    std::array::from_fn(|at| outputs.get(at).copied().unwrap_or(0.0))
}

fn one_stream<O, const IN: usize, const OUT: usize>(runtime: &Runtime) -> Result<Call>
where
    O: Operation<Input = [f32; IN], Output = [f32; OUT], Buffers = ()>,
{
    let step = runtime.client::<O>()?;
    Ok(Box::new(move |_, inputs| {
        Ok(padded(step.call(inputs.try_into()?)?))
    }))
}

/// Weights for which each layer's outputs are about as large as its inputs, and a state fades.
fn random_weights<L: Layers>(seed: u64) -> Result<Weights<L>> {
    let (mut weights, rng) = (Weights::zeroed(), &mut fastrand::Rng::with_seed(seed));
    let names = weights.clone();
    for (name, shape) in names.tensors() {
        let scale = match *shape {
            [_, columns] if name.contains("_hh") => 1.0 / (columns as f32).sqrt(),
            [_, columns] if name.contains("_ih") => 5.0 / (columns as f32).sqrt(),
            [_, columns] => 2.4 / (columns as f32).sqrt(),
            _ => 0.1,
        };
        let values = (0..shape.iter().product()).map(|_| (2.0 * rng.f32() - 1.0) * scale);
        weights.set(name, &Vec::from_iter(values))?;
    }
    Ok(weights)
}

macro_rules! kind {
    ($name:literal, $module:ident, $all_streams:expr) => {{
        use handlers::$module::*;
        Kind {
            name: $name,
            blocks: Model::GRID_BLOCKS,
            random: |seed| {
                let ptx = include_str!(concat!("../../ptx/", stringify!($module), ".ptx"));
                let weights = random_weights::<Net>(seed)?;
                // SAFETY: `ptx.list` has that file compiled from that module.
                let program = unsafe { Program::from_ptx::<Model>(ptx) };
                Ok((Network::of(&weights)?, program.with_weights(&weights)))
            },
            one_stream: one_stream::<Step, _, _>,
            all_streams: $all_streams,
            launched_ptx: include_str!(concat!("../../ptx/", stringify!($module), "_launched.ptx")),
        }
    }};
    ($name:literal, $module:ident) => {
        kind!(
            $name,
            $module,
            Some(|runtime| {
                let (step, reset) = (runtime.client::<StepAny>()?, runtime.client::<Reset>()?);
                // Otherwise each stream's first step would do its input-free half too.
                (0..STREAMS as u32).try_for_each(|stream| reset.call(&stream))?;
                Ok(Box::new(move |stream, inputs| {
                    let inputs = inputs.try_into()?;
                    Ok(padded(step.call(&Tick { inputs, stream })?))
                }))
            })
        )
    };
}

/// Every model.
pub static KINDS: [Kind; 5] = [
    kind!("lstm-s", lstm_s),
    kind!("lstm-m", lstm_m),
    kind!("lstm-l", lstm_l),
    kind!("lstm-odd", lstm_odd),
    kind!("mlp", mlp, None),
];

impl Kind {
    /// Whether it keeps a state.
    pub fn has_streams(&self) -> bool {
        self.all_streams.is_some()
    }

    /// The same `seed` gives the same weights.
    pub fn random(&'static self, seed: u64) -> Result<Model> {
        let (network, program) = (self.random)(seed)?;
        Ok(Model {
            network,
            program,
            kind: self,
        })
    }
}

impl Model {
    /// The numbers in a request.
    pub fn inputs(&self) -> usize {
        self.network.inputs()
    }

    /// How many weights it has.
    pub fn weights(&self) -> usize {
        self.network
            .matrices()
            .map(|matrix| matrix.values.len())
            .sum()
    }

    /// Starts a runtime that holds the model.
    pub fn start(&self, builder: Builder) -> Result<Runtime> {
        Ok((builder.cpu_limits(Some(CPU_LIMITS))).start(self.program.clone())?)
    }

    /// A client of that runtime. Unless it is for `all_streams`, it steps stream 0 whichever it is given.
    pub fn connect(&self, runtime: &Runtime, all_streams: bool) -> Result<Call> {
        let connect = self.kind.all_streams.filter(|_| all_streams);
        connect.unwrap_or(self.kind.one_stream)(runtime)
    }

    /// The `cpu` baseline, with a fresh state.
    pub fn on_one_core(&self) -> OneCore {
        OneCore::new(&self.network)
    }

    /// The `graph` baseline, with a fresh state.
    pub fn graph(
        &self,
        gpu: &warpmail_examples::cuda::Gpu,
    ) -> Result<impl FnMut(&[f32]) -> Result<Outputs> + use<>> {
        // SAFETY: `ptx.list` has that file compiled for this model's sizes.
        let mut launched = unsafe { graph::launched(gpu, &self.network, self.kind.launched_ptx)? };
        Ok(move |inputs: &[f32]| launched.call(inputs).map(bytemuck::cast))
    }

    /// Seeded random inputs, and what the model makes of them.
    pub fn tape(&self, seed: u64) -> Result<Tape> {
        Tape::record(&self.network, seed)
    }
}
