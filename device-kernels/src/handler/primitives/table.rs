//! Plain data among the weights.

use core::ops::Deref;

use super::layers::Layer;
use super::part::Memory;
use super::plan::Kind;
use crate::abi;
use crate::handler::message::Message;
use crate::handler::shared::aligned;

/// Any plain data that is loaded and replaced with the weights, such as embeddings. It stays in device
/// memory, and reads like a `&T` in a handler of any width.
///
/// If `T` is floats, or arrays of them, it is a tensor of that shape with the field's own name. So an
/// `Embedding(1000, 64)` named `words` is `words: Table<[[F16; 64]; 1000]> = "words.weight"`.
pub struct Table<T>(*const T);

// SAFETY: it only reads.
unsafe impl<T: Sync> Sync for Table<T> {}

impl<T> Deref for Table<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a handler can only borrow a table, and weights do not change during a lease.
        unsafe { &*self.0 }
    }
}

impl<T: Message> Layer for Table<T> {
    const KIND: Kind = {
        assert!(
            align_of::<T>() <= 16,
            "a table can be aligned to at most 16 bytes"
        );
        assert!(size_of::<T>() > 0, "a table needs a size");
        Kind::Table(size_of::<T>(), align_of::<T>(), T::describe)
    };

    #[inline(always)]
    unsafe fn open(Memory { place, .. }: Memory) -> Self {
        // SAFETY: the caller's promise.
        let weights = aligned(unsafe { abi::weights() }.cast_mut());
        Self(weights.wrapping_add(place.table).cast())
    }
}
