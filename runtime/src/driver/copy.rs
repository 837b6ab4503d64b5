//! Asynchronous copies and fills.

use std::ffi::c_uint;

use super::Stream;
use super::api::call;
use crate::error::Result;

const INVALID_VALUE: u32 = 1;

/// The bytes in a row, and the rows.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub width: usize,
    pub height: usize,
}

/// One end of a copy: half of a `CUDA_MEMCPY2D`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Side {
    x_bytes: usize,
    y: usize,
    memory_type: c_uint,
    host: u64,
    pub device: u64,
    array: u64,
    pub pitch: usize,
}

/// A `CUDA_MEMCPY2D`.
#[repr(C)]
struct Copy2d {
    from: Side,
    to: Side,
    width: usize,
    height: usize,
}

const _: () = assert!(size_of::<Copy2d>() == 128);

impl Side {
    const HOST: c_uint = 1;
    const DEVICE: c_uint = 2;
    const ARRAY: c_uint = 3;

    /// Memory at `device`, which is at `host` too if it is pinned host memory.
    pub fn linear(device: u64, host: Option<u64>, pitch: usize) -> Self {
        Self {
            memory_type: host.map_or(Self::DEVICE, |_| Self::HOST),
            host: host.unwrap_or(0),
            device,
            pitch,
            ..Self::default()
        }
    }

    pub fn array(array: u64, x_bytes: usize, y: usize) -> Self {
        Self {
            memory_type: Self::ARRAY,
            array,
            x_bytes,
            y,
            ..Self::default()
        }
    }

    /// Row `y` alone, at a pitch that the driver cannot refuse.
    fn only_row(self, y: usize, width: usize) -> Self {
        match self.memory_type {
            Self::ARRAY => Self {
                y: self.y + y,
                ..self
            },
            _ => Self {
                host: self.row(y),
                device: self.row(y),
                pitch: width,
                ..self
            },
        }
    }

    /// The unified address of row `y`.
    fn row(&self, y: usize) -> u64 {
        let first = if self.memory_type == Self::HOST {
            self.host
        } else {
            self.device
        };
        first + (y * self.pitch) as u64
    }
}

impl Stream {
    /// Queues a copy.
    ///
    /// # Safety
    /// Both sides hold `extent`, do not overlap, and are left alone until the copy has ended.
    pub unsafe fn copy(&self, from: Side, to: Side, extent: Extent) -> Result<()> {
        let (api, stream, Extent { width, height }) = (self.api(), self.handle(), extent);
        let linear = from.memory_type != Side::ARRAY && to.memory_type != Side::ARRAY;
        // SAFETY: the caller's promise. The driver reads the description before it returns.
        unsafe {
            let whole = |from, to, height| {
                let copy = Copy2d {
                    from,
                    to,
                    width,
                    height,
                };
                call!(api, cuMemcpy2DAsync_v2((&raw const copy).cast(), stream))
            };
            let rows = || {
                (0..height).try_for_each(|y| match linear {
                    true => call!(api, cuMemcpyAsync(to.row(y), from.row(y), width, stream)),
                    false => whole(from.only_row(y, width), to.only_row(y, width), 1),
                })
            };
            if height == 1 {
                return rows();
            }
            match whole(from, to, height) {
                // `cuda.h` lets it refuse pitches that are huge or that the driver did not choose.
                Err(error) if error.driver_code() == Some(INVALID_VALUE) => rows(),
                result => result,
            }
        }
    }

    /// Queues a fill with `value`, which has 1, 2 or 4 bytes.
    ///
    /// # Safety
    /// The memory holds `extent` and is left alone until the fill has ended. Its address, pitch
    /// and width are multiples of the value's size.
    pub unsafe fn set(&self, to: u64, pitch: usize, extent: Extent, value: &[u8]) -> Result<()> {
        let (api, stream) = (self.api(), self.handle());
        let (count, rows) = (extent.width / value.len(), extent.height);
        let (half, word) = (u16::from_ne_bytes, bytemuck::pod_read_unaligned::<u32>);
        // SAFETY: the caller's promise.
        unsafe {
            match (value, rows) {
                (&[byte], 1) => call!(api, cuMemsetD8Async(to, byte, count, stream)),
                (&[byte], _) => call!(api, cuMemsetD2D8Async(to, pitch, byte, count, rows, stream)),
                (&[a, b], 1) => call!(api, cuMemsetD16Async(to, half([a, b]), count, stream)),
                (&[a, b], _) => call!(
                    api,
                    cuMemsetD2D16Async(to, pitch, half([a, b]), count, rows, stream)
                ),
                (_, 1) => call!(api, cuMemsetD32Async(to, word(value), count, stream)),
                (_, _) => call!(
                    api,
                    cuMemsetD2D32Async(to, pitch, word(value), count, rows, stream)
                ),
            }
        }
    }
}
