//! An operation, with layouts in place of types.

use std::collections::BTreeSet;
use std::sync::Arc;

use warpmail_device::abi::ERROR_BYTES;

use super::memory::View;
use crate::buffer::BufferArgs;
use crate::client::{self, Channel};
use crate::error::{Error, ErrorKind, Result};
use crate::mailbox::Mailbox;
use crate::program::{Layout, Signature, first_invalid};
use crate::runtime::Runtime;
use crate::sync::Mutex;

/// Sends requests to one operation.
pub struct Client {
    pub(super) channel: Channel,
    signature: Signature,
    /// Whether any bytes are an input, and an output.
    is_plain: [bool; 2],
    /// Their sizes unless those vary, so that a call need not walk the layouts.
    sizes: [Option<usize>; 2],
}

/// Channels borrow their names for good, and programs have few.
fn kept(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock();
    let name = names
        .get(name)
        .copied()
        .unwrap_or_else(|| name.to_owned().leak());
    names.insert(name);
    name
}

/// The ticket puts the value into words.
fn encoded_error(bytes: [u8; ERROR_BYTES], _: usize) -> Error {
    Error::new(ErrorKind::Handler, "").with_error::<()>(bytes)
}

#[cold]
pub(super) fn wrong_length(layout: &Layout, len: usize, path: &str) -> Error {
    let wanted = match layout {
        Layout::Slice(element) => format!("a multiple of {}", element.size().unwrap_or(0)),
        fixed => fixed.size().unwrap_or(0).to_string(),
    };
    Error::new(
        ErrorKind::LayoutMismatch,
        format!("`{path}` is {layout}, which takes {wanted} bytes, and {len} were given"),
    )
}

pub(super) fn has_length(layout: &Layout, len: usize) -> bool {
    match layout {
        Layout::Slice(element) => element.size().is_some_and(|size| len.is_multiple_of(size)),
        fixed => fixed.size() == Some(len),
    }
}

impl Client {
    /// The operation `name` of the running program.
    ///
    /// # Errors
    /// As for [`Runtime::client`].
    pub fn open(runtime: &Runtime, name: &str) -> Result<Self> {
        Self::open_in(&runtime.mailbox, name)
    }

    fn open_in(mailbox: &Arc<Mailbox>, name: &str) -> Result<Self> {
        let (place, signature) = mailbox
            .programs
            .catalogue_in(mailbox.process)?
            .lookup_name(name)?;
        Ok(Self {
            channel: Channel::of(mailbox, place, &signature, kept(name), encoded_error)?,
            is_plain: [&signature.input, &signature.output].map(Layout::is_plain),
            sizes: [&signature.input, &signature.output].map(Layout::size),
            signature,
        })
    }

    /// The names of the running program's operations.
    ///
    /// # Errors
    /// In a forked child.
    pub fn names(runtime: &Runtime) -> Result<Vec<String>> {
        let catalogue = runtime
            .mailbox
            .programs
            .catalogue_in(runtime.mailbox.process)?;
        Ok((catalogue.current.manifest.operations.iter())
            .map(|operation| operation.name.clone())
            .collect())
    }

    /// Its types.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The size of a reply, unless it varies.
    #[inline(always)]
    pub fn output_size(&self) -> Option<usize> {
        self.sizes[1]
    }

    /// As [`crate::Client::take_lane`].
    ///
    /// # Errors
    /// Those of that method.
    pub fn take_lane(&self) -> Result<Self> {
        Ok(Self {
            channel: self.channel.take_lane()?,
            signature: self.signature.clone(),
            ..*self
        })
    }

    /// As [`crate::Client::sibling`].
    ///
    /// # Errors
    /// Those of that method.
    pub fn sibling(&self, name: &str) -> Result<Self> {
        let other = Self::open_in(&self.channel.mailbox, name)?;
        Ok(Self {
            channel: self.channel.beside(other.channel),
            ..other
        })
    }

