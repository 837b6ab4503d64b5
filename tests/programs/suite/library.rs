//! Handlers that use `core` as ordinary code does. Most need more than the GPU's usual stack.

use core::cell::Cell;
use core::fmt::{self, Display, Write};
use core::hint::black_box;
use core::str::from_utf8;
use core::time::Duration;

use warpmail::{Block, Failure, Grid, Level, Reply, Shared, Thread};

type Cx<'a, 'b> = &'a mut Thread<'b, Library>;
type Outcome = Result<(), Failure>;

fn sort(_: Cx, input: &[u64; 64], out: &mut [u64; 64]) -> Outcome {
    *out = *input;
    out.sort_unstable();
    Ok(())
}

fn sort_floats(cx: Cx, input: &[f32], reply: Reply<f32>) -> Outcome {
    let out = cx.reply(reply, input.len())?;
    out.copy_from_slice(input);
    out.sort_unstable_by(f32::total_cmp);
    Ok(())
}

/// The median, and how many numbers are below the first.
fn select(_: Cx, input: &[u64; 64], out: &mut [u64; 2]) -> Outcome {
    let mut numbers = *input;
    out[0] = *numbers.select_nth_unstable(32).1;
    numbers.sort_unstable();
    out[1] = numbers.partition_point(|number| *number < input[0]) as u64;
    Ok(())
}

struct Text([u8; 1024], usize);

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let place = self.0.get_mut(self.1..self.1 + text.len());
        place.ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.1 += text.len();
        Ok(())
    }
}

#[derive(Debug)]
#[allow(dead_code, reason = "only `Debug` reads the fields")]
struct Quote {
    name: &'static str,
    prices: [Option<f64>; 2],
    age: Duration,
}

fn format(cx: Cx, number: &f64, reply: Reply<u8>) -> Outcome {
    let (mut text, short, whole) = (Text([0; 1024], 0), *number as f32, *number as i64);
    let quote = Some(Quote {
        name: "tab\t",
        prices: [Some(*number), None],
        age: Duration::from_micros(whole.unsigned_abs() % 10_000_000),
    });
    write!(
        text,
        "{short:.2} {short:e} {whole:+08} {whole:#x} {quote:#?}"
    )
    .map_err(|_| Failure::new(1))?;
    cx.reply_with(reply, &text.0[..text.1])
}

/// The sum of the floats and the sum of the integers, among words with commas between them.
fn parse(_: Cx, input: &[u8], out: &mut [f64; 2]) -> Outcome {
    for word in from_utf8(input).map_err(|_| Failure::new(1))?.split(',') {
        out[0] += word.trim().parse::<f64>().map_err(|_| Failure::new(2))?;
        out[1] += f64::from(word.trim().parse::<i32>().unwrap_or(0));
    }
    Ok(())
}

trait Stage {
    fn apply(&self, value: u64) -> u64;
}

struct Times(u64);

impl Stage for Times {
    fn apply(&self, value: u64) -> u64 {
        value.wrapping_mul(self.0)
    }
}

/// Keeps a table on the stack while it calls the next stage.
struct Table<'a>(&'a dyn Stage);

impl Stage for Table<'_> {
    fn apply(&self, value: u64) -> u64 {
        let table: [u64; 128] = black_box(core::array::from_fn(|at| value ^ (at as u64) << 7));
        table[self.0.apply(value) as usize % 128].wrapping_add(value)
    }
}

fn dispatch(_: Cx, value: &u64, out: &mut u64) -> Outcome {
    let times = Times(*value | 1);
    let table = Table(black_box(&times));
    let stages: [&dyn Stage; 2] = black_box([&times, &table]);
    let turn: fn(u64) -> u64 = black_box(u64::reverse_bits);
    *out = turn(
        stages
            .iter()
            .fold(*value, |value, stage| stage.apply(value)),
    );
    Ok(())
}

