//! Parameters, which go to the device beside requests.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use warpmail_device::Message;

use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::{Catalogue, Mailbox};

/// Sets the values that every handler reads with `cx.params()`: what a copy to `__constant__`
/// memory would do, if a running kernel could see one. [`Events`](crate::Events) has an example.
#[derive(Clone)]
pub struct Params<T> {
    mailbox: Arc<Mailbox>,
    /// The number of the first program to have had parameters of this type.
    type_since: u32,
    value: PhantomData<fn(T)>,
}

impl<T: Message> Params<T> {
    pub(crate) fn open(mailbox: &Arc<Mailbox>) -> Result<Self> {
        let catalogue = mailbox.programs.catalogue_in(mailbox.process)?;
        catalogue.check_type::<T>("params")?;
        Ok(Self::of(mailbox, &catalogue))
    }

    pub(crate) fn of(mailbox: &Arc<Mailbox>, catalogue: &Catalogue) -> Self {
        Self {
            mailbox: mailbox.clone(),
            type_since: catalogue.params_since,
            value: PhantomData,
        }
    }

    /// Returns at once. Each request sees one whole version, and every request submitted after
    /// this call sees this version or a later one.
    ///
    /// Once the program has been [replaced](crate::Runtime::replace_and_reset) by one with parameters
    /// of another type, it only logs a warning.
    pub fn set(&self, value: &T) {
        match self.set_bytes(bytemuck::bytes_of(value)) {
            // A forked child may have a copy of the log's lock, which nobody will release.
            Err(error) if error.kind() != ErrorKind::Forked => tracing::warn!("{error}"),
            _ => {}
        }
    }

    pub(crate) fn set_bytes(&self, bytes: &[u8]) -> Result<()> {
        self.mailbox.process.check()?;
        if bytes.is_empty() || self.mailbox.params.set(bytes, self.type_since) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::LayoutMismatch,
            "the program's parameters now have another type, so these were not set: ask the runtime for a new handle",
        ))
    }
}

impl<T> fmt::Debug for Params<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Params").finish_non_exhaustive()
    }
}
