//! Where a running layer finds its weights and its working memory.

use core::ops::Range;

use super::plan::{Parts, Place, Split};
use super::scratch::Scratch;
use crate::abi;
use crate::handler::barrier::sync;
use crate::handler::shared::aligned;
use crate::platform::{self, whole_grid_on_one_thread};

/// The ranks whose share of `split` this code computes: its own, or all if it runs alone.
#[inline(always)]
pub fn ranks(parts: Parts, split: Split) -> Range<u32> {
    if whole_grid_on_one_thread() {
        return 0..split.blocks as u32;
    }
    let rank = match parts.blocks {
        1 => 0,
        // SAFETY: layers are used only by a running handler, here and below.
        _ => (unsafe { abi::rank() }) & 0xffff,
    };
    rank..rank + 1
}

/// A layer's memory, in a running handler.
#[derive(Clone, Copy)]
pub struct Memory {
    /// Where the layer's own starts.
    pub place: Place,
    /// The start of the scratch.
    pub scratch: Scratch,
}

/// Where the slices of a product leave their sums.
#[inline(always)]
pub fn sums(parts: Parts, scratch: Scratch) -> Scratch {
    scratch.plus(parts.work_at as u32)
}

#[inline(always)]
fn part(parts: Parts, rank: u32) -> *const u8 {
    let start = parts.parts_at + rank as usize * parts.part_bytes;
    // SAFETY: see `ranks`.
    aligned(unsafe { abi::weights() }.cast_mut()).wrapping_add(start)
}

/// Some bytes of a part, and where the block's copy of them is unless `cached` is zero.
#[derive(Clone, Copy)]
#[cfg_attr(
    not(target_arch = "nvptx64"),
    expect(dead_code, reason = "the CPU has no cache")
)]
pub struct Stored {
    pub in_device: *const u8,
    in_cache: Scratch,
    cached: u32,
}

impl Stored {
    /// `bytes` of the part of `rank`, among others that end at `end`. If all those are cached, the
    /// driver's compiler can tell, even where `bytes` is no constant.
    #[inline(always)]
    pub fn new(parts: Parts, scratch: Scratch, rank: u32, bytes: Range<u32>, end: u32) -> Self {
        // SAFETY: see `ranks`.
        let cache = unsafe { abi::cache_bytes() };
        let fits = |end: u32| platform::opaque(u32::from(end <= cache));
        Self {
            in_device: part(parts, rank).wrapping_add(bytes.start as usize),
            in_cache: scratch.plus(parts.cache_at as u32 + bytes.start),
            cached: fits(end) | fits(bytes.end),
        }
    }

    /// The 16 bytes at `offset` plus `further`. Where `cached` is a constant, the driver's compiler keeps
    /// one of the two loads.
    ///
    /// # Safety
    /// They are among these bytes, and aligned.
    #[inline(always)]
    pub unsafe fn read(self, offset: u32, further: u32) -> [u32; 4] {
        let in_device = self.in_device.wrapping_add(offset as usize);
        // SAFETY: the caller's promise, and weights do not change during a lease.
        unsafe {
            #[cfg(not(target_arch = "nvptx64"))]
            return in_device.add(further as usize).cast::<[u32; 4]>().read();
            #[cfg(target_arch = "nvptx64")]
            {
                let (a, b, c, d);
                core::arch::asm!(
                    "{{ .reg .pred cached; .reg .b32 near; .reg .b64 far; setp.ne.u32 cached, {cached}, 0;",
                    "add.u32 near, {cache}, {further}; mad.wide.u32 far, {further}, 1, {device};",
                    "@cached ld.shared.v4.b32 {{{a}, {b}, {c}, {d}}}, [near];",
                    "@!cached ld.global.nc.L1::no_allocate.v4.b32 {{{a}, {b}, {c}, {d}}}, [far]; }}",
                    a = out(reg32) a, b = out(reg32) b, c = out(reg32) c, d = out(reg32) d,
                    cached = in(reg32) self.cached, further = in(reg32) further,
                    cache = in(reg32) self.in_cache.plus(offset).address(), device = in(reg64) in_device,
                    options(readonly, nostack),
                );
                [a, b, c, d]
            }
        }
    }

    /// The four floats at `index`, in units of that size.
    ///
    /// # Safety
    /// As for [`Stored::read`].
    #[inline(always)]
    pub unsafe fn floats(self, index: u32) -> [f32; 4] {
        // SAFETY: the caller's promise.
        unsafe { self.read(16 * index, 0) }.map(f32::from_bits)
    }
}

/// Clears the layers' scratch, and on a lane that `runs_layers` copies what fits of the block's part.
///
/// # Safety
/// All threads of the block call this, before the lease's first request.
#[inline(always)]
pub unsafe fn begin_lease(parts: Parts, runs_layers: bool) {
    let (work, end) = (parts.work_at, parts.scratch_bytes);
    // SAFETY: the host gives the block that scratch, and a cache that is no longer than a part.
    unsafe {
        platform::copy(
            abi::scratch().add(work),
            core::ptr::null(),
            end.saturating_sub(work),
        );
        if runs_layers {
            let cache = abi::scratch().wrapping_add(parts.cache_at);
            platform::copy(cache, part(parts, abi::rank()), abi::cache_bytes() as usize);
        }
    }
    sync();
}
