//! CUDA arrays: the opaque layout that textures and surfaces use.

use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use warpmail_device::Message;

use super::{Buffer, Location, Placed, Pools, Span};
use crate::driver::Array;
use crate::error::Result;

/// What a [`CudaArray`] can hold: an integer of up to 32 bits or an `f32`, alone or in an array of
/// two or four. It is sealed.
pub trait Texel: Message + Format {}

pub trait Format {
    /// A `CUarray_format`, and the number of channels.
    const FORMAT: (u32, u32);
}

macro_rules! texels {
    ($($scalar:ty = $format:literal,)*) => {$(
        texels!($scalar, $format, 1);
        texels!([$scalar; 2], $format, 2);
        texels!([$scalar; 4], $format, 4);
    )*};
    ($texel:ty, $format:literal, $channels:literal) => {
        impl Texel for $texel {}
        impl Format for $texel {
            const FORMAT: (u32, u32) = ($format, $channels);
        }
    };
}

texels! { u8 = 0x01, u16 = 0x02, u32 = 0x03, i8 = 0x08, i16 = 0x09, i32 = 0x0a, f32 = 0x20, }

/// A 2D CUDA array, for the textures and surfaces of your own kernels. It can be copied to and
/// from, but not filled or passed to a handler. See
/// [`Runtime::cuda_array`](crate::Runtime::cuda_array).
pub struct CudaArray<T> {
    span: Span,
    /// `None` if it is empty.
    array: Option<Array>,
    pools: Arc<Pools>,
    texel: PhantomData<T>,
}

impl<T: Texel> CudaArray<T> {
    pub(crate) fn new(pools: &Arc<Pools>, width: usize, height: usize) -> Result<Self> {
        let context = pools.gpu("CUDA arrays")?;
        let array = (Span::bytes_of::<T>(width, height)? > 0)
            .then(|| Array::new(context, width, height, T::FORMAT))
            .transpose()?;
        let handle = array.as_ref().map_or(0, Array::handle);
        let row = Span::linear::<T>(pools.runtime, Location::Array, handle, width);
        Ok(Self {
            span: Span { height, ..row },
            array,
            pools: pools.clone(),
            texel: PhantomData,
        })
    }

    /// The elements in a row.
    pub fn width(&self) -> usize {
        self.span.width
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.span.height
    }

    /// Its `CUarray`, which is null if it has no elements.
    pub fn as_raw(&self) -> *mut c_void {
        self.span.base as *mut c_void
    }
}

impl<T> Placed for CudaArray<T> {
    fn span(&self) -> Span {
        self.span
    }
}

impl<T: Texel> Buffer for CudaArray<T> {
    type Element = T;
}

impl<T> Drop for CudaArray<T> {
    fn drop(&mut self) {
        if let Some(array) = self.array.take() {
            self.pools.free_queue.dispose(array);
        }
    }
}

impl<T> fmt::Debug for CudaArray<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaArray")
            .field("width", &self.span.width)
            .field("height", &self.span.height)
            .finish()
    }
}
