//! A handler's error.

use crate::abi::{outcome, status};

/// Why a handler failed its request. The caller gets an error that says the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure(pub(crate) u64);

impl Failure {
    /// For a handler that gives up because `should_stop` said so.
    pub const INTERRUPTED: Self = Self::of(status::INTERRUPTED, 0);

    /// A failure with a code of your own, which the caller reads with `Error::handler_code`.
    pub const fn new(code: u32) -> Self {
        Self::of(status::FAILED, code as usize)
    }

    pub(crate) const fn of(status: u32, value: usize) -> Self {
        Self(outcome(
            status,
            if value > u32::MAX as usize {
                u32::MAX
            } else {
                value as u32
            },
        ))
    }
}
