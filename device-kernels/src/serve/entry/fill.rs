//! The kernel for 64-bit fills, which the driver lacks. It shares the serve loop's module, so that
//! it is loaded before the first lease.

use crate::abi::BLOCK_THREADS;
use crate::platform::{self, workers};
use crate::wire::FILL_WORDS;

/// Sets `rows` rows of `words` words each. The `blocks` take pieces of a row in turn.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn warpmail_fill(
    to: *mut u64,
    pitch: usize,
    words: usize,
    rows: usize,
    value: u64,
    blocks: usize,
) {
    let pieces = words.div_ceil(FILL_WORDS).max(1);
    let mut piece = platform::block_index() as usize;
    while piece < pieces * rows {
        let row = to.wrapping_byte_add(piece / pieces * pitch);
        let first = piece % pieces * FILL_WORDS + workers::thread();
        for step in 0..FILL_WORDS / BLOCK_THREADS {
            let at = first + step * BLOCK_THREADS;
            if at < words {
                // SAFETY: the host passes aligned memory of that shape, which nothing else uses.
                unsafe { row.add(at).write(value) };
            }
        }
        piece += blocks;
    }
}
