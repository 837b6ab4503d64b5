//! Buffers of bytes, which any number of requests can share, and the parts of them that a request takes.

use std::any::Any;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use warpmail_device::abi::BufferArg;

use crate::buffer::{Location, Placed, Span};
use crate::driver::{Context, CudaEvent, Stream};
use crate::error::{Error, ErrorKind, Result};
use crate::program::Layout;
use crate::runtime::Runtime;

const FOREIGN: &str = "buffers of other CUDA libraries";
/// The driver's code for an address that it does not know.
const INVALID_VALUE: u32 = 1;

/// The most that `layout` can be aligned to. A manifest leaves out a struct's `repr(align)`.
fn strictest_align(layout: &Layout) -> usize {
    match layout {
        Layout::Array(inner, _) | Layout::Slice(inner) | Layout::Buffer(_, inner) => {
            strictest_align(inner)
        }
        _ => 1 << layout.size().unwrap_or(1).trailing_zeros().min(4),
    }
}

/// Memory that handlers can reach, for as long as this lives.
pub struct Memory {
    span: Span,
    _owner: Box<dyn Any + Send + Sync>,
}

impl Memory {
    fn of(buffer: impl Placed + Any + Send + Sync) -> Arc<Self> {
        Arc::new(Self {
            span: buffer.span(),
            _owner: Box::new(buffer),
        })
    }

    /// As [`Runtime::mapped_buffer`].
    ///
    /// # Errors
    /// Here and below: those of that method.
    pub fn mapped(runtime: &Runtime, bytes: usize) -> Result<Arc<Self>> {
        runtime.mapped_buffer::<u8>(bytes).map(Self::of)
    }

    /// As [`Runtime::upload`].
    #[allow(clippy::missing_errors_doc)]
    pub fn upload(runtime: &Runtime, bytes: &[u8]) -> Result<Arc<Self>> {
        runtime.upload(bytes).map(Self::of)
    }

    /// Another library's device memory or pinned memory, used where it is.
    ///
    /// # Safety
    /// It has that many `bytes`, which stay until `owner` is dropped, on any thread.
    ///
    /// # Errors
    /// If the runtime has no GPU of its own, or the memory is not that GPU's.
    pub unsafe fn adopt(
        runtime: &Runtime,
        address: u64,
        bytes: usize,
        writable: bool,
        owner: impl Any + Send + Sync,
    ) -> Result<Arc<Self>> {
        let context = runtime.transfers.pools.gpu(FOREIGN)?;
        let mut span =
            Span::linear::<u8>(runtime.mailbox.id, Location::Device, Span::NOWHERE, bytes);
        if bytes > 0 {
            let _entered = context.enter()?;
            let foreign = || {
                let message = format!(
                    "the memory at {address:#x} is neither device memory nor pinned memory of GPU {}'s primary context: allocate it there",
                    runtime.settings().device()
                );
                Error::new(ErrorKind::InvalidBuffer, message)
            };
            span.base = match context.device_address(address) {
                Err(error) if error.driver_code() == Some(INVALID_VALUE) => None,
                found => found?,
            }
            .ok_or_else(foreign)?;
            let most = context.bytes_after(address)?;
            if bytes as u64 > most {
                let message = format!(
                    "the allocation at {address:#x} ends after {most} bytes, and {bytes} were given: give at most that"
                );
                return Err(Error::new(ErrorKind::OutOfRange, message));
            }
        }
        Ok(Arc::new(Self {
            span: Span { writable, ..span },
            _owner: Box::new(owner),
        }))
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.span.width
    }

    /// Where the host has it, if it is mapped.
    pub fn host(&self) -> Option<*mut u8> {
        match self.span.location {
            Location::Host(address) => {
                Some(std::ptr::with_exposed_provenance_mut(address as usize))
            }
            _ => None,
        }
    }
}

/// The part of some memory that a handler gets.
#[derive(Clone)]
pub struct View {
    /// Where it is.
    pub memory: Arc<Memory>,
    /// The bytes before its first element.
    pub offset: usize,
    /// The elements in a row.
    pub width: usize,
    /// The rows. A one-dimensional buffer ignores this and the pitch.
    pub height: usize,
    /// The bytes from one row to the next.
    pub pitch: usize,
}

impl View {
    /// Its rows, and the bytes in each.
    fn rows(&self, layout: &Layout) -> Option<(usize, usize)> {
        let (size, has_rows) = layout.elements()?;
        Some((
            if has_rows { self.height } else { 1 },
            self.width.checked_mul(size)?,
        ))
    }

