//! Memory that handlers take as arguments and that transfers move.

mod arguments;
mod array;
#[cfg(feature = "cust")]
mod cust;
mod error;
mod free_queue;
mod linear;
mod pitched;
mod pool;
mod registered;
mod span;

#[cfg(feature = "cust")]
pub use self::cust::{CustBuffer, CustMemory};
pub use arguments::{Arguments, BufferArgs, Kind};
pub use array::{CudaArray, Texel};
pub use error::BufferError;
pub use linear::{DeviceBuffer, MappedBuffer, SharedBuffer, WriteCombinedBuffer};
pub use pitched::Pitched;
pub use pool::{Allocation, Memory, Pools, ShareChunk};
pub use registered::RegisteredBuffer;
pub use span::{Location, Span};
use warpmail_device::Message;

/// Any of this crate's buffers. It is sealed.
pub trait Buffer: Placed + Send + Sync + 'static {
    /// What it holds.
    type Element: Message;

    /// The address of its first element on the device, for kernels of your own; `None` for a
    /// [`CudaArray`](crate::CudaArray), and in a server's client. It can differ from the host's address of the same memory.
    /// Requests take the buffer itself, so they cannot be given the wrong one.
    fn device_address(&self) -> Option<u64> {
        let span = self.span();
        (span.location != Location::Array && span.to_handle == 0).then_some(span.base)
    }
}

/// Memory that stays where its span says for as long as the value lives, however it is moved.
pub trait Placed {
    fn span(&self) -> Span;
}

/// A one-dimensional buffer, which fits an [`In`](crate::In) and can be [`Pitched`]. It is sealed.
pub trait LinearBuffer: Buffer {}

/// A one-dimensional buffer with one owner, which also fits an [`Out`](crate::Out). It is sealed.
pub trait WritableBuffer: LinearBuffer {}
