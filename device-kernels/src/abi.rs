//! The contract between a program and the serve loop. A test writes `include/warpmail/abi.cuh`
//! from this file.
//!
//! A program is a PTX module without a kernel. It exports these C functions, and may leave out the
//! last three:
//!
//! | Symbol | Type | Called by |
//! |---|---|---|
//! | `warpmail_v1_run_thread` | [`Run`] | one thread, for `thread` operations |
//! | `warpmail_v1_run_block` | [`Run`] | threads `0..BLOCK_THREADS`, for `block` and `grid` operations |
//! | `warpmail_v1_init` | [`Init`] | one thread for each block, once, on zeroed state |
//! | `warpmail_v1_describe` | [`Describe`] | one thread, once |
//! | `warpmail_v1_has_after` | [`HasAfter`] | any thread |
//! | `warpmail_v1_after` | [`After`] | threads `0..BLOCK_THREADS` of every block that served the request |
//! | `warpmail_v1_begin` | [`After`], with flags in place of `op` | the same threads, before a lease's first request |
//!
//! It may call the functions that the `services!` list at the end of this file names, each
//! prefixed with `warpmail_`. A change that breaks a released program needs a new [`VERSION`].
//!
//! # The manifest
//! `describe` writes lines of ASCII words. An operation's number is its place among the `op` lines.
//!
//! ```text
//! state TYPE
//! params TYPE
//! event TYPE
//! shard TYPE
//! scratch BYTES
//! grid_blocks COUNT
//! tables TYPE
//! layer NAME WORD...
//! split BLOCKS PART_BYTES STREAMS STREAM_BYTES
//! op NAME thread|block|grid stateful|stateless INPUT OUTPUT BUFFER...
//! error TYPE
//! batched COUNT
//! zero_copy
//!
//! TYPE   = SCALAR | [TYPE;COUNT] | {NAME@OFFSET:TYPE,...}SIZE | (SCALAR@OFFSET:NAME=TAG:TYPE,...)SIZE
//! SCALAR = u8 | i8 | .. | u128 | i128 | f16 | bf16 | f32 | f64 | bool | char
//! INPUT  = OUTPUT = TYPE | [TYPE]
//! BUFFER = in<TYPE> | out<TYPE> | in2d<TYPE> | out2d<TYPE>
//! ```
//!
//! Every field of a struct ends in a comma, and `{}0` is the type that holds nothing. An enum has the
//! type of its tag, the offset of its variants' data, and each variant's tag as an unsigned number.
//! `grid_blocks` may be left out, and so may the last three lines, which belong to the operation before
//! them. [`Run`] gets up to `COUNT` inputs of a batched operation end to end, and writes as many outputs.
//! A long input of a `zero_copy` operation stays in the request ring.
//!
//! Only a program with weights has `tables`, `layer` or `split`. Its weights open with the struct of
//! `tables`. Each `layer` is split over `BLOCKS` parts of `PART_BYTES`, which follow that struct, as
//! `handler/primitives/plan.rs` lays them out. Another layout needs other words in `layer`.

pub use crate::wire::{
    BLOCK_THREADS, BufferArg, EVENT_BYTES, EXCHANGE_BYTES, MAX_BATCH, SMALL_BYTES,
};

/// The version in the names of a program's exports.
pub const VERSION: u32 = 1;
/// The bytes that each warp has in the area of the `partials` service.
pub const PARTIAL_BYTES: usize = 32;
/// The largest error that a handler can return. Every `output` has room for it.
pub const ERROR_BYTES: usize = 96;
/// On the length of an output: it is at the address of the `destination` service already.
pub const DELIVERED: u32 = 1 << 31;
/// On the length of an output: the `reply` service has sent it.
pub const REPLIED: u32 = 1 << 30;
/// The copies of a large exchange in device memory. A line that many blocks poll is slow to write.
pub const GRID_COPIES: u32 = 4;
/// A flag of `exchange`: it also orders writes to buffers between blocks.
pub const FENCE: u32 = 1;
/// A flag of `exchange`: only rank 0 waits, and gets the parts and the others' failures. No
/// exchange of the same request may follow, and no panic in another rank.
pub const TO_LEADER: u32 = 2;

/// Runs operation `op`. `input` holds one [`BufferArg`] for each buffer and then the message,
/// `len` bytes in all. Both pointers are aligned to 16. `output` is in shared memory, and so is
/// `input` if it and the parameters fit [`SMALL_BYTES`]. A longer one may be in the ring, so a write
/// to it needs a system-wide fence. Returns [`outcome`]; thread 0's counts.
pub type Run = unsafe fn(op: u32, input: *const u8, len: u32, output: *mut u8) -> u64;
/// Gives a lane's state its first value.
pub type Init = unsafe fn(state: *mut u8);
/// Writes as much of the manifest as fits, and returns its whole length.
pub type Describe = unsafe fn(out: *mut u8, capacity: u32) -> u32;
/// Non-zero if [`After`] has work for `op`, which is an operation's number or [`LEASE_BEGINS`].
pub type HasAfter = unsafe fn(op: u32) -> u32;
/// Works on after the reply to a request for `op`, or before a lease's first request. It has the lane
/// to itself. Returns [`outcome`]; thread 0's counts.
pub type After = unsafe fn(op: u32) -> u64;

