//! Round trips that read a buffer or new parameters.

use anyhow::{Context, Result};
use warpmail::{Client, In, MappedBuffer, Operation, Params};
use warpmail_examples::cuda::{Gpu, MappedMemory, Module, Stream};
use warpmail_examples::{Case, Harness, Report, RoundTrip, measure, words};

use crate::programs::bulk::{Bulk, Mask, Pair, Sum, SumAcross};
use crate::programs::committed;

const SMALL: usize = 4096;
const ON_A_BLOCK: [usize; 5] = [SMALL, 16 << 10, 64 << 10, 256 << 10, 1 << 20];
const ON_THE_GRID: [usize; 3] = [64 << 10, 1 << 20, 16 << 20];
/// Each row sums about this much in each pacing, unless `--samples` is reached first.
const BYTES_PER_ROW: usize = 128 << 20;

pub fn run(harness: &Harness, report: &mut Report) -> Result<()> {
    let blocks = harness
        .device()
        .map_or(1, |gpu| (gpu.sm_count() / 2).max(1));
    let mut cases = vec![
        masks("params-plain", harness, false),
        masks("params-set", harness, true),
        sums::<Sum>("sum-mapped", harness, SMALL, 0, false),
        Case::baseline("sum-launch", SMALL, harness, launched),
    ];
    for (name, copied) in [("block-zero-copy", false), ("block-copied", true)] {
        cases.extend(ON_A_BLOCK.map(|bytes| {
            sums::<Sum>(name, harness, bytes, 0, copied).at_most(1000.min(most(bytes)))
        }));
    }
    for (name, copied) in [("grid-zero-copy", false), ("grid-copied", true)] {
        cases.extend(ON_THE_GRID.map(|bytes| {
            sums::<SumAcross>(name, harness, bytes, blocks, copied).at_most(most(bytes).max(20))
        }));
    }
    measure(harness, report, cases)?;
    report.ratio("params-set", "params-plain");
    report.ratio("sum-launch", "sum-mapped");
    report.ratio("block-zero-copy", "block-copied");
    report.ratio("grid-zero-copy", "grid-copied");
    Ok(())
}

fn most(bytes: usize) -> u64 {
    (BYTES_PER_ROW / bytes) as u64
}

/// Calls of a handler that reads the parameters, which may be set anew before each.
struct Masks {
    client: Client<Mask>,
    params: Option<Params<[u64; 6]>>,
    key: [u64; 6],
    request: [u64; 6],
    reply: [u64; 6],
}

fn masks(name: &str, harness: &Harness, set: bool) -> Case<'static> {
    Case::served(
        name,
        48,
        harness.builder(),
        committed!(Bulk, "bulk"),
        move |runtime, timer| {
            let (client, params) = (runtime.client()?, set.then_some(runtime.params::<Bulk>()?));
            timer.time(|| {
                Ok(Masks {
                    client,
                    params,
                    key: [0; 6],
                    request: [0; 6],
                    reply: [0; 6],
                })
            })
        },
    )
}

impl RoundTrip for Masks {
    fn prepare(&mut self, number: u64) {
        self.request = words(number);
        if self.params.is_some() {
            self.key = words(!number);
        }
    }

    fn call(&mut self) -> Result<()> {
        if let Some(params) = &self.params {
            params.set(&self.key);
        }
        self.reply = self.client.call(&self.request)?;
        Ok(())
    }

    fn is_right(&mut self) -> bool {
        (0..6).all(|index| self.reply[index] == self.request[index] ^ self.key[index])
    }
}

/// Sums of host memory `M`, all of which is rewritten before each.
struct Sums<M, C> {
    memory: M,
    pairs: fn(&mut M) -> &mut [Pair],
    sum: C,
    expected: u64,
    reply: u64,
}

impl<M, C: FnMut(&mut M) -> Result<u64>> Sums<M, C> {
    fn new(memory: M, pairs: fn(&mut M) -> &mut [Pair], sum: C) -> Self {
        Self {
            memory,
            pairs,
            sum,
            expected: 0,
            reply: 0,
        }
    }
}

impl<M, C: FnMut(&mut M) -> Result<u64>> RoundTrip for Sums<M, C> {
    fn prepare(&mut self, number: u64) {
        let words = (self.pairs)(&mut self.memory).as_flattened_mut();
        words
            .iter_mut()
            .zip(number % (1 << 32)..)
            .for_each(|(word, value)| *word = value);
        self.expected = words.iter().sum();
    }

    fn call(&mut self) -> Result<()> {
        self.reply = (self.sum)(&mut self.memory)?;
        Ok(())
    }

    fn is_right(&mut self) -> bool {
        self.reply == self.expected
    }
}

/// Operation `O` sums a mapped buffer in place, or a device buffer that it is `copied` to first.
fn sums<O>(
    name: &str,
    harness: &Harness,
    bytes: usize,
    blocks: usize,
    copied: bool,
) -> Case<'static>
where
    O: Operation<Input = (), Output = u64, Buffers = (In<Pair>,)>,
{
    let (builder, len) = (
        harness.builder().grid_blocks(blocks),
        bytes / size_of::<Pair>(),
    );
    Case::served(
        name,
        bytes,
        builder,
        committed!(Bulk, "bulk"),
        move |runtime, timer| {
            let (client, host, mut device) = (
                runtime.client::<O>()?,
                runtime.mapped_buffer(len)?,
                Some(runtime.device_buffer(len)?),
            );
            let sum = move |place: &mut Option<MappedBuffer<Pair>>| {
                let host = place.take().context("a call failed")?;
                let (total, host) = match device.take_if(|_| copied) {
                    None => client.call_with(&(), host)?,
                    Some(spare) => {
                        let ticket = runtime.chain((host, spare), |chain, (host, device)| {
                            chain.copy(host, device).call(&client, &(), device)
                        });
                        let (total, (host, spare)) = ticket?.wait()?;
                        device = Some(spare);
                        (total, host)
                    }
                };
                *place = Some(host);
                Ok(total)
            };
            timer.time(|| {
                Ok(Sums::new(
                    Some(host),
                    |host| host.as_deref_mut().unwrap_or_default(),
                    sum,
                ))
            })
        },
    )
}

/// A launch that sums mapped memory into a mapped word, and a sync.
fn launched(gpu: &Gpu) -> Result<impl RoundTrip + use<>> {
    const LEN: usize = SMALL / size_of::<Pair>();
    let kernel = Module::load(gpu, include_str!("../ptx/sum.ptx"))?.kernel("sum")?;
    let (stream, out) = (Stream::new(gpu)?, MappedMemory::new(gpu, 8)?);
    let sum = move |memory: &mut MappedMemory| {
        let mut total = [0; 8];
        // SAFETY: those are the kernel's parameters, and it has ended when its result is read.
        unsafe {
            stream.launch(
                &kernel,
                1,
                256,
                [memory.address(), LEN as u64, out.address()],
            )?;
            stream.synchronize()?;
            out.read(0, &mut total);
        }
        Ok(u64::from_ne_bytes(total))
    };
    fn pairs(memory: &mut MappedMemory) -> &mut [Pair] {
        // SAFETY: it is that long, and the kernel reads it only while `sum` borrows it.
        unsafe { std::slice::from_raw_parts_mut(memory.host().cast(), LEN) }
    }
    Ok(Sums::new(MappedMemory::new(gpu, SMALL)?, pairs, sum))
}
