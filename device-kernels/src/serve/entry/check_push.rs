//! The device's side of a [`PushCheck`].

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::platform::now_ns;
use crate::wire::{Cell, HEAD_CELLS, PushCheck, acquire};

/// How long one head may take. A display watchdog allows about twice that.
const PATIENCE_NS: u64 = 1_000_000_000;

/// Runs the rounds, and leaves the verdict in the progress word.
///
/// # Safety
/// `check` describes memory that lives until this returns.
#[inline(always)]
pub unsafe fn check_push(check: &PushCheck) {
    // SAFETY: the caller's promise.
    let progress = unsafe { &*(check.progress as *const AtomicU32) };
    let verdict = (1..PushCheck::ROUNDS + 1).try_for_each(|round| {
        // SAFETY: the caller's promise.
        let cells = unsafe { &*check.place(check.memory as *const Cell, round) };
        // A cache that the host's stores went past would keep what this reads.
        if cells.iter().any(|cell| cell.load().tag() >= round) {
            return Err(PushCheck::UNSEEN);
        }
        progress.store(round, Relaxed);
        receive(cells, round, check.tagged != 0)
    });
    progress.store(verdict.err().unwrap_or(PushCheck::PASSED), Relaxed);
}

#[inline(always)]
fn receive(cells: &[Cell; PushCheck::CELLS], round: u32, tagged: bool) -> Result<(), u32> {
    let (start, expected) = (now_ns(), PushCheck::words(round).0);
    let differs = |words: [u32; 4]| (0..4).any(|at| words[at] != expected[at]);
    loop {
        let (late, mut whole) = (now_ns().saturating_sub(start) > PATIENCE_NS, true);
        for cell in &cells[..HEAD_CELLS] {
            let words = cell.load();
            if tagged && words.tag() == round && differs(words.0) {
                return Err(PushCheck::TORN);
            }
            whole &= words.tag() == round;
        }
        if whole {
            break;
        }
        if late {
            return Err(PushCheck::UNSEEN);
        }
    }
    acquire();
    // The cell that was written last is the likeliest to be late.
    match (cells[HEAD_CELLS..].iter().rev()).any(|cell| differs(cell.load().0)) {
        true => Err(PushCheck::OVERTAKEN),
        false => Ok(()),
    }
}
