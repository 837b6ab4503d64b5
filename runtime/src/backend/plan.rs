//! The sizes and places of a runtime's memory, on either backend.

use std::sync::Arc;

use warpmail_device::abi::{BufferArg, EVENT_BYTES};
use warpmail_device::wire::{ControlPage, Geometry, Launch, PARAMS_BYTES, Sizes};

use super::kinds::kinds;
use super::{Before, Code};
use crate::error::{Error, ErrorKind, Result};
use crate::program::{Manifest, Operations};
use crate::settings::{Residency, Settings};

const MAX_STATE_BYTES: usize = 1 << 30;
/// More than any GPU has; the exact limit is checked against the device.
const MAX_SHARED_BYTES: usize = 1 << 20;
/// The least and the most room that a slot keeps for a later program's parameters and buffers.
/// Between the two it is an eighth of the longest message.
const LATER_BYTES: (usize, usize) = (256, PARAMS_BYTES + 512);

fn at_most(what: &str, bytes: usize, limit: usize, fix: &str) -> Result<u32> {
    if bytes <= limit {
        return Ok(bytes.next_multiple_of(16) as u32);
    }
    let message =
        format!("the program's {what} has {bytes} bytes, and the limit is {limit}: {fix}");
    Err(Error::new(ErrorKind::InvalidProgram, message))
}

/// The program of `manifest`, with nothing loaded and no new addresses. A runtime's first program
/// follows the `earlier` operations.
pub fn plan(
    settings: &Settings,
    manifest: Manifest,
    earlier: &Operations,
    before: Option<Before<'_>>,
) -> Result<Code> {
    let operations = before
        .map_or(earlier, |before| &before.code.operations)
        .with(&manifest);
    Ok(Code {
        launch: launch(settings, &manifest, &operations, before)?,
        kinds: kinds(&operations, &manifest, settings.max_message_bytes),
        operations: Arc::new(operations),
        manifest: Arc::new(manifest),
        stack_bytes: None,
        memory: Arc::new(()),
        weights: None,
        rules: None,
        entry: Arc::new(()),
    })
}

fn launch(
    settings: &Settings,
    manifest: &Manifest,
    operations: &Operations,
    before: Option<Before<'_>>,
) -> Result<Launch> {
    let shared = "it must fit a block's shared memory";
    let size = |key, limit, fix| at_most(key, manifest.size_of(key), limit, fix);
    size("event", EVENT_BYTES, "make it smaller")?;
    let params = size("params", PARAMS_BYTES, "put large data in a buffer")?;
    // Clients of an operation that is gone still send their buffers.
    let buffers = operations.all().iter().map(|known| known.buffers.len());
    let buffers = buffers.max().unwrap_or(0);
    let (longest, extras) = (
        settings.max_message_bytes,
        params as usize + buffers * size_of::<BufferArg>(),
    );
    let room = extras.max((longest / 8).clamp(LATER_BYTES.0, LATER_BYTES.1));
    let sizes = Sizes {
        state: size("state", MAX_STATE_BYTES, "put large data in a buffer")?,
        params,
        shard: if settings.grid_blocks > 0 {
            size("shard", MAX_SHARED_BYTES, shared)?
        } else {
            0
        },
        scratch: at_most("scratch", manifest.scratch, MAX_SHARED_BYTES, shared)?,
        streams: at_most(
            "state of all its streams",
            manifest.model.streams_bytes(),
            MAX_STATE_BYTES,
            "lower `streams`",
        )?,
        request: (settings.request_bytes()).unwrap_or((longest + room).next_multiple_of(16) as u32),
        reply: longest as u32,
    };
    check_grid(settings, manifest)?;
    let batches = (manifest.operations.iter()).filter_map(|op| op.batch_within(longest));
    let max_batch = batches.min().unwrap_or(1) as u8;
    let Some(before) = before else {
        let mut launch = first_launch(settings, sizes, max_batch);
        if manifest.model.has_weights() {
            launch.weights = Launch::AWAITS_WEIGHTS;
        }
        return Ok(launch);
    };
    before.check(manifest)?;
    let (launch, request) = (before.code.launch, before.code.launch.sizes.request);
    let (what, fix) = (
        "list of parameters and buffers",
        "the rings cannot grow, so start a new runtime for it",
    );
    at_most(what, extras, request as usize - longest, fix)?;
    let launch = Launch {
        sizes: Sizes { request, ..sizes },
        program: launch.program.wrapping_add(1),
        max_batch,
        weights: 0,
        // A client's parameters outlast any program.
        reset: (before.reset && launch.remote_lanes == 0).into(),
        ..launch
    };
    Ok(launch)
}

