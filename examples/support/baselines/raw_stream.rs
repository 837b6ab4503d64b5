//! The bare ring: no header, no order and no handler, only a GPU thread for each cell.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::uint32x4_t as Cell;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::__m128i as Cell;

use anyhow::{Result, ensure};

use super::Link;
use super::layout::STOP;
use crate::cuda::{Gpu, MappedMemory};
use crate::{are_words, spin_for, words};

const SLOTS: usize = 256;
const CELLS_PER_SLOT: usize = 4;
const CELLS: usize = SLOTS * CELLS_PER_SLOT;
const THREADS_PER_BLOCK: usize = 256;

/// A kernel that serves some number of bare rings, each of 256 slots of 48 bytes.
pub struct RawStream {
    link: Link,
    rings: usize,
}

impl RawStream {
    /// Starts the kernel.
    pub fn start(gpu: &Gpu, rings: usize) -> Result<Self> {
        let link = Link::new(gpu, "raw_stream", rings * CELLS * size_of::<Cell>())?;
        let blocks = (rings * CELLS / THREADS_PER_BLOCK).try_into()?;
        let (threads, arguments) = (THREADS_PER_BLOCK as u32, link.addresses());
        // SAFETY: each side has a cell for each thread, which `link` keeps until the end.
        unsafe {
            link.stream
                .launch(&link.kernel, blocks, threads, arguments)?
        };
        Ok(Self { link, rings })
    }

    /// Gives each ring out, once, for one thread to drive.
    pub fn rings(&mut self) -> Vec<RawRing<'_>> {
        let (requests, replies) = (&self.link.request, &self.link.reply);
        (0..std::mem::take(&mut self.rings))
            .map(|ring| RawRing {
                requests,
                replies,
                first: ring * CELLS,
                laps: 0,
            })
            .collect()
    }
}

/// One ring of a [`RawStream`].
pub struct RawRing<'a> {
    requests: &'a MappedMemory,
    replies: &'a MappedMemory,
    first: usize,
    laps: u32,
}

impl RawRing<'_> {
    /// A count given to [`Self::stream`] is a multiple of this.
    pub const LAP: u64 = SLOTS as u64;

    /// Makes `count` round trips with the ring full, and returns how many replies were wrong.
    pub fn stream(&mut self, count: u64) -> Result<u64> {
        let last = u64::from(self.laps) + count / Self::LAP;
        ensure!(
            count.is_multiple_of(Self::LAP) && last < u64::from(STOP),
            "a bare ring cannot make {count} round trips"
        );
        let (first, last) = (self.laps + 1, last as u32);
        let requests = self.requests.host().cast::<Cell>().wrapping_add(self.first);
        let replies = self.replies.host().cast::<Cell>().wrapping_add(self.first);
        let mut wrong = 0;
        for lap in first..last + 2 {
            for slot in 0..SLOTS {
                let (number, at) = (
                    u64::from(lap) * Self::LAP + slot as u64,
                    slot * CELLS_PER_SLOT,
                );
                // SAFETY: the slot lies in this ring, which only this thread and the GPU use.
                unsafe {
                    if lap > first {
                        let reply = receive(replies.add(at), lap - 1)?;
                        wrong += u64::from(!are_words(reply, number - Self::LAP));
                    }
                    if lap <= last {
                        send(requests.add(at), words(number), lap);
                    }
                }
            }
        }
        self.laps = last;
        Ok(wrong)
    }
}

/// Each cell takes one of the first four words, a half of one of the last two, and the lap.
///
/// # Safety
/// `slot` is a slot of the request ring.
#[inline]
unsafe fn send(slot: *mut Cell, [a, b, c, d, e, f]: [u64; 6], lap: u32) {
    let put = |index, whole: u64, half: u64| {
        // Built as an array, a cell goes through the stack and stalls on being reloaded.
        let cell = u128::from(whole) | u128::from(half as u32) << 64 | u128::from(lap) << 96;
        // SAFETY: the caller vouches for the address. One vector store writes the whole cell.
        unsafe { slot.add(index).write_volatile(bytemuck::cast(cell)) };
    };
    put(0, a, e);
    put(1, b, e >> 32);
    put(2, c, f);
    put(3, d, f >> 32);
}

/// # Safety
/// `slot` is a slot of the reply ring.
#[inline]
unsafe fn receive(slot: *const Cell, lap: u32) -> Result<[u64; 6]> {
    spin_for(|| {
        // SAFETY: the caller vouches for the address. One vector load reads a whole cell.
        let read = |index| bytemuck::cast(unsafe { slot.add(index).read_volatile() });
        let cells: [[u64; 2]; CELLS_PER_SLOT] = std::array::from_fn(read);
        let has_come = cells.iter().all(|cell| (cell[1] >> 32) as u32 == lap);
        let [a, b, c, d] = cells;
        let join = |low: u64, high: u64| u64::from(low as u32) | high << 32;
        has_come.then(|| [a[0], b[0], c[0], d[0], join(a[1], b[1]), join(c[1], d[1])])
    })
}
