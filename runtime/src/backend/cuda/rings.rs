//! The memory of a GPU's rings, and the self-test of the device memory among it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Instant;
use std::{mem, slice};

use warpmail_device::wire::{Cell, HEAD_CELLS, PushCheck};

use super::load::Loader;
use crate::backend::regions::RegionSource;
use crate::driver::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{CombinedStores, Mapped, PushedMemory, discard};
use crate::sync::poll_until;

pub struct GpuSource<'a> {
    /// It is current.
    pub context: &'a Arc<Context>,
    pub ordinal: usize,
    pub loader: &'a mut Loader,
    pub limit: Option<Instant>,
}

impl RegionSource for GpuSource<'_> {
    fn host(&mut self, len: usize, write_combined: bool) -> Result<Mapped> {
        Mapped::pinned(self.context, len, write_combined)
    }

    fn has_whole_lines(&self) -> bool {
        CombinedStores::for_device().keep_cells_whole()
    }

    fn device(&mut self, len: usize, tagged: bool) -> Result<PushedMemory> {
        let (gpu, limit) = ((self.context, self.ordinal), self.limit);
        PushedMemory::map(gpu, len, limit, |memory| {
            let Err(error) = self.test(&memory, len, tagged) else {
                return Ok(memory);
            };
            match self.loader.is_busy() {
                true => mem::forget(memory),
                false => discard(memory),
            }
            Err(error)
        })
    }
}

impl GpuSource<'_> {
    /// Runs a [`PushCheck`] on the first `len` bytes, and leaves them zeroed.
    fn test(&mut self, memory: &PushedMemory, len: usize, tagged: bool) -> Result<()> {
        let (stores, limit) = (CombinedStores::for_device(), self.limit);
        // SAFETY: the memory is that long, and any bytes are valid cells.
        let cells =
            unsafe { slice::from_raw_parts(memory.host().cast::<Cell>(), len / size_of::<Cell>()) };
        let check = PushCheck {
            memory: memory.device(),
            progress: 0,
            stride: PushCheck::stride_for(cells.len()),
            tagged: tagged.into(),
        };
        // SAFETY: the stride keeps every place within the cells.
        let place = |round| unsafe { &*check.place(cells.as_ptr(), round) };
        let zero = |cells: &[Cell]| {
            // SAFETY: rings and places are whole lines.
            unsafe { CombinedStores::Plain.wipe(cells) };
            // A read over the bus returns only when the writes before it have arrived.
            fence(SeqCst);
            cells[0].load();
        };
        // This also maps every page, which a request would otherwise have to wait for.
        zero(cells);
        let send = |round| {
            let (head, body) = place(round).split_at(HEAD_CELLS);
            let words = [PushCheck::words(round).0; PushCheck::CELLS - HEAD_CELLS];
            // SAFETY: a place starts on a cache line, and each store is flushed at once.
            unsafe {
                stores.bytes(body, bytemuck::bytes_of(&words));
                stores.flush();
                stores.lines(head, &[[PushCheck::words(round); HEAD_CELLS]]);
                stores.flush();
            }
        };
        // SAFETY: the memory is zeroed, and the caller keeps it if the loader stays busy.
        let verdict = unsafe {
            self.loader.check_push(check, |progress| {
                for round in 1..=PushCheck::ROUNDS {
                    poll_until(limit, || progress.load(Relaxed) >= round);
                    if progress.load(Relaxed) != round {
                        return;
                    }
                    send(round);
                }
            })
        }?;
        (1..=PushCheck::ROUNDS).for_each(|round| zero(place(round)));
        let problem = match verdict {
            PushCheck::PASSED => return Ok(()),
            PushCheck::TORN => "saw a cell half written",
            PushCheck::OVERTAKEN => "saw a store overtake a fence",
            _ => "did not see the host's stores",
        };
        let message = format!(
            "in the self-test through {}, the GPU {problem}",
            memory.route
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}
