//! What a program says about itself, in the grammar of the device crate's `abi.rs`.

use std::iter::Peekable;
use std::sync::Arc;

use warpmail_device::__private::{Text, describe_operation};
use warpmail_device::wire::{MAX_BATCH, QUEUED_BYTES, SMALL_BYTES};
use warpmail_device::{Message, Operation};

use super::layout::Layout;
use super::model::{Model, Split};
use crate::error::{Error, ErrorKind, Result};

/// The types that belong to the whole program, in the manifest's order.
const SHARED: [&str; 4] = ["state", "params", "event", "shard"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Width {
    Thread,
    Block,
    Grid,
}

#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "only the bindings see it")]
pub struct Signature {
    pub name: String,
    pub width: Width,
    pub stateful: bool,
    pub input: Layout,
    pub output: Layout,
    pub buffers: Vec<Layout>,
    /// `()` if it declares none.
    pub error: Layout,
    /// The most requests that its handler takes at once, if it takes batches.
    max_batch: Option<usize>,
    /// Whether its handler reads a long input in the ring.
    pub zero_copy: bool,
}

#[derive(Clone, Debug)]
pub struct Manifest {
    /// What it was read from.
    pub text: Arc<str>,
    shared: Vec<Layout>,
    pub scratch: usize,
    /// The size of the grid, if the program declares it.
    pub(super) grid_blocks: Option<usize>,
    pub model: Model,
    /// In the order of their numbers.
    pub operations: Vec<Signature>,
}

fn mismatch(difference: Option<String>) -> Result<()> {
    difference.map_or(Ok(()), |difference| {
        Err(Error::new(
            ErrorKind::LayoutMismatch,
            format!("{difference}: make the two declarations agree, and rebuild"),
        ))
    })
}

fn malformed(line: &str) -> Error {
    let line: String = line.chars().take(200).collect();
    Error::new(
        ErrorKind::InvalidProgram,
        format!("the program's manifest is malformed at {line:?}: rebuild it"),
    )
}

type Lines<'a> = Peekable<std::str::Lines<'a>>;

/// What follows `key` on `line`.
fn value<T>(line: Option<&str>, key: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
    let line = line.unwrap_or_default();
    line.strip_prefix(key)
        .and_then(|rest| parse(rest.trim()))
        .ok_or_else(|| malformed(line))
}

/// The same for the next of `lines`, which is taken only if it starts with `key`.
fn optional<T>(
    lines: &mut Lines,
    key: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let line = lines.next_if(|line| line.starts_with(key));
    line.map(|line| value(Some(line), key, parse)).transpose()
}

fn fixed(text: &str) -> Option<Layout> {
    Layout::parse(text).filter(|layout| layout.size().is_some())
}

impl Signature {
    /// Takes an operation's lines off the front of `lines`.
    fn take(lines: &mut Lines) -> Result<Self> {
        let mut signature = value(lines.next(), "", Self::parse)?;
        if let Some(error) = optional(lines, "error ", fixed)? {
            signature.error = error;
        }
        let allowed = signature.width == Width::Grid
            && signature.buffers.is_empty()
            && signature.input.size().is_some_and(|bytes| bytes > 0)
            && signature.output.size().is_some();
        signature.max_batch = optional(lines, "batched ", |count| {
            (count.parse().ok()).filter(|count| allowed && (1..=MAX_BATCH).contains(count))
        })?;
        let allowed = (signature.width == Width::Block).then_some(());
        signature.zero_copy = optional(lines, "zero_copy", |_| allowed)?.is_some();
        Ok(signature)
    }

    /// How many of its requests can run as one, if inputs and outputs each get `room` bytes. `None`
    /// if they run one at a time.
    pub fn batch_within(&self, room: usize) -> Option<usize> {
        let input = self.input.size().filter(|bytes| *bytes <= QUEUED_BYTES)?;
        let most = self
            .max_batch?
            .min(room.min(SMALL_BYTES) / input.max(self.output.size()?));
        (most > 1).then_some(most)
    }

    fn parse(line: &str) -> Option<Self> {
        let mut words = line.strip_prefix("op ")?.split_whitespace();
        Some(Self {
            name: words.next()?.to_owned(),
            width: match words.next()? {
                "thread" => Width::Thread,
                "block" => Width::Block,
                "grid" => Width::Grid,
                _ => return None,
            },
            stateful: words.next()? != "stateless",
            input: Layout::parse(words.next()?)?,
            output: Layout::parse(words.next()?)?,
            buffers: words.map(Layout::parse).collect::<Option<_>>()?,
            error: Layout::Struct(Vec::new(), 0),
            max_batch: None,
            zero_copy: false,
        })
    }

    /// Whether a client of this operation can go on to call `other`.
    pub fn serves_clients_of(&self, other: &Self) -> bool {
        let on_grid = |signature: &Self| signature.width == Width::Grid;
        self.name == other.name
            && on_grid(self) == on_grid(other)
            && self.difference(other).is_none()
    }

    fn difference(&self, device: &Self) -> Option<String> {
        let (name, counts) = (&self.name, (self.buffers.len(), device.buffers.len()));
        let mut buffers = self.buffers.iter().zip(&device.buffers).enumerate();
        (self
            .input
            .difference(&device.input, &format!("{name}.input")))
        .or_else(|| {
            self.output
                .difference(&device.output, &format!("{name}.output"))
        })
        .or_else(|| {
            self.error
                .difference(&device.error, &format!("{name}.error"))
        })
        .or_else(|| {
            buffers.find_map(|(at, (host, device))| {
                host.difference(device, &format!("{name}.buffer{at}"))
            })
        })
        .or_else(|| {
            (counts.0 != counts.1).then(|| {
                format!(
                    "`{name}` has {} buffers on the host and {} on the device",
                    counts.0, counts.1
                )
            })
        })
    }
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self> {
        let mut lines = text.lines().peekable();
        let shared = SHARED
            .iter()
            .map(|key| value(lines.next(), key, fixed))
            .collect::<Result<_>>()?;
        let scratch = value(lines.next(), "scratch", |bytes| bytes.parse().ok())?;
        let grid_blocks = optional(&mut lines, "grid_blocks ", |count| count.parse().ok())?;
        let tables = optional(&mut lines, "tables ", fixed)?;
        let layers = std::iter::from_fn(|| lines.next_if(|line| line.starts_with("layer ")));
        let model = Model {
            tables,
            layers: layers.map(str::to_owned).collect(),
            split: optional(&mut lines, "split ", Split::parse)?,
        };
        let mut operations: Vec<Signature> = Vec::new();
        while lines.peek().is_some() {
            let operation = Signature::take(&mut lines)?;
            if operations
                .iter()
                .any(|earlier| earlier.name == operation.name)
            {
                let message = format!(
                    "the program has two operations named `{}`: rename one",
                    operation.name
                );
                return Err(Error::new(ErrorKind::InvalidProgram, message));
            }
            operations.push(operation);
        }
        Ok(Self {
            text: text.into(),
            shared,
            scratch,
            grid_blocks,
            model,
            operations,
        })
    }

    /// The type of the program's `state`, `params`, `event` or `shard`.
    pub fn shared(&self, key: &str) -> &Layout {
        &self.shared[SHARED
            .iter()
            .position(|name| *name == key)
            .expect("callers name a shared type")]
    }

    /// The size of the program's `state`, `params`, `event` or `shard`.
    pub fn size_of(&self, key: &str) -> usize {
        self.shared(key).size().unwrap_or(0)
    }

    pub fn has_grid(&self) -> bool {
        (self.operations.iter()).any(|operation| operation.width == Width::Grid)
    }

    /// How much of a block's part of the weights fits `shared_bytes`, after its scratch and its shard.
    pub fn cache_bytes(&self, shared_bytes: usize) -> usize {
        let shard = usize::from(self.has_grid()) * self.size_of("shard");
        let before = self.scratch.next_multiple_of(16) + shard.next_multiple_of(16);
        let part = self.model.split.map_or(0, |split| split.part_bytes);
        part.min(shared_bytes.saturating_sub(before))
    }

    /// Whether both programs have the same `state`, `params`, `event` or `shard`.
    pub fn agrees_on(&self, key: &str, other: &Self) -> bool {
        self.shared(key) == other.shared(key)
    }

    /// Checks that the program's `params` or `event` is a `T`.
    pub fn check_type<T: Message>(&self, key: &str) -> Result<()> {
        let text = Text::collect(T::describe);
        mismatch(
            Layout::parse(&text)
                .ok_or_else(|| malformed(&text))?
                .difference(self.shared(key), key),
        )
    }

    /// Checks that the device's program, `self`, has all that the host declares.
    pub fn check(&self, host: &Self) -> Result<()> {
        for key in SHARED {
            mismatch(host.shared(key).difference(self.shared(key), key))?;
        }
        mismatch(host.model.difference(&self.model))?;
        if let (Some(ours), Some(theirs)) = (host.grid_blocks, self.grid_blocks) {
            mismatch((ours != theirs).then(|| {
                format!("`grid_blocks` is {ours} on the host and {theirs} on the device")
            }))?;
        }
        host.operations
            .iter()
            .try_for_each(|operation| self.find(operation).map(drop))
    }

    /// The number and the signature of `O`.
    pub fn lookup<O: Operation>(&self) -> Result<(u16, &Signature)> {
        // How it runs is the device's business, so any width will do.
        let lines = Text::collect(|text| describe_operation::<O>(text, " thread stateless "));
        self.find(&Signature::take(&mut lines.lines().peekable())?)
    }

    fn find(&self, host: &Signature) -> Result<(u16, &Signature)> {
        let (number, device) = self.named(&host.name)?;
        mismatch(host.difference(device)).map(|()| (number, device))
    }

    /// The number and the signature of the operation `name`.
    pub fn named(&self, name: &str) -> Result<(u16, &Signature)> {
        let Some(found) = (0..=u16::MAX)
            .zip(&self.operations)
            .find(|(_, device)| device.name == name)
        else {
            let names: Vec<_> = self
                .operations
                .iter()
                .map(|operation| operation.name.as_str())
                .collect();
            let message = format!(
                "the program has no operation `{name}`: add it, or use one of {}",
                names.join(", ")
            );
            return Err(Error::new(ErrorKind::UnknownOperation, message));
        };
        Ok(found)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn operation(lines: &str) -> Result<Signature> {
        Signature::take(&mut lines.lines().peekable())
    }

    #[test]
    fn a_batch_fits_the_staging_areas_and_the_queue() {
        for (types, room, most) in [
            ("u8 {}0", 65_536, Some(6)),
            ("u32 [u8;2000]", 65_536, Some(4)),
            ("[u8;1152] u8", 4000, Some(3)),
            ("[u8;1153] u8", 65_536, None),
            ("u8 [u8;4097]", 65_536, None),
        ] {
            let signature = operation(&format!("op A grid stateless {types}\nbatched 6"));
            assert_eq!(signature.unwrap().batch_within(room), most, "{types}");
        }
    }

    #[test]
    fn a_form_that_does_not_suit_its_operation_is_refused() {
        for lines in [
            "op A block stateless u8 u8\nbatched 2",
            "op A grid stateless [u8] u8\nbatched 2",
            "op A grid stateless u8 [u8]\nbatched 2",
            "op A grid stateless {}0 u8\nbatched 2",
            "op A grid stateless u8 u8 in<u8>\nbatched 2",
            "op A grid stateless u8 u8\nbatched 9",
            "op A thread stateless [u8] u8\nzero_copy",
        ] {
            let error = operation(lines).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidProgram, "{lines}");
        }
    }
}
