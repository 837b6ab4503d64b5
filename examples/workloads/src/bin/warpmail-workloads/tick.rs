//! The rows of `tick`.

use anyhow::Result;
use warpmail::Operation;
use warpmail_examples::{Case, Harness, Report, STOP_LIMIT, measure};
use warpmail_workloads::tick::{self, Model, OneCore, SafeStep, Step, Tape, Tick};

use crate::{Script, WAYS, add_ratios};

const BYTES: usize = size_of::<Tick>();

impl Script for Tape {
    type Reply = f32;

    fn request(&self, number: u64) -> &Tick {
        self.tick(number)
    }

    fn agrees(&self, number: u64, reply: &f32) -> bool {
        self.agrees(number, *reply)
    }
}

fn mailbox<'a, O>(name: &str, harness: &'a Harness, model: &'a Model, tape: &'a Tape) -> Case<'a>
where
    O: Operation<Input = Tick, Output = f32, Buffers = ()>,
{
    Case::new(name, BYTES, move |timer| {
        let runtime = model.start(harness.builder(), &tick::variant_for(harness.device())?)?;
        let step = runtime.client::<O>()?;
        timer.time(|| Ok(tape.through(|tick| Ok(step.call(tick)?))))?;
        Ok(runtime.shutdown(STOP_LIMIT)?)
    })
}

pub fn run(harness: &Harness, report: &mut Report, seed: u64) -> Result<()> {
    let model = &Model::random(seed);
    let tape = &Tape::record(model, seed)?;
    let mut cases = vec![
        mailbox::<Step>("tick/mailbox", harness, model, tape),
        mailbox::<SafeStep>("tick/mailbox-safe", harness, model, tape),
    ];
    cases.extend(WAYS.map(|(name, way)| {
        Case::baseline(&format!("tick/{name}"), BYTES, harness, move |gpu| {
            let mut kernel = model.launched(gpu, way)?;
            Ok(tape.through(move |tick| kernel.call(tick).map(bytemuck::cast)))
        })
    }));
    cases.push(Case::new("tick/cpu", BYTES, |timer| {
        timer.time(|| {
            let mut core = OneCore::new(model);
            Ok(tape.through(move |tick| Ok(core.step(tick))))
        })
    }));
    measure(harness, report, cases)?;
    add_ratios(report, "tick");
    Ok(())
}
