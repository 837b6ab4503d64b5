//! The parameters and the events, with layouts in place of types.

use std::time::Duration;

use super::client::{has_length, wrong_length};
use crate::client;
use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::EventBytes;
use crate::program::{Layout, first_invalid};
use crate::runtime::Runtime;

/// Sets the parameters.
pub struct Params {
    inner: client::Params<()>,
    /// Their type.
    pub layout: Layout,
}

impl Params {
    /// Those of the running program.
    ///
    /// # Errors
    /// In a forked child.
    pub fn open(runtime: &Runtime) -> Result<Self> {
        let catalogue = runtime
            .mailbox
            .programs
            .catalogue_in(runtime.mailbox.process)?;
        Ok(Self {
            inner: client::Params::of(&runtime.mailbox, &catalogue),
            layout: catalogue.current.manifest.shared("params").clone(),
        })
    }

    /// As [`crate::Params::set`].
    ///
    /// # Errors
    /// If `bytes` are no such value, or can no longer be set.
    pub fn set(&self, bytes: &[u8]) -> Result<()> {
        if !has_length(&self.layout, bytes.len()) {
            return Err(wrong_length(&self.layout, bytes.len(), "params"));
        }
        if let Some(what) = first_invalid(&self.layout, bytes, format_args!("params")) {
            return Err(Error::new(
                ErrorKind::InvalidMessage,
                format!("{what}: set a valid value"),
            ));
        }
        self.inner.set_bytes(bytes)
    }
}

/// Receives events.
pub struct Events {
    inner: client::Events<()>,
    /// Their type.
    pub layout: Layout,
}

impl Events {
    /// Those of the running program.
    ///
    /// # Errors
    /// In a forked child.
    pub fn open(runtime: &Runtime) -> Result<Self> {
        let catalogue = runtime
            .mailbox
            .programs
            .catalogue_in(runtime.mailbox.process)?;
        Ok(Self {
            inner: client::Events::of(&runtime.mailbox, &catalogue),
            layout: catalogue.current.manifest.shared("event").clone(),
        })
    }

    /// As [`crate::Events::recv_timeout`].
    ///
    /// # Errors
    /// Those of that method.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Vec<u8>> {
        let all: EventBytes = self.inner.recv_bytes(timeout)?;
        Ok(bytemuck::bytes_of(&all)
            .iter()
            .copied()
            .take(self.layout.size().unwrap_or(0))
            .collect())
    }
}