    /// From its first byte to its last.
    fn extent(&self, layout: &Layout) -> Option<Range<usize>> {
        let (rows, row) = self.rows(layout)?;
        let len = match rows.checked_sub(1).filter(|_| row > 0) {
            Some(before) => before.checked_mul(self.pitch)?.checked_add(row)?,
            None => 0,
        };
        Some(self.offset..self.offset.checked_add(len)?)
    }

    /// What a handler that declares `layout` gets. An error's message goes on a sentence.
    pub(super) fn argument(&self, layout: &Layout, runtime: u64) -> Result<BufferArg> {
        let (span, offset, width, pitch) = (self.memory.span, self.offset, self.width, self.pitch);
        span.check_runtime(runtime)?;
        let (rows, row) = self.rows(layout).unwrap_or((1, usize::MAX));
        let (address, align) = (
            span.base.wrapping_add(offset as u64),
            strictest_align(layout),
        );
        let (kind, problem) = if self
            .extent(layout)
            .is_none_or(|extent| extent.end > span.width)
        {
            (
                ErrorKind::OutOfRange,
                format!(
                    "{width} x {rows} elements at byte {offset} reach outside its {} bytes: pass fewer",
                    span.width
                ),
            )
        } else if rows > 1 && pitch < row {
            (
                ErrorKind::InvalidShape,
                format!(
                    "its pitch of {pitch} bytes is below the {row} of a row: make it at least that"
                ),
            )
        } else if !address.is_multiple_of(align as u64) || rows > 1 && !pitch.is_multiple_of(align)
        {
            (
                ErrorKind::InvalidBuffer,
                format!("its start or its pitch is not a multiple of {align} bytes: align it"),
            )
        } else if layout.is_written() && !span.writable {
            (
                ErrorKind::InvalidBuffer,
                "what was given is read-only: pass one that can be written".to_owned(),
            )
        } else {
            let pitch = if rows > 1 { pitch } else { row };
            return Ok(BufferArg {
                address: address.wrapping_add(span.to_handle),
                width: width as u64,
                height: rows as u64,
                pitch: pitch as u64,
            });
        };
        Err(Error::new(kind, problem))
    }

    /// Whether two checked views can share a byte. Rectangles of one pitch are compared exactly.
    pub(super) fn overlaps(&self, layout: &Layout, other: &Self, other_layout: &Layout) -> bool {
        let place = |view: &Self, layout| {
            let (extent, base) = (view.extent(layout)?, view.memory.span.base as usize);
            Some((base + extent.start..base + extent.end, view.rows(layout)?))
                .filter(|_| !extent.is_empty())
        };
        let Some(((a, (a_rows, a_row)), (b, (b_rows, b_row)))) =
            place(self, layout).zip(place(other, other_layout))
        else {
            return false;
        };
        let side_by_side = a_rows > 1 && b_rows > 1 && self.pitch == other.pitch && {
            let apart = (b.start % self.pitch + self.pitch - a.start % self.pitch) % self.pitch;
            a_row <= apart && apart + b_row <= self.pitch
        };
        a.start < b.end && b.start < a.end && !side_by_side
    }
}

/// A stream that another library can make wait for its work.
pub struct Ordering {
    stream: Stream,
    context: Arc<Context>,
}

impl Ordering {
    /// One on the runtime's GPU.
    ///
    /// # Errors
    /// If the runtime has no GPU of its own.
    pub fn new(runtime: &Runtime) -> Result<Self> {
        let context = runtime.transfers.pools.gpu(FOREIGN)?.clone();
        let stream = context
            .enter()
            .and_then(|_entered| Stream::ordinary(&context))?;
        Ok(Self { stream, context })
    }

    /// Its `CUstream`.
    pub fn raw(&self) -> *mut c_void {
        self.stream.handle().0
    }

    /// What tells whether all that it waits for now is over.
    ///
    /// # Errors
    /// If the driver fails.
    pub fn mark(&self) -> Result<impl Fn() -> Result<bool> + Send + Sync + use<>> {
        let (context, _entered) = (self.context.clone(), self.context.enter()?);
        // SAFETY: the stream is alive.
        let event = unsafe { CudaEvent::at_end_of(&context, self.stream.handle()) }?;
        Ok(move || context.enter().and_then(|_entered| event.reached()))
    }
}
