//! A program that is ready to be launched.

use std::any::Any;
use std::sync::Arc;

use warpmail_device::wire::Launch;

use crate::error::{Error, ErrorKind, Result};
use crate::lane::RequestKind;
use crate::program::{Manifest, Operations};

/// A loaded program with its states and shards. On the GPU, dropping it waits for every kernel.
#[derive(Clone)]
pub struct Code {
    pub manifest: Arc<Manifest>,
    /// Each thread's stack, if the program has guards.
    pub stack_bytes: Option<usize>,
    /// What all its leases have in common.
    pub launch: Launch,
    /// Those of this program and of all before it, and how this one takes each.
    pub operations: Arc<Operations>,
    pub kinds: Arc<[RequestKind]>,
    /// The states, the shards and the streams, which the next program may take over.
    pub(super) memory: Arc<dyn Any + Send + Sync>,
    /// What keeps the memory at [`Launch::weights`].
    pub(super) weights: Option<Arc<dyn Any + Send + Sync>>,
    /// The same for [`Launch::rules`].
    pub(super) rules: Option<Arc<dyn Any + Send + Sync>>,
    /// What the backend runs.
    pub(super) entry: Arc<dyn Any + Send + Sync>,
}

/// The program that another is to replace.
#[derive(Clone, Copy)]
pub struct Before<'a> {
    pub code: &'a Code,
    /// Whether the next one starts with new states, parameters and shards.
    pub reset: bool,
}

/// Weights in the device's memory: their address, and what keeps them there.
pub type Uploaded = (u64, Arc<dyn Any + Send + Sync>);

impl Code {
    pub fn weights(&self) -> Option<Uploaded> {
        Some((self.launch.weights, self.weights.clone()?))
    }

    pub fn set_weights(&mut self, (address, memory): Uploaded) {
        (self.launch.weights, self.weights) = (address, Some(memory));
    }

    /// The same program with other weights, as the next of its runtime.
    pub fn next_with(&self, weights: Uploaded) -> Self {
        let mut next = self.clone();
        next.launch.program = self.launch.program.wrapping_add(1);
        next.launch.reset = 0;
        next.set_weights(weights);
        next
    }

    /// Whether dropping this frees nothing but weights while `other` lives, and so waits for no kernel.
    pub fn is_covered_by(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.entry, &other.entry)
    }

    pub(super) fn entry<T: 'static>(&self) -> &T {
        (self.entry.downcast_ref()).expect("a runtime's programs are all its backend's")
    }
}

impl Before<'_> {
    /// Checks that the program with `manifest` can take over what is not to be reset.
    pub fn check(self, manifest: &Manifest) -> Result<()> {
        let sizes = |key| (self.code.manifest.size_of(key), manifest.size_of(key));
        let has_grid = self.code.launch.grid_blocks > 0;
        let mut kept = ["state", "params"]
            .into_iter()
            .chain(has_grid.then_some("shard"));
        let changed = |key: &&str| !manifest.agrees_on(key, &self.code.manifest);
        if self.code.launch.remote_lanes > 0
            && let Some(key) = ["params", "event"].into_iter().find(changed)
        {
            let message = format!(
                "the new program's `{key}` is not laid out like the running one's, and a server's clients keep that layout: start a new server for it"
            );
            return Err(Error::new(ErrorKind::LayoutMismatch, message));
        }
        if !self.reset && !manifest.model.has_streams_of(&self.code.manifest.model) {
            let message = "the new program has other recurrent layers or `streams` than the running one, so their states cannot be kept: use `replace_and_reset`";
            return Err(Error::new(ErrorKind::LayoutMismatch, message));
        }
        match kept.find(|key| !self.reset && !manifest.agrees_on(key, &self.code.manifest)) {
            None => Ok(()),
            Some(key) => {
                let (old, new) = sizes(key);
                let message = format!(
                    "the new program's `{key}` ({new} bytes) is not laid out like the running one's ({old} bytes), so it cannot be kept: use `replace_and_reset`"
                );
                Err(Error::new(ErrorKind::LayoutMismatch, message))
            }
        }
    }

    /// The memory that the next program takes over.
    pub(super) fn kept(self) -> Option<Arc<dyn Any + Send + Sync>> {
        (!self.reset).then(|| self.code.memory.clone())
    }
}
