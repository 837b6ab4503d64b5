//! A model as a list of layers, and the macro that declares one.

use super::part::Memory;
use super::plan::{Kind, Place, Planned};
use super::scratch::Scratch;
use crate::handler::message::Text;

/// One field of a model.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a layer",
    note = "a field of `weights!` is a `Dense`, an `Lstm`, a `Gru` or a `LayerNorm`, or plain data in a `Table`"
)]
pub trait Layer: Sized + 'static {
    /// What it is.
    const KIND: Kind;

    /// # Safety
    /// A handler is running, and that is this layer's memory in its program's plan.
    unsafe fn open(memory: Memory) -> Self;

    /// Does the work that its last use has left for after the reply.
    ///
    /// # Safety
    /// It was opened with that plan, and all threads of the block call this together.
    #[inline(always)]
    unsafe fn catch_up<P: Planned>(&self) {}

    /// Writes its field of the manifest's `tables`, if it is a table.
    #[inline(always)]
    fn describe_table(text: &mut Text, name: &str, place: Place) {
        if let Kind::Table(.., describe) = Self::KIND {
            text.numbered(name, "@", place.table);
            describe(text);
            text.str(",");
        }
    }

    /// Writes its line of the manifest, if it is no table.
    #[inline(always)]
    fn describe(text: &mut Text, name: &str) {
        Self::KIND.describe(text, name);
    }
}

impl Kind {
    /// Writes the manifest's line for a layer called `name`, if it is no table.
    #[inline(always)]
    pub fn describe(&self, text: &mut Text, name: &str) {
        let (words, numbers) = match *self {
            Kind::Table(..) => return,
            Kind::Norm(width) => ([" norm ", "f32"], [width, width, 1, 1]),
            Kind::Matrices(sizes) => {
                let kind = match sizes.gates {
                    1 => " dense ",
                    3 => " gru ",
                    _ => " lstm ",
                };
                let numbers = [
                    sizes.inputs,
                    sizes.units,
                    sizes.depth,
                    sizes.has_bias.into(),
                ];
                ([kind, sizes.number.name()], numbers)
            }
        };
        text.str("layer ");
        text.str(name);
        text.str(words[0]);
        text.str(words[1]);
        end_line(text, numbers);
    }
}

#[inline(always)]
fn end_line<const N: usize>(text: &mut Text, numbers: [usize; N]) {
    for number in numbers {
        text.str(" ");
        text.number(number);
    }
    text.str("\n");
}

/// A model's layers. [`weights!`](crate::weights!) implements it, and `()` has none.
///
/// # Safety
/// Only that macro may implement it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a model",
    note = "declare it with `warpmail::weights!`, with any plain data in a `Table`"
)]
pub unsafe trait Layers: Sized + 'static {
    #[doc(hidden)]
    const LAYERS: &'static [Kind];

    #[doc(hidden)]
    const NAMES: &'static [&'static str];

    #[doc(hidden)]
    unsafe fn open<P: Planned>(scratch: Scratch) -> Self;

    #[doc(hidden)]
    unsafe fn catch_up<P: Planned>(&self);

    #[doc(hidden)]
    fn describe_tables<P: Planned>(text: &mut Text);

    #[doc(hidden)]
    fn describe_layers(text: &mut Text);
}

/// Every model but `()`.
#[diagnostic::on_unimplemented(
    message = "this program has no weights",
    note = "add `weights: YourModel,` to its settings in `program!`"
)]
pub trait HasLayers {}

// SAFETY: there is nothing to place.
unsafe impl Layers for () {
    const LAYERS: &'static [Kind] = &[];
    const NAMES: &'static [&'static str] = &[];

    unsafe fn open<P: Planned>(_: Scratch) {}

    unsafe fn catch_up<P: Planned>(&self) {}

    fn describe_tables<P: Planned>(_: &mut Text) {}

    fn describe_layers(_: &mut Text) {}
}

/// Does the work that the layers of `L` have left for after the reply.
///
/// # Safety
/// That is the running program's model and plan, and all threads of the block call this together.
#[inline(always)]
pub unsafe fn catch_up<L: Layers, P: Planned>() {
    if const { P::PLAN.stream_bytes() > 0 } {
        // SAFETY: the caller's promise.
        unsafe { L::open::<P>(Scratch::start()).catch_up::<P>() };
    }
}

