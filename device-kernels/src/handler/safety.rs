//! Warns of an `unsafe fn` that `program!` is given as a handler.
//!
//! Only safe functions implement `Fn`. A method call on `&Check` prefers the trait that `Check`
//! implements, and otherwise falls back on the deprecated one, which `&Check` implements.

/// A handler whose safety is to be checked.
pub struct Check<'a, F>(pub &'a F);

/// Applies to a safe function that takes `Arguments`.
pub trait SafeHandler<Arguments> {
    /// Does nothing.
    #[inline(always)]
    fn handler_is_safe(&self) {}
}

macro_rules! arities {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<F: Fn($first, $($rest),*) -> R, R, $first, $($rest),*>
            SafeHandler<($first, $($rest,)*)> for Check<'_, F> {}
        arities!($($rest)*);
    };
}

// The context, the input, the output, the state and six buffers.
arities!(A B C D E G H I J K);

/// Applies to any other.
pub trait OtherHandler {
    /// Does nothing, with a warning.
    #[deprecated = "a handler is an `unsafe` or `extern` function, but any client can call it with any input: make it a plain `fn`, with an `unsafe` block inside"]
    #[inline(always)]
    fn handler_is_safe(&self) {}
}

impl<F> OtherHandler for &Check<'_, F> {}
