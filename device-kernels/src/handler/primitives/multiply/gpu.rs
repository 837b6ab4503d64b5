//! A block's share of a product, on the GPU. `matrix.rs` explains the layout and its words.
//!
//! A warp loads its first batch into registers before the inputs have come.
//!
//! The tensor cores take only `f16`. So with such weights an input becomes a *word* of two: its first 11
//! bits, and the rest scaled up by [`SCALE`]. Each has a vector of its own, and their sums are added in
//! `f32`. Other weights, and inputs that are too large for that, are multiplied in `f32`.

use core::arch::asm;
use core::marker::PhantomData;

use crate::handler::message::F16;
use crate::handler::primitives::matrix::{HELD, Number, Shaped, power_of_two_from};
use crate::handler::primitives::part::Stored;
use crate::handler::primitives::scratch::Scratch;
use crate::math::Float;
use crate::platform::{repeat, warp, workers};

/// Repeats `$body` for each `$index` below `$count`, so that arrays stay in registers.
macro_rules! unrolled {
    ($index:ident < $count:expr, at most $most:expr, $body:block) => {
        unrolled!($index, $count, $most, $body, 0 1 2 3 4 5 6 7 8 9 10 11)
    };
    ($index:ident < $count:literal, $body:block) => {
        unrolled!($index < $count, at most $count, $body)
    };
    ($index:ident, $count:expr, $most:expr, $body:block, $($value:literal)*) => {{$(
        if const { $value < $most } && $value < $count {
            let $index: usize = $value;
            $body
        }
    )*}};
}

const SCALE: f32 = 2048.0;
const LARGEST: f32 = 65504.0;

#[inline(always)]
fn word(most: F16, rest: f32) -> u32 {
    u32::from(most.to_bits()) | u32::from(F16::from_f32(rest * SCALE).to_bits()) << 16
}

/// The word that stands for a recurrent layer's output, which is between -1 and 1.
#[inline(always)]
pub fn encode(number: Number, output: f32) -> u32 {
    if !matches!(number, Number::F16) {
        return output.to_bits();
    }
    // Cutting the bits off, unlike rounding, lets the two conversions overlap.
    let most = f32::from_bits(output.to_bits() & !0x1fff);
    word(F16::from_f32(most), output - most)
}

/// Adds the product of 16 rows by 8 columns with 8 vectors to `sums`. The whole warp calls this.
#[inline(always)]
fn multiply_tile(sums: &mut [f32; 4], rows: [u32; 2], vectors: u32) {
    // SAFETY: it only computes.
    unsafe {
        asm!(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{{0}, {1}, {2}, {3}}}, {{{4}, {5}}}, {{{6}}}, {{{0}, {1}, {2}, {3}}};",
            inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2], inout(reg32) sums[3],
            in(reg32) rows[0], in(reg32) rows[1], in(reg32) vectors, options(nomem, nostack),
        );
    }
}

/// The bytes of `low` and `high` that `choice` names.
#[inline(always)]
fn pick_bytes(low: u32, high: u32, choice: u32) -> u32 {
    let picked;
    // SAFETY: it only computes.
    unsafe {
        asm!("prmt.b32 {}, {}, {}, {};", out(reg32) picked, in(reg32) low, in(reg32) high, in(reg32) choice, options(pure, nomem, nostack));
    }
    picked
}

/// `yes` or `no`, float by float, which keeps both in registers.
#[inline(always)]
fn either(condition: bool, yes: [[f32; 4]; 2], mut no: [[f32; 4]; 2]) -> [[f32; 4]; 2] {
    unrolled!(at < 8, {
        let (row, column) = (at / 4 % 2, at % 4);
        no[row][column] =
            core::hint::select_unpredictable(condition, yes[row][column], no[row][column]);
    });
    no
}

#[inline(always)]
fn thread() -> (u32, u32) {
    (workers::thread() as u32 / 32, workers::thread() as u32 % 32)
}

/// A matrix, with a batch of it in registers.
pub struct Held<S> {
    matrix: Stored,
    reads: [[u32; 4]; HELD],
    shape: PhantomData<S>,
}

impl<S> Clone for Held<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Held<S> {}

impl<S: Shaped> Held<S> {
    /// # Safety
    /// The matrix is stored there.
    #[inline(always)]
    pub unsafe fn load(matrix: Stored) -> Self {
        let (reads, shape) = ([[0; 4]; HELD], PhantomData);
        let mut this = Self {
            matrix,
            reads,
            shape,
        };
        this.load_batch(0);
        this
    }

    #[inline(always)]
    fn load_batch(&mut self, batch: u32) {
        let (m, (warp, lane)) = (S::matrix(), thread());
        // Threads that have no rows repeat the last chunk, and their sums are dropped.
        let first = warp * m.batch_bytes() as u32 + lane.min(4 * m.pairs as u32 - 1) * 16;
        unrolled!(
            at < m.tiles * m.steps * m.reads(), at most HELD,
            {
                let further = batch * (8 * m.batch_bytes()) as u32 + (at * m.read_bytes()) as u32;
                // SAFETY: the promise of `load`.
                self.reads[at] = unsafe { self.matrix.read(first, further) };
            }
        );
    }