/// In place of an operation for [`HasAfter`]: a lease begins.
pub const LEASE_BEGINS: u32 = 1 << 16;
/// A flag of `begin`: the lane is the grid's.
pub const IN_GRID: u32 = 1;
/// A flag of `begin`: it is the lane's first lease with this program and these weights.
pub const FIRST_LEASE: u32 = 2;

/// A program compiled for the host.
#[cfg(not(target_arch = "nvptx64"))]
#[derive(Clone, Copy, Debug)]
pub struct Native {
    /// Runs `thread` operations.
    pub run_thread: Run,
    /// Runs `block` and `grid` operations.
    pub run_block: Run,
    /// Initialises a lane's state.
    pub init: Init,
    /// Tells whether `after` has work.
    pub has_after: HasAfter,
    /// Works on after a reply.
    pub after: After,
    /// Works before a lease's first request.
    pub begin: After,
}

/// How a request ended. The value that goes with each is named in brackets.
pub mod status {
    /// The handler succeeded (the output's length in bytes).
    pub const OK: u32 = 0;
    /// The handler returned an error (its code).
    pub const FAILED: u32 = 1;
    /// The handler asked for too long a reply (the bytes it wanted).
    pub const REPLY_TOO_LARGE: u32 = 2;
    /// The handler asked for too much scratch memory (the bytes it wanted in all).
    pub const SCRATCH_EXHAUSTED: u32 = 3;
    /// The handler gave up because it was told to stop.
    pub const INTERRUPTED: u32 = 4;
    /// The program has no such operation, or no handler for it on this backend.
    pub const UNKNOWN_OPERATION: u32 = 5;
    /// The handler panicked (the line; the payload is the file).
    pub const PANICKED: u32 = 6;
    /// The request was cancelled before it ran.
    pub const CANCELLED: u32 = 7;
    /// The runtime was killed before the request ran.
    pub const STOPPED: u32 = 8;
    /// The blocks of a grid asked to exchange too much (the bytes in all).
    pub const EXCHANGE_TOO_LARGE: u32 = 9;
    /// The input encodes no value of its type, so the handler did not run.
    pub const INVALID_INPUT: u32 = 32;
    /// The handler read a stored encoding that has no value of its type.
    pub const INVALID_STORED: u32 = 33;
    /// The handler named a stream that the program does not have (its number).
    pub const NO_SUCH_STREAM: u32 = 34;
    /// A buffer is not in its client's memory, so the handler did not run.
    pub const INVALID_BUFFER: u32 = 35;
    /// The handler returned its operation's error, which is at `output` (its length in bytes). It
    /// differs from [`OK`] in one bit, so that one test finds both.
    pub const FAILED_WITH: u32 = 64;
}

/// Packs a [`status`] and its value.
pub const fn outcome(status: u32, value: u32) -> u64 {
    (status as u64) << 32 | value as u64
}

/// The `kind` of a typed event. Kinds 1 to 5 are log lines, from error down to trace.
pub const EVENT_KIND: u32 = 0;
/// On the `kind` of a log line: it holds no text, but a format's id and the raw arguments.
pub const RAW_LINE: u32 = 8;
/// The `kind` of the serve loop's own line about an [`After`] that failed. It holds the [`outcome`].
pub const AFTER_FAILED: u32 = 17;
/// The same for one that panicked. It holds a [`PanicSite`](crate::wire::PanicSite).
pub const AFTER_PANICKED: u32 = 33;

