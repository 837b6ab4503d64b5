//! The types that can cross the bus, and how they describe their layout.

#[cfg(not(target_arch = "nvptx64"))]
pub use bytemuck::{Pod, Zeroable};

/// Stands in for bytemuck's trait on the GPU, where this crate has no dependencies.
#[cfg(target_arch = "nvptx64")]
pub unsafe trait Zeroable {}
/// Stands in for bytemuck's trait on the GPU, where this crate has no dependencies.
#[cfg(target_arch = "nvptx64")]
pub unsafe trait Pod: Copy + 'static {}

/// Plain data with a known layout: fixed-width integers, floats, `()`, arrays of messages, and
/// structs declared with [`message!`](crate::message!).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent to or from the GPU",
    note = "use fixed-width integers, floats, arrays, or a struct declared with `message!`"
)]
pub trait Message: Pod + Send + Sync + Described {}

/// The layout behind a [`Message`].
///
/// # Safety
/// `describe` must give the type's true layout, and its alignment must be at most 16.
pub unsafe trait Described {
    /// Whether it is a built-in number, whose `+` cannot panic on the GPU.
    const NUMBER: bool = false;

    /// Writes the type in the manifest's grammar.
    fn describe(text: &mut Text);
}

/// The value of a message whose bytes are all zero.
#[inline(always)]
pub fn zeroed<T: Message>() -> T {
    // SAFETY: every bit pattern is a valid `Pod`.
    unsafe { core::mem::zeroed() }
}

/// Writes a manifest without `core::fmt`, which would bloat device code.
pub struct Text<'a> {
    out: &'a mut [u8],
    len: usize,
}

impl<'a> Text<'a> {
    /// Starts at the front of `out`. What does not fit is only counted.
    pub fn new(out: &'a mut [u8]) -> Self {
        Self { out, len: 0 }
    }

    /// The length of all the text so far.
    pub fn written(&self) -> usize {
        self.len
    }

    fn byte(&mut self, byte: u8) {
        if let Some(place) = self.out.get_mut(self.len) {
            *place = byte;
        }
        self.len += 1;
    }

    /// Appends `text`.
    #[inline(never)]
    pub fn str(&mut self, text: &str) {
        text.bytes().for_each(|byte| self.byte(byte));
    }

    /// Appends `number` in decimal.
    #[inline(never)]
    pub fn number(&mut self, number: usize) {
        let mut unit = 1;
        while unit <= number / 10 {
            unit *= 10;
        }
        while unit > 0 {
            self.byte(b'0' + (number / unit % 10) as u8);
            unit /= 10;
        }
    }

    /// Appends one field of a struct.
    pub fn field<T: Message>(&mut self, name: &str, offset: usize) {
        self.str(name);
        self.str("@");
        self.number(offset);
        self.str(":");
        T::describe(self);
        self.str(",");
    }
}

macro_rules! scalars {
    ($($ty:ty = $name:expr),*) => {$(
        #[cfg(target_arch = "nvptx64")]
        // SAFETY: these types have no padding and no invalid value.
        unsafe impl Pod for $ty {}
        // SAFETY: the manifest's grammar defines these names.
        unsafe impl Described for $ty {
            const NUMBER: bool = true;

            fn describe(text: &mut Text) {
                text.str($name);
            }
        }
        impl Message for $ty {}
    )*};
}

scalars!(
    u8 = "u8",
    u16 = "u16",
    u32 = "u32",
    u64 = "u64",
    f32 = "f32",
    f64 = "f64"
);
scalars!(i8 = "i8", i16 = "i16", i32 = "i32", i64 = "i64", () = "{}0");

#[cfg(target_arch = "nvptx64")]
// SAFETY: an array adds no padding.
unsafe impl<T: Pod, const N: usize> Pod for [T; N] {}

// SAFETY: an array is its elements, one after another.
unsafe impl<T: Message, const N: usize> Described for [T; N] {
    fn describe(text: &mut Text) {
        text.str("[");
        T::describe(text);
        text.str(";");
        text.number(N);
        text.str("]");
    }
}

impl<T: Message, const N: usize> Message for [T; N] {}

/// Declares structs that can be sent to and from the GPU.
///
/// Each gets a C layout and `Clone`, `Copy`, `Debug`, `PartialEq`, a zeroed `Default`,
/// [`Message`] and bytemuck's `Pod`. Padding, and any field that is not a [`Message`], such as
/// a pointer, a `bool` or a `usize`, is a compile error.
///
/// ```
/// # use warpmail_device as warpmail;
/// warpmail::message! {
///     pub struct Order {
///         pub id: u64,
///         pub prices: [f32; 4],
///     }
/// }
/// assert_eq!(Order::default().prices, [0.0; 4]);
/// ```
#[macro_export]
macro_rules! message {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {
            $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $ty:ty),* $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[repr(C)]
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $ty,)*
        }

        const _: () = {
            use ::core::mem::{align_of, offset_of, size_of};
            assert!(
                size_of::<$name>() == 0 $(+ size_of::<$ty>())*,
                concat!(
                    "`", stringify!($name), "` has padding: order its fields from largest to ",
                    "smallest, and fill any gap with a field of your own"
                )
            );
            assert!(align_of::<$name>() <= 16, "a message can be aligned to at most 16 bytes");
            // SAFETY: `describe` below only compiles if every field is a `Message`.
            unsafe impl $crate::__private::Zeroable for $name {}
            // SAFETY: the same, with a C layout and the check for padding above.
            unsafe impl $crate::__private::Pod for $name {}
            // SAFETY: the compiler gives the offsets and the size.
            unsafe impl $crate::__private::Described for $name {
                fn describe(text: &mut $crate::__private::Text) {
                    text.str("{");
                    $(text.field::<$ty>(stringify!($field), offset_of!($name, $field));)*
                    text.str("}");
                    text.number(size_of::<$name>());
                }
            }
            impl $crate::Message for $name {}
            impl ::core::default::Default for $name {
                fn default() -> Self {
                    $crate::__private::zeroed()
                }
            }
        };
    )*};
}
