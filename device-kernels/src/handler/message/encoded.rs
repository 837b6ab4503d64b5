//! Keeping any message where only plain data can go.

use core::fmt;

use super::plain::{Message, Pod, Zeroable, zeroed};
use super::sendable::{Described, InvalidMessage, Sendable, encode};
use super::text::Text;

/// A type whose encoding has a size that other types can be made from.
///
/// # Safety
/// `Bytes` has that size and that alignment, and any bytes are a value of it.
#[diagnostic::on_unimplemented(
    message = "`Encoded<{Self}>` has no known size",
    note = "`Encoded` takes a `bool`, a `char`, or a type without generic parameters that derives `Message`: put `{Self}` in a struct of your own"
)]
pub unsafe trait Storable: Sendable {
    /// Room for the encoding.
    type Bytes: Copy + Send + Sync + 'static;
}

// SAFETY: the encoding is that number.
unsafe impl Storable for bool {
    type Bytes = u8;
}

// SAFETY: the same.
unsafe impl Storable for char {
    type Bytes = u32;
}

/// `SIZE` bytes that are aligned to `ALIGN`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bytes<const SIZE: usize, const ALIGN: usize>(
    [<Align<ALIGN> as Aligned>::Unit; 0],
    [u8; SIZE],
)
where
    Align<ALIGN>: Aligned;

pub struct Align<const BYTES: usize>;

pub trait Aligned {
    type Unit: Copy + Send + Sync + 'static;
}

macro_rules! alignments {
    ($($unit:ty)*) => {$(
        impl Aligned for Align<{ align_of::<$unit>() }> {
            type Unit = $unit;
        }
    )*};
}

alignments!(u8 u16 u32 u64 u128);

/// The encoding of a `T`, which is plain data. It takes an enum, or a struct with a `bool` or with
/// padding, into state, parameters, events, shards, scratch and buffers.
///
/// `T` is a `bool`, a `char`, or a type without generic parameters that
/// [derives `Message`](macro@crate::Message). Layout checks see no difference between the two.
///
/// ```
/// # use warpmail_device as warpmail;
/// use warpmail::{Encoded, Message};
///
/// #[derive(Message, Debug, PartialEq)]
/// enum Mode {
///     Off,
///     Limit(f32),
/// }
///
/// # fn main() {
/// let mut mode = Encoded::<Mode>::default();
/// assert_eq!(mode.get(), Ok(Mode::Off));
/// mode.set(&Mode::Limit(2.5));
/// assert_eq!(mode.get(), Ok(Mode::Limit(2.5)));
/// # }
/// ```
#[repr(transparent)]
pub struct Encoded<T: Storable>(T::Bytes);

impl<T: Storable> Encoded<T> {
    /// Encodes `value`.
    #[inline(always)]
    pub fn new(value: &T) -> Self {
        let mut encoded: Self = zeroed();
        encoded.set(value);
        encoded
    }

    /// Replaces the value.
    #[inline(always)]
    pub fn set(&mut self, value: &T) {
        // SAFETY: this is room for the encoding.
        unsafe { encode(value, (&raw mut self.0).cast()) }
    }

    /// Checks and decodes the value.
    ///
    /// # Errors
    /// If the bytes encode none. Zeros do, unless an enum in `T` has no variant with that tag.
    #[inline(always)]
    pub fn get(&self) -> Result<T, InvalidMessage> {
        // SAFETY: it is a reference. Volatile, since a server's client can change its buffer meanwhile.
        let copy = unsafe { (&raw const self.0).read_volatile() };
        let bytes = (&raw const copy).cast();
        // SAFETY: this is a whole encoding, which is read only if it is valid.
        unsafe { T::__is_valid(bytes).then(|| T::__read(bytes)) }.ok_or(InvalidMessage)
    }

    /// Decodes the value, lets `change` have it, and encodes it again.
    ///
    /// # Errors
    /// As for [`Encoded::get`].
    #[inline(always)]
    pub fn update<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> Result<R, InvalidMessage> {
        let mut value = self.get()?;
        let result = change(&mut value);
        self.set(&value);
        Ok(result)
    }
}

impl<T: Storable> From<T> for Encoded<T> {
    #[inline(always)]
    fn from(value: T) -> Self {
        Self::new(&value)
    }
}

/// Zeros, and the first variant of each enum.
impl<T: Storable> Default for Encoded<T> {
    #[inline(always)]
    fn default() -> Self {
        Self::new(&T::__blank())
    }
}

impl<T: Storable> Clone for Encoded<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Storable> Copy for Encoded<T> {}

/// Compares the values. Bytes that encode none equal nothing.
impl<T: Storable + PartialEq> PartialEq for Encoded<T> {
    fn eq(&self, other: &Self) -> bool {
        matches!((self.get(), other.get()), (Ok(a), Ok(b)) if a == b)
    }
}

impl<T: Storable + fmt::Debug> fmt::Debug for Encoded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get() {
            Ok(value) => value.fmt(f),
            Err(invalid) => fmt::Debug::fmt(&invalid, f),
        }
    }
}

// SAFETY: any bytes are a value of `T::Bytes`.
unsafe impl<T: Storable> Zeroable for Encoded<T> {}
// SAFETY: the same, and it has no padding, since an encoding's size is a multiple of its alignment.
unsafe impl<T: Storable> Pod for Encoded<T> {}

// SAFETY: it has the size and the alignment of the encoding that `T` describes.
unsafe impl<T: Storable> Described for Encoded<T> {
    type __Decoded = ();

    fn describe(text: &mut Text) {
        T::describe(text);
    }
}

impl<T: Storable> Message for Encoded<T> {}
