//! Messages that are not plain data, and typed errors. `orders.cu` is the same in CUDA C++.

use warpmail::{
    Bf16, Block, Encoded, F16, Failure, FailureOr, Grid, Message, Reply, Shared, Thread,
};

#[derive(Message, Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Side {
    Buy,
    Sell,
}

/// No variant has the tag 0.
#[derive(Message, Clone, Copy, Debug, PartialEq)]
pub enum Venue {
    Dark = -2,
    Lit = 7,
    Auction,
}

#[derive(Message, Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Market,
    Limit(f32),
    Stop { trailing: bool, trigger: f64 },
}

/// Its own layout is smaller than its encoding.
#[derive(Message, Clone, Copy, Debug, PartialEq)]
pub struct Order {
    pub urgent: bool,
    pub id: u64,
    pub side: Side,
    pub kind: Kind,
    pub expires: Option<u16>,
    pub lots: (u8, u32),
    pub weight: F16,
    pub scale: Bf16,
    pub venue: Venue,
    pub mark: char,
    pub fill: Result<u16, Side>,
}

/// It is used where it lies, and has padding.
#[derive(Message, Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Tick {
    pub open: bool,
    pub price: u32,
    pub side: Side,
}

#[derive(Message, Debug, PartialEq)]
pub enum Refusal {
    Empty,
    /// It is longer than a reply's head.
    TooLarge {
        side: Side,
        ids: [u64; 9],
    },
    Closed(u32),
}

/// The id that `amend` refuses.
pub const TOO_LARGE: u64 = 1 << 40;
/// The size of an order's encoding.
pub const ORDER_BYTES: usize = size_of::<Encoded<Order>>();

fn other(side: Side) -> Side {
    match side {
        Side::Buy => Side::Sell,
        Side::Sell => Side::Buy,
    }
}

/// Changes every field.
pub fn amended(order: &Order) -> Result<Order, Refusal> {
    match order.id {
        0 => return Err(Refusal::Empty),
        TOO_LARGE => {
            let (side, ids) = (order.side, [1, 2, 3, 4, 5, 6, 7, 8, 9]);
            return Err(Refusal::TooLarge { side, ids });
        }
        _ => {}
    }
    Ok(Order {
        urgent: !order.urgent,
        id: order.id + 1,
        side: other(order.side),
        kind: match order.kind {
            Kind::Market => Kind::Limit(1.5),
            Kind::Limit(price) => Kind::Stop {
                trailing: order.urgent,
                trigger: price.into(),
            },
            Kind::Stop { .. } => Kind::Market,
        },
        expires: order.expires.xor(Some(9)),
        lots: (order.lots.1 as u8, order.lots.0.into()),
        weight: F16::from_f32(order.scale.to_f32()),
        scale: Bf16::from_f32(order.weight.to_f32()),
        venue: match order.venue {
            Venue::Dark => Venue::Auction,
            _ => Venue::Dark,
        },
        mark: if order.mark == 'a' { '🦀' } else { 'a' },
        fill: order.fill.map_or(Ok(3), |_| Err(order.side)),
    })
}

fn amend(_: &mut Thread<Exchange>, order: &Order, out: &mut Order) -> Result<(), Refusal> {
    *out = amended(order)?;
    Ok(())
}

fn amend_wide(
    cx: &mut Block<Exchange>,
    order: &Order,
    mut out: Shared<Order>,
) -> Result<(), Refusal> {
    let order = amended(order)?;
    cx.once(&mut out, |out| *out = order);
    Ok(())
}

fn reverse(
    cx: &mut Thread<Exchange>,
    orders: &[Order],
    reply: Reply<Order>,
) -> Result<(), Failure> {
    let out = cx.reply(reply, orders.len())?;
    for (out, order) in out.iter_mut().zip(orders.iter().rev()) {
        *out = *order;
    }
    Ok(())
}

fn reverse_wide(
    cx: &mut Block<Exchange>,
    orders: &[Order],
    reply: Reply<Order>,
) -> Result<(), Failure> {
    let mut out = cx.reply(reply, orders.len())?;
    cx.for_each(&mut out, |at, out| *out = orders[orders.len() - 1 - at]);
    Ok(())
}

/// Gives the ticks as they came, padding and all, and asks for too long a reply if the first is shut.
fn repeat(
    cx: &mut Block<Exchange>,
    ticks: &[Tick],
    reply: Reply<Tick>,
) -> Result<(), FailureOr<Refusal>> {
    if !ticks.first().ok_or(Refusal::Empty)?.open {
        cx.reply(reply, 1 << 24)?;
        return Err(Failure::new(1).into());
    }
    Ok(cx.reply_with(reply, ticks)?)
}

fn total(
    cx: &mut Grid<Exchange>,
    ticks: &[Tick],
    mut out: Shared<Option<u64>>,
) -> Result<(), FailureOr<Refusal>> {
    let shut = cx.sum_across(0..ticks.len(), |at| u32::from(!ticks[at].open))?;
    if shut > 0 {
        return Err(Refusal::Closed(shut).into());
    }
    let sum = cx.sum_across(0..ticks.len(), |at| u64::from(ticks[at].price))?;
    cx.once(&mut out, |out| *out = (!ticks.is_empty()).then_some(sum));
    Ok(())
}

/// Emits the kind before this one, and gives the parameter.
fn swap(
    cx: &mut Thread<Exchange>,
    kind: &Kind,
    out: &mut Venue,
    last: &mut Encoded<Kind>,
) -> Result<(), Failure> {
    *out = cx.params().get()?;
    let before = last.update(|last| core::mem::replace(last, *kind))?;
    cx.emit(&before.into());
    Ok(())
}

/// Gives the bytes as an order, whatever they are.
fn forge(
    _: &mut Thread<Exchange>,
    bytes: &[u8; ORDER_BYTES],
    out: &mut Encoded<Order>,
) -> Result<(), Failure> {
    // SAFETY: both are plain data of one size.
    *out = unsafe { core::mem::transmute::<[u8; ORDER_BYTES], Encoded<Order>>(*bytes) };
    Ok(())
}

/// Gives the bytes that an order came as.
fn reveal(
    _: &mut Thread<Exchange>,
    order: &Encoded<Order>,
    out: &mut [u8; ORDER_BYTES],
) -> Result<(), Failure> {
    // SAFETY: both are plain data of one size.
    *out = unsafe { core::mem::transmute::<Encoded<Order>, [u8; ORDER_BYTES]>(*order) };
    Ok(())
}

warpmail::program! {
    pub struct Exchange {
        state: Encoded<Kind>,
        params: Encoded<Venue>,
        event: Encoded<Kind>,
        grid_blocks: 3,
    }
    thread Amend(Order) -> Order | Refusal = amend;
    block AmendWide(Order) -> Order | Refusal = amend_wide;
    thread Reverse([Order]) -> [Order] = reverse;
    block ReverseWide([Order]) -> [Order] = reverse_wide, zero_copy;
    block Repeat([Tick]) -> [Tick] | Refusal = repeat;
    grid Total([Tick]) -> Option<u64> | Refusal = total;
    thread Swap(Kind) -> Venue = swap, stateful;
    thread Forge([u8; ORDER_BYTES]) -> Encoded<Order> = forge;
    thread Reveal(Encoded<Order>) -> [u8; ORDER_BYTES] = reveal;
}
