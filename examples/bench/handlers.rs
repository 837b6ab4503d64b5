//! `handlers`: what the shape of a message, a program and its language cost. Also the rows of
//! `compare` that run a user's handler.

use anyhow::{Result, ensure};
use warpmail::{Builder, Client, Program};
use warpmail_bench_handlers::{EchoOrder, Order, Orders, Side};
use warpmail_examples::{
    Case, Harness, NEEDS_GPU, Payload, Report, RoundTrip, echo, measure, words,
};

use crate::mailbox::{self, PING_BYTES};
use crate::programs::matvec::{Algebra, Multiply, SIZE, Vector, weight};
use crate::programs::shapes::{BlockEcho, Narrow, Shapes, Wide};
use crate::programs::single::{Only, Single};
use crate::programs::{committed, grid, many};

const GRID_BLOCKS: usize = 64;
const CLUSTER_BLOCKS: usize = 8;

pub fn run(harness: &Harness, report: &mut Report) -> Result<()> {
    let cases = vec![
        fixed_echo::<Narrow, 2>("fields-2", harness, committed!(Shapes, "shapes")),
        fixed_echo::<Wide, 10>("fields-10", harness, committed!(Shapes, "shapes")),
        fixed_echo::<Only, 6>("operations-1", harness, committed!(Single, "single")),
        fixed_echo::<many::Op64, 6>("operations-64", harness, committed!(many::Many, "many")),
        matvec("matvec-rust", harness, committed!(Algebra, "matvec")),
        matvec("matvec-cuda", harness, committed!(Algebra, "matvec_cuda"))
            .only_if(harness.gpu().is_some(), NEEDS_GPU),
    ];
    measure(harness, report, cases)?;
    report.ratio("fields-10", "fields-2");
    report.ratio("operations-64", "operations-1");
    report.ratio("matvec-rust", "matvec-cuda");
    Ok(())
}

/// The rows `user-rust`, `user-crate`, `user-cuda`, `user-block` and `user-grid`.
pub fn user_cases(harness: &Harness, bytes: usize) -> [Case<'static>; 5] {
    let one_thread = |name, program| {
        fixed_echo::<Only, 6>(name, harness, program)
            .only_if(bytes == PING_BYTES, "needs --bytes 48")
    };
    let (builder, shapes) = (harness.builder(), committed!(Shapes, "shapes"));
    let block = Case::served(
        "user-block",
        bytes,
        builder,
        shapes,
        move |runtime, timer| {
            timer.time(|| Ok(mailbox::echo_bytes(runtime.client::<BlockEcho>()?, bytes)))
        },
    );
    [
        one_thread("user-rust", committed!(Single, "single")),
        derived_echo(harness).only_if(bytes == PING_BYTES, "needs --bytes 48"),
        one_thread("user-cuda", committed!(Single, "single_cuda"))
            .only_if(harness.gpu().is_some(), NEEDS_GPU),
        block,
        empty_grid("user-grid", harness.builder(), grid_blocks(harness), false),
    ]
}

/// Calls of an echo whose message is `WORDS` words long.
fn fixed_echo<O, const WORDS: usize>(
    name: &str,
    harness: &Harness,
    program: Program,
) -> Case<'static>
where
    O: mailbox::EchoesWords,
{
    Case::served(
        name,
        WORDS * 8,
        harness.builder(),
        program,
        |runtime, timer| timer.time(|| Ok(mailbox::echo_words::<O, WORDS>(runtime.client()?))),
    )
}

/// An order whose every field changes from one request to the next.
#[derive(Clone, Default, PartialEq)]
struct Numbered(Order);

impl Payload for Numbered {
    #[inline]
    fn fill(&mut self, number: u64) {
        self.0 = Order {
            numbers: words(number),
            side: [Side::Buy, Side::Sell, Side::Cancel][number as usize % 3],
            urgent: number.is_multiple_of(2),
        };
    }
}

/// Calls of an echo that is built as a crate, and whose message both sides check.
fn derived_echo(harness: &Harness) -> Case<'static> {
    const {
        assert!(matches!(
            <Order as warpmail::Payload>::FIXED,
            Some(PING_BYTES)
        ))
    };
    let (builder, program) = (harness.builder(), committed!(Orders, "user_crate"));
    Case::served(
        "user-crate",
        PING_BYTES,
        builder,
        program,
        |runtime, timer| {
            let client = runtime.client::<EchoOrder>()?;
            let call = |request: &Numbered, reply: &mut Numbered| {
                reply.0 = client.call(&request.0)?;
                Ok(())
            };
            timer.time(|| Ok(echo(Numbered::default(), call)))
        },
    )
}

/// The rows `user-grid-pushed` and `user-cluster`.
pub fn grid_cases(harness: &Harness) -> [Case<'_>; 2] {
    let (pushed, blocks) = (harness.pushed_builder(), grid_blocks(harness));
    let has_clusters = (harness.device()).is_some_and(|gpu| gpu.compute_capability() >= (9, 0));
    [
        empty_grid("user-grid-pushed", pushed, blocks, false).only_if_pushing(harness),
        empty_grid("user-cluster", harness.builder(), CLUSTER_BLOCKS, true)
            .only_if(has_clusters, "needs a GPU with clusters"),
    ]
}

pub fn grid_blocks(harness: &Harness) -> usize {
    (harness.device()).map_or(GRID_BLOCKS, |gpu| {
        (gpu.sm_count() / 2).clamp(1, GRID_BLOCKS)
    })
}

pub fn empty_grid(name: &str, builder: Builder, blocks: usize, cluster: bool) -> Case<'static> {
    let builder = builder.grid_blocks(blocks).cluster(cluster);
    let program = committed!(grid::Idle, "grid");
    Case::served(name, 0, builder, program, move |runtime, timer| {
        ensure!(
            runtime.settings().cluster() == cluster,
            "the GPU has no room for a cluster"
        );
        let client = runtime.client::<grid::Nothing>()?;
        timer.time(|| Ok(echo([0; 0], |_, _| Ok(client.call(&())?))))
    })
}

fn matvec(name: &str, harness: &Harness, program: Program) -> Case<'static> {
    let bytes = size_of::<Vector>();
    Case::served(name, bytes, harness.builder(), program, |runtime, timer| {
        timer.time(|| Ok(Products::new(runtime.client()?)))
    })
}

/// A few vectors in turn, whose products the host has worked out beforehand.
struct Products {
    client: Client<Multiply>,
    known: [(Vector, Vector); 7],
    turn: usize,
    reply: Vector,
}

impl Products {
    fn new(client: Client<Multiply>) -> Self {
        let known = std::array::from_fn(|number| {
            let vector = words::<SIZE>(number as u64).map(|word| (word % 31) as f32);
            let element = |row| (0..SIZE).map(|at| weight(row, at) * vector[at]).sum();
            (vector, std::array::from_fn(element))
        });
        Self {
            client,
            known,
            turn: 0,
            reply: [0.0; SIZE],
        }
    }
}

impl RoundTrip for Products {
    fn prepare(&mut self, number: u64) {
        self.turn = number as usize % self.known.len();
    }

    fn call(&mut self) -> Result<()> {
        self.reply = self.client.call(&self.known[self.turn].0)?;
        Ok(())
    }

    fn is_right(&mut self) -> bool {
        self.reply == self.known[self.turn].1
    }
}
