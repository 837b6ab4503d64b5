//! An error that gives buffers back.

use std::fmt;

use crate::error::{Error, ErrorKind};

/// An [`Error`], with the buffers that were handed over. `?` turns it into the plain error.
pub struct BufferError<B> {
    error: Error,
    buffers: Option<Box<B>>,
}

impl<B> BufferError<B> {
    #[cold]
    pub(crate) fn with(error: Error, buffers: B) -> Self {
        let buffers = Some(Box::new(buffers));
        Self { error, buffers }
    }

    #[cold]
    pub(crate) fn without(error: Error) -> Self {
        let buffers = None;
        Self { error, buffers }
    }

    /// What went wrong.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The error's kind.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// Whether the work may have started, and so changed the buffers.
    pub fn may_have_run(&self) -> bool {
        self.error.may_have_run()
    }

    /// The buffers, unless the device may still be using them. After a wait's timeout they are
    /// still in the ticket. After [`ErrorKind::Stuck`], or in a forked child, they are gone.
    pub fn into_buffers(self) -> Option<B> {
        self.buffers.map(|buffers| *buffers)
    }
}

impl<B> From<BufferError<B>> for Error {
    fn from(failed: BufferError<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Debug for BufferError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferError")
            .field("error", &self.error)
            .field("has_buffers", &self.buffers.is_some())
            .finish()
    }
}

impl<B> fmt::Display for BufferError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B> std::error::Error for BufferError<B> {}
