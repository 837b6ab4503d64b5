//! Two-dimensional buffers.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use warpmail_device::Message;

use super::{Buffer, BufferError, LinearBuffer, Placed, Span, WriteCombinedBuffer};
use crate::error::Result;

/// Any one-dimensional buffer, as rows that start `pitch` elements apart. Handlers and transfers
/// leave the elements between rows alone.
///
/// ```
/// # use warpmail::{Backend, Pitched, Program, Runtime};
/// # let runtime = Runtime::builder().backend(Backend::Cpu).start(Program::builtin())?;
/// let mut image = Pitched::new(runtime.mapped_buffer::<u8>(128 * 4)?, 101, 4, 128)?;
/// image.rows_mut().for_each(|row| row.fill(7));
/// assert_eq!(image.into_inner()[100..102], [7, 0]);
/// # Ok::<(), warpmail::Error>(())
/// ```
#[derive(Clone)]
pub struct Pitched<B> {
    buffer: B,
    span: Span,
}

impl<B: LinearBuffer> Pitched<B> {
    /// All three sizes count elements. The last row needs no padding after it.
    ///
    /// # Errors
    /// If `pitch` is below `width`, the size overflows, or the buffer is too short.
    pub fn new(
        buffer: B,
        width: usize,
        height: usize,
        pitch: usize,
    ) -> Result<Self, BufferError<B>> {
        match buffer.span().as_rows::<B::Element>(width, height, pitch) {
            Ok(span) => Ok(Self { buffer, span }),
            Err(error) => Err(BufferError::with(error, buffer)),
        }
    }
}

impl<B> Pitched<B> {
    /// The elements in a row.
    pub fn width(&self) -> usize {
        self.span.width
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.span.height
    }

    /// The elements from the start of one row to the start of the next.
    pub fn pitch(&self) -> usize {
        self.span.pitch
    }

    /// The buffer, padding and all.
    pub fn into_inner(self) -> B {
        self.buffer
    }

    fn range_of(&self, y: usize) -> Range<usize> {
        y * self.pitch()..y * self.pitch() + self.width()
    }
}

impl<T: Message, B: Deref<Target = [T]>> Pitched<B> {
    /// The rows of a buffer in host memory, from the top.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[T]> {
        (0..self.height()).map(|y| &self.buffer[self.range_of(y)])
    }

    /// The same, to write.
    pub fn rows_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [T]>
    where
        B: DerefMut,
    {
        let (width, height, pitch) = (self.width(), self.height(), self.pitch());
        let mut rest = &mut *self.buffer;
        (0..height).map(move |_| {
            let all = std::mem::take(&mut rest);
            let (row, after) = all.split_at_mut(pitch.min(all.len()));
            rest = after;
            &mut row[..width]
        })
    }
}

impl<T: Message> Pitched<WriteCombinedBuffer<T>> {
    /// Copies `elements` to the start of row `y`.
    ///
    /// # Errors
    /// If there is no such row, or they would reach past its end.
    pub fn write_row(&mut self, y: usize, elements: &[T]) -> Result<()> {
        self.span.rect([0, y, elements.len(), 1])?;
        self.buffer.write(self.range_of(y).start, elements)
    }
}

impl<B> Placed for Pitched<B> {
    #[inline]
    fn span(&self) -> Span {
        self.span
    }
}

impl<B: LinearBuffer> Buffer for Pitched<B> {
    type Element = B::Element;
}

impl<B: fmt::Debug> fmt::Debug for Pitched<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pitched")
            .field("buffer", &self.buffer)
            .field("width", &self.width())
            .field("height", &self.height())
            .field("pitch", &self.pitch())
            .finish()
    }
}