/// Writes the manifest's lines about the weights.
#[inline(always)]
pub fn describe_weights<L: Layers, P: Planned>(text: &mut Text) {
    if const { P::PLAN.tables_bytes() > 0 } {
        text.str("tables {");
        L::describe_tables::<P>(text);
        text.str("}");
        text.number(const { P::PLAN.tables_bytes() });
        text.str("\n");
    }
    if const { P::PLAN.part_bytes() > 0 } {
        L::describe_layers(text);
        text.str("split");
        let numbers = const {
            let plan = P::PLAN;
            [
                plan.blocks,
                plan.part_bytes(),
                plan.streams,
                plan.stream_bytes(),
            ]
        };
        end_line(text, numbers);
    }
}

/// Declares a model: the layers whose weights the host loads, and that stay on the GPU.
///
/// Each field is a [`Dense`](crate::nn::Dense), an [`Lstm`](crate::nn::Lstm), a [`Gru`](crate::nn::Gru),
/// a [`LayerNorm`](crate::nn::LayerNorm) or a [`Table`](crate::nn::Table). It is named like its module in
/// PyTorch, or else has `= "name"` after its type. A program names the model as its `weights`, and its
/// handlers get the layers from the context.
///
/// ```
/// # use warpmail_device as warpmail;
/// use warpmail::nn::{Activation, Dense};
/// use warpmail::{F16, Failure, Grid, Shared};
///
/// warpmail::weights! {
///     pub struct Net {
///         hidden: Dense<F16, 64, 256> = "0",
///         head: Dense<F16, 256, 10> = "2",
///     }
/// }
///
/// fn score(cx: &mut Grid<Model>, input: &[f32; 64], mut out: Shared<[f32; 10]>) -> Result<(), Failure> {
///     let net = cx.weights();
///     let hidden = net.hidden.forward(cx, input, Activation::Relu)?;
///     net.head.forward_into(cx, &hidden, Activation::None, &mut out)
/// }
///
/// warpmail::program! {
///     pub struct Model {
///         weights: Net,
///     }
///     grid Score([f32; 64]) -> [f32; 10] = score;
/// }
/// ```
#[macro_export]
macro_rules! weights {
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {
            $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $ty:ty $(= $module:literal)?),+ $(,)?
        }
    ) => {
        $(#[$meta])*
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $ty,)+
        }

        const _: () = {
            use $crate::__private::{Layer as __Layer, Planned as __Planned, Text as __Text};

            #[allow(non_camel_case_types, clippy::enum_variant_names)]
            enum __Number { $($field),+ }

            impl $crate::__private::HasLayers for $name {}

            // SAFETY: this is the macro, and each layer gets the place of its own number.
            unsafe impl $crate::nn::Layers for $name {
                const LAYERS: &'static [$crate::__private::Kind] = &[$(<$ty as __Layer>::KIND),+];
                const NAMES: &'static [&'static str] = &[$($crate::__program!(or [$($module)?] [stringify!($field)])),+];

                #[inline(always)]
                unsafe fn open<__P: __Planned>(scratch: $crate::__private::Scratch) -> Self {
                    // SAFETY: the caller's promise.
                    unsafe {
                        Self { $($field: __Layer::open($crate::__private::Memory {
                            place: const { __P::PLAN.place(__Number::$field as usize) },
                            scratch,
                        }),)+ }
                    }
                }

                #[inline(always)]
                unsafe fn catch_up<__P: __Planned>(&self) {
                    // SAFETY: the caller's promise.
                    unsafe { $(__Layer::catch_up::<__P>(&self.$field);)+ }
                }

                fn describe_tables<__P: __Planned>(text: &mut __Text) {
                    $(<$ty as __Layer>::describe_table(
                        text,
                        stringify!($field),
                        const { __P::PLAN.place(__Number::$field as usize) },
                    );)+
                }

                fn describe_layers(text: &mut __Text) {
                    $(<$ty as __Layer>::describe(text, stringify!($field));)+
                }
            }
        };
    };
}
