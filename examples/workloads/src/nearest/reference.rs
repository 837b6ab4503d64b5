//! The search in `f64`, against which every reply is checked.

use super::{NEIGHBOURS, Neighbour, Row, Vector};

/// The relative error that a sum of 128 squares in `f32` may have.
const TOLERANCE: f64 = 1e-5;

/// A vector that may be in the answer, and its distance before and after it is replaced.
struct Candidate {
    id: u32,
    distances: [f64; 2],
}

impl Candidate {
    fn farthest(&self) -> f64 {
        self.distances[0].max(self.distances[1])
    }
}

/// The replies that are right for one query.
pub struct Answer {
    candidates: Vec<Candidate>,
    len: usize,
}

impl Answer {
    /// For a search of `vectors`, in which each of `replacements` may or may not have been stored.
    pub fn new(query: &Vector, vectors: &[Vector], replacements: &[Row]) -> Self {
        let distance = |vector: &Vector| -> f64 {
            let gaps = vector
                .iter()
                .zip(query)
                .map(|(&a, &b)| f64::from(a) - f64::from(b));
            gaps.map(|gap| gap * gap).sum()
        };
        let candidate = |(id, vector)| Candidate {
            id,
            distances: [distance(vector); 2],
        };
        let mut candidates: Vec<_> = (0..).zip(vectors).map(candidate).collect();
        for row in replacements {
            candidates[row.id as usize].distances[1] = distance(&row.vector);
        }
        let len = NEIGHBOURS.min(vectors.len());
        let by_distance = |a: &Candidate, b: &Candidate| a.farthest().total_cmp(&b.farthest());
        let reach = candidates
            .select_nth_unstable_by(len - 1, by_distance)
            .1
            .farthest()
            * (1.0 + 2.0 * TOLERANCE);
        candidates.retain(|candidate| {
            candidate
                .distances
                .iter()
                .any(|&distance| distance <= reach)
        });
        candidates.shrink_to_fit();
        Self { candidates, len }
    }

    /// Whether `reply` is in order, has true distances, and leaves out nothing that is nearer.
    /// Vectors that `f32` cannot tell apart may change places.
    pub fn agrees(&self, reply: &[Neighbour]) -> bool {
        let Some(reply) = reply.get(..self.len) else {
            return false;
        };
        let last = f64::from(reply[self.len - 1].distance);
        let mut matched = 0;
        let complete = self.candidates.iter().all(|candidate| {
            let Some(found) = reply.iter().find(|found| found.id == candidate.id) else {
                return candidate.farthest() >= last * (1.0 - TOLERANCE);
            };
            matched += 1;
            let is_near = |&distance: &f64| {
                (f64::from(found.distance) - distance).abs() <= distance * TOLERANCE
            };
            candidate.distances.iter().any(is_near)
        });
        complete
            && matched == self.len
            && reply.is_sorted_by_key(|found| (found.distance, found.id))
    }
}
