//! The search on one CPU core, with the widest vectors that it has.

use pulp::{Arch, Simd, WithSimd};

use super::{DIMENSIONS, NEIGHBOURS, Neighbour, Neighbours, Vector};

const PANEL: usize = 64;

/// One dimension of 64 vectors, so that their distances need no sum across a register.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Column([f32; PANEL]);

/// The `cpu` baseline.
pub struct OneCore {
    arch: Arch,
    columns: Vec<Column>,
}

impl OneCore {
    /// A copy of `vectors`.
    pub fn new(vectors: &[Vector]) -> Self {
        let mut columns =
            vec![Column([f32::INFINITY; PANEL]); vectors.len().div_ceil(PANEL) * DIMENSIONS];
        for (id, vector) in vectors.iter().enumerate() {
            for (column, &x) in columns[id / PANEL * DIMENSIONS..].iter_mut().zip(vector) {
                column.0[id % PANEL] = x;
            }
        }
        Self {
            arch: Arch::new(),
            columns,
        }
    }

    /// The ten nearest vectors, nearest first.
    pub fn search(&self, query: &Vector) -> Neighbours {
        self.arch.dispatch(Search(&self.columns, query))
    }
}

struct Search<'a>(&'a [Column], &'a Vector);

impl WithSimd for Search<'_> {
    type Output = Neighbours;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Neighbours {
        let Self(columns, query) = self;
        let mut best = [Neighbour {
            id: u32::MAX,
            distance: f32::INFINITY,
        }; NEIGHBOURS];
        for (first, panel) in (0..).step_by(PANEL).zip(columns.chunks_exact(DIMENSIONS)) {
            let mut distances = [0.0; PANEL];
            for (column, &x) in panel.iter().zip(query) {
                let sums = S::as_mut_simd_f32s(&mut distances).0;
                for (sum, &y) in sums.iter_mut().zip(S::as_simd_f32s(&column.0).0) {
                    let gap = simd.sub_f32s(simd.splat_f32s(x), y);
                    *sum = simd.mul_add_e_f32s(gap, gap, *sum);
                }
            }
            let bound = best[NEIGHBOURS - 1].distance;
            if distances
                .iter()
                .fold(false, |any, &distance| any | (distance < bound))
            {
                insert(&mut best, first, distances);
            }
        }
        best
    }
}

fn insert(best: &mut Neighbours, first: u32, distances: [f32; PANEL]) {
    for (id, distance) in (first..).zip(distances) {
        let mut place = NEIGHBOURS - 1;
        if distance < best[place].distance {
            while place > 0 && distance < best[place - 1].distance {
                best[place] = best[place - 1];
                place -= 1;
            }
            best[place] = Neighbour { id, distance };
        }
    }
}