    /// Checks a request, and describes its buffers in `room`.
    #[inline(always)]
    pub(super) fn check<'a>(
        &self,
        input: &[u8],
        views: &[View],
        room: &'a mut Option<BufferArgs>,
    ) -> Result<&'a [u8]> {
        let has_buffers = !views.is_empty() || self.channel.has_buffers;
        if self.sizes[0] == Some(input.len()) && self.is_plain[0] && !has_buffers {
            return Ok(&[]);
        }
        let args = room.insert(BufferArgs::default());
        (self.check_all(input, views, args)).map_err(|error| self.channel.refuse(error))?;
        Ok(args.bytes())
    }

    fn check_all(&self, input: &[u8], views: &[View], args: &mut BufferArgs) -> Result<()> {
        let Signature {
            name,
            input: layout,
            buffers,
            ..
        } = &self.signature;
        if !has_length(layout, input.len()) {
            return Err(wrong_length(layout, input.len(), &format!("{name}.input")));
        }
        if let Some(what) = (!self.is_plain[0])
            .then(|| first_invalid(layout, input, format_args!("{name}.input")))
            .flatten()
        {
            return Err(Error::new(
                ErrorKind::InvalidMessage,
                format!("{what}: send a valid value"),
            ));
        }
        if views.len() != buffers.len() {
            let message = format!(
                "`{name}` takes {} buffers, and {} were given",
                buffers.len(),
                views.len()
            );
            return Err(Error::new(ErrorKind::InvalidBuffer, message));
        }
        for (index, (view, layout)) in views.iter().zip(buffers).enumerate() {
            let named = |error: Error| {
                error.clone().recast(
                    error.kind(),
                    format!("`{name}.buffer{index}` is {layout}, and {error}"),
                )
            };
            args.push(
                view.argument(layout, self.channel.mailbox.id)
                    .map_err(named)?,
            );
            let clashes = |other: &usize| {
                (layout.is_written() || buffers[*other].is_written())
                    && view.overlaps(layout, &views[*other], &buffers[*other])
            };
            if let Some(other) = (0..index).find(clashes) {
                let message = format!(
                    "buffers {other} and {index} of `{name}` overlap, and one is written: pass separate ones"
                );
                return Err(Error::new(ErrorKind::InvalidBuffer, message));
            }
        }
        Ok(())
    }

    /// Checks the bytes of a reply.
    #[inline(always)]
    pub(super) fn check_output(&self, bytes: &[u8]) -> Result<()> {
        match self.sizes[1] == Some(bytes.len()) && self.is_plain[1] {
            true => Ok(()),
            false => self.check_all_output(bytes),
        }
    }

    fn check_all_output(&self, bytes: &[u8]) -> Result<()> {
        let Signature { name, output, .. } = &self.signature;
        if !has_length(output, bytes.len()) {
            return Err(client::decode::wrong_length(bytes.len()));
        }
        match (!self.is_plain[1])
            .then(|| first_invalid(output, bytes, format_args!("{name}.output")))
            .flatten()
        {
            Some(what) => Err(Error::new(
                ErrorKind::InvalidMessage,
                format!("{what}: make the handler write a valid value there"),
            )
            .ran(true)),
            None => Ok(()),
        }
    }

    /// The encoding of the handler's own error, if `error` has one.
    pub fn handler_error<'a>(&self, error: &'a Error) -> Option<&'a [u8]> {
        error.encoded()?.get(..self.signature.error.size()?)
    }

    /// `error`, with the handler's own in its message.
    #[cold]
    pub(super) fn explain(&self, error: Error) -> Error {
        let Signature {
            name,
            error: layout,
            ..
        } = &self.signature;
        let Some(bytes) = self.handler_error(&error) else {
            return error;
        };
        if let Some(what) = first_invalid(layout, bytes, format_args!("{name}.error")) {
            return Error::new(ErrorKind::InvalidMessage, what).ran(true);
        }
        let message = format!("`{name}` failed with {}", layout.show(bytes));
        error.recast(ErrorKind::Handler, message)
    }
}
