//! The pools that buffers come from.
//!
//! A pool takes chunks from the driver and cuts them up, so dropping a buffer makes no driver call.
//! Chunks go back when the runtime and all its buffers are gone, or to make room at the limit.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use range_alloc::RangeAllocator;

use super::free_queue::FreeQueue;
use super::{Location, Span};
use crate::driver::{Context, Extent, Stream, is_reset};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Mapped, OnDevice, flush_write_combining};
use crate::settings::Settings;
use crate::sync::{Mutex, Notify, Process, deadline, poll_driver};

/// Buffers are aligned to this, and so never share a cache line on either side.
const GRANULE: usize = 256;
const CHUNK: usize = 2 << 20;
/// Below the limit, a buffer leaves alone any chunk that is this many times its size.
const OVERSIZE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    Mapped,
    WriteCombined,
    Device,
}

struct Chunk {
    memory: Memory,
    device: u64,
    host: u64,
    in_parts: bool,
    to_handle: u64,
    len: usize,
    free: RangeAllocator<usize>,
    _backing: Box<dyn Send>,
}

struct Pool {
    setting: &'static str,
    limit: usize,
    /// The bytes of all chunks, counting those that are being allocated.
    reserved: usize,
    /// By device address.
    chunks: BTreeMap<u64, Chunk>,
}

/// A range of a chunk, with that chunk's addresses.
#[derive(Clone)]
struct Piece {
    device: u64,
    host: u64,
    in_parts: bool,
    to_handle: u64,
    range: Range<usize>,
}

impl Chunk {
    fn cut(&mut self, bytes: usize) -> Option<Piece> {
        let range = self.free.allocate_range(bytes).ok()?;
        Some(Piece {
            device: self.device,
            host: self.host,
            in_parts: self.in_parts,
            to_handle: self.to_handle,
            range,
        })
    }
}

impl Pool {
    fn new(setting: &'static str, limit: usize) -> Mutex<Self> {
        Mutex::new(Self {
            setting,
            limit,
            reserved: 0,
            chunks: BTreeMap::new(),
        })
    }

    /// Cuts `bytes` from a chunk of at most `largest`.
    fn cut(&mut self, memory: Memory, bytes: usize, largest: usize) -> Option<Piece> {
        (self.chunks.values_mut())
            .filter(|chunk| chunk.memory == memory && chunk.len <= largest)
            .find_map(|chunk| chunk.cut(bytes))
    }

    /// Takes out the unused chunks, if that makes room for `bytes`.
    fn evict(&mut self, bytes: usize) -> Option<Vec<Chunk>> {
        let unused = self.chunks.values().filter(|chunk| chunk.free.is_empty());
        let kept = self.reserved - unused.map(|chunk| chunk.len).sum::<usize>();
        (bytes <= self.limit - kept).then(|| {
            self.reserved = kept;
            let unused = self.chunks.extract_if(.., |_, chunk| chunk.free.is_empty());
            unused.map(|(_, chunk)| chunk).collect()
        })
    }

    fn full(&self, bytes: usize) -> Error {
        let (setting, limit, reserved) = (self.setting, self.limit, self.reserved);
        let chunks = self.chunks.values();
        let free: usize = chunks.map(|chunk| chunk.free.total_available()).sum();
        let message = format!(
            "a buffer of {bytes} bytes does not fit: `{setting}` is {limit}, the pool holds {reserved}, and buffers use {} of \
             that: drop some buffers, or raise `{setting}`",
            reserved - free,
        );
        Error::new(ErrorKind::PoolFull, message)
    }
}

/// Gets a client that many bytes which its server has pinned, and the handle of the first. They stay until
/// the client goes.
pub type ShareChunk = Box<dyn Fn(usize) -> Result<(Mapped, u64)> + Send + Sync>;

/// A runtime's pools. They live as long as any of its buffers.
pub struct Pools {
    pub runtime: u64,
    /// `None` on the CPU backend, and in a server's client.
    pub context: Option<Arc<Context>>,
    pub share: Option<ShareChunk>,
    pub free_queue: FreeQueue,
    /// How long the GPU may take to get a new buffer ready.
    pub timeout: Duration,
    pub process: Process,
    host: Mutex<Pool>,
    device: Mutex<Pool>,
    growing: Mutex<()>,
    zeroing: OnceLock<Stream>,
}

impl Pools {
    pub fn new(
        runtime: u64,
        context: Option<Arc<Context>>,
        share: Option<ShareChunk>,
        settings: &Settings,
        monitor: Arc<Notify>,
    ) -> Self {
        Self {
            runtime,
            context,
            share,
            free_queue: FreeQueue::new(settings, monitor),
            timeout: settings.start_timeout,
            process: Process::current(),
            host: Pool::new("host_pool_bytes", settings.host_pool_bytes),
            device: Pool::new("device_pool_bytes", settings.device_pool_bytes),
            growing: Mutex::new(()),
            zeroing: OnceLock::new(),
        }
    }