/// Counts the primes below `limit` in 4 KiB of stack.
fn sieve(_: Cx, limit: &u32, out: &mut u32) -> Outcome {
    let mut crossed = [false; 4096];
    let crossed = &mut crossed[..*limit as usize];
    for number in 2..crossed.len() {
        if !crossed[number] {
            *out += 1;
            let multiples = crossed.iter_mut().step_by(number);
            multiples.for_each(|multiple| *multiple = true);
        }
    }
    Ok(())
}

/// The sum of the numbers up to `depth`, with over 64 bytes of stack for each.
#[inline(never)]
fn descend(depth: u64) -> u64 {
    let kept = black_box([depth; 8]);
    match depth {
        0 => 0,
        _ => descend(depth - 1) + black_box(&kept)[7],
    }
}

fn recurse(_: Cx, depth: &u64, out: &mut u64) -> Outcome {
    *out = descend(*depth);
    Ok(())
}

/// Calls itself through a pointer.
struct Countdown;

impl Stage for Countdown {
    fn apply(&self, value: u64) -> u64 {
        match value {
            0 => 0,
            _ => black_box(black_box::<&dyn Stage>(self).apply(value - 1)) + value,
        }
    }
}

fn recurse_indirectly(_: Cx, depth: &u64, out: &mut u64) -> Outcome {
    *out = black_box::<&dyn Stage>(&Countdown).apply(*depth);
    Ok(())
}

/// Only one thread of many goes deep.
fn recurse_in_block(cx: &mut Block<Library>, depth: &u64, mut out: Shared<u64>) -> Outcome {
    let sum = cx.sum(0..300, |at| descend(if at == 77 { *depth } else { 0 }));
    cx.once(&mut out, |out| *out = sum);
    Ok(())
}

fn recurse_in_grid(cx: &mut Grid<Library>, depth: &u64, mut out: Shared<u64>) -> Outcome {
    let sum = cx.sum_across(0..300, |at| descend(if at == 299 { *depth } else { 0 }))?;
    cx.once(&mut out, |out| *out = sum);
    Ok(())
}

fn log_float(cx: Cx, number: &f32, _: &mut ()) -> Outcome {
    cx.log(Level::Warn, format_args!("price {number:.2}"));
    Ok(())
}

/// Counts how often it is displayed.
struct Counted(Cell<u32>);

impl Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.set(self.0.get() + 1);
        f.write_str("counted")
    }
}

/// Meets at a barrier only if the line was formatted.
fn log_and_branch(cx: &mut Block<Library>, _: &(), mut out: Shared<u32>) -> Outcome {
    let counted = Counted(Cell::new(0));
    cx.log(Level::Warn, format_args!("{counted}"));
    if counted.0.get() == 1 {
        let sum = cx.sum(0..1000, |_| 1);
        cx.once(&mut out, |out| *out = sum);
    }
    Ok(())
}

fn log_and_branch_in_grid(cx: &mut Grid<Library>, _: &(), mut out: Shared<u32>) -> Outcome {
    let counted = Counted(Cell::new(0));
    cx.log(Level::Warn, format_args!("{counted}"));
    if counted.0.get() == 1 {
        let sum = cx.sum_across(0..1000, |_| 1)?;
        cx.once(&mut out, |out| *out = sum);
    }
    Ok(())
}

warpmail::program! {
    pub struct Library;
    thread Sort([u64; 64]) -> [u64; 64] = sort;
    thread SortFloats([f32]) -> [f32] = sort_floats;
    thread Select([u64; 64]) -> [u64; 2] = select;
    thread Format(f64) -> [u8] = format;
    thread Parse([u8]) -> [f64; 2] = parse;
    thread Dispatch(u64) -> u64 = dispatch;
    thread Sieve(u32) -> u32 = sieve;
    thread Recurse(u64) -> u64 = recurse;
    thread RecurseIndirectly(u64) -> u64 = recurse_indirectly;
    block RecurseInBlock(u64) -> u64 = recurse_in_block;
    grid RecurseInGrid(u64) -> u64 = recurse_in_grid;
    thread LogFloat(f32) -> () = log_float;
    block LogAndBranch(()) -> u32 = log_and_branch;
    grid LogAndBranchInGrid(()) -> u32 = log_and_branch_in_grid;
}
