//! Where a model's weights and working memory are. The host and the program both work it out from the
//! list of layers, and compiled programs depend on the result: see the manifest in `abi.rs`.
//!
//! The weights are the tables, and then a *part* for each block. A part opens with what requests wait
//! for, which is *hot* and gets shared memory first, and ends with what is used after the reply.

use super::matrix::{Matrix, Number};
use crate::abi::EXCHANGE_BYTES;
use crate::handler::message::Text;
use crate::wire::CLUSTER_BLOCKS;

/// A dense layer of no more weights is computed whole by every block, which beats an exchange.
const REPEATED_WEIGHTS: usize = 16 * 1024;
/// The hot weights of a model that is quickest in one block, in one cluster, and in each block of a grid.
const BLOCK_BYTES: usize = 172 * 1024;
const CLUSTER_BYTES: usize = CLUSTER_BLOCKS * 96 * 1024;
const GRID_BYTES: usize = 64 * 1024;
/// The most blocks that a model gets unasked. They leave an H100 its spare SMs and a few lanes.
const MOST_BLOCKS: usize = 124;
/// What a stream keeps for each unit of a recurrent layer.
pub const UNIT_BYTES: usize = 32;

/// How a layer's outputs, its *units*, are shared among blocks.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Split {
    /// The blocks that have different units. With 1, every block has all.
    pub blocks: usize,
    /// The units of a block, with padding. They travel in pairs.
    pub each: usize,
}

impl Split {
    pub const fn new(units: usize, blocks: usize) -> Self {
        let each = units.div_ceil(blocks).next_multiple_of(2);
        assert!(
            blocks == 1 || 4 * each * blocks <= EXCHANGE_BYTES,
            "a layer on a grid can have about 16,000 outputs: split it into several layers"
        );
        Self { blocks, each }
    }

    /// The units of all blocks, with padding.
    #[inline(always)]
    pub const fn units(self) -> usize {
        self.blocks * self.each
    }
}

/// The sizes of a dense layer, or of a stack of recurrent ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    /// The type of its matrices.
    pub number: Number,
    /// The values that it takes.
    pub inputs: usize,
    /// The values that it gives.
    pub units: usize,
    /// The rows for each unit: 1 in a dense layer, 3 in a GRU and 4 in an LSTM.
    pub gates: usize,
    /// The layers in a stack, and otherwise 1.
    pub depth: usize,
    /// Whether it has biases.
    pub has_bias: bool,
}

impl Sizes {
    /// Whether it is a GRU or an LSTM.
    pub const fn is_recurrent(&self) -> bool {
        self.gates > 1
    }

    /// How its units are shared among `blocks`.
    pub const fn split(&self, blocks: usize) -> Split {
        assert!(
            self.inputs > 0 && self.units > 0 && self.depth > 0,
            "no size of a layer can be 0"
        );
        let repeated = !self.is_recurrent() && self.inputs * self.units <= REPEATED_WEIGHTS;
        Split::new(self.units, if repeated { 1 } else { blocks })
    }

    /// A block's rows of the matrix that takes the layer's inputs. A unit's gates are side by side.
    pub const fn first(&self, blocks: usize) -> Matrix {
        Matrix::new(
            self.number,
            self.gates * self.split(blocks).each,
            self.inputs,
        )
    }

    /// The same for each matrix that takes a recurrent layer's outputs.
    pub const fn later(&self, blocks: usize) -> Matrix {
        Matrix::new(
            self.number,
            self.gates * self.split(blocks).each,
            self.units,
        )
    }

    /// A block's biases for one layer. Each unit has room for four.
    pub const fn bias_bytes(&self, blocks: usize) -> usize {
        16 * self.split(blocks).each
    }

    /// One recurrent layer's outputs, with room for the padding of its split and of the next matrix.
    pub const fn outputs_bytes(&self, blocks: usize) -> usize {
        let (sent, read) = (self.split(blocks).units(), self.later(blocks).all_columns());
        4 * max(sent, read).next_multiple_of(4)
    }

