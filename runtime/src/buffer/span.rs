//! A rectangle of a buffer's elements, without their type. Every shape is checked here.

use warpmail_device::abi::BufferArg;

use crate::error::{Error, ErrorKind, Result};

/// Where the elements are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Location {
    Device,
    /// In pinned memory that starts at this host address.
    Host(u64),
    /// In a CUDA array, which has no address.
    Array,
}

/// All sizes are in elements. A one-dimensional buffer is a single row.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The runtime that made the buffer.
    pub(crate) runtime: u64,
    pub(crate) location: Location,
    /// The device address of the whole buffer, or the array's handle.
    pub(crate) base: u64,
    /// The bytes in an element.
    pub(crate) element: usize,
    pub(crate) pitch: usize,
    pub(crate) x: usize,
    pub(crate) y: usize,
    pub(crate) width: usize,
    pub(crate) height: usize,
    pub(crate) writable: bool,
    /// The memory is pinned in parts, so the driver does not fill it.
    pub(crate) in_parts: bool,
    /// In a server's client `base` is only the host's address. Adding this gives the handle that requests use.
    pub(crate) to_handle: u64,
}

impl Span {
    pub(crate) const NOWHERE: u64 = warpmail_device::wire::NOWHERE;

    /// A whole, writable, one-dimensional buffer.
    pub(crate) fn linear<T>(runtime: u64, location: Location, base: u64, len: usize) -> Self {
        Self {
            runtime,
            location,
            base,
            element: size_of::<T>(),
            pitch: len,
            x: 0,
            y: 0,
            width: len,
            height: 1,
            writable: true,
            in_parts: false,
            to_handle: 0,
        }
    }

    /// The bytes in `width` by `height` elements of `T`, if a slice can have that many.
    pub(crate) fn bytes_of<T>(width: usize, height: usize) -> Result<usize> {
        let count = width.checked_mul(height);
        let bytes = count.and_then(|count| count.checked_mul(size_of::<T>()));
        bytes
            .filter(|bytes| isize::try_from(*bytes).is_ok())
            .ok_or_else(|| {
                let message = format!(
                    "{width} x {height} elements of {} bytes overflow the limit of {} bytes: ask for fewer",
                    size_of::<T>(),
                    isize::MAX,
                );
                Error::new(ErrorKind::TooLarge, message)
            })
    }

    /// A whole one-dimensional buffer of `T`, as rows.
    pub(crate) fn as_rows<T>(self, width: usize, height: usize, pitch: usize) -> Result<Self> {
        if pitch < width {
            let message = format!(
                "the pitch is {pitch} elements, which is below the width of {width}: make it at least that"
            );
            return Err(Error::new(ErrorKind::InvalidShape, message));
        }
        Self::bytes_of::<T>(pitch, height.max(1))?;
        let needed = height.checked_sub(1).map_or(0, |rows| rows * pitch + width);
        if needed > self.width {
            let message = format!(
                "{width} x {height} elements at a pitch of {pitch} need {needed}, and the buffer has {}: use a longer one",
                self.width
            );
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        Ok(Self {
            width,
            height,
            pitch,
            ..self
        })
    }

    /// The part at `[x, y, width, height]`.
    pub(crate) fn rect(self, [x, y, width, height]: [usize; 4]) -> Result<Self> {
        let within =
            |start: usize, len, limit| start.checked_add(len).is_some_and(|end| end <= limit);
        if !within(x, width, self.width) || !within(y, height, self.height) {
            let message = format!(
                "{width} x {height} elements at ({x}, {y}) reach outside {} x {}: move or shrink that part",
                self.width, self.height
            );
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        Ok(Self {
            x: self.x + x,
            y: self.y + y,
            width,
            height,
            ..self
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.width == 0 || self.height == 0 || self.element == 0
    }

    /// Whether its elements follow each other in memory.
    pub(crate) fn contiguous(&self) -> bool {
        self.location != Location::Array
            && (self.height <= 1 || self.width == self.pitch || self.width == 0)
    }

    /// The bytes from the start of the buffer to the first element.
    pub(crate) fn offset(&self) -> u64 {
        ((self.y * self.pitch + self.x) * self.element) as u64
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let meet = |a: usize, a_len: usize, b: usize, b_len: usize| a < b + b_len && b < a + a_len;
        self.base == other.base
            && !(self.is_empty() || other.is_empty())
            && meet(self.x, self.width, other.x, other.width)
            && meet(self.y, self.height, other.y, other.height)
    }

    #[inline]
    pub(crate) fn check_runtime(&self, runtime: u64) -> Result<()> {
        if self.runtime == runtime {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::WrongRuntime,
            "a buffer belongs to another runtime: get it from the one that is to use it",
        ))
    }

    /// What a handler gets: its rows, or else all its elements as one row.
    #[inline]
    pub(crate) fn argument(&self, rows: bool) -> BufferArg {
        let (width, height) = match rows {
            true => (self.width, self.height),
            false => (self.width * self.height, 1),
        };
        BufferArg {
            address: (self.base + self.offset()).wrapping_add(self.to_handle),
            width: width as u64,
            height: height as u64,
            pitch: (self.pitch * self.element) as u64,
        }
    }
}