/// Declares the services for a program: as imports on the GPU, and through a trait on the CPU.
macro_rules! declare {
    ($($(#[$doc:meta])* fn $name:ident($($arg:ident: $ty:ty),*) $(-> $ret:ty)?;)*) => {
        #[cfg(target_arch = "nvptx64")]
        unsafe extern "C" {$(
            $(#[$doc])*
            #[link_name = concat!("warpmail_", stringify!($name))]
            pub(crate) fn $name($($arg: $ty),*) $(-> $ret)?;
        )*}

        #[cfg(not(target_arch = "nvptx64"))]
        pub(crate) trait Services {
            $(unsafe fn $name(&self, $($arg: $ty),*) $(-> $ret)?;)*
        }
        $(
            $(#[$doc])*
            #[cfg(not(target_arch = "nvptx64"))]
            #[allow(dead_code, reason = "a handler on the CPU does not need every service")]
            pub(crate) unsafe fn $name($($arg: $ty),*) $(-> $ret)? {
                let services = SERVICES.with(core::cell::Cell::get).expect("a handler is running");
                // SAFETY: they outlive the handler, which keeps the service's own contract.
                unsafe { (*services).$name($($arg),*) }
            }
        )*
    };
}

#[cfg(not(target_arch = "nvptx64"))]
crate::platform::thread_local! {
    /// The services of the block that this thread stands in for, if any.
    pub(crate) static SERVICES: core::cell::Cell<Option<*const dyn Services>> = Default::default();
}

/// Gives the list of services to the macro `$then`.
#[rustfmt::skip]
macro_rules! services { ($then:ident) => { $then! {
    /// The lane's state, aligned to 16. Each block of a grid has its own copy.
    fn state() -> *mut u8;
    /// The parameters for this request, aligned to 16.
    fn params() -> *const u8;
    /// The program's scratch shared memory, aligned to 16.
    fn scratch() -> *mut u8;
    /// The shard of block `rank`, which on the GPU must be the caller's block. It is in shared
    /// memory, aligned to 16.
    fn shard(rank: u32) -> *mut u8;
    /// Shared memory for reductions: [`PARTIAL_BYTES`] for each warp, aligned to 16.
    fn partials() -> *mut u8;
    /// Where an output of `len` bytes goes, aligned to 16; null if that is over the limit.
    fn output(len: u32) -> *mut u8;
    /// Where the host reads an output of over [`SMALL_BYTES`], aligned to 16; null in a grid. A
    /// handler that writes all of it there, having asked `output`, adds [`DELIVERED`] to its length.
    fn destination() -> *mut u8;
    /// The program's weights in device memory, aligned to 256. They do not change during a lease.
    fn weights() -> *const u8;
    /// A number that differs between one set of weights and the next, and is not zero.
    fn weights_version() -> u32;
    /// The shared memory that follows the shard, for as much of the block's part of the weights as fits.
    fn cache_bytes() -> u32;
    /// The lane's streams, aligned to 128. They start zeroed, and a grid's blocks share them.
    fn streams() -> *mut u8;
    /// The index of the lane.
    fn lane() -> u32;
    /// The calling block's place in the grid.
    fn rank() -> u32;
    /// The blocks in the grid.
    fn ranks() -> u32;
    /// A barrier for all threads of a block-wide handler, which must call it from one place.
    fn sync();
    /// Non-zero once the runtime is killed or this request cancelled. Threads may get different
    /// answers, so in a block one thread asks and tells the others.
    fn should_stop() -> u32;
    /// Sends `len` bytes, at most [`EVENT_BYTES`], to the host, or drops and counts them.
    fn emit(kind: u32, data: *const u8, len: u32);
    /// Like `emit`, and quicker, for the first `len` of the 32 bytes of `a`, `b`, `c` and `d`.
    fn emit_small(kind: u32, len: u32, a: u64, b: u64, c: u64, d: u64);
    /// A barrier for all threads of a grid, which also shares data. `parts` is an array in each
    /// block's scratch with `each` bytes, a multiple of 4, for every rank. A block fills its own
    /// part, and afterwards has them all. `each` rounded up to 8, times the blocks, is at most
    /// [`EXCHANGE_BYTES`]. `flags` may have [`FENCE`] and [`TO_LEADER`].
    /// A block that has failed passes its [`outcome`], and any other zero; all get the largest.
    fn exchange(parts: *mut u8, each: u32, flags: u32, failure: u64) -> u64;
    /// Like `exchange` without flags, and slower, for any array of `len` bytes that each block has
    /// a copy of. Rank `r` fills up to `each` of them, from `r * each` on.
    fn exchange_any(all: *mut u8, len: u64, each: u64, failure: u64) -> u64;
    /// The tag of the next exchange, which goes in steps so that blocks can work while they wait. It
    /// cannot fail, and no thread may panic before its end. A barrier follows this. The tag of the
    /// exchange after it is one more.
    fn exchange_tag() -> u64;
    /// Where `copy` of cell `index` is, or null if there is no such copy. The exchange has `count` cells
    /// of 8 bytes, at most [`EXCHANGE_BYTES`] in all, and every block sends at least one. It has at most a
    /// copy for each block, and at most [`GRID_COPIES`] unless the grid is a cluster.
    fn exchange_target(tag: u64, count: u32, index: u32, copy: u32) -> *mut u8;
    /// One thread sends `data` there. Each copy of each cell is sent once.
    fn exchange_send(target: *mut u8, tag: u64, data: u64);
    /// The last step: all cells are written `to` and `also` bytes into the scratch, which may be one
    /// place, and the block passes a barrier.
    fn exchange_receive(tag: u64, count: u32, to: u32, also: u32);
    /// The last step of a block-wide handler that has succeeded, and would return `len`. It may
    /// reply at once, and returns what the handler must add to its length: [`REPLIED`], or zero.
    fn reply(len: u32) -> u32;
    /// Fails the running request and ends the lease. It does not return on the GPU.
    fn panic(file: *const u8, len: u32, line: u32);
}}}
pub(crate) use services;

services!(declare);
