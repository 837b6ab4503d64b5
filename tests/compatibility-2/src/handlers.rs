//! What is new to handlers in both languages. `header.cu` has the same operations.

use warpmail::nn::Table;
use warpmail::{
    Bf16, Block, Encoded, F16, Failure, FailureOr, Grid, Handle, Level, Message, Reply, Shared,
    Thread, log,
};

#[derive(Message, Clone, Copy, Debug, PartialEq)]
pub enum Style {
    European,
    Capped(f32),
    Barrier { level: f32, knock_in: bool },
}

#[derive(Message)]
pub struct Request {
    pub style: Style,
    pub spot: f32,
    pub strike: Option<f32>,
}

#[derive(Message, Clone, Copy, Debug, PartialEq)]
#[repr(u16)]
pub enum Refusal {
    NoStrike,
    Worthless = 7,
}

#[derive(Message, Clone, Copy, Debug, PartialEq)]
pub struct Several<T, const N: usize> {
    pub all: [T; N],
}

#[derive(Message, Clone, Copy, Debug, PartialEq)]
pub struct Sundry {
    pub wide: u128,
    pub letter: char,
    pub narrow: F16,
    pub brain: Bf16,
    pub pair: (u8, u32),
    pub outcome: Result<u32, Refusal>,
    pub flags: Several<bool, 2>,
}

#[derive(Message, Clone, Copy)]
#[repr(C)]
pub struct Kept {
    pub style: Encoded<Style>,
    pub afters: u32,
}

warpmail::weights! {
    pub struct Tables {
        rates: Table<[f32; 2]>,
    }
}

type Done = Result<(), Failure>;

pub fn price(cx: &mut Thread<Desk>, request: &Request, value: &mut f32) -> Result<(), Refusal> {
    let strike = request.strike.ok_or(Refusal::NoStrike)?;
    *value = request.spot - strike;
    if let Style::Capped(cap) = request.style {
        *value = value.min(cap);
    }
    log!(
        cx,
        Level::Info,
        "{0:.1} {1} {2:?}",
        *value,
        "for",
        [1_u8, 2]
    );
    Ok(())
}

pub fn ladder(
    cx: &mut Thread<Desk>,
    request: &Request,
    reply: Reply<Option<f32>>,
) -> Result<(), FailureOr<Refusal>> {
    let strike = request.strike.ok_or(Refusal::Worthless)?;
    cx.reply(reply, 2)?[1] = Some(strike);
    Ok(())
}

pub fn restyle(cx: &mut Thread<Desk>, new: &Style, old: &mut Style, kept: &mut Kept) -> Done {
    *old = kept.style.get()?;
    kept.style.set(new);
    if cx.params().get()? {
        cx.emit(&Encoded::new(new));
    }
    Ok(())
}

fn reflect(_: &mut Thread<Desk>, sundry: &Sundry, out: &mut Sundry) -> Done {
    *out = *sundry;
    Ok(())
}

pub fn rate(cx: &mut Thread<Desk>, at: &u32, out: &mut f32) -> Done {
    *out = cx.weights().rates[*at as usize];
    Ok(())
}

fn count(_: &mut Thread<Desk>, _: &(), out: &mut u32, kept: &mut Kept) -> Done {
    *out = kept.afters;
    Ok(())
}

fn tick(_: &mut Thread<Desk>, kept: &mut Kept) -> Done {
    kept.afters += 1;
    Ok(())
}

pub fn negate(cx: &mut Block<Desk>, values: &[f32], reply: Reply<f32>) -> Done {
    let handle: Handle<'_, Desk> = cx.handle();
    let mut out = cx.reply(reply, values.len())?;
    cx.for_each(&mut out, |at, value| {
        if values[at] < 0.0 && !handle.should_stop() {
            log!(handle, Level::Warn, "element {} is {}", at, values[at]);
            handle.log(Level::Debug, format_args!("negative"));
            handle.emit(&Style::European.into());
        }
        *value = -values[at];
    });
    if cx.should_stop() {
        return Err(Failure::INTERRUPTED);
    }
    Ok(())
}

pub fn double(cx: &mut Grid<Desk>, inputs: &[u32], mut outputs: Shared<[u32]>) -> Done {
    cx.for_each(&mut outputs, |at, output| *output = 2 * inputs[at]);
    Ok(())
}

warpmail::program! {
    pub struct Desk {
        state: Kept,
        params: Encoded<bool>,
        event: Encoded<Style>,
        shard: u32,
        weights: Tables,
        grid_blocks: 2,
        max_batch: 4,
    }
    thread Price(Request) -> f32 | Refusal = price;
    thread Ladder(Request) -> [Option<f32>] | Refusal = ladder;
    thread Restyle(Style) -> Style = restyle, stateful;
    thread Reflect(Sundry) -> Sundry = reflect;
    thread Rate(u32) -> f32 = rate;
    thread Count(()) -> u32 = count, stateful, after = tick;
    block Negate([f32]) -> [f32] = negate, zero_copy;
    grid Double(u32) -> u32 = double, batched;
}
