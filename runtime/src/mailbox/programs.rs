//! The runtime's program, and the one before it while that finishes its requests.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use crossbeam::channel::Receiver;
use warpmail_device::wire::NO_OPERATION;
use warpmail_device::{Message, Operation};

use super::EventBytes;
use crate::backend::Code;
use crate::error::{Error, Result};
use crate::lane::RequestKind;
use crate::program::{Manifest, Operations, Signature};
use crate::sync::{Mutex, Process};

pub struct Programs {
    catalogue: RwLock<Catalogue>,
    /// `None` once the launcher has ended and taken them.
    pub codes: Mutex<Option<Codes>>,
    /// The launcher has no more use for the previous program, and no handle on it.
    pub previous_finished: AtomicBool,
}

/// What leases are launched from. Only [`Device`](crate::backend::Device) may drop the last handle.
pub struct Codes {
    pub current: Arc<Code>,
    /// Until every lane has switched, and its last lease has ended.
    pub previous: Option<Arc<Code>>,
}

/// What callers may need to know of a program.
#[derive(Clone)]
pub struct Description {
    pub manifest: Arc<Manifest>,
    /// Each thread's stack, if the program has guards.
    pub stack_bytes: Option<usize>,
    /// As in [`Code`].
    pub operations: Arc<Operations>,
    pub kinds: Arc<[RequestKind]>,
}

/// What clients are checked against.
pub struct Catalogue {
    pub current: Description,
    pub previous: Description,
    /// The number of the first program to have had parameters of the current type.
    pub params_since: u32,
    /// Where the events of the current type arrive.
    pub events: Receiver<EventBytes>,
}

impl Programs {
    pub fn new(code: Code, events: Receiver<EventBytes>) -> Self {
        let (current, previous) = (Description::of(&code), Description::of(&code));
        let catalogue = Catalogue {
            current,
            previous,
            params_since: code.launch.program,
            events,
        };
        let (current, previous) = (Arc::new(code), None);
        Self {
            catalogue: RwLock::new(catalogue),
            codes: Mutex::new(Some(Codes { current, previous })),
            previous_finished: AtomicBool::new(false),
        }
    }

    pub fn catalogue(&self) -> RwLockReadGuard<'_, Catalogue> {
        (self.catalogue.read()).unwrap_or_else(PoisonError::into_inner)
    }

    /// The same for a caller that may be a forked child, where a switch would never end.
    pub fn catalogue_in(&self, process: Process) -> Result<RwLockReadGuard<'_, Catalogue>> {
        match process.forked() {
            true => self.catalogue.try_read().map_err(|_| Error::forked()),
            false => Ok(self.catalogue()),
        }
    }

    /// Runs `change`, while no client can be opened.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Catalogue) -> T) -> T {
        change(&mut (self.catalogue.write()).unwrap_or_else(PoisonError::into_inner))
    }
}

impl Description {
    fn of(code: &Code) -> Self {
        Self {
            manifest: code.manifest.clone(),
            stack_bytes: code.stack_bytes,
            operations: code.operations.clone(),
            kinds: code.kinds.clone(),
        }
    }

    /// The name of the operation that requests to this program have as `op`.
    pub fn name_of(&self, op: usize) -> &str {
        let mut all = self.kinds.iter().zip(self.operations.all());
        let found = all.find(|(kind, _)| usize::from(kind.op) == op && kind.op != NO_OPERATION);
        found.map_or("?", |(_, signature)| &signature.name)
    }
}

impl Catalogue {
    /// The place of `O` among the operations, and its signature.
    pub fn lookup<O: Operation>(&self) -> Result<(usize, Signature)> {
        Ok(self.placed(self.current.manifest.lookup::<O>()?.1))
    }

    /// The same for the operation `name`.
    pub fn lookup_name(&self, name: &str) -> Result<(usize, Signature)> {
        Ok(self.placed(self.current.manifest.named(name)?.1))
    }

    fn placed(&self, signature: &Signature) -> (usize, Signature) {
        let place = self.current.operations.place_of(signature);
        (
            place.expect("a program's own are listed"),
            signature.clone(),
        )
    }

    /// Checks that the program's `params` or `event` is a `T`.
    pub fn check_type<T: Message>(&self, key: &str) -> Result<()> {
        self.current.manifest.check_type::<T>(key)
    }

    /// Whether the operation at `place` is not one of the current program's.
    pub fn has_lost(&self, place: usize) -> bool {
        let known = &self.current.operations.all()[place];
        !(self.current.manifest.operations.iter()).any(|own| own.serves_clients_of(known))
    }

    /// Makes `code` the current program.
    pub(super) fn add(&mut self, code: &Code) {
        if !code.manifest.agrees_on("params", &self.current.manifest) {
            self.params_since = code.launch.program;
        }
        self.previous = std::mem::replace(&mut self.current, Description::of(code));
    }
}
