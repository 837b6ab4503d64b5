//! The traits, variants and auto traits that the other modules do not name.

use std::collections::HashSet;
use std::fmt::Debug;

use compatibility_model::Net;
use warpmail as renamed;
use warpmail::nn::{Gru, GruCell, Layers, Lstm, LstmCell, Ranked, Recurrent, Weight};
use warpmail::*;

use crate::handlers::{Desk, Kept, Price, Refusal, Several, Style, Tables};

#[derive(Message, Clone, Copy)]
#[message(own_pod)]
#[repr(C)]
struct OwnPod(u32);

// SAFETY: it is one `u32`, of which every bit pattern is a value.
unsafe impl bytemuck::Zeroable for OwnPod {}
// SAFETY: the same, and it has no padding.
unsafe impl bytemuck::Pod for OwnPod {}

#[derive(Message)]
#[message(crate = renamed)]
struct Renamed(bool);

fn shareable<T: Debug + Send + Sync + 'static>() {}
fn cloneable<T: Clone + Debug + Send + Sync + 'static>() {}
fn plain<T: Copy + Debug + Eq + Send + Sync>(_: &[T]) {}
fn error<T: std::error::Error + Into<Error> + Into<Failure>>() {}
fn message<T: Message + bytemuck::Pod>() {}
fn sendable<T: Sendable + Payload<Owned = T>>() {}
fn weight<W: Weight>() {}
fn layers<L: Layers>() {}
fn program<P: Handlers<Weights = Tables>>() {}
fn operation<O: Operation<HandlerError = Refusal>>() {}

pub fn use_all() {
    shareable::<Server>();
    cloneable::<(ServerStatus, ClientStatus, Weights<Net>)>();
    error::<InvalidMessage>();
    message::<Kept>();
    message::<OwnPod>();
    message::<Ranked>();
    message::<Encoded<char>>();
    message::<[half::f16; 2]>();
    message::<half::bf16>();
    sendable::<(Renamed, Option<char>, Several<Style, 3>)>();
    let _ = (weight::<f32>, weight::<F16>, weight::<Bf16>);
    let _ = (layers::<Net>, layers::<()>);
    let _: fn(Lstm<f32, 1, 2>) -> Recurrent<LstmCell, f32, 1, 2, 1, true> = |layer| layer;
    let _: fn(Gru<f32, 1, 2>) -> Recurrent<GruCell, f32, 1, 2, 1, true> = |layer| layer;
    program::<Desk>();
    operation::<Price>();

    plain(&[
        PushRoute::DmaBuf,
        PushRoute::VulkanLoader,
        PushRoute::VulkanDriver,
    ]);
    plain(&[(GpuModel::H100, InvalidMessage, FailureOr::Error(1_u8))]);
    if let Health::BackingOff { cause, .. } = Health::FailingOver {
        let _: String = cause;
    }
    let kinds = [
        ErrorKind::Reset,
        ErrorKind::InvalidMessage,
        ErrorKind::InvalidWeights,
        ErrorKind::Failover,
        ErrorKind::Unavailable,
        ErrorKind::Denied,
        ErrorKind::Handshake,
    ];
    assert_eq!(HashSet::from(kinds).len(), 7);

    let mut style = Encoded::<Style>::default();
    assert_eq!(
        style.update(|style| std::mem::replace(style, Style::Capped(1.0))),
        Ok(Style::European)
    );
    assert_eq!(style.get(), Ok(Style::Capped(1.0)));
    assert_eq!(
        bytemuck::cast::<u8, Encoded<bool>>(2).get(),
        Err(InvalidMessage)
    );

    macro_rules! floats {
        ($($float:ident = $one:literal),*) => {$(
            let (one, two) = ($float::from_bits($one), $float::from_f32(2.0));
            assert_eq!(((one + two) * two - -two) / two, $float::from_f32(4.0));
            assert_eq!((one.to_bits(), one.to_f32(), f32::from(two)), ($one, 1.0, 2.0));
            assert!($float::default() < one && format!("{one} {two:?}") == "1 2.0");
        )*};
    }
    floats!(F16 = 0x3c00, Bf16 = 0x3f80);
}
