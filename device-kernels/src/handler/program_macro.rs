//! The macro that declares a program, and exports it on the GPU.

/// Declares a program and its operations. The one definition gives the typed operations on the
/// host, the GPU's code and the CPU backend's.
///
/// ```
/// # use warpmail_device as warpmail;
/// use warpmail::{Block, Failure, Reply, Thread};
///
/// fn add(_: &mut Thread<Shop>, amount: &u64, sum: &mut u64, total: &mut u64) -> Result<(), Failure> {
///     *total = total.checked_add(*amount).ok_or(Failure::new(1))?;
///     *sum = *total;
///     Ok(())
/// }
///
/// fn convert(cx: &mut Block<Shop>, prices: &[f32], reply: Reply<f32>) -> Result<(), Failure> {
///     let rate = *cx.params();
///     let mut out = cx.reply(reply, prices.len())?;
///     cx.for_each(&mut out, |index, price| *price = prices[index] * rate);
///     Ok(())
/// }
///
/// warpmail::program! {
///     pub struct Shop {
///         state: u64,
///         params: f32,
///     }
///     thread Add(u64) -> u64 = add, stateful;
///     block Convert([f32]) -> [f32] = convert;
/// }
/// ```
///
/// The program is `struct Name;`, or has any of these in braces, in this order and each with a
/// comma:
///
/// | Setting | Meaning | Default |
/// |---|---|---|
/// | `state: T` or `state: T = f` | Each lane's state: zeroed, then passed to `f(&mut T)` | `()` |
/// | `params: T` | What the host sets for all requests; zeroed at first | `()` |
/// | `event: T` | What handlers emit, of at most 240 bytes | `()` |
/// | `shard: T` | What each block of the grid keeps in shared memory | `()` |
/// | `weights: T` | What the host loads for all requests, from [`weights!`](crate::weights!) | none |
/// | `streams: N` | The sequences that recurrent layers keep a state for | 1 |
/// | `scratch: N` | Bytes of scratch shared memory for each request | 8192, and one output of each layer |
/// | `grid_blocks: N` | The blocks of the grid, unless the builder says otherwise | what suits the layers, or no grid |
/// | `max_batch: N` | The most requests that a `batched` handler gets at once, up to 8 | 8 |
///
/// An operation is `WIDTH Name(Input, Buffers...) -> Output = handler;`, with `, stateful` after
/// the handler if it uses the state. One that only a CUDA C++ program implements has no
/// `= handler`. The handler returns `Result<(), Failure>` and takes, in this order:
///
/// | Argument | `thread` | `block` | `grid` |
/// |---|---|---|---|
/// | Context | `&mut Thread<P>` | `&mut Block<P>` | `&mut Grid<P>` |
/// | Input `T` or `[T]` | `&T` or `&[T]` | the same | the same |
/// | Output `T`, zeroed | `&mut T` | `Shared<T>` | `Shared<T>` |
/// | or output `[T]` | `Reply<T>` | the same | the same |
/// | State, if `stateful` | `&mut T` | `Shared<T>` | `Shared<T>` |
/// | Each buffer | see [`In`](crate::In), [`Out`](crate::Out), [`In2d`](crate::In2d), [`Out2d`](crate::Out2d) | | |
///
/// With `, batched` at its end, a `grid` operation's handler serves all the requests that are
/// queued for it in one call. It takes `&[Input]` and `Shared<[Output]>`, of one length, and if it
/// fails, they all do. The input and output must have fixed sizes, and there can be no buffers.
///
/// With `, zero_copy` there instead, a `block` operation's handler reads an input of over 8 KiB
/// straight from the host's memory, so its work overlaps the transfer. That suits a handler whose
/// threads read each element once, side by side, and slows any other.
///
/// With `, after = f` last of all, `f` runs after each reply, and the lane's next request waits for it.
/// It takes the context, and the state if the operation is `stateful`, and returns
/// `Result<(), Failure>`. It also runs once before the first request to each program and each set of
/// weights, and never because a lease has changed. If it fails or panics, the reply stands and an
/// error is logged.
///
/// `-> Output | E` gives the operation an error of its own: a [`Sendable`](crate::Sendable) of at
/// most 96 bytes that has `Debug`. Its handler can also return `Result<(), E>` or
/// [`Result<(), FailureOr<E>>`](crate::FailureOr), and the caller gets the `E` from
/// `Error::handler_error`.
///
/// Doc comments and other attributes may stand before the program and each operation. For
/// `#[cfg]`, put it before the whole macro.
///
/// The macro also imports [`Float`](crate::Float), so that `x.exp()` and its kin work on the GPU.
#[macro_export]
macro_rules! program {
    ($(#[$meta:meta])* $vis:vis struct $name:ident; $($operations:tt)*) => {
        $crate::program! { $(#[$meta])* $vis struct $name {} $($operations)* }
    };
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {
            $(state: $state:ty $(= $init:path)?,)?
            $(params: $params:ty,)?
            $(event: $event:ty,)?
            $(shard: $shard:ty,)?
            $(weights: $weights:ty,)?
            $(streams: $streams:expr,)?
            $(scratch: $scratch:expr,)?
            $(grid_blocks: $grid_blocks:expr,)?
            $(max_batch: $max_batch:expr,)?
        }
        $(
            $(#[$op_meta:meta])*
            $width:ident $op:ident($input:ty $(, $buffer:ty)* $(,)?) -> $output:ty $(| $error:ty)?
            $(= $handler:path $(, $flag:ident $(= $after:path)?)*)?;
        )*
    ) => {
        #[allow(unused_imports, reason = "on the host, std's own methods win")]
        use $crate::Float as _;

        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        $vis struct $name;

        $(
            $(#[$op_meta])*
            #[derive(Clone, Copy, Debug)]
            $vis struct $op;

            impl $crate::Operation for $op {
                type Program = $name;
                type Input = $input;
                type Output = $output;
                type HandlerError = $crate::__program!(or [$($error)?] [()]);
                type Buffers = ($($buffer,)*);
                const HAS_ERROR: bool = $crate::__program!(given $($error)?);
                const NAME: &'static str = stringify!($op);
                const SEALED: $crate::__private::Seal = $crate::__private::Seal;
            }
        )*

        // SAFETY: this is the macro, and `describe` lists the operations in `run`'s order.
        unsafe impl $crate::Handlers for $name {
            type State = $crate::__program!(or [$($state)?] [()]);
            type Params = $crate::__program!(or [$($params)?] [()]);
            type Event = $crate::__program!(or [$($event)?] [()]);
            type Shard = $crate::__program!(or [$($shard)?] [()]);
            type Weights = $crate::__program!(or [$($weights)?] [()]);
            const SCRATCH: usize = Self::PLAN.scratch;
            const GRID_BLOCKS: usize = Self::PLAN.grid_blocks;
            const PLAN: $crate::__private::Plan = $crate::__private::Plan::new(
                <Self::Weights as $crate::nn::Layers>::LAYERS,
                $crate::__private::Declared {
                    has_grid: false $(|| <$crate::__program!(width $width) as $crate::__private::HandlerWidth>::GRID)*,
                    grid_blocks: $crate::__program!(or [$($grid_blocks)?] [0]),
                    streams: $crate::__program!(or [$($streams)?] [1]),
                    scratch: $crate::__program!(or [$(::core::option::Option::Some($scratch))?] [::core::option::Option::None]),
                    shard: ::core::mem::size_of::<Self::Shard>(),
                },
            );
            $(const MAX_BATCH: usize = $max_batch;)?

            fn describe(text: &mut $crate::__private::Text) {
                $crate::__private::describe_program::<Self>(text);
                $(
                    $crate::__private::describe_operation::<$op>(
                        text,
                        concat!(" ", stringify!($width), $crate::__program!(state $($($flag)*)?)),
                    );
                    $crate::__program!(lines text $width $op $($($flag)*)?);
                )*
            }

            unsafe fn init(_state: *mut u8) {
                $($(
                    let init: fn(&mut Self::State) = $init;
                    // SAFETY: the serve loop passes this program's zeroed state.
                    init(unsafe { &mut *_state.cast() });
                )?)?
            }

            #[inline(always)]
            #[allow(unused_variables, dead_code, reason = "a program may have no Rust handlers")]
            unsafe fn run<const BLOCK: bool>(op: u32, input: *const u8, len: u32, output: *mut u8) -> u64 {
                #[allow(clippy::enum_variant_names, clippy::upper_case_acronyms)]
                enum __Number { $($op),* }
                $($crate::__program! {
                    run [$crate::__private::is_operation(op, __Number::$op as u32), BLOCK, input, len, output]
                    $width $op [$($buffer),*] [$($error)?] $($handler $(, $flag)*)?
                })*
                $crate::__private::UNKNOWN
            }

            #[inline(always)]
            #[allow(dead_code, reason = "a program may have no operations")]
            fn has_after(op: u32) -> u32 {
                #[allow(clippy::enum_variant_names, clippy::upper_case_acronyms)]
                enum __Number { $($op),* }
                let call = $crate::__private::AfterCall::<Self>::new(op, false);
                (call.has_own_work() $(|| call.has_work::<$crate::__program!(width $width)>(
                    __Number::$op as u32,
                    $crate::__program!(has_after $($($flag)*)?),
                ))*) as u32
            }

            #[inline(always)]
            #[allow(dead_code, unused_mut, reason = "a program may have no `after` functions")]
            unsafe fn after<const BEGINS: bool>(op: u32) -> u64 {
                #[allow(clippy::enum_variant_names, clippy::upper_case_acronyms)]
                enum __Number { $($op),* }
                let mut call = $crate::__private::AfterCall::<Self>::new(op, BEGINS);
                // SAFETY: the serve loop made this call.
                unsafe { call.do_own_work() };
                $($crate::__program!(after [call $width __Number::$op as u32] [run] $($($flag $(= $after)?,)*)?);)*
                call.outcome()
            }
        }

        $(const _: () = assert!(
            matches!($max_batch, 1..=$crate::__private::MAX_BATCH),
            "`max_batch` must be from 1 to 8"
        );)?

        $crate::__export!($name);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __program {
    (or [] [$($default:tt)*]) => { $($default)* };
    (or [$($given:tt)+] $default:tt) => { $($given)+ };
    (given) => { false };
    (given $ty:ty) => { true };
    (state) => { " stateless " };
    (state stateful $($other:ident)*) => { " stateful " };
    // The host lets stateless requests run side by side.
    (state after) => { " stateful " };
    (state $first:ident $($other:ident)*) => { $crate::__program!(state $($other)*) };
    (has_after) => { false };
    (has_after after $($other:ident)*) => { true };
    (has_after $first:ident $($other:ident)*) => { $crate::__program!(has_after $($other)*) };
    (after $call:tt $state:tt) => {};
    (after [$call:ident $width:ident $number:expr] [$method:ident] after = $after:path,) => {
        // SAFETY: the serve loop made this call. A function that is not safe is no `Fn`.
        unsafe { $call.$method::<$crate::__program!(width $width)>($number, $after) }
    };
    (after $call:tt $state:tt stateful, $($rest:tt)*) => { $crate::__program!(after $call [run_with_state] $($rest)*) };
    (after $call:tt $state:tt after $($rest:tt)*) => {
        compile_error!("write `, after = function` once, last of all")
    };
    (after $call:tt $state:tt $flag:ident, $($rest:tt)*) => { $crate::__program!(after $call $state $($rest)*) };
    (after $call:tt $state:tt $flag:ident $($rest:tt)*) => {
        compile_error!(concat!("`", stringify!($flag), "` takes no function: only `after` does"))
    };
    (lines $text:ident grid $op:ident $(stateful)? batched $(after)?) => {
        $crate::__private::describe_batches::<Self, <$op as $crate::Operation>::Input, <$op as $crate::Operation>::Output>($text)
    };
    (lines $text:ident block $op:ident $(stateful)? zero_copy $(after)?) => { $text.str("zero_copy\n") };
    (lines $($other:tt)*) => {};
    (width thread) => { $crate::__private::OneThread };
    (width block) => { $crate::__private::BlockWide };
    (width grid) => { $crate::__private::GridWide };
    (run $call:tt $width:ident $op:ident $buffers:tt $error:tt) => {
        let _: $crate::__program!(width $width);
    };
    (run $call:tt $width:ident $op:ident $buffers:tt $error:tt $handler:path, stateful $(, $flag:ident)*) => {
        $crate::__program!(form $width [$($flag)*] $op $buffers [$call $width $error $handler, stateful]);
    };
    (run $call:tt $width:ident $op:ident $buffers:tt $error:tt $handler:path $(, $flag:ident)*) => {
        $crate::__program!(form $width [$($flag)*] $op $buffers [$call $width $error $handler]);
    };
    (form $width:ident [$(after)?] $op:ident $buffers:tt [$($rest:tt)*]) => {
        $crate::__program!(call [$op, new, output] $buffers $($rest)*);
    };
    (form block [zero_copy $(after)?] $($rest:tt)*) => { $crate::__program!(form block [] $($rest)*); };
    (form grid [batched $(after)?] $op:ident [] [$($rest:tt)*]) => {
        $crate::__program!(call [$crate::__private::BatchOf<$op>, of_batch, outputs] [] $($rest)*);
    };
    (form $width:ident [$($flag:ident)*] $op:ident $($rest:tt)*) => {
        compile_error!(concat!(
            "`", stringify!($op), "` cannot have `", stringify!($(, $flag)*), "`: after a handler can come `, stateful`, ",
            "and then `, batched` for a `grid` operation without buffers, or `, zero_copy` for a `block` operation, ",
            "and then `, after = function`"
        ));
    };
    (
        call [$op:ty, $new:ident, $view:ident] [$($buffer:ty),*]
        [$chosen:expr, $block:ident, $input:ident, $len:ident, $output:ident]
        $width:ident [$($error:ty)?] $handler:path $(, $stateful:ident)?
    ) => {
        if <$crate::__program!(width $width) as $crate::__private::HandlerWidth>::BLOCK == $block && $chosen {
            type __Call = $crate::__private::HandlerCall<$crate::__program!(width $width), $op>;
            let (mut draft, mut _taken) = ($crate::__private::Draft::default(), 0);
            let mut decoded = ::core::mem::MaybeUninit::uninit();
            // SAFETY: here and below, the serve loop made this call for this operation, and each
            // argument is taken once.
            let call = unsafe { __Call::$new($input, $len, $output) };
            // SAFETY: see above.
            if !unsafe { call.decode(&mut decoded) } {
                return $crate::__private::INVALID_INPUT;
            }
            let handler = $handler;
            // SAFETY: see above.
            let result = match unsafe { (call.context(), call.$view(&mut draft)) } {
                (mut context, Ok(output)) => handler(
                    &mut context,
                    // SAFETY: see above.
                    unsafe { call.input(&decoded) },
                    output,
                    // SAFETY: see above.
                    $(unsafe { call.$stateful() },)?
                    // SAFETY: see above.
                    $(unsafe { call.buffer::<$buffer>(&mut _taken) },)*
                )$(.map_err(|error| call.fail::<$error>(error)))?,
                (_, Err(failure)) => Err(failure),
            };
            #[allow(unused_imports, reason = "only one of the two applies")]
            use $crate::__private::{SafeHandler as _, OtherHandler as _};
            (&$crate::__private::Check(&handler)).handler_is_safe();
            // SAFETY: see above.
            return unsafe { call.finish(result, &mut draft) };
        }
    };
}

/// Exports a program to the serve loop. On the host there is nothing to export.
#[cfg(not(target_arch = "nvptx64"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ($name:ident) => {};
}

/// Exports a program to the serve loop, under the names in `abi.rs`.
#[cfg(target_arch = "nvptx64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ($name:ident) => {
        const _: () = {
            use $crate::Handlers;

            #[unsafe(no_mangle)]
            unsafe extern "C" fn warpmail_v1_run_thread(
                op: u32,
                input: *const u8,
                len: u32,
                output: *mut u8,
            ) -> u64 {
                // SAFETY: the serve loop keeps the contract of `abi.rs`, here and below.
                unsafe { $name::run::<false>(op, input, len, output) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn warpmail_v1_run_block(
                op: u32,
                input: *const u8,
                len: u32,
                output: *mut u8,
            ) -> u64 {
                // SAFETY: see above.
                unsafe { $name::run::<true>(op, input, len, output) }
            }

            #[unsafe(no_mangle)]
            extern "C" fn warpmail_v1_has_after(op: u32) -> u32 {
                <$name as Handlers>::has_after(op)
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn warpmail_v1_after(op: u32) -> u64 {
                // SAFETY: see above.
                unsafe { <$name as Handlers>::after::<false>(op) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn warpmail_v1_begin(flags: u32) -> u64 {
                // SAFETY: see above.
                unsafe { <$name as Handlers>::after::<true>(flags) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn warpmail_v1_init(state: *mut u8) {
                // SAFETY: see above.
                unsafe { <$name as Handlers>::init(state) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn warpmail_v1_describe(out: *mut u8, capacity: u32) -> u32 {
                // SAFETY: see above.
                let out = unsafe { ::core::slice::from_raw_parts_mut(out, capacity as usize) };
                let mut text = $crate::__private::Text::new(out);
                <$name as Handlers>::describe(&mut text);
                text.written() as u32
            }
        };
    };
}

#[cfg(any(not(target_arch = "nvptx64"), warpmail_sequence))]
pub(crate) use __export as export;
