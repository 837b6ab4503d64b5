//! The example of work after a reply in `docs/handlers.md`.

use warpmail::{Block, Failure, Shared};

warpmail::message! {
    pub struct Window {
        prices: [f32; 1000],
        next: u32,
        mean: f32,
    }
}

fn surprise(
    cx: &mut Block<Prices>,
    price: &f32,
    mut out: Shared<f32>,
    mut window: Shared<Window>,
) -> Result<(), Failure> {
    cx.once(&mut out, |out| *out = price - window.mean);
    cx.once(&mut window, |window| {
        window.prices[window.next as usize] = *price
    });
    cx.once(&mut window, |window| window.next = (window.next + 1) % 1000);
    Ok(())
}

fn average(cx: &mut Block<Prices>, mut window: Shared<Window>) -> Result<(), Failure> {
    let sum = cx.sum(0..1000, |at| window.prices[at]);
    cx.once(&mut window, |window| window.mean = sum / 1000.0);
    Ok(())
}

warpmail::program! {
    pub struct Prices {
        state: Window,
    }
    block Surprise(f32) -> f32 = surprise, stateful, after = average;
}
