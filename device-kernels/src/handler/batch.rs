//! A `batched` grid operation. The serve loop joins its requests into one, of a slice of inputs.

use core::marker::PhantomData;

use super::call::{Draft, GridWide, HandlerCall};
use super::message::{Described, Sendable, Text};
use super::{Block, Failure, Handlers, Operation, Reply, Seal, Shared};
use crate::wire::MAX_BATCH;

/// The operation that serves a batch of requests to `O`.
pub struct BatchOf<O>(PhantomData<O>);

impl<O: Operation<Input: Sendable, Output: Sendable, Buffers = ()>> Operation for BatchOf<O> {
    type Program = O::Program;
    type Input = [O::Input];
    type Output = [O::Output];
    type HandlerError = O::HandlerError;
    type Buffers = ();
    const NAME: &'static str = O::NAME;
    const HAS_ERROR: bool = O::HAS_ERROR;
    const SEALED: Seal = Seal;
}

impl<O: Operation<Input: Sendable, Output: Sendable, Buffers = ()>>
    HandlerCall<GridWide, BatchOf<O>>
{
    /// # Safety
    /// As for [`HandlerCall::new`].
    #[inline(always)]
    pub unsafe fn of_batch(input: *const u8, len: u32, output: *mut u8) -> Self {
        const {
            assert!(
                size_of::<O::Input>() > 0,
                "the input of a batched operation needs a size"
            );
            assert!(
                size_of::<O::Input>() <= O::Input::__SHAPE.size
                    && size_of::<O::Output>() <= O::Output::__SHAPE.size,
                "a batched message cannot be larger than what it is sent as: choose a larger type for `via`"
            );
        };
        // SAFETY: the caller's promise, and a batch of several is always in shared memory.
        unsafe { Self::of_size(input, len, output, Some(O::Input::__SHAPE.size)) }
    }

    /// A blank output for each input.
    ///
    /// # Safety
    /// As for [`HandlerCall::output`].
    #[inline(always)]
    pub unsafe fn outputs<'a>(
        &'a self,
        draft: &'a mut Draft,
    ) -> Result<Shared<'a, [O::Output]>, Failure> {
        let count = self.len / O::Input::__SHAPE.size as u32;
        Block::<O::Program>::new(0, &self.phase)
            .reply(Reply::new(&mut draft.written), count as usize)
    }
}

/// Writes the manifest's line that makes the operation before it take batches.
pub fn describe_batches<P: Handlers>(text: &mut Text) {
    const {
        assert!(
            matches!(P::MAX_BATCH, 1..=MAX_BATCH),
            "`max_batch` must be from 1 to 8"
        )
    };
    text.str("batched ");
    text.number(P::MAX_BATCH);
    text.str("\n");
}
