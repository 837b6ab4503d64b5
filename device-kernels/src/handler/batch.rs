//! A `batched` grid operation. The serve loop joins its requests into one, of a slice of inputs.

use core::marker::PhantomData;

use super::call::{Draft, GridWide, HandlerCall};
use super::message::{Described, Payload, Sendable, Text};
use super::{Block, Failure, Handlers, Operation, Reply, Seal, Shared};

type Input<O> = <<O as Operation>::Input as Payload>::__Element;
type Output<O> = <<O as Operation>::Output as Payload>::__Element;

/// A payload that is not a slice.
#[diagnostic::on_unimplemented(
    message = "a `batched` operation needs an input and an output of fixed size, and `{Self}` is not",
    note = "declare one request's, such as `[f32; 256]`: the handler gets slices of those"
)]
pub trait FixedSize {}

#[diagnostic::do_not_recommend]
impl<T: Sendable> FixedSize for T {}

/// The operation that serves a batch of requests to `O`.
pub struct BatchOf<O>(PhantomData<O>);

impl<O: Operation> Operation for BatchOf<O> {
    type Program = O::Program;
    type Input = [Input<O>];
    type Output = [Output<O>];
    type HandlerError = O::HandlerError;
    type Buffers = ();
    const NAME: &'static str = O::NAME;
    const HAS_ERROR: bool = O::HAS_ERROR;
    const SEALED: Seal = Seal;
}

impl<O: Operation> HandlerCall<GridWide, BatchOf<O>> {
    /// # Safety
    /// As for [`HandlerCall::new`].
    #[inline(always)]
    pub unsafe fn of_batch(input: *const u8, len: u32, output: *mut u8) -> Self {
        const {
            assert!(
                size_of::<Input<O>>() > 0,
                "the input of a batched operation needs a size"
            );
            assert!(
                size_of::<Input<O>>() <= Input::<O>::__SHAPE.size
                    && size_of::<Output<O>>() <= Output::<O>::__SHAPE.size,
                "a batched message cannot be larger than what it is sent as: choose a larger type for `via`"
            );
        };
        // SAFETY: the caller's promise, and a batch of several is always in shared memory.
        unsafe { Self::of_size(input, len, output, Some(Input::<O>::__SHAPE.size)) }
    }

    /// A blank output for each input.
    ///
    /// # Safety
    /// As for [`HandlerCall::output`].
    #[inline(always)]
    pub unsafe fn outputs<'a>(
        &'a self,
        draft: &'a mut Draft,
    ) -> Result<Shared<'a, [Output<O>]>, Failure> {
        let count = self.len / Input::<O>::__SHAPE.size as u32;
        Block::<O::Program>::new(0, &self.phase)
            .reply(Reply::new(&mut draft.written), count as usize)
    }
}

/// Writes the manifest's line that makes the operation before it take batches.
pub fn describe_batches<P: Handlers, I: FixedSize + ?Sized, O: FixedSize + ?Sized>(
    text: &mut Text,
) {
    text.str("batched ");
    text.number(P::MAX_BATCH);
    text.str("\n");
}
