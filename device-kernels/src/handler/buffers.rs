//! Buffers as an operation declares them and as its handler sees them.

use core::marker::PhantomData;
use core::ptr;

use super::call::{BlockWide, GridWide, HandlerWidth, OneThread};
use super::message::{Message, Text};
use super::{Shared, Spread, Thread};
use crate::abi::BufferArg;

/// Declares a buffer that the handler reads, as a `&[T]`.
pub struct In<T>(PhantomData<T>);

/// Declares a buffer that the handler reads and writes: as a `&mut [T]` on one thread, a
/// [`Shared`] slice on a block and a [`Spread`] on a grid.
pub struct Out<T>(PhantomData<T>);

/// Declares a pitched 2D buffer that the handler reads, as [`Rows`].
pub struct In2d<T>(PhantomData<T>);

/// Declares a pitched 2D buffer that a thread or a block reads and writes, as [`RowsMut`].
pub struct Out2d<T>(PhantomData<T>);

/// A 2D buffer that a handler reads. Indexing it is bounds-checked.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    shape: BufferArg,
    element: PhantomData<&'a [T]>,
}

/// A 2D buffer that a handler writes: a thread with [`RowsMut::row_mut`], and a block with
/// [`Block::for_each_2d`](super::Block::for_each_2d).
pub struct RowsMut<'a, T> {
    shape: BufferArg,
    element: PhantomData<&'a mut [T]>,
}

macro_rules! readable {
    ($($rows:ident)*) => {$(
        impl<T> $rows<'_, T> {
            /// Elements in a row.
            #[inline(always)]
            pub fn width(&self) -> usize {
                self.shape.width as usize
            }

            /// The number of rows.
            #[inline(always)]
            pub fn height(&self) -> usize {
                self.shape.height as usize
            }

            #[inline(always)]
            pub(super) fn start_of(&self, y: usize) -> *mut T {
                (self.shape.address as usize + y * self.shape.pitch as usize) as *mut T
            }

            #[inline(always)]
            #[track_caller]
            fn checked(&self, y: usize) -> *mut [T] {
                assert!(y < self.height(), "the row is out of range");
                ptr::slice_from_raw_parts_mut(self.start_of(y), self.width())
            }

            /// Row `y`.
            ///
            /// # Panics
            /// If there is no such row.
            #[inline(always)]
            #[track_caller]
            pub fn row(&self, y: usize) -> &[T] {
                // SAFETY: the host vouches for the shape, and writes borrow the handle mutably.
                unsafe { &*self.checked(y) }
            }
        }
    )*};
}

readable!(Rows RowsMut);

impl<T> RowsMut<'_, T> {
    /// Row `y`, to write. The context shows that only one thread runs this handler.
    ///
    /// # Panics
    /// If there is no such row.
    #[inline(always)]
    #[track_caller]
    pub fn row_mut<P>(&mut self, _only: &Thread<'_, P>, y: usize) -> &mut [T] {
        // SAFETY: one thread has the buffer, and the handle is borrowed mutably.
        unsafe { &mut *self.checked(y) }
    }
}

/// One of the four kinds of buffer.
pub trait BufferKind {
    /// Whether a handler can write it.
    const WRITES: bool;
    /// Writes it in the manifest's grammar.
    fn describe(text: &mut Text);
}

/// A buffer that handlers of width `W` can take.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a buffer that this width of handler can take"
)]
pub trait Argument<W> {
    /// What the handler gets.
    type View<'a>;
    /// # Safety
    /// `buffer` is valid for `'a`, and if it is writable nothing else refers to it.
    unsafe fn view<'a>(buffer: BufferArg) -> Self::View<'a>;
}

macro_rules! kinds {
    ($($kind:ident = $name:literal, $writes:literal;)*) => {$(
        impl<T: Message> BufferKind for $kind<T> {
            const WRITES: bool = $writes;

            fn describe(text: &mut Text) {
                text.str($name);
                T::describe(text);
                text.str(">");
            }
        }
    )*};
}

kinds! {
    In = " in<", false;
    Out = " out<", true;
    In2d = " in2d<", false;
    Out2d = " out2d<", true;
}

#[inline(always)]
fn elements<T>(buffer: BufferArg) -> *mut [T] {
    ptr::slice_from_raw_parts_mut(buffer.address as *mut T, buffer.width as usize)
}

macro_rules! arguments {
    ($($kind:ident for [$($generic:tt)*] $width:ty => $view:ty = |$buffer:ident| $make:expr;)*) => {$(
        impl<T: Message, $($generic)*> Argument<$width> for $kind<T> {
            type View<'a> = $view;

            #[inline(always)]
            #[allow(unused_unsafe, reason = "only some views are made unsafely")]
            unsafe fn view<'a>($buffer: BufferArg) -> Self::View<'a> {
                // SAFETY: the caller's promise.
                unsafe { $make }
            }
        }
    )*};
}

arguments! {
    In for [W: HandlerWidth] W => &'a [T] = |buffer| &*elements(buffer);
    In2d for [W: HandlerWidth] W => Rows<'a, T> = |shape| Rows { shape, element: PhantomData };
    Out for [] OneThread => &'a mut [T] = |buffer| &mut *elements(buffer);
    Out for [] BlockWide => Shared<'a, [T]> = |buffer| Shared::new(elements(buffer));
    Out for [] GridWide => Spread<'a, T> = |buffer| Spread(Shared::new(elements(buffer)));
    Out2d for [] OneThread => RowsMut<'a, T> = |shape| RowsMut { shape, element: PhantomData };
    Out2d for [] BlockWide => RowsMut<'a, T> = |shape| RowsMut { shape, element: PhantomData };
}

/// The buffers of an operation: a tuple of up to six.
pub trait BufferList {
    /// How many there are.
    const COUNT: usize;
    /// Whether the handler can write any.
    const WRITES: bool;
    /// Writes them in the manifest's grammar.
    fn describe(text: &mut Text);
}

macro_rules! lists {
    ($(($($kind:ident)*))*) => {$(
        impl<$($kind: BufferKind),*> BufferList for ($($kind,)*) {
            const COUNT: usize = <[bool]>::len(&[$($kind::WRITES),*]);
            const WRITES: bool = false $(|| $kind::WRITES)*;

            fn describe(_text: &mut Text) {
                $($kind::describe(_text);)*
            }
        }
    )*};
}

lists!(() (A) (A B) (A B C) (A B C D) (A B C D E) (A B C D E F));
