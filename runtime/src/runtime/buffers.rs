//! A runtime's buffers and transfers.

use std::marker::PhantomData;
use std::ops::DerefMut;
use std::time::{Duration, Instant};

use warpmail_device::{Message, Payload};

use super::Runtime;
use crate::buffer::{
    Allocation, Buffer, BufferError, CudaArray, DeviceBuffer, MappedBuffer, Memory, Pitched,
    RegisteredBuffer, Span, Texel, WriteCombinedBuffer,
};
use crate::error::Result;
use crate::transfer::{BufferTicket, Buffers, Chain};

/// The rows of a 2D device buffer start on multiples of this many bytes.
const ROW_ALIGNMENT: usize = 256;
/// The pinned memory that an upload goes through.
const STAGING_BYTES: usize = 2 << 20;

type Submitted<B, R = ()> = Result<BufferTicket<B, R>, BufferError<B>>;

/// # Buffers
/// Buffers start zeroed, and may outlive the runtime. Neither making nor dropping one waits for
/// the kernel.
///
/// # Errors
/// [`ErrorKind::PoolFull`](crate::ErrorKind::PoolFull) at the limit of
/// [`host_pool_bytes`](crate::Builder::host_pool_bytes) or
/// [`device_pool_bytes`](crate::Builder::device_pool_bytes), and
/// [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge) if the size overflows.
#[allow(clippy::missing_errors_doc, reason = "they are listed once, above")]
impl Runtime {
    fn allocate<T>(&self, memory: Memory, len: usize) -> Result<Allocation> {
        self.transfers.pools.allocate::<T>(memory, len)
    }

    /// `len` elements of host memory that handlers use in place.
    pub fn mapped_buffer<T: Message>(&self, len: usize) -> Result<MappedBuffer<T>> {
        Ok(MappedBuffer(
            self.allocate::<T>(Memory::Mapped, len)?,
            PhantomData,
        ))
    }

    /// The same in write-combined memory, for data that the host only writes.
    pub fn write_combined_buffer<T: Message>(&self, len: usize) -> Result<WriteCombinedBuffer<T>> {
        Ok(WriteCombinedBuffer(
            self.allocate::<T>(Memory::WriteCombined, len)?,
            PhantomData,
        ))
    }

    /// `len` elements on the GPU.
    pub fn device_buffer<T: Message>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        Ok(DeviceBuffer(
            self.allocate::<T>(Memory::Device, len)?,
            PhantomData,
        ))
    }

    /// `height` rows on the GPU, at a pitch that aligns each to 256 bytes.
    pub fn device_buffer_2d<T: Message>(
        &self,
        width: usize,
        height: usize,
    ) -> Result<Pitched<DeviceBuffer<T>>> {
        let step = ROW_ALIGNMENT >> (size_of::<T>() | ROW_ALIGNMENT).trailing_zeros();
        let pitch = width.checked_next_multiple_of(step).unwrap_or(width);
        Span::bytes_of::<T>(pitch, height)?;
        Ok(Pitched::new(
            self.device_buffer(pitch * height)?,
            width,
            height,
            pitch,
        )?)
    }

    /// A device buffer with a copy of `elements`, such as weights to
    /// [share](DeviceBuffer::share). It waits for the copy, which a kill or a fault ends.
    pub fn upload<T: Message>(&self, elements: &[T]) -> Result<DeviceBuffer<T>> {
        self.upload_within(elements, Duration::MAX)
    }

    pub(super) fn upload_within<T: Message>(
        &self,
        elements: &[T],
        timeout: Duration,
    ) -> Result<DeviceBuffer<T>> {
        let began = Instant::now();
        let staging = STAGING_BYTES.min(self.settings().host_pool_bytes / 2);
        let step = (staging / size_of::<T>().max(1)).min(elements.len()).max(1);
        let mut buffers = (
            self.mapped_buffer::<T>(step)?,
            self.device_buffer(elements.len())?,
        );
        for (index, part) in elements.chunks(step).enumerate() {
            buffers.0[..part.len()].copy_from_slice(part);
            let (start, len) = (index * step, part.len());
            let copy = self.chain(buffers, |chain, (from, to)| {
                chain.copy(from.slice(0..len), to.slice(start..start + len))
            });
            ((), buffers) = copy?.wait_timeout(timeout.saturating_sub(began.elapsed()))?;
        }
        Ok(buffers.1)
    }

    /// A 2D CUDA array, outside the pools. Its contents start unspecified. The CPU backend has none.
    pub fn cuda_array<T: Texel>(&self, width: usize, height: usize) -> Result<CudaArray<T>> {
        CudaArray::new(&self.transfers.pools, width, height)
    }

    /// Pins and maps the memory of `owner`, such as a `Vec<T>` or a memory map, where it is. It
    /// keeps its contents, and is outside the pools.
    pub fn register<T: Message, O: DerefMut<Target = [T]> + Send + 'static>(
        &self,
        owner: O,
    ) -> Result<RegisteredBuffer<O>, BufferError<O>> {
        RegisteredBuffer::new(&self.transfers.pools, owner)
    }

    /// Unpins a registered buffer, and gives its owner back through the ticket. The driver does
    /// that only between two leases, so under [`Residency::Dedicated`](crate::Residency::Dedicated)
    /// not until the runtime has stopped.
    pub fn unregister<T: Message, O: DerefMut<Target = [T]> + Send + 'static>(
        &self,
        buffer: RegisteredBuffer<O>,
    ) -> BufferTicket<O> {
        BufferTicket::of_unregistering(buffer, &self.mailbox)
    }

    /// Lets requests and transfers take cust's `DeviceBuffer` or `LockedBuffer`, with no copy. It
    /// first waits for the default stream, on which cust fills its buffers. Memory of another
    /// context is refused, and so is any on the CPU backend.
    #[cfg(feature = "cust")]
    pub fn adopt<M: crate::CustMemory>(
        &self,
        memory: M,
    ) -> Result<crate::CustBuffer<M>, BufferError<M>> {
        crate::CustBuffer::new(&self.transfers.pools, memory)
    }
}

