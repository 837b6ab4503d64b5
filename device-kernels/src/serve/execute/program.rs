//! Calling the program's handlers, and on the CPU catching their panics. The caller keeps the
//! contract of [`Run`](crate::abi::Run) or [`After`](crate::abi::After).

use crate::serve::lease::block::BlockState;

macro_rules! entries {
    ($($(#[$doc:meta])* $name:ident($($arg:ident: $ty:ty),*) = $symbol:literal, $field:ident;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub unsafe fn $name(_block: &BlockState, $($arg: $ty),*) -> u64 {
            #[cfg(target_arch = "nvptx64")]
            unsafe extern "C" {
                #[link_name = $symbol]
                fn run($($arg: $ty),*) -> u64;
            }
            #[cfg(not(target_arch = "nvptx64"))]
            // SAFETY: a host block is made with its program; the rest is the caller's promise.
            let run = |$($arg),*| unsafe {
                let handlers = _block.native.get().assume_init().$field;
                cpu::catching(_block, || handlers($($arg),*))
            };
            #[allow(unused_unsafe, reason = "only the GPU's is a foreign function")]
            // SAFETY: the caller's promise.
            unsafe { run($($arg),*) }
        }
    )*};
}

entries! {
    run_thread(op: u32, input: *const u8, len: u32, output: *mut u8) = "warpmail_v1_run_thread", run_thread;
    /// The same function, under a name that the runtime replaces with its inlined body.
    run_inlined(op: u32, input: *const u8, len: u32, output: *mut u8) = "warpmail_inlined", run_thread;
    run_block(op: u32, input: *const u8, len: u32, output: *mut u8) = "warpmail_v1_run_block", run_block;
    after(op: u32) = "warpmail_v1_after", after;
    begin(flags: u32) = "warpmail_v1_begin", begin;
}

/// The runtime inlines the program's answer, so one that never has such work pays nothing for it.
#[inline(always)]
pub fn has_after(_block: &BlockState, op: u32) -> bool {
    #[cfg(target_arch = "nvptx64")]
    unsafe extern "C" {
        #[link_name = "warpmail_v1_has_after"]
        fn has_after(op: u32) -> u32;
    }
    #[cfg(not(target_arch = "nvptx64"))]
    // SAFETY: a host block is made with its program.
    let has_after = unsafe { _block.native.get().assume_init().has_after };
    // SAFETY: it only compares numbers.
    unsafe { has_after(op) != 0 }
}

#[cfg(not(target_arch = "nvptx64"))]
pub mod cpu {
    use core::cell::{Cell, RefCell};
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
    use std::{boxed::Box, sync::Once, vec::Vec};

    use super::BlockState;
    use crate::abi::{SERVICES, outcome, status};
    use crate::handler::panic_note::PanicNote;
    use crate::platform::Exit;
    use crate::serve::execute::leave::panic;
    use crate::serve::lease::hand_over::publish_held_up;

    std::thread_local! {
        static PANIC_SITE: RefCell<(Vec<u8>, u32)> = const { RefCell::new((Vec::new(), 0)) };
    }

    /// Only a hook learns where a panic happened. The hook that was there may end the process, so it
    /// gets only the other panics.
    pub fn install_panic_hook() {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            let previous = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |info| match info.location() {
                Some(place) if SERVICES.with(Cell::get).is_some() => {
                    std::eprintln!("a warpmail handler {info}");
                    let (mut note, text) = (PanicNote::EMPTY, info.payload_as_str().unwrap_or(""));
                    PANIC_SITE.set((note.write(place.file(), text).into(), place.line()));
                }
                _ => previous(info),
            }));
        });
    }

    /// Runs a handler with the services of `block`, and reports its panic as the GPU would.
    pub fn catching(block: &BlockState, handler: impl FnOnce() -> u64) -> u64 {
        // No control warp runs beside the handler.
        if block.info().rank == 0 {
            publish_held_up(block, true);
        }
        SERVICES.with(|services| services.set(Some(block)));
        let result = catch_unwind(AssertUnwindSafe(handler));
        SERVICES.with(Cell::take);
        result.unwrap_or_else(|cause| {
            if cause.is::<Exit>() {
                resume_unwind(cause);
            }
            let (note, line) = PANIC_SITE.take();
            // SAFETY: the note is that long.
            unsafe { panic(block, note.as_ptr(), note.len() as u32, line) };
            outcome(status::PANICKED, line)
        })
    }
}
