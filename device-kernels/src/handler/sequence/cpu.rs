//! The stages one after the other, with their numbers read from the front of the weights.

use core::cell::Cell;
use core::marker::PhantomData;

use super::stage::{Stage, StageKind};
use super::work::{self, Given};
use crate::abi;
use crate::handler::primitives::matrix::Number;
use crate::handler::{F16, Handlers};

std::thread_local! {
    static INDEX: Cell<usize> = const { Cell::new(0) };
}

/// The stage that this thread is in, or else any.
pub struct Running<P>(PhantomData<P>);

impl<P: Handlers> Given for Running<P> {
    type Program = P;

    #[inline(always)]
    fn stage() -> Stage {
        // SAFETY: a handler is running, whose weights open with its stages.
        unsafe { abi::weights().cast::<Stage>().add(INDEX.get()).read() }
    }
}

type Work = unsafe fn(*mut u8, u32, *mut u8);

/// Runs the work that `choose` has for each stage, by its kind and whether its weights are `f16`.
unsafe fn each<P: Handlers>(
    mut input: *mut u8,
    stream: u32,
    reply: *mut u8,
    choose: impl Fn(StageKind, bool) -> Option<Work>,
) {
    for index in 0..Running::<P>::stage().outline.stages {
        INDEX.set(index);
        let stage = Running::<P>::stage();
        if let Some(work) = choose(stage.kind, stage.dimensions.first.number == Number::F16) {
            // SAFETY: the caller's promise, and each stage takes the outputs of the one before.
            unsafe { work(input, stream, reply) };
        }
        input = work::outputs::<Running<P>>();
    }
    INDEX.set(0);
}

/// # Safety
/// Here and below: as for the first stage's work.
pub unsafe fn step<P: Handlers>(input: *mut u8, stream: u32, reply: *mut u8) {
    let choose = |kind, is_half| {
        Some(match (kind, is_half) {
            (StageKind::Dense, false) => work::dense::<Running<P>, f32> as Work,
            (StageKind::Dense, true) => work::dense::<Running<P>, F16>,
            (StageKind::Recurrent, false) => work::recurrent::<Running<P>, f32>,
            (StageKind::Recurrent, true) => work::recurrent::<Running<P>, F16>,
            _ => work::plain::<Running<P>>,
        })
    };
    // SAFETY: the caller's promise.
    unsafe { each::<P>(input, stream, reply, choose) }
}

macro_rules! of_recurrent_stages {
    ($($name:ident)*) => {$(
        pub unsafe fn $name<P: Handlers>(input: *mut u8, stream: u32, reply: *mut u8) {
            let works: [Work; 2] = [work::$name::<Running<P>, f32>, work::$name::<Running<P>, F16>];
            let choose = |kind, is_half| (kind == StageKind::Recurrent).then(|| works[usize::from(is_half)]);
            // SAFETY: the caller's promise.
            unsafe { each::<P>(input, stream, reply, choose) }
        }
    )*};
}

of_recurrent_stages!(catch_up reset);
