//! The runtime's program, and the one before it while that finishes its requests.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use crossbeam::channel::Receiver;
use warpmail_device::wire::{BATCH_BYTES, RequestHead};
use warpmail_device::{Message, Operation};

use super::EventBytes;
use crate::backend::Code;
use crate::error::{Error, Result};
use crate::lane::RequestKind;
use crate::program::{Manifest, Signature, Width};
use crate::sync::{Mutex, Process};

/// No program has this operation, so the device answers a request for it without running anything.
const NO_OPERATION: u16 = u16::MAX;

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
}

/// What clients are checked against.
pub struct Catalogue {
    pub current: Description,
    pub previous: Description,
    /// The operations of all programs so far. A client knows its own by the place here.
    operations: Vec<Signature>,
    max_message_bytes: usize,
    /// The number of the first program to have had parameters of the current type.
    pub params_since: u32,
    /// Where the events of the current type arrive.
    pub events: Receiver<EventBytes>,
}

impl Programs {
    pub fn new(code: Code, events: Receiver<EventBytes>) -> Self {
        let (current, previous) = (Description::of(&code), Description::of(&code));
        let catalogue = Catalogue {
            operations: code.manifest.operations.clone(),
            current,
            previous,
            max_message_bytes: code.launch.sizes.reply as usize,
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
        }
    }
}

impl Catalogue {
    /// The place of `O` in [`Self::kinds`], and its width.
    pub fn lookup<O: Operation>(&self) -> Result<(usize, Width)> {
        let (_, signature) = self.current.manifest.lookup::<O>()?;
        let place = (self.operations.iter()).position(|known| signature.serves_clients_of(known));
        Ok((place.expect("`add` has listed it"), signature.width))
    }

    /// Checks that the program's `params` or `event` is a `T`.
    pub fn check_type<T: Message>(&self, key: &str) -> Result<()> {
        self.current.manifest.check_type::<T>(key)
    }

    /// Whether the operation at `place` is not one of the current program's.
    pub fn has_lost(&self, place: usize) -> bool {
        self.kind(&self.operations[place]).op == NO_OPERATION
    }

    /// How the current program takes each operation that a client may have.
    pub(super) fn kinds(&self) -> Arc<[RequestKind]> {
        self.operations
            .iter()
            .map(|known| self.kind(known))
            .collect()
    }

    fn kind(&self, known: &Signature) -> RequestKind {
        let mut operations = (0..NO_OPERATION).zip(&self.current.manifest.operations);
        let found = operations.find(|(_, signature)| signature.serves_clients_of(known));
        let (op, signature) = found.unwrap_or((NO_OPERATION, known));
        // A grid joins requests by their number, within limits that suit only its own operations.
        let room = found.map_or(0, |_| self.max_message_bytes);
        let flags = flags_of(signature, room);
        RequestKind { op, flags }
    }

    /// Makes `code` the current program.
    pub(super) fn add(&mut self, code: &Code) {
        for signature in &code.manifest.operations {
            if !(self.operations.iter()).any(|known| signature.serves_clients_of(known)) {
                self.operations.push(signature.clone());
            }
        }
        if !code.manifest.agrees_on("params", &self.current.manifest) {
            self.params_since = code.launch.program;
        }
        self.previous = std::mem::replace(&mut self.current, Description::of(code));
    }
}

fn flags_of(signature: &Signature, batch_room: usize) -> u32 {
    let (wide, buffers) = (signature.width != Width::Thread, &signature.buffers);
    let sizes = [&signature.input, &signature.output].map(|message| message.size());
    let small = (sizes.iter()).all(|size| size.is_some_and(|bytes| bytes <= BATCH_BYTES));
    let alone = wide || signature.stateful || !buffers.is_empty();
    let batched = signature.batch_within(batch_room).is_some();
    let flags = [
        (RequestHead::BLOCK, wide),
        (RequestHead::BATCH, small && !alone || batched),
        (RequestHead::ZERO_COPY, signature.zero_copy),
        (RequestHead::READS, !buffers.is_empty()),
        (
            RequestHead::WRITES,
            buffers.iter().any(|buffer| buffer.is_written()),
        ),
    ];
    let set = flags.into_iter().filter(|(_, set)| *set);
    set.fold(0, |all, (flag, _)| all | flag)
}
