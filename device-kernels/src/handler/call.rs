//! From the serve loop's raw call to a handler's typed arguments. Only `program!` uses this.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use super::barrier::sync;
use super::message::{Described, Message, Payload, Sendable, encode};
use super::phase::{LARGE, Phase};
use super::shared::{Written, aligned, on_chip, output};
use super::{
    Block, BufferList, Failure, FailureOr, Grid, Handlers, In, In2d, Operation, Out, Out2d, Reply,
    Rows, RowsMut, Shared, Spread, Thread, block, convert,
};
use crate::abi::{self, BufferArg, ERROR_BYTES, SMALL_BYTES, outcome, status};
use crate::platform;
use crate::wire::BATCH_BYTES;

/// How many threads run a handler, and so how it may write.
pub trait HandlerWidth {
    /// Whether the serve loop calls it with the whole block.
    const BLOCK: bool;
    /// Whether it does so in every block of the grid.
    const GRID: bool;
    /// The handler's context.
    type Context<'a, P: 'a>;
    /// How the handler holds its state and its fixed-size output.
    type Place<'a, T: Sendable>;

    /// # Safety
    /// A handler of this width is about to run, with no other context.
    unsafe fn context<P: Handlers>(phase: &Phase) -> Self::Context<'_, P>;

    /// # Safety
    /// `place` is valid for `'a`, and nothing else refers to it. It holds a value, unless it is to
    /// be made `blank`.
    unsafe fn place<'a, T: Sendable>(place: *mut T, blank: bool) -> Self::Place<'a, T>;
}

/// The `thread` width.
pub struct OneThread;
/// The `block` width.
pub struct BlockWide;
/// The `grid` width.
pub struct GridWide;

impl HandlerWidth for OneThread {
    const BLOCK: bool = false;
    const GRID: bool = false;
    type Context<'a, P: 'a> = Thread<'a, P>;
    type Place<'a, T: Sendable> = &'a mut T;

    #[inline(always)]
    unsafe fn context<P: Handlers>(_: &Phase) -> Self::Context<'_, P> {
        Thread(PhantomData)
    }

    #[inline(always)]
    unsafe fn place<'a, T: Sendable>(place: *mut T, blank: bool) -> Self::Place<'a, T> {
        // SAFETY: the caller's promise, and zeros are the blank value of a type that is in place.
        unsafe {
            match size_of::<T>() {
                _ if !blank => {}
                // Stores that the handler overwrites can then be optimised away.
                ..=256 => place.write(T::__blank()),
                _ if const { !T::__SHAPE.in_place } => place.write(T::__blank()),
                _ => place.write_bytes(0, 1),
            }
            &mut *place
        }
    }
}

macro_rules! block_widths {
    ($($width:ty => $context:ident = $make:expr, $grid:literal;)*) => {$(
        impl HandlerWidth for $width {
            const BLOCK: bool = true;
            const GRID: bool = $grid;
            type Context<'a, P: 'a> = $context<'a, P>;
            type Place<'a, T: Sendable> = Shared<'a, T>;

            #[inline(always)]
            unsafe fn context<P: Handlers>(phase: &Phase) -> Self::Context<'_, P> {
                $make(phase)
            }

            #[inline(always)]
            unsafe fn place<'a, T: Sendable>(place: *mut T, blank: bool) -> Self::Place<'a, T> {
                // SAFETY: the caller's promise, and zeros are the blank value of a type that is in place.
                unsafe {
                    if const { !T::__SHAPE.in_place } && blank {
                        convert::fill::<true, T>(place, 1, |_| T::__blank());
                        return Shared::new(place);
                    }
                    block::zeroed(place, if blank { size_of::<T>() } else { 0 })
                }
            }
        }
    )*};
}

block_widths! {
    BlockWide => Block = |phase| Block::new(0, phase), false;
    GridWide => Grid = Grid::new, true;
}

/// What a request's output needs on the handler's own stack.
#[derive(Default)]
pub struct Draft {
    pub(super) written: Written,
    units: [u128; BATCH_BYTES / 16],
}

/// Whether an output of `bytes` is first written to the [`Draft`]. The compiler keeps that in
/// registers, and can tell that it overlaps no input.
const fn drafted<W: HandlerWidth>(bytes: Option<usize>) -> bool {
    matches!(bytes, Some(..=BATCH_BYTES)) && !W::BLOCK
}