    const fn needs(&self, blocks: usize) -> Place {
        let (first, split) = (self.first(blocks), self.split(blocks));
        let dense = Place {
            hot: first.bytes() + self.bias_bytes(blocks),
            sums: first.sums_bytes() + first.inputs_bytes(),
            output: (4 * split.units()).next_multiple_of(16),
            ..Place::ZERO
        };
        if !self.is_recurrent() {
            return dense;
        }
        let later = self.later(blocks);
        Place {
            hot: first.bytes() + (self.depth - 1) * later.bytes(),
            cold: self.depth * (later.bytes() + self.bias_bytes(blocks)),
            work: 16 + self.depth * self.outputs_bytes(blocks) + later.sums_bytes(),
            stream: (self.depth * split.units() * UNIT_BYTES + 4 * blocks).next_multiple_of(128),
            ..dense
        }
    }
}

/// What a layer is.
#[derive(Clone, Copy)]
pub enum Kind {
    /// A dense layer, or a stack of recurrent ones.
    Matrices(Sizes),
    /// A layer norm of this width.
    Norm(usize),
    /// A table of this size and alignment, and what writes its type.
    Table(usize, usize, fn(&mut Text)),
}

const fn max(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}

/// A number of bytes in each kind of memory: what a layer needs, or where its own start.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Place {
    /// Among the tables.
    pub table: usize,
    /// In a block's part.
    pub hot: usize,
    pub cold: usize,
    /// In the scratch that is kept from handlers. All layers share the room for sums.
    pub sums: usize,
    pub work: usize,
    /// In the handlers' scratch.
    output: usize,
    /// In a stream.
    pub stream: usize,
}

impl Place {
    const ZERO: Self = Self {
        table: 0,
        hot: 0,
        cold: 0,
        sums: 0,
        work: 0,
        output: 0,
        stream: 0,
    };

    /// What `layers` need together.
    const fn after(mut layers: &[Kind], blocks: usize) -> Self {
        let mut all = Self::ZERO;
        while let [layer, rest @ ..] = layers {
            let (own, align) = match *layer {
                Kind::Matrices(sizes) => (sizes.needs(blocks), 1),
                Kind::Norm(width) => {
                    let output = (4 * width).next_multiple_of(16);
                    let hot = 16 * width;
                    (
                        Self {
                            hot,
                            output,
                            ..Self::ZERO
                        },
                        1,
                    )
                }
                Kind::Table(table, align, _) => (
                    Self {
                        table,
                        ..Self::ZERO
                    },
                    align,
                ),
            };
            all = Self {
                table: all.table.next_multiple_of(align) + own.table,
                hot: all.hot + own.hot,
                cold: all.cold + own.cold,
                sums: max(all.sums, own.sums),
                work: all.work + own.work,
                output: all.output + own.output,
                stream: all.stream + own.stream,
            };
            layers = rest;
        }
        all
    }
}

/// The fewest blocks that hold the hot weights of `layers`, or 0 if they have no matrices.
const fn blocks_for(mut layers: &[Kind]) -> usize {
    let (hot, mut widest) = (Place::after(layers, 1).hot, 0);
    while let [layer, rest @ ..] = layers {
        if let Kind::Matrices(sizes) = layer {
            widest = max(widest, sizes.units);
        }
        layers = rest;
    }
    let most = match hot {
        _ if widest == 0 => return 0,
        ..=BLOCK_BYTES => return 1,
        _ if hot <= CLUSTER_BYTES => CLUSTER_BLOCKS,
        _ if hot <= MOST_BLOCKS * GRID_BYTES => hot.div_ceil(GRID_BYTES),
        _ => MOST_BLOCKS,
    };
    widest.div_ceil(widest.div_ceil(most).next_multiple_of(2))
}

/// What a program declares, besides its layers.
pub struct Declared {
    /// Whether it has a `grid` operation.
    pub has_grid: bool,
    /// Zero if it does not say.
    pub grid_blocks: usize,
    /// The states that each lane keeps for recurrent layers.
    pub streams: usize,
    /// The handlers' scratch, if it says.
    pub scratch: Option<usize>,
    /// The size of a shard.
    pub shard: usize,
}

/// The memory of one program's model.
#[derive(Clone, Copy)]
pub struct Plan {
    /// In the order of their declaration.
    pub layers: &'static [Kind],
    /// Whether layers run on the grid, and not on the other lanes.
    pub in_grid: bool,
    /// The size of the grid, or zero to leave that to the builder.
    pub grid_blocks: usize,
    /// The parts.
    pub blocks: usize,
    /// See [`Declared`].
    pub streams: usize,
    /// The handlers' scratch.
    pub scratch: usize,
    shard: usize,
    all: Place,
}

