//! The handlers that `docs/handlers.md` shows after its first program.

use warpmail::{Block, Failure, Reply, Thread};

fn center(cx: &mut Block<Bank>, values: &[f32], reply: Reply<f32>) -> Result<(), Failure> {
    let mean = cx.sum(0..values.len(), |index| values[index]) / values.len() as f32;
    let mut out = cx.reply(reply, values.len())?;
    cx.for_each(&mut out, |index, value| *value = values[index] - mean);
    Ok(())
}

fn open(balance: &mut u64) {
    *balance = 1000;
}

fn spend(
    cx: &mut Thread<Bank>,
    amount: &u64,
    left: &mut u64,
    balance: &mut u64,
) -> Result<(), Failure> {
    *balance = balance.checked_sub(*amount).ok_or(Failure::new(7))?;
    if *balance < *cx.params() {
        cx.emit(balance);
    }
    *left = *balance;
    Ok(())
}

warpmail::program! {
    pub struct Bank {
        state: u64 = open,
        params: u64,
        event: u64,
    }
    thread Spend(u64) -> u64 = spend, stateful;
    block Center([f32]) -> [f32] = center;
}
