//! What a request says of each of its buffers.

/// A buffer as a handler receives it. A one-dimensional buffer is a single row.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct BufferArg {
    /// The device address of the first element: aligned, and not null even if the buffer is empty.
    pub address: u64,
    /// Elements in a row.
    pub width: u64,
    /// Rows.
    pub height: u64,
    /// Bytes from one row to the next.
    pub pitch: u64,
}
