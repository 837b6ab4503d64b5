//! An operation's input or output: one message, or a slice of them.

use super::message::{Message, Text};

mod sealed {
    pub trait Sealed {}
    impl<T: super::Message> Sealed for T {}
    impl<T: super::Message> Sealed for [T] {}
}

/// What an operation takes or returns: a [`Message`], or a slice `[T]` of any length.
pub trait Payload: Send + Sync + 'static + sealed::Sealed {
    /// What a caller gets back: `T` for a message and `Vec<T>` for a slice.
    #[cfg(not(target_arch = "nvptx64"))]
    type Owned: Send + Sync + 'static;

    /// The size in bytes, unless it is a slice.
    #[doc(hidden)]
    const FIXED: Option<usize>;

    #[doc(hidden)]
    fn describe_payload(text: &mut Text);

    /// A pointer to the value that is `len` bytes long and starts at `bytes`.
    #[doc(hidden)]
    fn at(bytes: *const u8, len: usize) -> *const Self;

    #[cfg(not(target_arch = "nvptx64"))]
    #[doc(hidden)]
    fn bytes(&self) -> &[u8];

    /// An owned value that holds no allocation.
    #[cfg(not(target_arch = "nvptx64"))]
    #[doc(hidden)]
    fn blank() -> Self::Owned;

    /// Makes `owned` as near to `len` bytes long as its type allows, and returns those bytes.
    #[cfg(not(target_arch = "nvptx64"))]
    #[doc(hidden)]
    fn resize(owned: &mut Self::Owned, len: usize) -> &mut [u8];
}

impl<T: Message> Payload for T {
    #[cfg(not(target_arch = "nvptx64"))]
    type Owned = T;
    const FIXED: Option<usize> = Some(size_of::<T>());

    fn describe_payload(text: &mut Text) {
        T::describe(text);
    }

    #[inline(always)]
    fn at(bytes: *const u8, _: usize) -> *const T {
        bytes.cast()
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline(always)]
    fn blank() -> T {
        T::zeroed()
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline(always)]
    fn resize(owned: &mut T, _: usize) -> &mut [u8] {
        bytemuck::bytes_of_mut(owned)
    }
}

impl<T: Message> Payload for [T] {
    #[cfg(not(target_arch = "nvptx64"))]
    type Owned = std::vec::Vec<T>;
    const FIXED: Option<usize> = None;

    fn describe_payload(text: &mut Text) {
        const { assert!(size_of::<T>() > 0, "the elements of a slice need a size") };
        text.str("[");
        T::describe(text);
        text.str("]");
    }

    #[inline(always)]
    fn at(bytes: *const u8, len: usize) -> *const [T] {
        core::ptr::slice_from_raw_parts(bytes.cast(), len / size_of::<T>())
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    #[cfg(not(target_arch = "nvptx64"))]
    fn blank() -> Self::Owned {
        std::vec::Vec::new()
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline]
    fn resize(owned: &mut Self::Owned, len: usize) -> &mut [u8] {
        owned.resize(len / size_of::<T>(), T::zeroed());
        bytemuck::cast_slice_mut(owned)
    }
}
