//! Every kind of layer at awkward sizes. A GPU build has the program that its line of `ptx.list` names.
#![forbid(unsafe_code)]

use warpmail::nn::{Dense, Gru, LayerNorm, Lstm, Table};
use warpmail::{Bf16, F16};

pub const STREAMS: usize = 5;

warpmail::weights! {
    pub struct Net {
        pub a: Dense<f32, 37, 531>,
        pub b: Dense<F16, 531, 67>,
        pub c: Dense<Bf16, 67, 301, false>,
        pub norm: LayerNorm<301>,
        pub d: Dense<F16, 301, 1>,
        pub e: Dense<Bf16, 1, 3> = "head.0",
        pub words: Table<[[F16; 37]; 7]> = "words.weight",
        pub lstm: Lstm<F16, 37, 45, 3>,
        pub gru: Gru<Bf16, 45, 19, 2>,
        pub wide: Gru<f32, 19, 261, 1, false>,
        pub tiny: Lstm<f32, 1, 1>,
    }
}

warpmail::message! {
    pub struct Forwarded {
        pub a: [f32; 531],
        pub b: [f32; 67],
        pub c: [f32; 301],
        pub norm: [f32; 301],
        pub d: [f32; 1],
        pub e: [f32; 3],
    }

    pub struct Tick {
        pub stream: u32,
        /// The steps that `lstm` takes before the one that the others follow.
        pub extra_steps: u32,
        /// Which of the `words` is added to the inputs. One that is not there panics after the steps.
        pub word: u32,
        pub inputs: [f32; 37],
    }

    pub struct Stepped {
        pub lstm: [f32; 45],
        pub gru: [f32; 19],
        pub wide: [f32; 261],
        pub tiny: [f32; 1],
    }
}

/// Takes a step that only the last block's panic drops.
#[cfg(not(variant = "block"))]
fn panic_apart<P: warpmail::Handlers<Weights = Net>>(
    cx: &mut warpmail::Grid<P>,
    &stream: &u32,
    reply: warpmail::Reply<u32>,
) -> Result<(), warpmail::Failure> {
    let blocks = cx.blocks();
    cx.weights().lstm.step(cx, stream as usize, &[1.0; 37])?;
    cx.gather_reply(reply, blocks, |_, rank, _, _| {
        assert!(rank + 1 < blocks);
        Ok(())
    })
}

macro_rules! program {
    ($module:ident: $width:ident $context:ident $($blocks:literal, $split:ident)?) => {
        pub mod $module {
            use warpmail::nn::Activation;
            use warpmail::{Failure, Shared, $context};

            use super::{Forwarded, Net, STREAMS, Stepped, Tick};

            type Cx<'a, 'b> = &'a mut $context<'b, Model>;
            type Outcome = Result<(), Failure>;

            fn forward(cx: Cx, input: &[f32; 37], mut out: Shared<Forwarded>) -> Outcome {
                let net = cx.weights();
                let a = net.a.forward(cx, input, Activation::Gelu)?;
                cx.copy(&a[..], &mut out.part(|out| &out.a[..]));
                net.b.forward_into(cx, &a, Activation::LeakyRelu(0.125), &mut out.part(|out| &out.b))?;
                let c = net.c.forward(cx, &out.b, Activation::Tanh)?;
                let norm = net.norm.forward(cx, &c, 1e-5)?;
                let d = net.d.forward(cx, &norm, Activation::None)?;
                cx.copy(&c[..], &mut out.part(|out| &out.c[..]));
                cx.copy(&norm[..], &mut out.part(|out| &out.norm[..]));
                cx.copy(&d[..], &mut out.part(|out| &out.d[..]));
                net.e.forward_into(cx, &d, Activation::Sigmoid, &mut out.part(|out| &out.e))
            }

            fn step(cx: Cx, tick: &Tick, mut out: Shared<Stepped>) -> Outcome {
                let (net, stream) = (cx.weights(), tick.stream as usize);
                let (words, mut inputs) = (&*net.words, cx.scratch::<f32>(37)?);
                cx.for_each(&mut inputs, |at, input| {
                    *input = tick.inputs[at] + words[tick.word as usize % 7][at].to_f32()
                });
                for _ in 0..=tick.extra_steps {
                    net.lstm.step_into(cx, stream, &inputs.as_chunks().0[0], &mut out.part(|out| &out.lstm))?;
                }
                let gru = net.gru.step(cx, stream, &out.lstm)?;
                cx.copy(&gru[..], &mut out.part(|out| &out.gru[..]));
                net.wide.step_into(cx, stream, &gru, &mut out.part(|out| &out.wide))?;
                net.tiny.step_into(cx, stream, &gru.as_chunks().0[0], &mut out.part(|out| &out.tiny))?;
                assert!(tick.word < 7);
                Ok(())
            }

            fn reset(cx: Cx, &stream: &u32, _: Shared<()>) -> Outcome {
                let net = cx.weights();
                net.lstm.reset(cx, stream as usize)?;
                net.gru.reset(cx, stream as usize)?;
                net.wide.reset(cx, stream as usize)?;
                net.tiny.reset(cx, stream as usize)
            }

            warpmail::program! {
                pub struct Model {
                    weights: Net,
                    streams: STREAMS,
                    $(grid_blocks: $blocks,)?
                }
                $width Forward([f32; 37]) -> Forwarded = forward;
                $width Step(Tick) -> Stepped = step;
                $width Reset(u32) -> () = reset;
                $(grid $split(u32) -> [u32] = super::panic_apart;)?
            }
        }
    };
}

#[cfg(any(not(target_arch = "nvptx64"), variant = "block"))]
program!(in_block: block Block);
#[cfg(any(not(target_arch = "nvptx64"), variant = "5"))]
program!(in_5: grid Grid 5, PanicApart);
#[cfg(any(not(target_arch = "nvptx64"), variant = "23"))]
program!(in_23: grid Grid 23, PanicApart);
