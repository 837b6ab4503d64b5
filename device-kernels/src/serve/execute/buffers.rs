//! Turning the handles of a remote request's buffers into addresses.

use crate::abi::{BufferArg, outcome, status};
use crate::platform::{spread, workers};
use crate::serve::lease::block::BlockState;
use crate::wire::{BufferRules, CHUNKS, Chunk, RequestHead, Sizes};

/// Rewrites the buffers that open `input`. Tells whether all are the client's own, and if not leaves
/// that as the outcome.
///
/// # Safety
/// `input` is the staged copy of `request`, which has kept its rule.
#[inline(always)]
pub unsafe fn locate_buffers(block: &BlockState, request: RequestHead, input: *mut u8) -> bool {
    // SAFETY: a remote lane's program has a table.
    let rules = unsafe { block.info().launch.rule_table().buffers(request.op()) };
    let mut foreign = false;
    spread(
        rules.count as usize,
        #[inline(always)]
        |index| {
            let element = rules.elements.get(index).copied().unwrap_or(0);
            let place = input.cast::<BufferArg>().wrapping_add(index);
            // SAFETY: the rule has made the request that long, and each index belongs to one thread.
            unsafe {
                match BufferRules::locate(element, place.read(), |index| chunk(block, index)) {
                    Some(buffer) => place.write(buffer),
                    None => foreign = true,
                }
            }
        },
    );
    let foreign = workers::any(foreign);
    if foreign {
        block.outcome.set(outcome(status::INVALID_BUFFER, 0));
        workers::sync();
    }
    !foreign
}

/// A client's chunks never change, so each is read across the bus only once.
#[inline(always)]
fn chunk(block: &BlockState, index: usize) -> Option<(u64, u64)> {
    let copies = block.info().memory.wrapping_add(Sizes::CHUNKS_AT);
    // SAFETY: that part of the block's memory holds as many, and is zeroed for each client.
    let copy = unsafe { &*copies.cast::<[Chunk; CHUNKS]>() }.get(index)?;
    copy.read().or_else(
        #[inline(always)]
        || {
            let found = block.page().remote.chunks.get(index)?.read()?;
            copy.write(found);
            Some(found)
        },
    )
}
