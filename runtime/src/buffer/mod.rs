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
pub use arguments::{Arguments, Buffer, BufferArgs, Kind, LinearBuffer, WritableBuffer};
pub use array::{CudaArray, Texel};
pub use error::BufferError;
pub use linear::{DeviceBuffer, MappedBuffer, SharedBuffer, WriteCombinedBuffer};
pub use pitched::Pitched;
pub use pool::{Allocation, Memory, Pools};
pub use registered::RegisteredBuffer;
pub use span::{Location, Span};
