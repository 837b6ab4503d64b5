//! The names that the runtime replaces, and the functions that it copies.

use core::arch::asm;
use core::marker::PhantomData;

use super::stage::Stage;
use super::work::Given;
use crate::handler::Handlers;

/// The stage of the function that asks. The program's own functions have the first.
pub struct Running<P>(PhantomData<P>);

#[inline(always)]
fn word<const INDEX: usize>() -> usize {
    let word: u32;
    // SAFETY: the runtime puts a number in place of the name.
    unsafe {
        asm!("mov.u32 {}, %warpmail_word_{};", out(reg32) word, const INDEX, options(pure, nomem, nostack))
    };
    word as usize
}

impl<P: Handlers> Given for Running<P> {
    type Program = P;

    #[inline(always)]
    fn stage() -> Stage {
        macro_rules! words {
            ($($index:literal)*) => { [$(word::<$index>()),*] };
        }
        let words: [usize; Stage::WORDS] = words!(
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29
            30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49
        );
        // SAFETY: they are the words of a stage.
        unsafe { core::mem::transmute(words) }
    }
}

/// The bytes of the manifest.
#[inline(always)]
pub fn manifest() -> *const u8 {
    let address;
    // SAFETY: the runtime declares that variable.
    unsafe {
        asm!("cvta.global.u64 {}, warpmail_manifest;", out(reg64) address, options(pure, nomem, nostack))
    };
    address
}

/// Calls of the next stage that has such work, which for the program's own functions is the first.
macro_rules! next_stages {
    ($($name:ident = $symbol:ident),*) => {$(
        #[inline(always)]
        pub unsafe fn $name<P>(input: *mut u8, stream: u32, reply: *mut u8) {
            unsafe extern "C" {
                fn $symbol(input: *mut u8, stream: u32, reply: *mut u8);
            }
            // SAFETY: the caller's promise, as for that stage's work.
            unsafe { $symbol(input, stream, reply) }
        }
    )*};
}

next_stages!(
    step = warpmail_next_step,
    catch_up = warpmail_next_catch_up,
    reset = warpmail_next_reset
);

/// Exports each kind of stage for the program `$program`.
macro_rules! export_stages {
    ($program:ty) => {
        const _: () = {
            use $crate::handler::F16;
            use $crate::handler::sequence::gpu::{self as backend, Running};
            use $crate::handler::sequence::work;

            macro_rules! stage {
                ($name:ident = $work:expr, $next:ident) => {
                    #[unsafe(no_mangle)]
                    unsafe extern "C" fn $name(input: *mut u8, stream: u32, reply: *mut u8) {
                        // SAFETY: the runtime has given this copy a stage of its kind, and the next one's call.
                        unsafe {
                            $work(input, stream, reply);
                            backend::$next::<$program>(
                                work::outputs::<Running<$program>>(),
                                stream,
                                reply,
                            );
                        }
                    }
                };
            }
            stage!(
                warpmail_stage_step_dense_f32 = work::dense::<Running<$program>, f32>,
                step
            );
            stage!(
                warpmail_stage_step_dense_f16 = work::dense::<Running<$program>, F16>,
                step
            );
            stage!(
                warpmail_stage_step_recurrent_f32 = work::recurrent::<Running<$program>, f32>,
                step
            );
            stage!(
                warpmail_stage_step_recurrent_f16 = work::recurrent::<Running<$program>, F16>,
                step
            );
            stage!(
                warpmail_stage_step_plain = work::plain::<Running<$program>>,
                step
            );
            stage!(
                warpmail_stage_catch_up_recurrent_f32 = work::catch_up::<Running<$program>, f32>,
                catch_up
            );
            stage!(
                warpmail_stage_catch_up_recurrent_f16 = work::catch_up::<Running<$program>, F16>,
                catch_up
            );
            stage!(
                warpmail_stage_reset_recurrent_f32 = work::reset::<Running<$program>, f32>,
                reset
            );
            stage!(
                warpmail_stage_reset_recurrent_f16 = work::reset::<Running<$program>, F16>,
                reset
            );

            #[unsafe(no_mangle)]
            extern "C" fn warpmail_stage_end(_: *mut u8, _: u32, _: *mut u8) {}
        };
    };
}
pub(super) use export_stages;
