//! Parameters, which go to the device beside requests.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use warpmail_device::Message;

use crate::error::Result;
use crate::mailbox::Mailbox;

/// Sets the values that every handler reads with `cx.params()`: what a copy to `__constant__`
/// memory would do, if a running kernel could see one. [`Events`](crate::Events) has an example.
#[derive(Clone)]
pub struct Params<T> {
    mailbox: Arc<Mailbox>,
    value: PhantomData<fn(T)>,
}

impl<T: Message> Params<T> {
    pub(crate) fn open(mailbox: &Arc<Mailbox>) -> Result<Self> {
        mailbox.loaded.manifest.check_type::<T>("params")?;
        Ok(Self {
            mailbox: mailbox.clone(),
            value: PhantomData,
        })
    }

    /// Returns at once. Each request sees one whole version, and every request submitted after
    /// this call sees this version or a later one.
    pub fn set(&self, value: &T) {
        if size_of::<T>() > 0 && !self.mailbox.process.forked() {
            self.mailbox.params.set(bytemuck::bytes_of(value));
        }
    }
}

impl<T> fmt::Debug for Params<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Params").finish_non_exhaustive()
    }
}