/// # Transfers
/// These return at once, and run beside the kernel and beside each other.
///
/// # Errors
/// If a step is invalid, a buffer or a client is another runtime's, 1024 are unfinished, or the
/// runtime has stopped. Nothing has then run, and the error holds the buffers.
#[allow(clippy::missing_errors_doc, reason = "they are listed once, above")]
impl Runtime {
    /// Runs transfers and requests one after another. `build` gets an empty [`Chain`] and a
    /// [`View`](crate::View) of each buffer. The ticket gives the last call's reply and the buffers.
    ///
    /// ```
    /// # use warpmail::{Backend, Program, Runtime, builtin::Mix};
    /// # let runtime = Runtime::builder().backend(Backend::Cpu).start(Program::builtin())?;
    /// let mix = runtime.client::<Mix>()?;
    /// let buffers = (runtime.device_buffer::<u16>(100)?, runtime.mapped_buffer::<u16>(3)?);
    /// let ticket = runtime.chain(buffers, |chain, (device, host)| {
    ///     chain
    ///         .fill(device.slice(0..50), 7)
    ///         .call(&mix, &1, ())
    ///         .copy(device.slice(48..51), host)
    /// })?;
    /// let (reply, (_, host)) = ticket.wait()?;
    /// assert_eq!((reply, &host[..]), (Mix::of(1), &[7, 7, 0][..]));
    /// # Ok::<(), warpmail::Error>(())
    /// ```
    pub fn chain<B: Buffers, R: Payload + ?Sized>(
        &self,
        buffers: B,
        build: impl for<'c> FnOnce(Chain<'c>, B::Views<'c>) -> Chain<'c, R>,
    ) -> Submitted<B, R> {
        self.transfers.chain(buffers, build)
    }

    /// A chain of one [`Chain::copy`].
    pub fn copy<F: Buffer, T: Buffer<Element = F::Element>>(
        &self,
        from: F,
        to: T,
    ) -> Submitted<(F, T)> {
        self.chain((from, to), |chain, (from, to)| chain.copy(from, to))
    }

    /// A chain of one [`Chain::copy_padded`].
    pub fn copy_padded<F: Buffer, T: Buffer<Element = F::Element>>(
        &self,
        from: F,
        to: T,
        padding: F::Element,
    ) -> Submitted<(F, T)> {
        self.chain((from, to), |chain, (from, to)| {
            chain.copy_padded(from, to, padding)
        })
    }

    /// A chain of one [`Chain::fill`].
    pub fn fill<B: Buffer>(&self, buffer: B, value: B::Element) -> Submitted<B> {
        self.chain(buffer, |chain, to| chain.fill(to, value))
    }
}