fn check_grid(settings: &Settings, manifest: &Manifest) -> Result<()> {
    let (has_grid, given) = (manifest.has_grid(), settings.grid_blocks);
    let message = match manifest.model.split.map(|split| split.blocks) {
        _ if !has_grid && given > 0 => {
            format!("`grid_blocks` is {given}, but the program has no grid operation: set it to 0")
        }
        Some(blocks) if has_grid && blocks != given => format!(
            "`grid_blocks` is {given}, but the program's layers are split over {blocks} blocks: set it in `program!`, and not in the builder"
        ),
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::InvalidSetting, message))
}

fn first_launch(settings: &Settings, sizes: Sizes, max_batch: u8) -> Launch {
    let lanes = settings.all_lanes();
    // `Regions::new` sets what depends on the request memory.
    let none = Geometry::new(settings.slots, 0, false);
    Launch {
        requests: 0,
        replies: 0,
        pages: 0,
        saved_states: 0,
        common: 0,
        states: 0,
        shards: 0,
        streams: 0,
        weights: 0,
        rules: 0,
        lease_ns: match settings.residency {
            Residency::Leased(lease) => lease.as_nanos() as u64,
            Residency::Dedicated => u64::MAX,
        },
        patience_ns: 0,
        request_geometry: none,
        reply_geometry: none,
        sizes,
        lanes: lanes as u32,
        remote_lanes: settings.remote_lanes() as u16,
        rule_count: 0,
        grid_blocks: settings.grid_blocks as u32,
        copies: 0,
        scouts: 0,
        turns: 0,
        pushed: 0,
        clustered: 0,
        max_batch,
        lease: settings.first_lease,
        first_block: 0,
        program: 0,
        reset: 0,
        first_seq: settings.first_seq as u32,
    }
}

/// The size of the device memory that the serve loop keeps for all programs.
pub fn serve_bytes(launch: &Launch) -> usize {
    launch.blocks() as usize * launch.sizes.block_bytes()
        + launch.sizes.common_bytes(launch.grid_blocks > 0)
}

pub fn place_serve_memory(launch: &mut Launch, address: u64) {
    launch.saved_states = address;
    launch.common = launch.saved(launch.blocks()) as u64;
}

/// The size of a program's states, shards and streams, which is never zero.
pub fn program_bytes(launch: &Launch) -> usize {
    let states = launch.blocks() as usize * launch.sizes.state_stride();
    let streams = launch.lanes as usize * launch.sizes.streams as usize;
    (states + launch.grid_blocks as usize * launch.sizes.shard_stride() + streams).max(1)
}

pub fn place_program_memory(launch: &mut Launch, address: u64) {
    launch.states = address;
    launch.shards = launch.state(launch.blocks()) as u64;
    launch.streams = launch.shard(launch.grid_blocks) as u64;
}

/// The address and the size of each piece of device memory that is only `lane`'s.
pub fn memory_of_lane(launch: &Launch, lane: u32) -> [(u64, usize); 3] {
    let sizes = &launch.sizes;
    [
        (launch.saved(lane) as u64, sizes.block_bytes()),
        (launch.state(lane) as u64, sizes.state_stride()),
        (launch.streams(lane) as u64, sizes.streams as usize),
    ]
}

/// Where the stream of `launch` says that it has been dispatched: see [`ControlPage::dispatched`].
pub fn dispatched_word(launch: &Launch) -> u64 {
    let lane = launch.first_block * u32::from(launch.is_grid(launch.first_block));
    let page = lane as usize * size_of::<ControlPage>();
    launch.pages + (page + std::mem::offset_of!(ControlPage, dispatched)) as u64
}

pub fn initialiser_panicked() -> Error {
    Error::new(
        ErrorKind::InvalidProgram,
        "the initialiser of the program's state panicked, or needs a larger `stack_bytes`: the CPU backend prints where it panics",
    )
}
