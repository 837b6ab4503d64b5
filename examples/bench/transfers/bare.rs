//! Copies and fills as a program without warpmail makes them: one driver call, then a sync.

use anyhow::Result;
use warpmail_examples::cuda::{Code, DeviceMemory, Gpu, Handle, MappedMemory, Stream};

/// What a row does.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    In,
    Out,
    /// With values of this many bytes.
    Fill(usize),
}

/// In bytes. The host's rows have no gaps.
#[derive(Clone, Copy)]
pub struct Shape {
    pub width: usize,
    pub height: usize,
    pub device_pitch: usize,
}

/// A `CUDA_MEMCPY2D`. Each side is x, y, memory type, host address, device address, array, pitch.
#[repr(C)]
struct Copy2d([u64; 7], [u64; 7], [usize; 2]);

type Copy2dAsync = unsafe extern "C" fn(*const Copy2d, Handle) -> Code;
type Set<T> = unsafe extern "C" fn(u64, T, usize, Handle) -> Code;
type Set2d = unsafe extern "C" fn(u64, usize, u32, usize, usize, Handle) -> Code;

pub struct Bare {
    gpu: Gpu,
    way: Way,
    shape: Shape,
    host: MappedMemory,
    device: DeviceMemory,
}

impl Bare {
    pub fn new(gpu: &Gpu, way: Way, shape: Shape) -> Result<Self> {
        Ok(Self {
            host: MappedMemory::new(gpu, shape.width * shape.height)?,
            device: DeviceMemory::new(gpu, shape.device_pitch * shape.height)?,
            gpu: gpu.clone(),
            way,
            shape,
        })
    }

    /// One transfer and its wait, for the calling thread. The driver has no 64-bit fill, so its
    /// 32-bit fill of as many bytes stands in.
    pub fn transfer(&self) -> Result<impl FnMut() -> Result<()>> {
        let Self { gpu, way, .. } = self;
        let Shape {
            width,
            height,
            device_pitch,
        } = self.shape;
        let (stream, host, device) = (Stream::new(gpu)?, self.host.host(), self.device.address());
        let on_host = [0, 0, 1, host as u64, 0, 0, width as u64];
        let on_device = [0, 0, 2, 0, device, 0, device_pitch as u64];
        // SAFETY: the types are those in cuda.h.
        let (copy_2d, set_8, set_16, set_32, set_2d) = unsafe {
            (
                gpu.function::<Copy2dAsync>("cuMemcpy2DAsync_v2")?,
                gpu.function::<Set<u8>>("cuMemsetD8Async")?,
                gpu.function::<Set<u16>>("cuMemsetD16Async")?,
                gpu.function::<Set<u32>>("cuMemsetD32Async")?,
                gpu.function::<Set2d>("cuMemsetD2D32Async")?,
            )
        };
        Ok(move || {
            let (queue, size) = (stream.handle(), [width, height]);
            let check = |code| gpu.check("a bare transfer", code);
            // SAFETY: both sides hold the shape, and nothing else uses them.
            unsafe {
                match (way, height) {
                    (Way::In, 1) => stream.copy_in(device, host, width),
                    (Way::Out, 1) => stream.copy_out(host, device, width),
                    (Way::In, _) => check(copy_2d(&Copy2d(on_host, on_device, size), queue)),
                    (Way::Out, _) => check(copy_2d(&Copy2d(on_device, on_host, size), queue)),
                    (Way::Fill(1), 1) => check(set_8(device, 1, width, queue)),
                    (Way::Fill(2), 1) => check(set_16(device, 0x0102, width / 2, queue)),
                    (Way::Fill(_), 1) => check(set_32(device, 0x0102_0304, width / 4, queue)),
                    (Way::Fill(_), _) => check(set_2d(
                        device,
                        device_pitch,
                        0x0102_0304,
                        width / 4,
                        height,
                        queue,
                    )),
                }
            }?;
            stream.synchronize()
        })
    }
}
