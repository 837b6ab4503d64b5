//! The handlers. This one file is compiled twice: for the host, and for the GPU.

use warpmail::{Block, Failure, Level, Reply, Thread};

warpmail::message! {
    /// A European call option.
    pub struct Order {
        pub spot: f32,
        pub strike: f32,
        pub years: f32,
    }
    /// What the host may change at any time.
    pub struct Market {
        pub rate: f32,
        pub volatility: f32,
    }
    /// A moving average, which lives on the GPU between calls.
    pub struct Average {
        pub value: f32,
        pub weight: f32,
    }
}

/// The error code of an order that has already expired.
pub const EXPIRED: u32 = 1;

/// The normal distribution function, to within 0.0002.
fn normal(x: f32) -> f32 {
    0.5 * (1.0 + (0.797_884_6 * (x + 0.044_715 * x * x * x)).tanh())
}

/// One thread for each request: the Black-Scholes formula.
fn price(cx: &mut Thread<Desk>, order: &Order, quote: &mut f32) -> Result<(), Failure> {
    if order.years <= 0.0 {
        return Err(Failure::new(EXPIRED));
    }
    let Market { rate, volatility } = *cx.params();
    let spread = volatility * order.years.sqrt();
    let discounted = order.strike * (-rate * order.years).exp();
    let d = (order.spot / discounted).ln() / spread + spread / 2.0;
    *quote = order.spot * normal(d) - discounted * normal(d - spread);
    Ok(())
}

fn start(average: &mut Average) {
    average.weight = 0.25;
}

/// A handler with state, which reports a jump while it runs.
fn smooth(
    cx: &mut Thread<Desk>,
    tick: &f32,
    out: &mut f32,
    average: &mut Average,
) -> Result<(), Failure> {
    if (tick - average.value).abs() > 50.0 {
        cx.emit(tick);
        cx.log(Level::Warn, format_args!("a tick jumped"));
    }
    average.value += average.weight * (tick - average.value);
    *out = average.value;
    Ok(())
}

/// One block for each request, on a message of any length.
fn softmax(cx: &mut Block<Desk>, scores: &[f32], reply: Reply<f32>) -> Result<(), Failure> {
    let top = cx.reduce(0..scores.len(), f32::MIN, |index| scores[index], f32::max);
    let mut weights = cx.scratch::<f32>(scores.len())?;
    cx.for_each(&mut weights, |index, weight| {
        *weight = (scores[index] - top).exp()
    });
    let total = cx.sum(0..weights.len(), |index| weights[index]);
    let mut shares = cx.reply(reply, scores.len())?;
    cx.for_each(&mut shares, |index, share| *share = weights[index] / total);
    Ok(())
}

warpmail::program! {
    pub struct Desk {
        state: Average = start,
        params: Market,
        event: f32,
    }
    thread Price(Order) -> f32 = price;
    thread Smooth(f32) -> f32 = smooth, stateful;
    block Softmax([f32]) -> [f32] = softmax;
}
