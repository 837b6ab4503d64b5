//! The program around the stages. Its operations are `Step`, `Reset` and `StepStream`, in that order, of
//! which the manifest may leave out the last or the last two.

use core::ptr::null_mut;

#[cfg(not(target_arch = "nvptx64"))]
use super::cpu::{self as backend, Running};
#[cfg(target_arch = "nvptx64")]
use super::gpu::{self as backend, Running};
use super::work::Given;
use crate::abi::{self, IN_GRID, LEASE_BEGINS, SMALL_BYTES, outcome, status};
use crate::handler::barrier::sync;
use crate::handler::call::UNKNOWN;
use crate::handler::message::Text;
use crate::handler::primitives::part;
use crate::handler::primitives::plan::{Declared, Plan};
use crate::handler::shared::{aligned, on_chip, output};
use crate::handler::{Failure, Handlers};
use crate::platform;

const STEP: u32 = 0;
const RESET: u32 = 1;

/// The program. It is sound only with the manifest and the weights that the runtime makes for it.
pub struct Sequence;

/// # Safety
/// These are the arguments of [`abi::Run`].
#[inline(always)]
unsafe fn serve(op: u32, input: *mut u8, small: *mut u8) -> Result<u32, Failure> {
    let stage = Running::<Sequence>::stage();
    let (outline, parts) = (stage.outline, stage.dimensions.parts);
    // SAFETY: the request suits its operation, and the runtime has planned the scratch. That opens with
    // room for an input that is too long to be in shared memory.
    unsafe {
        let stream = match op {
            _ if parts.stream_bytes == 0 => 0,
            STEP => 0,
            RESET => input.cast::<u32>().read(),
            _ if parts.streams == 1 => 0,
            _ => input.cast::<u32>().add(outline.inputs).read(),
        };
        if stream as usize >= parts.streams {
            return Err(Failure::of(status::NO_SUCH_STREAM, stream as usize));
        }
        if op == RESET {
            backend::reset::<Sequence>(null_mut(), stream, null_mut());
            return Ok(abi::reply(0));
        }
        let mut first = input;
        if 4 * outline.inputs >= SMALL_BYTES {
            first = abi::scratch();
            platform::copy(on_chip(first), aligned(input), 4 * outline.inputs);
            sync();
        }
        backend::step::<Sequence>(first, stream, small);
        let (len, last) = (
            4 * outline.outputs,
            on_chip(abi::scratch().add(outline.outputs_at)),
        );
        if outline.last_replies == 0 {
            match len {
                ..=SMALL_BYTES => platform::copy(on_chip(small), last, len),
                _ => platform::copy(output(len)?, last, len),
            }
            sync();
        }
        Ok(len as u32 | abi::reply(len as u32))
    }
}

// SAFETY: the runtime writes the manifest that these functions keep to.
unsafe impl Handlers for Sequence {
    type State = ();
    type Params = ();
    type Event = ();
    type Shard = ();
    type Weights = ();
    const SCRATCH: usize = 0;
    const GRID_BLOCKS: usize = 0;
    const PLAN: Plan = Plan::new(
        &[],
        Declared {
            has_grid: true,
            grid_blocks: 0,
            streams: 1,
            scratch: Some(0),
            shard: 0,
        },
    );

    fn describe(_text: &mut Text) {
        #[cfg(target_arch = "nvptx64")]
        // SAFETY: the runtime has put that many bytes of ASCII there.
        _text.str(unsafe {
            let len = Running::<Self>::stage().outline.manifest_bytes;
            core::str::from_utf8_unchecked(core::slice::from_raw_parts(backend::manifest(), len))
        });
    }

    unsafe fn init(_: *mut u8) {}

    #[inline(always)]
    unsafe fn run<const BLOCK: bool>(op: u32, input: *const u8, _: u32, output: *mut u8) -> u64 {
        if !BLOCK {
            return UNKNOWN;
        }
        // SAFETY: the caller's promise.
        match unsafe { serve(op, input.cast_mut(), output) } {
            Ok(len) => outcome(status::OK, len),
            Err(failure) => failure.0,
        }
    }

    /// The CPU has no weights to look at outside a handler.
    #[inline(always)]
    fn has_after(op: u32) -> u32 {
        let steps = || Running::<Self>::stage().dimensions.parts.stream_bytes > 0;
        u32::from(cfg!(not(target_arch = "nvptx64")) || op == LEASE_BEGINS || steps())
    }

    #[inline(always)]
    unsafe fn after<const BEGINS: bool>(flags: u32) -> u64 {
        // SAFETY: the serve loop made this call.
        unsafe {
            match BEGINS {
                true => part::begin_lease(
                    Running::<Self>::stage().dimensions.parts,
                    flags & IN_GRID != 0,
                ),
                false => backend::catch_up::<Self>(null_mut(), 0, null_mut()),
            }
        }
        0
    }
}

crate::handler::program_macro::export!(Sequence);
#[cfg(target_arch = "nvptx64")]
backend::export_stages!(Sequence);
