//! The models' programs. A GPU build has the one that its line of `ptx.list` names.
#![forbid(unsafe_code)]

/// The streams of each LSTM.
pub const STREAMS: usize = 1024;

macro_rules! lstm {
    ($module:ident, $inputs:literal, $layers:literal x $units:literal) => {
        /// An LSTM with one output.
        pub mod $module {
            use warpmail::nn::{Activation, Dense, Lstm};
            use warpmail::{F16, Failure, Grid, Shared};

            /// The inputs of one step.
            pub type Inputs = [f32; $inputs];

            warpmail::weights! {
                /// The layers.
                pub struct Net {
                    lstm: Lstm<F16, $inputs, $units, $layers>,
                    head: Dense<F16, $units, 1>,
                }
            }

            warpmail::message! {
                /// The inputs of one step of any stream.
                pub struct Tick {
                    /// The inputs.
                    pub inputs: Inputs,
                    /// The stream.
                    pub stream: u32,
                }
            }

            #[inline(always)]
            fn predict(
                cx: &mut Grid<Model>,
                stream: usize,
                inputs: &Inputs,
                mut out: Shared<[f32; 1]>,
            ) -> Result<(), Failure> {
                let net = cx.weights();
                let hidden = net.lstm.step(cx, stream, inputs)?;
                net.head
                    .forward_into(cx, &hidden, Activation::None, &mut out)
            }

            #[inline(always)]
            fn step(
                cx: &mut Grid<Model>,
                inputs: &Inputs,
                out: Shared<[f32; 1]>,
            ) -> Result<(), Failure> {
                predict(cx, 0, inputs, out)
            }

            #[inline(always)]
            fn step_any(
                cx: &mut Grid<Model>,
                tick: &Tick,
                out: Shared<[f32; 1]>,
            ) -> Result<(), Failure> {
                predict(cx, tick.stream as usize, &tick.inputs, out)
            }

            fn reset(cx: &mut Grid<Model>, stream: &u32, _: Shared<()>) -> Result<(), Failure> {
                cx.weights().lstm.reset(cx, *stream as usize)
            }

            warpmail::program! {
                /// Its program.
                pub struct Model {
                    weights: Net,
                    streams: super::STREAMS,
                }
                /// One step of stream 0.
                grid Step(Inputs) -> [f32; 1] = step;
                /// One step of any stream.
                grid StepAny(Tick) -> [f32; 1] = step_any;
                /// Makes a stream's state zeros.
                grid Reset(u32) -> () = reset;
            }
        }
    };
}

#[cfg(any(not(target_arch = "nvptx64"), variant = "lstm_s"))]
lstm!(lstm_s, 128, 2 x 96);
#[cfg(any(not(target_arch = "nvptx64"), variant = "lstm_m"))]
lstm!(lstm_m, 192, 3 x 160);
#[cfg(any(not(target_arch = "nvptx64"), variant = "lstm_l"))]
lstm!(lstm_l, 512, 4 x 736);
#[cfg(any(not(target_arch = "nvptx64"), variant = "lstm_odd"))]
lstm!(lstm_odd, 100, 3 x 72);

/// A perceptron with three hidden layers.
#[cfg(any(not(target_arch = "nvptx64"), variant = "mlp"))]
pub mod mlp {
    use warpmail::nn::{Activation, Dense};
    use warpmail::{F16, Failure, Grid, Shared};

    warpmail::weights! {
        /// The layers.
        pub struct Net {
            first: Dense<F16, 784, 1024>,
            second: Dense<F16, 1024, 1024>,
            third: Dense<F16, 1024, 256>,
            head: Dense<F16, 256, 10>,
        }
    }

    fn step(
        cx: &mut Grid<Model>,
        inputs: &[f32; 784],
        mut out: Shared<[f32; 10]>,
    ) -> Result<(), Failure> {
        let net = cx.weights();
        let values = net.first.forward(cx, inputs, Activation::Relu)?;
        let values = net.second.forward(cx, &values, Activation::Relu)?;
        let values = net.third.forward(cx, &values, Activation::Relu)?;
        net.head
            .forward_into(cx, &values, Activation::None, &mut out)
    }

    warpmail::program! {
        /// Its program.
        pub struct Model {
            weights: Net,
        }
        /// The ten scores of one input.
        grid Step([f32; 784]) -> [f32; 10] = step;
    }
}
