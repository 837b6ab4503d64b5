//! How the steps of a chain name its buffers.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use warpmail_device::Message;

use crate::buffer::{Buffer, Kind, Span};
use crate::error::{Error, ErrorKind, Result};

/// Makes `'c` invariant, so that it names one chain and no other.
pub type Brand<'c> = PhantomData<fn(&'c ()) -> &'c ()>;

/// One of a [`Chain`](crate::Chain)'s buffers, or a part of one. It gives no access to the
/// elements, and cannot be used in another chain.
///
/// A part that is out of range makes the chain that uses it fail before any step has run.
#[derive(Clone, Copy)]
pub struct View<'c, T> {
    span: Span,
    /// The first part of `span` that was asked for and does not exist.
    misfit: Option<Misfit>,
    element: PhantomData<T>,
    chain: Brand<'c>,
}

#[derive(Clone, Copy)]
enum Misfit {
    Outside([usize; 4]),
    Backwards { start: usize, end: usize },
}

impl<T> View<'_, T> {
    /// The elements in a row, which for a one-dimensional buffer is all of them.
    pub fn width(&self) -> usize {
        self.span.width
    }

    /// The number of rows, which for a one-dimensional buffer is one.
    pub fn height(&self) -> usize {
        self.span.height
    }

    /// The rectangle whose first element is in column `x` of row `y`.
    #[must_use]
    pub fn rect(self, x: usize, y: usize, width: usize, height: usize) -> Self {
        let part = [x, y, width, height];
        match self.span.rect(part) {
            Ok(span) if self.misfit.is_none() => Self { span, ..self },
            _ => self.spoilt(Misfit::Outside(part)),
        }
    }

    /// These elements of a one-dimensional buffer, or these columns of every row.
    #[must_use]
    pub fn slice(self, range: Range<usize>) -> Self {
        let (Range { start, end }, height) = (range, self.height());
        match end.checked_sub(start) {
            Some(width) => self.rect(start, 0, width, height),
            None => self.spoilt(Misfit::Backwards { start, end }),
        }
    }

    fn spoilt(self, misfit: Misfit) -> Self {
        let misfit = self.misfit.or(Some(misfit));
        Self { misfit, ..self }
    }

    pub(super) fn span(&self) -> Result<Span> {
        match self.misfit {
            None => Ok(self.span),
            Some(Misfit::Outside(part)) => self.span.rect(part),
            Some(Misfit::Backwards { start, end }) => Err(Error::new(
                ErrorKind::OutOfRange,
                format!("the range {start}..{end} ends before it starts: swap its ends"),
            )),
        }
    }
}

impl<T> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View")
            .field("width", &self.width())
            .field("height", &self.height())
            .finish()
    }
}

/// The runtime whose buffers a chain takes. Nothing outside this crate can name it, which seals
/// [`Buffers`].
#[derive(Clone, Copy)]
pub struct Owner(pub(super) u64);

/// What a chain takes: one [`Buffer`], or a tuple of up to eight, which may hold tuples in turn.
/// It is sealed.
pub trait Buffers: Send + 'static {
    /// The same shape, with a [`View`] in place of each buffer.
    type Views<'c>;

    #[doc(hidden)]
    fn views<'c>(&self, owner: Owner) -> Result<Self::Views<'c>>;
}

impl<B: Buffer> Buffers for B {
    type Views<'c> = View<'c, B::Element>;

    fn views<'c>(&self, owner: Owner) -> Result<Self::Views<'c>> {
        let span = self.span();
        span.check_runtime(owner.0)?;
        Ok(View {
            span,
            misfit: None,
            element: PhantomData,
            chain: PhantomData,
        })
    }
}

macro_rules! tuples {
    ($(($($index:tt $buffer:ident),*))*) => {$(
        impl<$($buffer: Buffers),*> Buffers for ($($buffer,)*) {
            type Views<'c> = ($($buffer::Views<'c>,)*);

            fn views<'c>(&self, _owner: Owner) -> Result<Self::Views<'c>> {
                Ok(($(self.$index.views(_owner)?,)*))
            }
        }
    )*};
}

tuples! {
    ()
    (0 A, 1 B)
    (0 A, 1 B, 2 C)
    (0 A, 1 B, 2 C, 3 D)
    (0 A, 1 B, 2 C, 3 D, 4 E)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H)
}

/// A view as an operation declares it.
pub struct Use {
    pub span: Span,
    pub rows: bool,
    pub writes: bool,
}

fn used_as<K: Kind>(view: View<'_, impl Message>) -> Result<Use> {
    Ok(Use {
        span: view.span()?,
        rows: K::ROWS,
        writes: K::WRITES,
    })
}

/// An operation's declarations.
pub trait Kinds {
    /// What a call to it takes in a chain: nothing, a view, or a tuple of views.
    type Views<'c>;

    fn uses(views: Self::Views<'_>) -> Result<Vec<Use>>;
}

impl<K: Kind> Kinds for (K,) {
    type Views<'c> = View<'c, K::Element>;

    fn uses(view: Self::Views<'_>) -> Result<Vec<Use>> {
        Ok(vec![used_as::<K>(view)?])
    }
}

macro_rules! declarations {
    ($(($($index:tt $kind:ident),*))*) => {$(
        impl<$($kind: Kind),*> Kinds for ($($kind,)*) {
            type Views<'c> = ($(View<'c, $kind::Element>,)*);

            fn uses(_views: Self::Views<'_>) -> Result<Vec<Use>> {
                Ok(vec![$(used_as::<$kind>(_views.$index)?),*])
            }
        }
    )*};
}

declarations! {
    ()
    (0 K, 1 L)
    (0 K, 1 L, 2 M)
    (0 K, 1 L, 2 M, 3 N)
    (0 K, 1 L, 2 M, 3 N, 4 O)
    (0 K, 1 L, 2 M, 3 N, 4 O, 5 P)
}
