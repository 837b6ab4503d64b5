//! The traits, variants and auto traits that the other modules do not name.

use std::collections::HashSet;
use std::fmt::Debug;

use warpmail::builtin::Mix;
use warpmail::*;

use crate::handlers::{All, Deposit, Ledger};

warpmail::program! {
    struct DeclaredOnly;
    block ForCpp(u8) -> [i64];
}

fn shareable<T: Debug + Send + Sync + 'static>() {}
fn cloneable<T: Clone + Debug + Send + Sync + 'static>() {}
fn plain<T: Copy + Debug + Eq + Send + Sync>(_: &[T]) {}
fn future<T: Future + Send + Unpin>() {}
fn error<T: std::error::Error + Send + Sync + Into<Error> + 'static>() {}
fn message<T: Message + Payload<Owned = T>>() {}
fn texel<T: Texel>() {}
fn program<P: Handlers<State = Ledger, Params = u32, Event = u32, Shard = u32>>() {}
fn operation<O: Operation<Program = All, Input = u32, Output = Ledger, Buffers = ()>>() {}
fn buffer<B: Buffer<Element = u8> + LinearBuffer + Buffers + Arguments<(In<u8>,)>>() {}
fn writable<B: WritableBuffer>() {}

fn floats<F: Float>(x: F) -> Vec<F> {
    let unary = [
        F::floor,
        F::ceil,
        F::trunc,
        F::round,
        F::round_ties_even,
        F::fract,
        F::sqrt,
        F::cbrt,
        F::exp,
        F::exp2,
        F::exp_m1,
        F::ln,
        F::ln_1p,
        F::log2,
        F::log10,
        F::sinh,
        F::cosh,
        F::tanh,
        F::sin,
        F::cos,
        F::tan,
        F::asin,
        F::acos,
        F::atan,
    ];
    let others = [
        x.mul_add(x, x),
        x.hypot(x),
        x.powi(2),
        x.powf(x),
        x.sin_cos().0,
        x.atan2(x),
    ];
    unary
        .iter()
        .map(|function| function(x))
        .chain(others)
        .collect()
}

pub fn use_all() {
    shareable::<(Runtime, Pause, Ticket<Mix>, CudaArray<u8>)>();
    shareable::<(MappedBuffer<u8>, WriteCombinedBuffer<u8>, DeviceBuffer<u8>)>();
    shareable::<(RegisteredBuffer<Vec<u8>>, Pitched<DeviceBuffer<u8>>)>();
    cloneable::<(
        Builder,
        Settings,
        Program,
        Client<Mix>,
        Params<u8>,
        Events<u8>,
    )>();
    cloneable::<(
        Error,
        Health,
        Stats,
        LaneStats,
        DeviceInfo,
        RemainingSms,
        SharedBuffer<u8>,
    )>();
    future::<Ticket<Mix>>();
    future::<Call<'_, Mix>>();
    future::<Submit<'_, Mix>>();
    future::<BufferTicket<DeviceBuffer<u8>, u32>>();
    error::<Error>();
    error::<BufferError<DeviceBuffer<u8>>>();
    message::<[Ledger; 2]>();
    message::<()>();
    texel::<[f32; 4]>();
    program::<All>();
    operation::<Deposit>();
    buffer::<SharedBuffer<u8>>();
    writable::<MappedBuffer<u8>>();
    assert_eq!([Deposit::NAME, ForCpp::NAME], ["Deposit", "ForCpp"]);

    plain(&[Backend::default(), Backend::Cpu]);
    plain(&[Wire::default(), Wire::Auto]);
    plain(&[RequestMemory::default(), RequestMemory::WriteBack]);
    plain(&[(Residency::Dedicated, WaitPolicy::Spin, Failure::new(1))]);
    plain(&[Level::Error, Level::Warn, Level::Info]);
    for health in [
        Health::Serving,
        Health::Parked,
        Health::Stalled,
        Health::Stopped,
        Health::Failed,
    ] {
        if let Health::Stuck {
            lane, operation, ..
        } = health
        {
            let _: (usize, String) = (lane, operation);
        }
    }
    use ErrorKind::*;
    let kinds = [
        NoDriver,
        DriverTooOld,
        NoDevice,
        Unsupported,
        InvalidSetting,
        TooManyLanes,
        InvalidProgram,
        Rebuild,
        LayoutMismatch,
        UnknownOperation,
        Driver,
        OutOfResources,
        TooLarge,
        PoolFull,
        InvalidShape,
        OutOfRange,
        InvalidBuffer,
        WrongRuntime,
        Full,
        TicketsExhausted,
        NoLane,
        Timeout,
        Cancelled,
        Handler,
        Panicked,
        Stopped,
        Stuck,
        Faulted,
        Forked,
        Spent,
    ];
    assert_eq!(HashSet::from(kinds).len(), 30);
    let mut both = floats(0.5_f32).into_iter().zip(floats(0.5_f64));
    assert!(both.all(|(narrow, wide)| (f64::from(narrow) - wide).abs() < 1e-6));
}