    /// The weight in `column` of `row` of a chunk.
    #[inline(always)]
    fn weight(&self, chunk: usize, row: usize, column: usize) -> f32 {
        S::NUMBER.widen(match S::NUMBER {
            Number::F32 => self.reads[(2 * chunk + column / 2) % HELD][2 * row + column % 2],
            _ => self.reads[chunk][column / 2 * 2 + row] >> (column % 2 * 16),
        })
    }

    /// Runs through the batches. `add` gets a tile's running sums, a chunk, and the `inputs` of its first
    /// column, which is the sum of two numbers of which the second is the same for all threads. `finish`
    /// turns those sums into the sums of this thread's two rows.
    #[inline(always)]
    unsafe fn run<I: Copy + Default>(
        mut self,
        sums: Scratch,
        inputs: impl Fn(u32, u32) -> I,
        add: impl Fn(&Self, &mut [[f32; 4]; 2], usize, I),
        finish: impl Fn([[f32; 4]; 2]) -> [f32; 2],
    ) {
        let (m, (warp, lane)) = (S::matrix(), thread());
        let [slices, groups, pairs, tiles] =
            [m.slices, m.groups(), m.pairs, m.tiles].map(|n| n as u32);
        let (group, slice) = (warp / slices, warp % slices);
        let first_column = 16 * slice + lane % 4 * 4;
        let own_sums = sums.word(slice * m.all_rows() as u32 + 2 * (group * pairs + lane / 4));
        for tile_batch in 0..m.tile_batches as u32 {
            let mut running = [[[0.0; 4]; 2]; 3];
            repeat(
                m.step_batches as u32,
                #[inline(always)]
                |step_batch| {
                    let mut values = I::default();
                    unrolled!(chunk < m.tiles * m.steps, at most 2 * HELD / S::NUMBER.bytes(), {
                        if chunk % m.tiles == 0 {
                            let step = step_batch * m.steps as u32 + (chunk / m.tiles) as u32;
                            values = inputs(first_column, 16 * slices * step);
                        }
                        // A lone tile has two sums, which halves the chain of products.
                        let (of_two, of_three) = (running[chunk % 2], running[chunk % 3]);
                        let mut sum = either(m.tiles == 3, of_three, of_two);
                        add(&self, &mut sum, chunk, values);
                        running[chunk % 2] = either(m.tiles == 3, of_two, sum);
                        running[chunk % 3] = either(m.tiles == 3, sum, running[chunk % 3]);
                    });
                    let next = tile_batch * m.step_batches as u32 + step_batch + 1;
                    if next < m.batches() as u32 {
                        self.load_batch(next);
                    }
                },
            );
            if m.tiles == 1 && m.steps > 1 {
                unrolled!(at < 8, {
                    running[0][at / 4 % 2][at % 4] += running[1][at / 4 % 2][at % 4];
                });
            }
            let mut done = [[0; 2]; 3];
            unrolled!(tile < m.tiles, at most 3, {
                done[tile % 3] = finish(running[tile % 3]).map(f32::to_bits);
            });
            if (lane % 4 == 0) & (lane / 4 < pairs) {
                unrolled!(at < m.tiles, at most 3, {
                    let row = 2 * (tile_batch * tiles + at as u32) * groups * pairs;
                    // SAFETY: the caller gives room for each slice's sum of each row.
                    unsafe { own_sums.word(row).write(done[at % 3]) };
                });
            }
        }
    }

    /// Leaves the sums of the product with `inputs`.
    ///
    /// # Safety
    /// All threads call this. There is an input for each column, and `sums` has room for the matrix's
    /// and for its inputs.
    #[inline(always)]
    pub unsafe fn times(self, inputs: *const f32, sums: Scratch) {
        let len = S::matrix().columns as u32;
        // SAFETY: the caller's promise, for columns below `len`.
        unsafe {
            if S::matrix().inputs_bytes() > 0 {
                let words = sums.plus(S::matrix().sums_bytes() as u32);
                if Self::make_words(inputs, words) {
                    return self.times_outputs(words, sums);
                }
                core::hint::cold_path();
            }
            self.times_floats(
                sums,
                #[inline(always)]
                |first, further| {
                    let (mut values, column) = ([0.0; 4], first + further);
                    if further + 16 * S::matrix().slices as u32 <= len || column + 4 <= len {
                        let own = inputs.add(first as usize).add(further as usize);
                        values = own.cast::<[f32; 4]>().read();
                    } else if column == len / 4 * 4 {
                        let rest = inputs.add(column as usize);
                        unrolled!(at < len as usize % 4, at most 3, {
                            values[at % 4] = *rest.add(at);
                        });
                    }
                    values
                },
            )
        }
    }