/// Room for the decoded input of `O`.
type Decoded<O> = MaybeUninit<<Element<<O as Operation>::Input> as Described>::__Decoded>;
type Element<P> = <P as Payload>::__Element;

/// An operation's output, as handlers of width `W` get it.
pub trait OutputFor<W> {
    /// What the handler gets.
    type View<'a>;

    /// # Safety
    /// `small` is the `output` of [`abi::Run`], and this is called once for the request.
    unsafe fn view(small: *mut u8, draft: &mut Draft) -> Result<Self::View<'_>, Failure>;
}

impl<W: HandlerWidth, T: Sendable> OutputFor<W> for T {
    type View<'a> = W::Place<'a, T>;

    #[inline(always)]
    unsafe fn view(small: *mut u8, draft: &mut Draft) -> Result<Self::View<'_>, Failure> {
        const {
            assert!(
                size_of::<T>() <= T::__SHAPE.size || size_of::<T>() <= BATCH_BYTES,
                "an output of over 96 bytes cannot be larger than what it is sent as: choose a larger type for `via`"
            )
        };
        let size = T::__SHAPE.size;
        let place = if drafted::<W>(Some(size)) {
            draft.units.as_mut_ptr().cast()
        } else if size <= SMALL_BYTES {
            on_chip(small)
        } else {
            output(size)?
        };
        draft.written.len = size as u32;
        // SAFETY: the memory is this request's output.
        Ok(unsafe { W::place(place.cast(), true) })
    }
}

impl<W, T: Sendable> OutputFor<W> for [T] {
    type View<'a> = Reply<'a, T>;

    #[inline(always)]
    unsafe fn view(_: *mut u8, draft: &mut Draft) -> Result<Reply<'_, T>, Failure> {
        Ok(Reply::new(&mut draft.written))
    }
}

/// A buffer that handlers of width `W` can take.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a buffer that this width of handler can take"
)]
pub trait Argument<W> {
    /// What the handler gets.
    type View<'a>;
    /// # Safety
    /// `buffer` is valid for `'a`, and if it is writable nothing else refers to it.
    unsafe fn view<'a>(buffer: BufferArg) -> Self::View<'a>;
}

#[inline(always)]
fn elements<T>(buffer: BufferArg) -> *mut [T] {
    core::ptr::slice_from_raw_parts_mut(buffer.address as *mut T, buffer.width as usize)
}

macro_rules! arguments {
    ($($kind:ident for [$($generic:tt)*] $width:ty => $view:ty = |$buffer:ident| $make:expr;)*) => {$(
        impl<T: Message, $($generic)*> Argument<$width> for $kind<T> {
            type View<'a> = $view;

            #[inline(always)]
            #[allow(unused_unsafe, reason = "only some views are made unsafely")]
            unsafe fn view<'a>($buffer: BufferArg) -> Self::View<'a> {
                // SAFETY: the caller's promise.
                unsafe { $make }
            }
        }
    )*};
}

arguments! {
    In for [W: HandlerWidth] W => &'a [T] = |buffer| &*elements(buffer);
    In2d for [W: HandlerWidth] W => Rows<'a, T> = |shape| Rows { shape, element: PhantomData };
    Out for [] OneThread => &'a mut [T] = |buffer| &mut *elements(buffer);
    Out for [] BlockWide => Shared<'a, [T]> = |buffer| Shared::new(elements(buffer));
    Out for [] GridWide => Spread<'a, T> = |buffer| Spread(Shared::new(elements(buffer)));
    Out2d for [] OneThread => RowsMut<'a, T> = |shape| RowsMut { shape, element: PhantomData };
    Out2d for [] BlockWide => RowsMut<'a, T> = |shape| RowsMut { shape, element: PhantomData };
}

/// One request to operation `O`. Every argument borrows from it, so none outlives the request.
pub struct HandlerCall<W, O> {
    input: *const u8,
    pub(super) len: u32,
    output: *mut u8,
    pub(super) phase: Phase,
    types: PhantomData<(W, O)>,
}