    /// The context, for something that only a GPU can do.
    pub fn gpu(&self, what: &str) -> Result<&Arc<Context>> {
        self.refuse_clients(what)?;
        self.context.as_ref().ok_or_else(|| {
            let message = format!("the CPU backend has no {what}: use `Backend::Cuda`");
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// Fails for something that only the GPU's own process can have.
    pub fn refuse_clients(&self, what: &str) -> Result<()> {
        let fix = "use mapped buffers, or keep the data in the program's weights, state or shards";
        (self.share.as_ref()).map_or(Ok(()), |_| Err(Error::not_for_clients(what, fix)))
    }

    fn pool(&self, memory: Memory) -> &Mutex<Pool> {
        match memory {
            Memory::Mapped | Memory::WriteCombined => &self.host,
            Memory::Device => &self.device,
        }
    }

    /// `len` zeroed elements.
    pub fn allocate<T>(self: &Arc<Self>, memory: Memory, len: usize) -> Result<Allocation> {
        self.allocate_from::<T>(memory, len, usize::MAX)
    }

    /// A zeroed word of host memory that a stream can wait on. Its chunk is in one piece, and so is
    /// not freed before every stream has got past its wait.
    pub fn stream_word(self: &Arc<Self>) -> Result<Allocation> {
        self.allocate_from::<u32>(Memory::Mapped, 1, Mapped::ONE_PIECE_BYTES)
    }

    /// `len` zeroed elements, from a chunk of at most `largest` bytes.
    fn allocate_from<T>(
        self: &Arc<Self>,
        memory: Memory,
        len: usize,
        largest: usize,
    ) -> Result<Allocation> {
        self.process.check()?;
        match memory {
            Memory::Mapped => {}
            Memory::WriteCombined => self.refuse_clients("write-combined buffers")?,
            Memory::Device => self.refuse_clients("device buffers")?,
        }
        if let (Some(context), Memory::WriteCombined) = (&self.context, memory) {
            // A reset has unmapped the chunks of this kind.
            context.check()?;
        }
        let bytes = Span::bytes_of::<T>(len, 1)?;
        let piece = match bytes {
            0 => Piece {
                device: Span::NOWHERE,
                host: Span::NOWHERE,
                in_parts: false,
                to_handle: 0,
                range: 0..0,
            },
            _ => self.find(memory, bytes.next_multiple_of(GRANULE), largest)?,
        };
        let start = piece.range.start as u64;
        let location = match memory {
            Memory::Device => Location::Device,
            _ => Location::Host(piece.host + start),
        };
        let span = Span {
            in_parts: piece.in_parts,
            to_handle: piece.to_handle,
            ..Span::linear::<T>(self.runtime, location, piece.device + start, len)
        };
        let (pools, host) = (self.clone(), piece.host + start);
        let allocation = Allocation {
            span,
            pools,
            memory,
            piece,
        };
        match &self.context {
            Some(context) if memory == Memory::Device && bytes > 0 => {
                self.zero(context, allocation, bytes)
            }
            _ => {
                // SAFETY: the piece is host memory, at least that long, and this allocation's alone.
                unsafe { (host as *mut u8).write_bytes(0, bytes) };
                flush_write_combining();
                Ok(allocation)
            }
        }
    }

    fn find(&self, memory: Memory, bytes: usize, largest: usize) -> Result<Piece> {
        let largest_fit = match self.share {
            Some(_) => largest,
            None => bytes.saturating_mul(OVERSIZE).max(CHUNK),
        };
        let cut = |largest| self.pool(memory).lock().cut(memory, bytes, largest);
        if let Some(piece) = cut(largest_fit) {
            return Ok(piece);
        }
        // One thread grows a pool at a time, so that the next finds room in the new chunk.
        let _growing = self.growing.lock();
        match cut(largest_fit) {
            Some(piece) => Ok(piece),
            None => self
                .grow(memory, bytes, largest)
                .or_else(|error| cut(largest).ok_or(error)),
        }
    }

    fn grow(&self, memory: Memory, bytes: usize, largest: usize) -> Result<Piece> {
        let mut pool = self.pool(memory).lock();
        let crowded = bytes > pool.limit - pool.reserved;
        if crowded && let Some(piece) = pool.cut(memory, bytes, largest) {
            return Ok(piece);
        }
        let evicted = match crowded {
            false => Some(Vec::new()),
            true if self.free_queue.defers || self.share.is_some() => None,
            true => pool.evict(bytes),
        };
        let evicted = evicted.ok_or_else(|| pool.full(bytes))?;
        // A small pool is not spent on one chunk, which would serve only one kind of memory.
        let wanted = bytes.max(CHUNK.min(pool.limit / OVERSIZE / GRANULE * GRANULE));
        // A client can have few chunks, so each is a good part of the rest.
        let share = self
            .share
            .as_ref()
            .map_or(0, |_| pool.reserved / OVERSIZE / GRANULE * GRANULE);
        let len = wanted.max(share).min(pool.limit - pool.reserved);
        pool.reserved += len;
        // The driver can be slow, and a buffer's drop needs this lock.
        drop(pool);
        let chunk = self.chunk(memory, len);
        if !evicted.is_empty() {
            self.free_queue.dispose(evicted);
        }
        let mut pool = self.pool(memory).lock();
        let mut chunk = chunk.inspect_err(|_| pool.reserved -= len)?;
        let piece = chunk.cut(bytes).ok_or_else(|| pool.full(bytes))?;
        pool.chunks.insert(chunk.device, chunk);
        Ok(piece)
    }

    fn chunk(&self, memory: Memory, len: usize) -> Result<Chunk> {
        let _entered = self.context.as_deref().map(Context::enter).transpose()?;
        let mapped = |pages: Mapped| {
            let (device, host) = (pages.device(), pages.host().expose_provenance() as u64);
            (
                device,
                host,
                pages.in_parts(),
                Box::new(pages) as Box<dyn Send>,
            )
        };
        let mut to_handle = 0;
        let (device, host, in_parts, backing) = match (&self.context, memory) {
            (None, _) if let Some(share) = &self.share => {
                let (pages, handle) = share(len)?;
                to_handle = handle.wrapping_sub(pages.device());
                mapped(pages)
            }
            (None, _) => mapped(Mapped::emulated(len)?),
            (Some(context), Memory::Device) => {
                let backing = OnDevice::new(context, len)?;
                (
                    backing.address,
                    0,
                    false,
                    Box::new(backing) as Box<dyn Send>,
                )
            }
            (Some(context), _) => mapped(Mapped::pinned(
                context,
                len,
                memory == Memory::WriteCombined,
            )?),
        };
        Ok(Chunk {
            memory,
            device,
            host,
            in_parts,
            to_handle,
            len,
            free: RangeAllocator::new(0..len),
            _backing: backing,
        })
    }

    fn zero(
        &self,
        context: &Arc<Context>,
        allocation: Allocation,
        bytes: usize,
    ) -> Result<Allocation> {
        let _entered = context.enter()?;
        let stream = match self.zeroing.get() {
            Some(stream) => stream,
            None => {
                let stream = Stream::for_transfers(context)?;
                self.zeroing.get_or_init(|| stream)
            }
        };
        let all = Extent {
            width: bytes,
            height: 1,
        };
        // SAFETY: the allocation is that long, and is leaked unless the fill or the context ends.
        unsafe { stream.set(allocation.span.base, bytes, all, &[0]) }?;
        match self.settle("zero a new buffer", || stream.idle()) {
            Ok(()) => Ok(allocation),
            Err(error) if is_reset(&error) => Err(error),
            Err(error) => {
                std::mem::forget(allocation);
                Err(error)
            }
        }
    }

    /// Waits until `idle` says so, for at most the pools' timeout.
    pub fn settle(&self, what: &str, idle: impl Fn() -> Result<bool>) -> Result<()> {
        poll_driver(deadline(self.timeout), idle)?.then_some(()).ok_or_else(|| {
            let message = format!(
                "the GPU did not {what} within `start_timeout`, which is {:?}: raise that or `spare_sms`",
                self.timeout
            );
            Error::new(ErrorKind::Timeout, message)
        })
    }
}

impl Drop for Pools {
    fn drop(&mut self) {
        let chunks = [&mut self.host, &mut self.device]
            .map(|pool| std::mem::take(&mut pool.get_mut().chunks));
        let stream = self.zeroing.take();
        // The last handle to the context must not go on this thread either.
        let last = self.context.take().and_then(Arc::into_inner);
        if last.is_some() || stream.is_some() || chunks.iter().any(|chunks| !chunks.is_empty()) {
            self.free_queue.dispose((chunks, stream, last));
        }
    }
}

/// One buffer's memory, which goes back to its pool on drop.
pub struct Allocation {
    pub span: Span,
    pools: Arc<Pools>,
    memory: Memory,
    piece: Piece,
}

impl Allocation {
    /// The host's address of the elements. It is meaningless for device memory.
    pub fn host<T>(&self) -> *mut T {
        (self.piece.host + self.piece.range.start as u64) as *mut T
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.piece.range.is_empty() || self.pools.process.forked() {
            return;
        }
        let mut pool = self.pools.pool(self.memory).lock();
        if let Some(chunk) = pool.chunks.get_mut(&self.piece.device) {
            chunk.free.free_range(self.piece.range.clone());
        }
    }
}
