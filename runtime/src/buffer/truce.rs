//! Keeps this crate's own frees apart from the streams that it holds.
//!
//! A free waits for every stream, and holds up the driver calls that would let a held one go. A
//! user can avoid freeing at such a time, but cannot know when a janitor will.

use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// Shared by all runtimes, as their contexts are.
pub static TRUCE: Truce = Truce(AtomicIsize::new(0));

/// The number of held streams, or minus the number of frees under way.
pub struct Truce(AtomicIsize);

/// One side's turn, which lasts until it is dropped.
pub struct Permit<'a>(&'a Truce, isize);

impl Truce {
    /// Leave to hold a stream, unless a free is under way.
    pub fn hold(&self) -> Option<Permit<'_>> {
        self.join(1)
    }

    /// Leave to free, unless a stream is held.
    pub fn free(&self) -> Option<Permit<'_>> {
        self.join(-1)
    }

    fn join(&self, side: isize) -> Option<Permit<'_>> {
        let joined = |count: isize| (count * side >= 0).then_some(count + side);
        self.0.fetch_update(AcqRel, Acquire, joined).ok()?;
        Some(Permit(self, side))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, AcqRel);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_side_keeps_the_other_out_until_its_last_permit_is_gone() {
        let truce = Truce(AtomicIsize::new(0));
        for side in [1, -1] {
            let permits = [truce.join(side), truce.join(side)].map(Option::unwrap);
            for permit in permits {
                assert!(truce.join(-side).is_none());
                drop(permit);
            }
            assert!(truce.join(-side).is_some());
        }
    }
}
