//! An exchange of parts of any size and alignment, in as many rounds as they need.

use crate::platform::spread;
use crate::serve::grid::cells::{AREA, Cells};
use crate::serve::grid::exchange::{Abort, NEVER, collect_with};
use crate::serve::lease::block::BlockState;

/// The `exchange_any` service. After a panic in any block it calls `abort`.
///
/// # Safety
/// As for that service.
#[inline(always)]
pub unsafe fn exchange(
    block: &BlockState,
    all: *mut u8,
    len: usize,
    each: usize,
    failure: u64,
    abort: Abort,
) -> u64 {
    let (rank, blocks) = (block.info().rank, block.info().launch.grid_blocks.max(1));
    let mut done = 0;
    loop {
        // Every block sends as many cells, however short its part, and at least one.
        let most = (AREA / blocks) as usize;
        let count = ((each - done).div_ceil(8).min(most) as u32).max(1);
        let bytes_of = |rank: u32, cell: u32| {
            let part = rank as usize * each;
            let start = part + done + 8 * cell as usize;
            start..(start + 8).min(part + each).min(len)
        };
        let cells = Cells::for_exchange(block, count * blocks);
        if block.sync_finds_panic(false) {
            abort(block);
        }
        cells.used(block);
        let ours = cells.skip(rank * count);
        spread(count as usize, |cell| {
            let (to, data) = if failure == 0 {
                let bytes = bytes_of(rank, cell as u32).rev();
                // SAFETY: the bytes are of this block's part.
                let push = |data, at| data << 8 | u64::from(unsafe { *all.add(at) });
                (ours, bytes.fold(0, push))
            } else {
                (ours.failed(), failure)
            };
            to.post(cell as u32, [data as u32, (data >> 32) as u32]);
        });
        let worst = collect_with(block, cells, count * blocks, NEVER, |index, cell| {
            let mut data = u64::from(cell.0[0]) | u64::from(cell.0[1]) << 32;
            for at in bytes_of(index / count, index % count) {
                // SAFETY: the byte is in the array, and one thread keeps each cell. If the cell is
                // this block's own it has been sent, so nothing reads the byte now.
                unsafe { all.add(at).write(data as u8) };
                data >>= 8;
            }
        });
        if worst == u64::MAX {
            abort(block);
        }
        done += 8 * count as usize;
        if worst != 0 || done >= each {
            return worst;
        }
    }
}
