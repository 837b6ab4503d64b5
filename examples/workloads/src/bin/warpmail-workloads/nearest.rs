//! The rows of `nearest`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use warpmail::{Client, Runtime};
use warpmail_examples::{Case, Harness, Report, STOP_LIMIT, Timer, between, measure};
use warpmail_workloads::nearest::{
    self, Answer, MOST_VECTORS, Neighbours, OneCore, Row, Search, Size, Store, Vector,
};

use crate::{Script, WAYS, add_ratios};

const BYTES: usize = size_of::<Vector>();
const QUERIES: usize = 32;
/// A row that scans on a CPU takes only as many samples as make this many vectors in all.
const CPU_BUDGET: u64 = 500 * MOST_VECTORS as u64;
/// The writer's pause between two replacements.
const WRITER_PAUSE: Duration = Duration::from_micros(20);

#[derive(clap::Args)]
#[command(next_help_heading = "Options of nearest")]
pub struct Args {
    /// The vectors to search. Each size but the default has rows named like nearest-256/mailbox
    /// [default: 32768, or as many as the GPU holds]
    #[arg(long, value_name = "N,N", value_delimiter = ',')]
    #[arg(value_parser = between(1, MOST_VECTORS as u64))]
    vectors: Vec<usize>,

    /// The threads of the row mailbox-callers
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = between(1, 256))]
    callers: usize,
}

/// Queries in a loop, and their answers.
struct Quiz<'a> {
    queries: &'a [Vector],
    answers: Vec<Answer>,
}

impl<'a> Quiz<'a> {
    fn new(queries: &'a [Vector], vectors: &[Vector], replacements: &[Row]) -> Self {
        let answers = queries
            .iter()
            .map(|query| Answer::new(query, vectors, replacements))
            .collect();
        Self { queries, answers }
    }

    /// Times `callers` threads that share one client.
    fn time(&self, runtime: &Runtime, timer: &mut Timer, callers: usize) -> Result<()> {
        let search = runtime.client::<Search>()?;
        timer.time_each(0..callers, |_, sampler| {
            sampler.run(&mut self.through(|query| Ok(search.call(&query.into())?)))
        })
    }
}

impl Script for Quiz<'_> {
    type Reply = Neighbours;

    fn request(&self, number: u64) -> &Vector {
        &self.queries[number as usize % QUERIES]
    }

    fn agrees(&self, number: u64, reply: &Neighbours) -> bool {
        self.answers[number as usize % QUERIES].agrees(reply)
    }
}

/// Stores each of `replacements` and then each of their originals, over and over until `done`.
fn keep_replacing(
    store: &Client<Store>,
    vectors: &[Vector],
    replacements: &[Row],
    done: &AtomicBool,
) -> Result<()> {
    let original = |row: &Row| Row {
        vector: vectors[row.id as usize],
        ..*row
    };
    let rows = replacements
        .iter()
        .copied()
        .chain(replacements.iter().map(original));
    for row in rows.cycle().take_while(|_| !done.load(Relaxed)) {
        store.call(&[row])?;
        thread::sleep(WRITER_PAUSE);
    }
    Ok(())
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report, seed: u64) -> Result<()> {
        let queries = nearest::random_vectors(QUERIES, !seed);
        let size = Size::largest_for(harness.device())?;
        let most = size.most_vectors();
        if most < MOST_VECTORS {
            let text = format!("this GPU holds {most} vectors, which the rows nearest/* search");
            harness.announce(report, "index", &text)?;
        }
        let counts = if self.vectors.is_empty() {
            &[most][..]
        } else {
            &self.vectors
        };
        for &count in counts {
            let name = if count == most {
                "nearest".to_owned()
            } else {
                format!("nearest-{count}")
            };
            self.run_one(
                harness,
                report,
                &name,
                &size,
                &nearest::random_vectors(count, seed),
                &queries,
            )?;
            add_ratios(report, &name);
        }
        Ok(())
    }

    fn run_one(
        &self,
        harness: &Harness,
        report: &mut Report,
        name: &str,
        size: &Size,
        vectors: &[Vector],
        queries: &[Vector],
    ) -> Result<()> {
        // Each replacement is a query itself, so it changes that query's nearest vector.
        let ids = (0..vectors.len() as u32).step_by(vectors.len().div_ceil(QUERIES));
        let replacements: Vec<_> = ids
            .zip(queries)
            .map(|(id, &vector)| Row { id, vector })
            .collect();
        let (quiz, changing) = (
            &Quiz::new(queries, vectors, &[]),
            Quiz::new(queries, vectors, &replacements),
        );
        let few = CPU_BUDGET / vectors.len() as u64;
        let most = if harness.gpu().is_some() {
            u64::MAX
        } else {
            few
        };

        let serve_from = |builder, visit: &mut dyn FnMut(&Runtime) -> Result<()>| {
            let runtime = nearest::start(builder, size, vectors)?;
            visit(&runtime)?;
            Ok(runtime.shutdown(STOP_LIMIT)?)
        };
        let serve =
            |visit: &mut dyn FnMut(&Runtime) -> Result<()>| serve_from(harness.builder(), visit);
        let pushed = |timer: &mut Timer| {
            serve_from(harness.pushed_builder(), &mut |runtime| {
                quiz.time(runtime, timer, 1)
            })
        };
        let alone = |timer: &mut Timer| serve(&mut |runtime| quiz.time(runtime, timer, 1));
        let together =
            |timer: &mut Timer| serve(&mut |runtime| quiz.time(runtime, timer, self.callers));
        let beside_a_writer = |timer: &mut Timer| {
            serve(&mut |runtime| {
                let (store, done) = (runtime.client::<Store>()?, AtomicBool::new(false));
                thread::scope(|scope| {
                    let writer =
                        scope.spawn(|| keep_replacing(&store, vectors, &replacements, &done));
                    let timed = changing.time(runtime, timer, 1);
                    done.store(true, Relaxed);
                    timed.and(writer.join().expect("the writer does not panic"))
                })
            })
        };
        let on_one_core = |timer: &mut Timer| {
            timer.time(|| {
                let core = OneCore::new(vectors);
                Ok(quiz.through(move |query| Ok(core.search(query))))
            })
        };

        let row = |way: &str| format!("{name}/{way}");
        let mut cases = vec![
            Case::new(&row("mailbox"), BYTES, alone)
                .threads(1)
                .at_most(most),
            Case::new(&row("mailbox-pushed"), BYTES, pushed)
                .threads(1)
                .at_most(most)
                .only_if_pushing(harness),
        ];
        cases.extend(WAYS.map(|(name, way)| {
            Case::baseline(&row(name), BYTES, harness, move |gpu| {
                let mut kernel = nearest::launched(gpu, way, size, vectors)?;
                Ok(quiz.through(move |query| kernel.call(query).map(bytemuck::cast)))
            })
            .threads(1)
        }));
        cases.extend([
            Case::new(&row("cpu"), BYTES, on_one_core)
                .threads(1)
                .at_most(few),
            Case::new(&row("mailbox-callers"), BYTES, together)
                .threads(self.callers)
                .at_most(most / self.callers as u64),
            Case::new(&row("mailbox-replacing"), BYTES, beside_a_writer)
                .threads(1)
                .at_most(most),
        ]);
        measure(harness, report, cases)
    }
}
