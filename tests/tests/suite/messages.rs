//! Messages that are not plain data, and typed errors. Each check runs on `orders.rs` and `orders.cu`.

use std::mem::MaybeUninit;

use bytemuck::{bytes_of, bytes_of_mut, cast, cast_slice, cast_slice_mut};
use futures_lite::future::block_on;
use warpmail::{Backend, Bf16, Builder, Encoded, ErrorKind, F16, Program, Runtime, Wire};
use warpmail_tests::{LONG, Rng, builder, deadline, ptx, rng};

use crate::programs::ORDERS;
use crate::programs::orders::*;
use crate::support::{may_have_run, mentions, never_ran, settled, start_program};

/// The same operations, declared to show or to forge the bytes on the bus.
mod raw {
    use super::{Encoded, ORDER_BYTES, Order, Refusal, Tick};

    warpmail::program! {
        pub struct Raw;
        thread Amend(Encoded<Order>) -> Encoded<Order> | Refusal;
        block AmendWide(Encoded<Order>) -> Encoded<Order> | Encoded<Refusal>;
        thread Reverse([Encoded<Order>]) -> [Encoded<Order>];
        block ReverseWide([Encoded<Order>]) -> [Encoded<Order>];
        block Repeat([Encoded<Tick>]) -> [Encoded<Tick>] | Refusal;
        grid Total([Encoded<Tick>]) -> Option<u64> | Refusal;
        thread Forge([u8; ORDER_BYTES]) -> Order;
        thread Reveal(Order) -> [u8; ORDER_BYTES];
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Language {
    Rust,
    Cuda,
}

impl Language {
    fn start_with(self, settings: impl FnOnce(Builder) -> Builder) -> Runtime {
        let builder = settings(builder());
        match self {
            Self::Rust => ORDERS.start(builder),
            // SAFETY: the handlers of `orders.cu` write only what they are given.
            Self::Cuda => start_program(builder.backend(Backend::Cuda), unsafe {
                Program::from_ptx::<Exchange>(ptx("orders_cuda"))
            }),
        }
    }

    fn start(self) -> Runtime {
        self.start_with(|builder| builder)
    }
}

/// Declares each check as `<name>::rust`, on the backend under test, and as `<name>::cuda`.
macro_rules! in_both_languages {
    ($($check:ident)*) => {$(
        mod $check {
            #[test]
            fn rust() {
                let _deadline = super::deadline();
                super::$check(super::Language::Rust);
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn cuda() {
                let _deadline = super::deadline();
                super::$check(super::Language::Cuda);
            }
        }
    )*};
}

in_both_languages! {
    every_verb_carries_enums_and_typed_errors
    slices_of_enums_have_any_length
    typed_errors_mix_with_failures
    padding_is_sent_as_zeros
    the_device_refuses_invalid_inputs
    the_host_refuses_invalid_outputs
    state_params_and_events_hold_enums
}

fn order(rng: &mut Rng) -> Order {
    let side = [Side::Buy, Side::Sell][rng.usize(..2)];
    let (trailing, trigger) = (rng.bool(), rng.f64());
    Order {
        urgent: rng.bool(),
        id: [0, TOO_LARGE, rng.u64(1..1000), rng.u64(..u64::MAX)][rng.usize(..4)],
        side,
        kind: [
            Kind::Market,
            Kind::Limit(rng.f32()),
            Kind::Stop { trailing, trigger },
        ][rng.usize(..3)],
        expires: rng.bool().then(|| rng.u16(..)),
        lots: (rng.u8(..), rng.u32(..)),
        weight: F16::from_f32(rng.f32()),
        scale: Bf16::from_f32(rng.f32()),
        venue: [Venue::Dark, Venue::Lit, Venue::Auction][rng.usize(..3)],
        mark: ['a', rng.char(..)][rng.usize(..2)],
        fill: [Ok(rng.u16(..)), Err(side)][rng.usize(..2)],
    }
}

fn orders(count: usize) -> Vec<Order> {
    let mut rng = rng();
    (0..count).map(|_| order(&mut rng)).collect()
}

fn ticks(count: u32) -> Vec<Tick> {
    let tick = |price| Tick {
        open: true,
        price,
        side: [Side::Buy, Side::Sell][price as usize % 2],
    };
    (0..count).map(tick).collect()
}

/// An order that has every kind of padding, and its encoding as the documented rules give it.
fn known() -> (Order, [u8; ORDER_BYTES]) {
    let order = Order {
        urgent: true,
        id: 5,
        side: Side::Sell,
        kind: Kind::Limit(2.0),
        expires: None,
        lots: (3, 4),
        weight: F16::from_f32(1.0),
        scale: Bf16::from_f32(1.0),
        venue: Venue::Dark,
        mark: 'a',
        fill: Err(Side::Sell),
    };
    let mut bytes = [0; ORDER_BYTES];
    for (offset, field) in [
        (0, &[1][..]),
        (8, &[5]),
        (16, &[1]),
        (24, &[1]),
        (32, &2.0_f32.to_le_bytes()),
        (52, &[3]),
        (56, &[4]),
        (60, &[0x00, 0x3c, 0x80, 0x3f]),
        (64, &(-2_i32).to_le_bytes()),
        (68, b"a"),
        (72, &[1, 0, 1]),
    ] {
        bytes[offset..][..field.len()].copy_from_slice(field);
    }
    (order, bytes)
}

/// Each byte of [`known`] that can be made invalid, a value that does so, and what an error says.
const INVALID: [(usize, u8, &str); 8] = [
    (0, 2, "output.urgent` is 2, and a bool is 0 or 1"),
    (
        16,
        2,
        "output.side` has tag 2, which is none of Buy = 0, Sell = 1",
    ),
    (24, 3, "output.kind` has tag 3"),
    (48, 0xff, "output.expires` has tag 255"),
    (64, 0, "output.venue` has tag"),
    (69, 0xd8, "output.mark` is 0xd861"),
    (72, 2, "output.fill` has tag 2"),
    (74, 9, "output.fill::Err` has tag 9"),
];

/// The encoding of `order` with every byte that does not count set to a mark.
fn dirty(order: &Order) -> Encoded<Order> {
    let mut encoded = Encoded::new(order);
    for at in 0..ORDER_BYTES {
        let mut changed = encoded;
        bytes_of_mut(&mut changed)[at] ^= 0x5a;
        if changed == encoded {
            encoded = changed;
        }
    }
    encoded
}

#[track_caller]
fn refusal(error: warpmail::Error) -> Refusal {
    let error = may_have_run(Err::<(), _>(error), ErrorKind::Handler);
    assert_eq!(
        (error.handler_code(), error.handler_error::<u8>()),
        (None, None)
    );
    let refusal = error.handler_error().unwrap();
    mentions(&error, &[&format!("failed with {refusal:?}")]);
    refusal
}

fn every_verb_carries_enums_and_typed_errors(language: Language) {
    for wire in [Wire::Auto, Wire::Fenced] {
        let runtime = language.start_with(|builder| builder.wire(wire));
        let (amend, wide) = (
            runtime.client::<Amend>().unwrap(),
            runtime.client::<AmendWide>().unwrap(),
        );
        let orders = orders(600);
        for (order, outcome) in orders.iter().zip(amend.stream(&orders)) {
            assert_eq!(outcome.map_err(refusal), amended(order));
        }
        let refused = orders
            .iter()
            .filter(|order| amended(order).is_err())
            .count() as u64;
        assert_eq!(settled(&runtime), (600 - refused, refused));
        for order in &orders[..24] {
            let mut reused = orders[599];
            let chain = runtime.chain(runtime.device_buffer::<u8>(1).unwrap(), |chain, _| {
                chain.call(&amend, order, ())
            });
            let outcomes = [
                chain
                    .unwrap()
                    .wait()
                    .map(|(reply, _)| reply)
                    .map_err(Into::into),
                amend.call(order),
                amend.try_call(order),
                amend.call_into(order, &mut reused).map(|()| reused),
                amend.submit(order).unwrap().wait(),
                block_on(amend.call_async(order)),
                wide.call(order),
            ];
            for outcome in outcomes {
                assert_eq!(outcome.map_err(refusal), amended(order));
            }
        }
    }
}

fn slices_of_enums_have_any_length(language: Language) {
    let runtime = language.start();
    let (narrow, wide) = (
        runtime.client::<Reverse>().unwrap(),
        runtime.client::<ReverseWide>().unwrap(),
    );
    let orders = orders(700);
    let inputs = [0, 1, 4, 102, 103, 256, 257, 700].map(|len| &orders[..len]);
    let streamed = wide.stream(inputs);
    for (input, streamed) in inputs.into_iter().zip(streamed) {
        let reversed = Vec::from_iter(input.iter().rev().copied());
        assert_eq!(streamed.unwrap(), reversed);
        assert_eq!(narrow.call(input).unwrap(), reversed);
    }
    let error = never_ran(wide.call(&[orders[0]; 820]), ErrorKind::TooLarge);
    mentions(&error, &["65600 bytes"]);
}

fn typed_errors_mix_with_failures(language: Language) {
    let runtime = language.start();
    let (repeat, total) = (
        runtime.client::<Repeat>().unwrap(),
        runtime.client::<Total>().unwrap(),
    );
    let mut ticks = ticks(1000);
    assert_eq!(repeat.call(&ticks).unwrap(), ticks);
    assert_eq!(repeat.call(&[]).map_err(refusal), Err(Refusal::Empty));
    assert_eq!(total.call(&[]).unwrap(), None);
    assert_eq!(total.call(&ticks).unwrap(), Some(499_500));
    (ticks[0].open, ticks[999].open) = (false, false);
    assert_eq!(total.call(&ticks).map_err(refusal), Err(Refusal::Closed(2)));
    let error = may_have_run(repeat.call(&ticks), ErrorKind::TooLarge);
    assert_eq!(error.handler_error::<Refusal>(), None);
    assert_eq!(total.call(&ticks[1..3]).unwrap(), Some(3));
}

fn padding_is_sent_as_zeros(language: Language) {
    let runtime = language.start();
    let ((order, bytes), mut memory) = (known(), MaybeUninit::<Order>::uninit());
    // SAFETY: every field is written, and its padding keeps the mark.
    let marked = unsafe {
        let place = memory.as_mut_ptr();
        place.write_bytes(0x5a, 1);
        macro_rules! copy {
            ($($field:ident)*) => { $((&raw mut (*place).$field).write(order.$field);)* };
        }
        copy!(urgent id side kind expires lots weight scale venue mark fill);
        &*place
    };
    assert_eq!(
        runtime
            .client::<raw::Reveal>()
            .unwrap()
            .call(marked)
            .unwrap(),
        bytes
    );

    let (narrow, wide) = (
        runtime.client::<raw::Amend>().unwrap(),
        runtime.client::<raw::AmendWide>().unwrap(),
    );
    let orders = orders(300);
    let inputs = Vec::from_iter(orders.iter().map(dirty));
    assert_ne!(bytes_of(&dirty(&order)), bytes);
    for (order, input) in orders.iter().zip(&inputs).take(40) {
        match amended(order) {
            Ok(order) => {
                assert_eq!(
                    bytes_of(&narrow.call(input).unwrap()),
                    bytes_of(&Encoded::new(&order))
                );
                assert_eq!(
                    bytes_of(&wide.call(input).unwrap()),
                    bytes_of(&Encoded::new(&order))
                );
            }
            Err(refusal) => {
                let error: Encoded<Refusal> =
                    wide.call(input).unwrap_err().handler_error().unwrap();
                assert_eq!(bytes_of(&error), bytes_of(&Encoded::new(&refusal)));
            }
        }
    }
    let clean = Vec::from_iter(orders.iter().rev().map(Encoded::new));
    for reply in [
        runtime.client::<raw::Reverse>().unwrap().call(&inputs),
        runtime.client::<raw::ReverseWide>().unwrap().call(&inputs),
    ] {
        assert!(cast_slice::<_, u8>(&reply.unwrap()) == cast_slice::<_, u8>(&clean));
    }

    let clean = Vec::from_iter(ticks(1000).iter().map(Encoded::new));
    let mut inputs = clean.clone();
    for tick in cast_slice_mut::<_, [u8; 12]>(&mut inputs) {
        [1, 2, 3, 9, 10, 11]
            .into_iter()
            .for_each(|at| tick[at] = 0x5a);
    }
    let reply = runtime
        .client::<raw::Repeat>()
        .unwrap()
        .call(&inputs)
        .unwrap();
    assert!(cast_slice::<_, u8>(&reply) == cast_slice::<_, u8>(&clean));
}

fn the_device_refuses_invalid_inputs(language: Language) {
    let runtime = language.start();
    let (narrow, wide) = (
        runtime.client::<raw::Amend>().unwrap(),
        runtime.client::<raw::AmendWide>().unwrap(),
    );
    let (reverse, reverse_wide) = (
        runtime.client::<raw::Reverse>().unwrap(),
        runtime.client::<raw::ReverseWide>().unwrap(),
    );
    let good = Encoded::new(&known().0);
    for (offset, value, _) in INVALID {
        let mut all = vec![good; 300];
        bytes_of_mut(&mut all[299])[offset] = value;
        assert!(all[299].get().is_err());
        let error = never_ran(narrow.call(&all[299]), ErrorKind::InvalidMessage);
        mentions(&error, &["`Amend.input`"]);
        never_ran(wide.call(&all[299]), ErrorKind::InvalidMessage);
        never_ran(reverse.call(&all), ErrorKind::InvalidMessage);
        never_ran(reverse_wide.call(&all), ErrorKind::InvalidMessage);
        let outcomes = Vec::from_iter(narrow.stream(all.iter().rev()).map(|one| one.is_ok()));
        assert!(!outcomes[0] && outcomes[1..].iter().all(|ok| *ok));
    }
    let total = runtime.client::<raw::Total>().unwrap();
    let mut ticks = Vec::from_iter(ticks(500).iter().map(Encoded::new));
    bytes_of_mut(&mut ticks[499])[8] = 2;
    never_ran(total.call(&ticks), ErrorKind::InvalidMessage);
    assert_eq!(total.call(&ticks[..4]).unwrap(), Some(6));
}

fn the_host_refuses_invalid_outputs(language: Language) {
    let runtime = language.start();
    let (forge, (order, good)) = (runtime.client::<raw::Forge>().unwrap(), known());
    for (offset, value, text) in INVALID {
        let mut bytes = good;
        bytes[offset] = value;
        let chain = runtime.chain(runtime.device_buffer::<u8>(1).unwrap(), |chain, _| {
            chain.call(&forge, &bytes, ())
        });
        let chained = chain
            .unwrap()
            .wait()
            .map(|(reply, _)| reply)
            .map_err(Into::into);
        for outcome in forge
            .stream([bytes; 20])
            .chain([forge.call(&bytes), chained])
        {
            mentions(&may_have_run(outcome, ErrorKind::InvalidMessage), &[text]);
        }
        assert_eq!(forge.call(&good).unwrap(), order);
    }
    settled(&runtime);
}

fn state_params_and_events_hold_enums(language: Language) {
    let runtime = language.start();
    let swap = runtime.client::<Swap>().unwrap().take_lane().unwrap();
    let (params, events) = (
        runtime.params::<Exchange>().unwrap(),
        runtime.events::<Exchange>().unwrap(),
    );
    // Parameters start as zeros, and no venue has that tag.
    let kind = match language {
        Language::Rust => ErrorKind::InvalidMessage,
        Language::Cuda => ErrorKind::Panicked,
    };
    may_have_run(swap.call(&Kind::Market), kind);
    params.set(&Venue::Auction.into());
    let stop = Kind::Stop {
        trailing: true,
        trigger: 0.1,
    };
    for kinds in [Kind::Market, stop, Kind::Limit(4.0), Kind::Market].windows(2) {
        assert_eq!(swap.call(&kinds[1]).unwrap(), Venue::Auction);
        let event: [u8; 24] = cast(events.recv_timeout(LONG).unwrap());
        assert_eq!(event, bytes_of(&Encoded::new(&kinds[0])));
    }
}

#[test]
fn decoding_in_the_ring_does_not_touch_the_slot_s_next_request() {
    let _deadline = deadline();
    let runtime = ORDERS.start(builder().slots(1));
    let (wide, orders) = (runtime.client::<ReverseWide>().unwrap(), orders(400));
    for first in 0..200 {
        let input = &orders[first..][..200];
        assert!(wide.call(input).unwrap().iter().eq(input.iter().rev()));
    }
}
