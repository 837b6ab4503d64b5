//! Memory that handlers take as arguments and that transfers move.

mod arguments;
mod array;
#[cfg(feature = "cust")]
mod cust;
mod error;
mod janitor;
mod linear;
mod pitched;
mod pool;
mod registered;
mod span;

#[cfg(feature = "cust")]
pub use self::cust::{CustBuffer, CustMemory};
pub use arguments::{Arguments, Buffer, Kind, Lead, LinearBuffer, WritableBuffer};
pub use array::{CudaArray, Texel};
pub use error::BufferError;
pub use linear::{DeviceBuffer, MappedBuffer, SharedBuffer, WriteCombinedBuffer};
pub use pitched::Pitched;
pub use pool::{Block, Memory, Pools};
pub use registered::RegisteredBuffer;
pub use span::{Home, Span};
