//! The memory that a client shares with a GPU process: a file of request rings, one of reply rings and one
//! of control pages. Each has the client's lanes in order, and then one for the grid if there is one.

use std::sync::Arc;

use warpmail_device::wire::{Cell, ControlPage, Launch};

use super::files::SharedFile;
use crate::driver::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Mapped;

/// The bytes that each lane has in each file, if the rings are shaped as in `launch`.
pub fn strides(launch: &Launch) -> [usize; 3] {
    let [requests, replies] =
        [launch.request_geometry, launch.reply_geometry].map(|shape| shape.cells());
    [
        requests * size_of::<Cell>(),
        replies * size_of::<Cell>(),
        size_of::<ControlPage>(),
    ]
}

/// The length of each file, for a client with that many `lanes` besides the grid's.
pub fn lengths(launch: &Launch, lanes: usize) -> [usize; 3] {
    strides(launch).map(|stride| stride * (lanes + usize::from(launch.grid_blocks > 0)))
}

/// Maps `files` of those `lengths`, and pins them if there is a `context`.
pub fn map<const N: usize>(
    context: Option<&Arc<Context>>,
    files: &[SharedFile],
    lengths: [usize; N],
) -> Result<[Mapped; N]> {
    let mapped = (files.iter().zip(lengths)).map(|(file, len)| Mapped::shared(context, file, len));
    mapped
        .collect::<Result<Vec<_>>>()?
        .try_into()
        .map_err(|_| missing_files())
}

/// The kernel drops the descriptors that a process has no room for.
pub fn missing_files() -> Error {
    let message = "shared memory came without its descriptors: raise the limit on open files";
    Error::new(ErrorKind::OutOfResources, message)
}
