//! Handlers that run on one thread. A `// site:` comment names a line that tests expect to panic.

#[path = "clock.rs"]
mod clock;

use warpmail::{Failure, Level, Reply, Thread};

type Cx<'a, 'b> = &'a mut Thread<'b, Narrow>;
type Outcome = Result<(), Failure>;

warpmail::message! {
    /// A lane's state.
    pub struct Ledger {
        /// Starts at [`OPENING`].
        pub balance: u64,
        /// The latest amounts, newest first.
        pub history: [u64; 3],
    }
}

pub const OPENING: u64 = 1000;
pub const PRIMES: [u32; 8] = [2, 3, 5, 7, 11, 13, 17, 19];

fn open(ledger: &mut Ledger) {
    ledger.balance += OPENING;
}

/// Panics on an amount of 13, when it has changed the history but not the balance.
fn deposit(_: Cx, amount: &u64, out: &mut Ledger, ledger: &mut Ledger) -> Outcome {
    ledger.history = [*amount, ledger.history[0], ledger.history[1]];
    assert!(*amount != 13); // site: deposit
    ledger.balance += amount;
    *out = *ledger;
    Ok(())
}

fn divide(_: Cx, [a, b]: &[u32; 2], out: &mut u32) -> Outcome {
    *out = a.checked_div(*b).ok_or(Failure::new(*a))?;
    Ok(())
}

fn prime(_: Cx, index: &u32, out: &mut u32) -> Outcome {
    *out = PRIMES[*index as usize]; // site: prime
    Ok(())
}

fn mirror<const N: usize>(_: Cx, input: &[u32; N], out: &mut [u32; N]) -> Outcome {
    let pairs = out.iter_mut().zip(input.iter().rev());
    pairs.for_each(|(out, word)| *out = *word);
    Ok(())
}

fn mark(_: Cx, index: &u32, out: &mut [u32; 16]) -> Outcome {
    out[*index as usize % 16] = u32::MAX;
    Ok(())
}

/// Leaves every second element as it was given.
fn evens(cx: Cx, len: &u32, reply: Reply<u16>) -> Outcome {
    let elements = cx.reply(reply, *len as usize)?.iter_mut().enumerate();
    elements.step_by(2).for_each(|(at, out)| *out = at as u16);
    Ok(())
}

fn rest(cx: Cx, input: &[u8], reply: Reply<u8>) -> Outcome {
    match input.split_first() {
        Some((_, rest)) => cx.reply_with(reply, rest),
        None => Ok(()),
    }
}

fn whereabouts(cx: Cx, _: &(), out: &mut [u32; 2]) -> Outcome {
    *out = [cx.lane() as u32, *cx.params()];
    Ok(())
}

fn hold(cx: Cx, name: &u32, _: &mut ()) -> Outcome {
    cx.emit(&[*name, 0]);
    clock::until_stopped(|| cx.should_stop())
}

fn busy(cx: Cx, micros: &u32, _: &mut (), _: &mut Ledger) -> Outcome {
    cx.emit(&[*micros, 0]);
    clock::busy(*micros);
    Ok(())
}

fn chatter(cx: Cx, [name, count]: &[u32; 2], _: &mut ()) -> Outcome {
    (0..*count).for_each(|number| cx.emit(&[*name, number]));
    Ok(())
}

fn say(cx: Cx, number: &u32, _: &mut ()) -> Outcome {
    cx.log(Level::Error, format_args!("a plain line"));
    cx.log(Level::Warn, format_args!("number {number}"));
    cx.log(Level::Info, format_args!("{number:x<300}"));
    cx.log(Level::Debug, format_args!("for debugging"));
    cx.log(Level::Trace, format_args!("fine detail"));
    Ok(())
}

warpmail::program! {
    pub struct Narrow {
        state: Ledger = open,
        params: u32,
        event: [u32; 2],
    }
    thread Deposit(u64) -> Ledger = deposit, stateful;
    thread Divide([u32; 2]) -> u32 = divide;
    thread Prime(u32) -> u32 = prime;
    /// The longest message that is served in batches.
    thread Mirror([u32; 24]) -> [u32; 24] = mirror;
    thread LongMirror([u32; 25]) -> [u32; 25] = mirror;
    thread Mark(u32) -> [u32; 16] = mark;
    thread Evens(u32) -> [u16] = evens;
    thread Rest([u8]) -> [u8] = rest;
    thread Whereabouts(()) -> [u32; 2] = whereabouts;
    /// Emits its input, and runs until it is told to stop.
    thread Hold(u32) -> () = hold;
    /// Emits its input, and runs for that many microseconds whatever it is told.
    thread Busy(u32) -> () = busy, stateful;
    thread Chatter([u32; 2]) -> () = chatter;
    thread Say(u32) -> () = say;
    thread Unwritten(u32) -> u32;
}