    /// Leaves a word for each column, before a barrier, and tells whether those hold all the inputs.
    #[inline(always)]
    unsafe fn make_words(inputs: *const f32, words: Scratch) -> bool {
        let (len, all) = (S::matrix().columns as u32, S::matrix().all_columns() as u32);
        let mut fits = true;
        let each = power_of_two_from(all.div_ceil(workers::THREADS as u32)).min(4);
        for round in 0..all.div_ceil(each * workers::THREADS as u32) {
            let first = (round * workers::THREADS as u32 + workers::thread() as u32) * each;
            let mut values = [0.0; 4];
            unrolled!(at < 4, {
                let whole = len % each == 0;
                if (at as u32) < each && first + if whole { 0 } else { at as u32 } < len {
                    // SAFETY: there is an input for each column.
                    values[at % 4] = unsafe { *inputs.add(first as usize).add(at) };
                }
            });
            unrolled!(at < 4, {
                let (value, most) = (values[at % 4], F16::from_f32(values[at % 4]));
                fits &= value.abs() <= LARGEST;
                if (at as u32) < each && first < all {
                    // SAFETY: there is room for each column, and for none after it.
                    unsafe {
                        words
                            .word(first + at as u32)
                            .write([word(most, value - most.to_f32())])
                    };
                }
            });
        }
        !workers::any(!fits)
    }

    #[inline(always)]
    unsafe fn times_floats(self, sums: Scratch, inputs: impl Fn(u32, u32) -> [f32; 4]) {
        // SAFETY: the caller's promise.
        unsafe {
            self.run(
                sums,
                inputs,
                #[inline(always)]
                |held, running, chunk, values: [f32; 4]| {
                    unrolled!(at < 8, {
                        let (row, column) = (at % 2, at / 2 % 4);
                        let sum = &mut running[row][column % 2];
                        *sum =
                            Float::mul_add(held.weight(chunk, row, column), values[column], *sum);
                    });
                },
                #[inline(always)]
                |[first, second]| {
                    let add = |sum: f32, bit| sum + f32::from_bits(warp::swap(sum.to_bits(), bit));
                    let (first, second) =
                        (add(first[0] + first[1], 1), add(second[0] + second[1], 1));
                    [add(first, 2), add(second, 2)]
                },
            )
        }
    }

    /// The same for the words of a recurrent layer's outputs.
    ///
    /// # Safety
    /// As for [`Held::times`], and the padding's columns have words too, which are zeros.
    #[inline(always)]
    pub unsafe fn times_outputs(self, words: Scratch, sums: Scratch) {
        // SAFETY: the caller's promise.
        unsafe {
            let read = |first, further| words.word(first).word(further).read::<4>();
            if const { !matches!(S::NUMBER, Number::F16) } {
                return self.times_floats(sums, |first, further| {
                    read(first, further).map(f32::from_bits)
                });
            }
            // The vectors are in turn the words' low halves and their high ones.
            let choice = if thread().1 / 4 % 2 == 0 {
                0x5410
            } else {
                0x7632
            };
            self.run(
                sums,
                #[inline(always)]
                |first, further| {
                    let [a, b, c, d] = read(first, further);
                    [pick_bytes(a, b, choice), pick_bytes(c, d, choice)]
                },
                #[inline(always)]
                |held, running, chunk, vectors: [u32; 2]| {
                    let [a, b, c, d] = held.reads[chunk];
                    multiply_tile(&mut running[0], [a, b], vectors[0]);
                    multiply_tile(&mut running[1], [c, d], vectors[1]);
                },
                #[inline(always)]
                |[a, b]| {
                    [0, 2]
                        .map(|at| Float::mul_add(a[at + 1] + b[at + 1], 1.0 / SCALE, a[at] + b[at]))
                },
            )
        }
    }
}

/// The whole sums of the rows of `unit`, which has `gates`, and then zeros.
///
/// # Safety
/// A product has left its sums there, before a barrier.
#[inline(always)]
pub unsafe fn sums_of<S: Shaped>(sums: Scratch, unit: u32, gates: u32) -> [f32; 4] {
    let mut halves = [[-0.0; 4]; 2];
    unrolled!(slice < S::matrix().slices, at most 8, {
        let first = sums
            .word(unit * gates)
            .word((slice * S::matrix().all_rows()) as u32);
        // SAFETY: the caller's promise.
        let words = unsafe {
            let one = |gate| {
                if gate < gates {
                    first.word(gate).read::<1>()[0]
                } else {
                    0
                }
            };
            if gates == 4 {
                first.read()
            } else {
                [one(0), one(1), one(2), 0]
            }
        };
        unrolled!(gate < 4, {
            halves[slice % 2][gate % 4] += f32::from_bits(words[gate % 4]);
        });
    });
    core::array::from_fn(|gate| halves[0][gate] + halves[1][gate])
}
