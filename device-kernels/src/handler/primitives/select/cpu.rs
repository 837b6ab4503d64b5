//! The smallest of some keys, on the CPU.

use crate::handler::primitives::scratch::Scratch;

/// As on the GPU.
///
/// # Safety
/// `out` has room for `K` keys of each list, and `count` is from 1 to `K`.
pub unsafe fn smallest<const K: usize, const LISTS: usize>(
    [_, len]: [u32; 2],
    key: impl Fn(u32, u32) -> u64,
    count: u32,
    _: Scratch,
    out: Scratch,
) {
    for list in 0..LISTS {
        // SAFETY: the caller's promise.
        let out = unsafe {
            core::slice::from_raw_parts_mut(out.address::<u64>().add(list * K), count as usize)
        };
        out.fill(u64::MAX);
        for key in (0..len).map(|at| key(list as u32, at)) {
            if key < out[out.len() - 1] {
                let place = out.partition_point(|other| *other < key);
                out[place..].rotate_right(1);
                out[place] = key;
            }
        }
    }
}
