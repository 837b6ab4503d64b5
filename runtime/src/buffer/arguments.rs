//! Which buffers fit which of an operation's declarations, and how a request describes them.

use warpmail_device::abi::BufferArg;
use warpmail_device::{In, In2d, Message, Out, Out2d};

use super::{Buffer, LinearBuffer, Pitched, WritableBuffer};
use crate::error::Result;

/// The most buffers that an operation has.
const MOST: usize = 6;

/// A declaration in `program!`.
pub trait Kind {
    type Element: Message;
    const ROWS: bool;
    const WRITES: bool;
}

/// A buffer that can be passed where `K` is declared.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed as `{K}`",
    note = "the elements must match, `In2d` and `Out2d` take a `Pitched`, and a `SharedBuffer` is read-only"
)]
pub trait Fits<K>: Buffer {}

macro_rules! kinds {
    ($($kind:ident: $rows:literal, $writes:literal, $bound:ident, $buffer:ty;)*) => {$(
        impl<T: Message> Kind for $kind<T> {
            type Element = T;
            const ROWS: bool = $rows;
            const WRITES: bool = $writes;
        }

        impl<T: Message, B: $bound<Element = T>> Fits<$kind<T>> for $buffer {}
    )*};
}

kinds! {
    In: false, false, LinearBuffer, B;
    Out: false, true, WritableBuffer, B;
    In2d: true, false, LinearBuffer, Pitched<B>;
    Out2d: true, true, WritableBuffer, Pitched<B>;
}

/// What goes in front of a request's message.
#[derive(Default)]
pub struct BufferArgs {
    words: [[u64; 4]; MOST],
    count: usize,
}

impl BufferArgs {
    #[inline]
    pub fn push(&mut self, buffer: BufferArg) {
        self.words[self.count] = [buffer.address, buffer.width, buffer.height, buffer.pitch];
        self.count += 1;
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        const { assert!(size_of::<BufferArg>() == size_of::<[u64; 4]>()) };
        bytemuck::cast_slice(&self.words[..self.count])
    }

    #[inline]
    fn add<K: Kind>(&mut self, buffer: &impl Fits<K>, runtime: u64) -> Result<()> {
        let span = buffer.span();
        span.check_runtime(runtime)?;
        self.push(span.argument(K::ROWS));
        Ok(())
    }
}

/// The buffers of a request to an operation that declares `Kinds`: one buffer, or a tuple of them
/// in the declared order. It is sealed.
///
/// | Declared | Takes |
/// |---|---|
/// | `In<T>` | any one-dimensional buffer of `T` |
/// | `Out<T>` | the same, except a [`SharedBuffer`](crate::SharedBuffer) |
/// | `In2d<T>`, `Out2d<T>` | a [`Pitched`] of those |
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not match the operation's buffers, `{Kinds}`"
)]
pub trait Arguments<Kinds>: Send + 'static {
    /// Nothing outside this crate can name `BufferArgs`, which seals the trait.
    #[doc(hidden)]
    fn describe(&self, runtime: u64, args: &mut BufferArgs) -> Result<()>;
}

impl<K: Kind, B: Buffer + Fits<K>> Arguments<(K,)> for B {
    #[inline]
    fn describe(&self, runtime: u64, args: &mut BufferArgs) -> Result<()> {
        args.add(self, runtime)
    }
}

macro_rules! tuples {
    ($(($($index:tt $kind:ident $buffer:ident),*))*) => {$(
        impl<$($kind: Kind, $buffer: Fits<$kind>),*> Arguments<($($kind,)*)> for ($($buffer,)*) {
            #[inline]
            fn describe(&self, runtime: u64, args: &mut BufferArgs) -> Result<()> {
                $(args.add::<$kind>(&self.$index, runtime)?;)*
                Ok(())
            }
        }
    )*};
}

tuples! {
    (0 K A, 1 L B)
    (0 K A, 1 L B, 2 M C)
    (0 K A, 1 L B, 2 M C, 3 N D)
    (0 K A, 1 L B, 2 M C, 3 N D, 4 O E)
    (0 K A, 1 L B, 2 M C, 3 N D, 4 O E, 5 P F)
}
