//! A program for the tests of the C and Python bindings, with every kind of type and of buffer.

#[path = "suite/clock.rs"]
mod clock;

use warpmail::{
    Bf16, Block, F16, Failure, FailureOr, In, Level, Message, Out, Out2d, Reply, RowsMut, Shared,
    Thread, log,
};

type Outcome = Result<(), Failure>;

warpmail::message! {
    pub struct Point {
        pub x: f32,
        pub y: i32,
    }
}

#[derive(Message, Clone, Copy, Debug)]
pub enum Side {
    Buy,
    Sell,
}

#[derive(Message, Clone, Copy, Debug)]
pub enum Kind {
    Market,
    Limit(f32),
    Stop { trailing: bool, trigger: f64 },
}

#[derive(Message, Clone, Copy, Debug)]
pub struct Order {
    pub id: u64,
    pub side: Side,
    pub kind: Kind,
    pub cap: Option<i16>,
    pub corners: [[u8; 3]; 2],
}

#[derive(Message, Clone, Copy, Debug)]
pub struct Rare(pub i128, pub F16, pub Bf16, pub char, pub i8);

fn same<T: Copy>(_: &mut Thread<Bindings>, input: &T, out: &mut T) -> Outcome {
    *out = *input;
    Ok(())
}

fn mirror(cx: &mut Thread<Bindings>, points: &[Point], reply: Reply<Point>) -> Outcome {
    for (to, from) in cx.reply(reply, points.len())?.iter_mut().zip(points) {
        *to = Point {
            x: -from.x,
            y: from.y,
        };
    }
    Ok(())
}

fn check(_: &mut Thread<Bindings>, number: &i32, out: &mut u32) -> Result<(), FailureOr<Kind>> {
    match *number {
        -1 => return Err(Failure::new(7).into()),
        -2 => return Err(FailureOr::Error(Kind::Limit(1.5))),
        -3 => panic!(),
        number => *out = number as u32,
    }
    Ok(())
}

fn shift(cx: &mut Thread<Bindings>, number: &i32, out: &mut i32) -> Outcome {
    *out = number + cx.params().y;
    cx.emit(&Point { x: 0.5, y: *out });
    log!(cx, Level::Warn, "shifted {}", *number);
    Ok(())
}

fn scale(
    cx: &mut Block<Bindings>,
    &[factor, micros]: &[f32; 2],
    _: Shared<()>,
    from: &[f32],
    mut to: Shared<[f32]>,
) -> Outcome {
    clock::busy(micros as u32);
    cx.for_each(&mut to, |at, to| *to = from[at] * factor);
    Ok(())
}

fn number_rows(cx: &mut Thread<Bindings>, _: &(), _: &mut (), mut rows: RowsMut<u16>) -> Outcome {
    (0..rows.height()).for_each(|y| rows.row_mut(cx, y).fill(y as u16 + 1));
    Ok(())
}

fn total(_: &mut Thread<Bindings>, _: &(), out: &mut i32, points: &[Point]) -> Outcome {
    *out = points.iter().map(|point| point.y).sum();
    Ok(())
}

fn wait(cx: &mut Thread<Bindings>, _: &(), _: &mut ()) -> Outcome {
    clock::until_stopped(|| cx.should_stop())
}

warpmail::program! {
    pub struct Bindings {
        params: Point,
        event: Point,
    }
    thread SameOrder(Order) -> Order = same;
    thread SameRare(Rare) -> Rare = same;
    thread SameFloat(f32) -> f32 = same;
    thread Mirror([Point]) -> [Point] = mirror;
    /// Fails with a code for -1, with its own error for -2, and panics for -3.
    thread Check(i32) -> u32 | Kind = check;
    /// Adds the parameters' `y`, and emits and logs.
    thread Shift(i32) -> i32 = shift;
    /// Takes a factor, and the microseconds to wait first.
    block Scale([f32; 2], In<f32>, Out<f32>) -> () = scale;
    thread NumberRows((), Out2d<u16>) -> () = number_rows;
    thread Total((), In<Point>) -> i32 = total;
    /// Returns when it is cancelled.
    thread Wait(()) -> () = wait;
}