impl<W: HandlerWidth, O: Operation> HandlerCall<W, O> {
    /// # Safety
    /// These are the arguments of [`abi::Run`], for a request to `O`.
    #[inline(always)]
    pub unsafe fn new(input: *const u8, len: u32, output: *mut u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::of_size(input, len, output, O::Input::FIXED) }
    }

    /// # Safety
    /// As for [`HandlerCall::new`]. The input is in shared memory whenever one of `bytes` would be.
    #[inline(always)]
    pub(super) unsafe fn of_size(
        input: *const u8,
        len: u32,
        output: *mut u8,
        bytes: Option<usize>,
    ) -> Self {
        let lead = size_of::<<O::Program as Handlers>::Params>().next_multiple_of(16)
            + O::Buffers::COUNT * size_of::<BufferArg>();
        let small = bytes.is_some_and(|bytes| lead + bytes <= SMALL_BYTES);
        Self {
            input: if small {
                on_chip(input.cast_mut())
            } else {
                aligned(input.cast_mut())
            },
            len,
            output,
            phase: Phase::default(),
            types: PhantomData,
        }
    }

    /// # Safety
    /// For this and the methods below: each argument is taken at most once.
    #[inline(always)]
    pub unsafe fn context(&self) -> W::Context<'_, O::Program> {
        // SAFETY: the caller's promise.
        unsafe { W::context(&self.phase) }
    }

    /// Where the encoding of the request's message starts, after the buffers, and its length.
    #[inline(always)]
    fn encoding(&self) -> (*const u8, usize) {
        let buffers = O::Buffers::COUNT * size_of::<BufferArg>();
        // SAFETY: the host sent the buffers and then an `Input`.
        (
            unsafe { self.input.add(buffers) },
            self.len as usize - buffers,
        )
    }

    /// Checks and decodes the request's message, and tells whether it is valid.
    ///
    /// # Safety
    /// See [`HandlerCall::context`].
    #[inline(always)]
    pub unsafe fn decode(&self, room: &mut Decoded<O>) -> bool {
        const {
            assert!(
                align_of::<Element<O::Input>>() <= 16 && align_of::<Element<O::Output>>() <= 16,
                "a message can be aligned to at most 16 bytes"
            )
        };
        if const { Element::<O::Input>::__SHAPE.plain } {
            return true;
        }
        let (start, len) = self.encoding();
        // SAFETY: the encoding is in a staging area that only this request uses.
        unsafe {
            if const { O::Input::FIXED.is_some() } {
                return convert::decode_one::<Element<O::Input>>(start, room);
            }
            let count = len / Element::<O::Input>::__SHAPE.size;
            match W::BLOCK {
                true => convert::decode_slice::<true, Element<O::Input>>(start.cast_mut(), count),
                false => convert::decode_slice::<false, Element<O::Input>>(start.cast_mut(), count),
            }
        }
    }

    /// The request's message.
    ///
    /// # Safety
    /// [`HandlerCall::decode`] has found it valid, with this `room`.
    #[inline(always)]
    pub unsafe fn input<'a>(&'a self, room: &'a Decoded<O>) -> &'a O::Input {
        let (mut start, mut len) = self.encoding();
        if const { !Element::<O::Input>::__SHAPE.in_place } {
            match O::Input::FIXED {
                Some(_) => start = room.as_ptr().cast(),
                None => {
                    len = len / Element::<O::Input>::__SHAPE.size * size_of::<Element<O::Input>>()
                }
            }
        }
        // SAFETY: that is where `decode` has left the value.
        unsafe { &*O::Input::at(start, len) }
    }

    /// # Safety
    /// See [`HandlerCall::context`].
    #[inline(always)]
    pub unsafe fn output<'a>(
        &'a self,
        draft: &'a mut Draft,
    ) -> Result<<O::Output as OutputFor<W>>::View<'a>, Failure>
    where
        O::Output: OutputFor<W>,
    {
        // SAFETY: the caller's promise.
        unsafe { <O::Output as OutputFor<W>>::view(self.output, draft) }
    }

    /// # Safety
    /// See [`HandlerCall::context`].
    #[inline(always)]
    pub unsafe fn stateful(&self) -> W::Place<'_, <O::Program as Handlers>::State> {
        // SAFETY: a stateful request has its lane to itself.
        unsafe { W::place(aligned(abi::state()).cast(), false) }
    }

    /// The buffer after the `taken` that came before.
    ///
    /// # Safety
    /// See [`HandlerCall::context`]; `B` is that buffer's kind.
    #[inline(always)]
    pub unsafe fn buffer<B: Argument<W>>(&self, taken: &mut usize) -> B::View<'_> {
        *taken += 1;
        // SAFETY: the request owns its buffers until it is answered.
        unsafe { B::view(self.input.cast::<BufferArg>().add(*taken - 1).read()) }
    }

    /// Turns what the handler has failed with into a [`Failure`], leaving an `E` in the output.
    #[inline(always)]
    pub fn fail<E: Sendable>(&self, error: impl Into<FailureOr<E>>) -> Failure {
        const { assert!(ERROR_BYTES <= BATCH_BYTES) };
        const {
            assert!(
                E::__SHAPE.size <= ERROR_BYTES,
                "an error can have at most 96 bytes"
            )
        };
        let error = match error.into() {
            FailureOr::Failure(failure) => return failure,
            FailureOr::Error(error) => error,
        };
        if W::BLOCK {
            // The handler may still be reading its output in another thread.
            sync();
        }
        if !W::BLOCK || platform::workers::thread() == 0 {
            // SAFETY: the handler has returned, and every output has room for an error.
            unsafe { encode(&error, on_chip(self.output)) };
        }
        Failure::of(status::FAILED_WITH, E::__SHAPE.size)
    }

    /// Turns the output that the handler has written into its encoding.
    #[inline(always)]
    unsafe fn encode_output(&self, draft: &mut Draft) {
        let size = Element::<O::Output>::__SHAPE.size;
        if drafted::<W>(O::Output::FIXED) && const { !Element::<O::Output>::__SHAPE.in_place } {
            // In a place of its own, the compiler keeps the encoding in registers too.
            let mut units = [0; BATCH_BYTES / 16];
            // SAFETY: the draft holds the value, and its encoding fits a draft.
            unsafe {
                let value = &*draft.units.as_ptr().cast::<Element<O::Output>>();
                Described::__write(value, units.as_mut_ptr().cast());
            }
            draft.units = units;
            return;
        }
        // SAFETY: these are the places that `OutputFor::view` and `Reply` have given the handler.
        unsafe {
            let (start, count) = match O::Output::FIXED {
                fixed if drafted::<W>(fixed) => (draft.units.as_mut_ptr().cast(), 1),
                Some(..=SMALL_BYTES) => (on_chip(self.output), 1),
                Some(_) => (aligned(abi::output(draft.written.len)), 1),
                None => (
                    aligned(abi::output(draft.written.len)),
                    draft.written.len as usize / size,
                ),
            };
            match W::BLOCK {
                true => convert::encode_slice::<true, Element<O::Output>>(start, count),
                false => convert::encode_slice::<false, Element<O::Output>>(start, count),
            }
        }
    }

    /// What [`abi::Run`] returns for the handler's `result`.
    ///
    /// # Safety
    /// If that is a success, the handler had its output from this call and this `draft`.
    #[inline(always)]
    pub unsafe fn finish(&self, result: Result<(), Failure>, draft: &mut Draft) -> u64 {
        if let Err(failure) = result {
            return failure.0;
        }
        if let Some(parts) = &draft.written.parts
            // SAFETY: every block gets here, and nothing of the handler follows.
            && let Err(failure) = unsafe { parts.exchange(abi::TO_LEADER) }
        {
            return failure.0;
        }
        if const { !Element::<O::Output>::__SHAPE.plain } {
            // SAFETY: the caller's promise.
            unsafe { self.encode_output(draft) };
        }
        if drafted::<W>(O::Output::FIXED) {
            let to = on_chip(self.output).cast::<u128>();
            for unit in 0..O::Output::FIXED.unwrap_or(0).div_ceil(16) {
                // SAFETY: an output has room for a whole draft.
                unsafe { to.add(unit).write(draft.units[unit]) };
            }
        }
        if self.phase.has(LARGE) {
            // SAFETY: the handler has succeeded, and all its threads are here.
            draft.written.len |= unsafe { abi::reply(draft.written.len) };
        }
        outcome(status::OK, draft.written.len)
    }
}

/// Whether `op` is `number`. The first operation gets a test of its own, ahead of the others' jump
/// table, which costs a round trip about 0.1 us.
#[inline(always)]
pub fn is_operation(op: u32, number: u32) -> bool {
    match number {
        0 => platform::opaque(op << 16) == 0,
        _ => op == number,
    }
}

/// What [`abi::Run`] returns when the input encodes no value.
pub const INVALID_INPUT: u64 = outcome(status::INVALID_INPUT, 0);
/// What [`abi::Run`] returns when there is no handler.
pub const UNKNOWN: u64 = outcome(status::UNKNOWN_OPERATION, 0);
