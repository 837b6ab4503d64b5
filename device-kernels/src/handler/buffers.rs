//! Buffers as an operation declares them and as its handler sees them.

use core::marker::PhantomData;
use core::ptr;

use super::message::{Message, Text};
use crate::abi::BufferArg;

/// Declares a buffer that the handler reads, as a `&[T]`.
pub struct In<T>(PhantomData<T>);

/// Declares a buffer that the handler reads and writes: as a `&mut [T]` on one thread, a
/// [`Shared`](super::Shared) slice on a block and a [`Spread`](super::Spread) on a grid.
pub struct Out<T>(PhantomData<T>);

/// Declares a pitched 2D buffer that the handler reads, as [`Rows`].
pub struct In2d<T>(PhantomData<T>);

/// Declares a pitched 2D buffer that a thread or a block reads and writes, as [`RowsMut`].
pub struct Out2d<T>(PhantomData<T>);

/// A 2D buffer that a handler reads. Indexing it is bounds-checked.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    pub(super) shape: BufferArg,
    pub(super) element: PhantomData<&'a [T]>,
}

/// A 2D buffer that a handler writes: a thread with [`RowsMut::row_mut`], and a block with
/// [`Block::for_each_2d`](super::Block::for_each_2d).
pub struct RowsMut<'a, T> {
    pub(super) shape: BufferArg,
    pub(super) element: PhantomData<&'a mut [T]>,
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
            pub(super) fn checked(&self, y: usize) -> *mut [T] {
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

/// One of the four kinds of buffer.
pub trait BufferKind {
    /// Whether a handler can write it.
    const WRITES: bool;
    /// Writes it in the manifest's grammar.
    fn describe(text: &mut Text);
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