/// What running layers need of a [`Plan`], which has methods of these names.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Parts {
    pub blocks: usize,
    pub streams: usize,
    pub stream_bytes: usize,
    pub parts_at: usize,
    pub part_bytes: usize,
    pub work_at: usize,
    pub scratch_bytes: usize,
    pub cache_at: usize,
}

/// Carries a [`Plan`] to code that is compiled to suit it.
pub trait Planned {
    /// The plan.
    const PLAN: Plan;
}

impl Plan {
    /// The plan for `layers`.
    pub const fn new(layers: &'static [Kind], declared: Declared) -> Self {
        let (in_grid, streams) = (declared.has_grid, declared.streams);
        assert!(streams > 0, "`streams` must be at least 1");
        let grid_blocks = match declared.grid_blocks {
            0 if in_grid => max(
                blocks_for(layers),
                (Place::after(layers, 1).hot > 0) as usize,
            ),
            blocks => blocks,
        };
        let blocks = if in_grid { max(grid_blocks, 1) } else { 1 };
        let all = Place::after(layers, blocks);
        assert!(
            all.hot + all.cold < 1 << 31,
            "a block's share of the layers must be under 2 GiB: use a larger grid"
        );
        let scratch = match declared.scratch {
            Some(bytes) => bytes,
            None => 8192 + all.output,
        };
        Self {
            layers,
            in_grid,
            grid_blocks,
            blocks,
            streams,
            scratch,
            shard: declared.shard,
            all,
        }
    }

    /// What running layers need of it.
    pub const fn parts(&self) -> Parts {
        Parts {
            blocks: self.blocks,
            streams: self.streams,
            stream_bytes: self.stream_bytes(),
            parts_at: self.parts_at(),
            part_bytes: self.part_bytes(),
            work_at: self.work_at(),
            scratch_bytes: self.scratch_bytes(),
            cache_at: self.cache_at(),
        }
    }

    /// Where layer `index` has its memory.
    pub const fn place(&self, index: usize) -> Place {
        let before = Place::after(self.layers.split_at(index).0, self.blocks);
        let table = match self.layers[index] {
            Kind::Table(_, align, _) => before.table.next_multiple_of(align),
            _ => 0,
        };
        Place {
            table,
            cold: self.all.hot + before.cold,
            work: self.work_at() + self.all.sums + before.work,
            ..before
        }
    }

    /// The size of the tables, as a C struct.
    pub const fn tables_bytes(&self) -> usize {
        let (mut layers, mut bytes) = (self.layers, self.all.table);
        while let [layer, rest @ ..] = layers {
            if let Kind::Table(_, align, _) = layer {
                bytes = bytes.next_multiple_of(*align);
            }
            layers = rest;
        }
        bytes
    }

    /// The size of a block's part.
    pub const fn part_bytes(&self) -> usize {
        (self.all.hot + self.all.cold).next_multiple_of(128)
    }

    /// Where the first part is in the weights.
    pub const fn parts_at(&self) -> usize {
        self.tables_bytes().next_multiple_of(128)
    }

    /// The size of all the weights.
    pub const fn weights_bytes(&self) -> usize {
        self.parts_at() + self.blocks * self.part_bytes()
    }

    /// The size of one stream.
    pub const fn stream_bytes(&self) -> usize {
        self.all.stream
    }

    /// Where the layers' own scratch starts. It opens with the sums.
    pub const fn work_at(&self) -> usize {
        self.scratch.next_multiple_of(16)
    }

    /// The scratch of the handlers and of the layers.
    pub const fn scratch_bytes(&self) -> usize {
        match self.all.sums + self.all.work {
            0 => self.scratch,
            own => self.work_at() + own,
        }
    }

    /// From the start of the scratch to the block's copy of its part, which follows the shard.
    pub const fn cache_at(&self) -> usize {
        let shard = if self.in_grid { self.shard } else { 0 };
        self.scratch_bytes().next_multiple_of(16) + shard.next_multiple_of(16)
    }
}
