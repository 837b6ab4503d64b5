//! Device memory that the host writes through the GPU's BAR, with no kernel module but the driver's.

use std::ffi::c_uint;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::free::{clear_gpu, discard};
use super::pages::Pages;
use super::{CombinedStores, Mapped, OnDevice};
use crate::driver::{Context, DeviceInfo, Imported, VulkanGpu, call, is_fault, is_reset};
use crate::error::{Error, ErrorKind, Result};

const GPU_DIRECT_RDMA_WRITES_ORDERING: c_uint = 118;
/// From this value of that attribute on, a running kernel sees writes from the bus in order.
const ORDERED_FOR_OWNER: i32 = 100;
/// An attribute since CUDA 13.3.
const DMA_BUF_MMAP_SUPPORTED: c_uint = 152;
/// The GPU's page, which is a multiple of every host's.
const PAGE_BYTES: usize = 2 << 20;

/// How the host reaches the device memory into which it pushes requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PushRoute {
    /// CUDA's own memory, mapped as a dma-buf.
    DmaBuf,
    /// Vulkan's memory, through its loader.
    VulkanLoader,
    /// Vulkan's memory, straight from the driver's own library.
    VulkanDriver,
    /// The CPU backend's stand-in, which splits and shuffles the host's stores as a bus may.
    Emulated,
}

impl fmt::Display for PushRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DmaBuf => "a dma-buf",
            Self::VulkanLoader => "Vulkan's loader",
            Self::VulkanDriver => "the driver's Vulkan library",
            Self::Emulated => "the CPU backend's stand-in",
        })
    }
}

/// Device memory that the host can write. It holds anything at first.
#[doc(hidden)]
pub struct PushedMemory {
    pub(crate) memory: Mapped,
    pub(crate) route: PushRoute,
}

impl PushedMemory {
    /// Whether `error` says only that pushing cannot work, so that something else may.
    pub(crate) fn is_refusal(error: &Error) -> bool {
        !(is_fault(error) || is_reset(error) || error.kind() == ErrorKind::Timeout)
    }

    /// Memory by the first route that works and that `test` accepts. `context` is current, and is
    /// that of GPU `ordinal`.
    pub(crate) fn map(
        (context, ordinal): (&Arc<Context>, usize),
        len: usize,
        limit: Option<Instant>,
        mut test: impl FnMut(Self) -> Result<Self>,
    ) -> Result<Self> {
        let (api, device) = (context.api, context.info.device);
        if api.attribute(device, GPU_DIRECT_RDMA_WRITES_ORDERING)? < ORDERED_FOR_OWNER {
            let cause =
                "the driver does not promise that this GPU sees writes from the bus in order";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        let len = len.next_multiple_of(PAGE_BYTES);
        // An older driver does not know the attribute.
        if api
            .attribute(device, DMA_BUF_MMAP_SUPPORTED)
            .is_ok_and(|value| value != 0)
        {
            match Self::by_dma_buf(context, len).and_then(&mut test) {
                Err(error) if Self::is_refusal(&error) => {
                    tracing::info!(%error, "a dma-buf does not work, so Vulkan is tried");
                }
                outcome => return outcome,
            }
        }
        Self::by_vulkan((context, ordinal), len, limit).and_then(test)
    }

    fn by_dma_buf(context: &Arc<Context>, len: usize) -> Result<Self> {
        let on_device = OnDevice::new(context, len)?;
        // The mapping keeps the dma-buf, and that keeps the memory, even through a reset.
        let pages = match (on_device.export()).and_then(|file| Pages::of_file(&file, len)) {
            Ok(pages) => pages,
            Err(error) => {
                discard(on_device);
                return Err(error);
            }
        };
        let (host, device) = (pages.start(), on_device.address);
        Ok(Self {
            memory: Mapped::owned_by((pages, on_device), host, device),
            route: PushRoute::DmaBuf,
        })
    }

    fn by_vulkan(
        (context, ordinal): (&Arc<Context>, usize),
        len: usize,
        limit: Option<Instant>,
    ) -> Result<Self> {
        let mut uuid = [0; 16];
        // SAFETY: it writes 16 bytes.
        unsafe {
            call!(
                context.api,
                cuDeviceGetUuid_v2(&mut uuid, context.info.device)
            )
        }?;
        let gpu = VulkanGpu::find(uuid)?;
        let (memory, file) = gpu.allocate(len)?;
        // Nothing says that an import does not wait for running kernels.
        let cleared = clear_gpu(ordinal, limit).ok_or_else(|| {
            let message = "device memory could not be imported in time, since that waits for every running handler and held stream of the process: allow more time";
            Error::new(ErrorKind::Timeout, message)
        })?;
        let imported = Imported::new(context, file, len)?;
        drop(cleared);
        let (host, device) = (memory.host, imported.address);
        Ok(Self {
            memory: Mapped::owned_by((imported, memory), host, device),
            route: match gpu.by_loader {
                true => PushRoute::VulkanLoader,
                false => PushRoute::VulkanDriver,
            },
        })
    }

    /// `len` untested bytes on GPU `ordinal`, for a benchmark's own kernel.
    ///
    /// # Errors
    /// If this machine cannot push.
    pub fn new(ordinal: usize, len: usize) -> Result<Self> {
        let context = Context::retain(DeviceInfo::query(ordinal)?)?;
        let _entered = context.enter()?;
        Self::map((&context, ordinal), len, None, Ok)
    }

    /// The host's address, which is write-combined.
    pub fn host(&self) -> *mut u8 {
        self.memory.host()
    }

    /// The device's address.
    pub fn device(&self) -> u64 {
        self.memory.device()
    }

    /// Sends this thread's stores on their way.
    #[inline(always)]
    pub fn flush() {
        CombinedStores::Plain.flush();
    }
}
