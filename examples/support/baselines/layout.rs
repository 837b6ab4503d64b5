//! What the baseline kernels and their hosts agree on. Both compile this file.

/// The number that ends a resident kernel. No request carries it.
pub const STOP: u32 = u32::MAX;

/// The distance in bytes from the number of a fenced message to its payload.
pub const PAYLOAD_OFFSET: usize = 128;

/// The most 16-byte cells that one thread of `fenced_ring` copies.
pub const FENCED_CELLS_PER_THREAD: usize = 4;

/// How many words a request of `field_by_field` has.
pub const FIELDS: usize = 10;
