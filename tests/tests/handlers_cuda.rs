//! The C++ header against the Rust contexts: each check runs on `twin.cu` and on `twin.rs`.

#[path = "../programs/twin.rs"]
mod twin;

use std::fmt::Debug;
use std::sync::Mutex;
use std::time::Duration;

use twin::*;
use warpmail::{
    Backend, Builder, Error, ErrorKind, Operation, Pitched, Program, Residency, Runtime,
};
use warpmail_tests::{LONG, deadline, eventually};

const GRID_BLOCKS: u32 = 3;

/// One of the two implementations of [`Twin`].
struct Language {
    builder: Builder,
    file: &'static str,
    source: &'static str,
    ptx: &'static str,
}

impl Language {
    fn rust() -> Self {
        let (source, ptx) = (
            include_str!("../programs/twin.rs"),
            warpmail_tests::ptx("twin_rust"),
        );
        Self {
            builder: warpmail_tests::builder(),
            file: "twin.rs",
            source,
            ptx,
        }
    }

    fn cuda() -> Self {
        let (source, ptx) = (
            include_str!("../programs/twin.cu"),
            warpmail_tests::ptx("twin_cuda"),
        );
        Self {
            builder: Runtime::builder().backend(Backend::Cuda),
            file: "twin.cu",
            source,
            ptx,
        }
    }

    fn start_with(&self, settings: impl FnOnce(Builder) -> Builder) -> Runtime {
        // SAFETY: both files are compiled from the twins, which write only what they are given.
        let program = unsafe { Program::from_ptx::<Twin>(self.ptx) };
        settings(self.builder.clone()).start(program).unwrap()
    }

    fn start(&self) -> Runtime {
        self.start_with(|builder| builder)
    }

    /// Checks that `error` names the line of the source that is marked `<operation> fails here`.
    fn assert_panicked(&self, error: &Error, operation: &str) {
        let mark = format!("{operation} fails here");
        let line = 1 + self
            .source
            .lines()
            .position(|line| line.contains(&mark))
            .unwrap();
        assert_eq!(error.kind(), ErrorKind::Panicked, "{error}");
        assert!(
            error.to_string().contains(&format!("{}:{line}", self.file)),
            "{error}"
        );
    }
}

fn call<O: Operation<Buffers = ()>>(
    runtime: &Runtime,
    input: &O::Input,
) -> Result<<O::Output as warpmail::Payload>::Owned, Error> {
    runtime.client::<O>()?.call_timeout(input, LONG)
}

fn assert_too_large(outcome: Result<impl Debug, Error>, mentions: &str) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge, "{error}");
    assert!(error.to_string().contains(mentions), "{error}");
}

/// Declares each check as `<name>::rust`, on the backend under test, and as `<name>::cuda`.
macro_rules! in_both_languages {
    ($($check:ident)*) => {$(
        mod $check {
            #[test]
            fn rust() {
                let _deadline = super::deadline();
                super::$check(&super::Language::rust());
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn cuda() {
                let _deadline = super::deadline();
                super::$check(&super::Language::cuda());
            }
        }
    )*};
}

in_both_languages! {
    threads_serve_a_backlog_with_their_own_error_codes
    replies_have_any_length
    outputs_start_zeroed
    state_is_initialised_and_outlives_leases
    handlers_see_the_latest_params
    blocks_reduce_and_share_scratch
    an_index_out_of_bounds_fails_only_its_request
    long_loops_notice_cancellation
    events_and_logs_arrive_once
    buffers_are_used_in_place
    grids_reduce_and_gather
}

fn threads_serve_a_backlog_with_their_own_error_codes(language: &Language) {
    let runtime = language.start();
    let order = |index: u16| Order {
        spot: if index % 7 == 3 {
            -1.0
        } else {
            200.0 + f32::from(index)
        },
        lots: 2,
        terms: Terms {
            strike: 90.0,
            years: [999, index % 30],
        },
    };
    let price = runtime.client::<Price>().unwrap();
    let outcomes: Vec<_> = price.stream((0..2000).map(order)).collect();
    assert_eq!(outcomes.len(), 2000);
    for (outcome, Order { spot, terms, .. }) in outcomes.into_iter().zip((0..).map(order)) {
        let expected = 2.0 * (spot - 90.0 * (-0.05 * f32::from(terms.years[1])).exp());
        match outcome {
            Ok(quote) => assert!(
                spot > 0.0 && (quote / expected - 1.0).abs() < 1e-6,
                "{quote}, not {expected}"
            ),
            Err(error) => assert_eq!((spot, error.handler_code()), (-1.0, Some(7))),
        }
    }
}

fn replies_have_any_length(language: &Language) {
    let runtime = language.start();
    for len in [0, 1, 3, 4, 5, 300, 16384] {
        let words: Vec<u32> = (0..len).collect();
        assert!(
            call::<Reverse>(&runtime, &words)
                .unwrap()
                .into_iter()
                .eq((0..len).rev()),
            "{len} words"
        );
    }
    // The first byte is how many to skip, so the copy starts at several alignments.
    for (skip, len) in [(0, 1), (0, 65536), (1, 1), (1, 50), (4, 9000), (16, 4099)] {
        let bytes: Vec<u8> = (0..len)
            .map(|index: usize| (skip + index * 7) as u8)
            .collect();
        assert!(
            call::<Tail>(&runtime, &bytes).unwrap() == bytes[skip..],
            "{skip} of {len} bytes"
        );
    }
    assert_too_large(call::<Zeros>(&runtime, &32769), "65538");
    assert_too_large(call::<Zeros>(&runtime, &(1 << 63)), "max_message_bytes");
}

fn outputs_start_zeroed(language: &Language) {
    let runtime = language.start_with(|builder| builder.slots(2));
    for count in [3000, 3000, 7, 0] {
        let squares = call::<Squares>(&runtime, &count).unwrap();
        assert!(
            squares
                .into_iter()
                .eq((0..3000).map(|n| if n < count { n * n } else { 0 })),
            "{count} squares"
        );
    }
    for len in [1, 9, 5001] {
        call::<Reverse>(&runtime, &[u32::MAX; 3000]).unwrap();
        call::<Reverse>(&runtime, &[u32::MAX; 100]).unwrap();
        assert!(
            call::<Zeros>(&runtime, &len).unwrap() == vec![0; len as usize],
            "{len} zeros"
        );
    }
}

fn state_is_initialised_and_outlives_leases(language: &Language) {
    let runtime = language.start_with(|builder| {
        builder
            .lanes(2)
            .residency(Residency::Leased(Duration::from_millis(1)))
    });
    let count = runtime.client::<Count>().unwrap().take_lane().unwrap();
    let lane = count.lane().unwrap() as u32;
    for calls in 1..=5 {
        assert_eq!(
            count.call(&10).unwrap(),
            Tally {
                total: 1000 + 10 * u64::from(calls),
                calls,
                lane
            }
        );
        // A pause ends the lease for certain.
        drop(runtime.pause(LONG).unwrap());
    }
}

fn handlers_see_the_latest_params(language: &Language) {
    let runtime = language.start();
    assert_eq!(call::<Scale>(&runtime, &3.0).unwrap(), 0.0);
    for factor in [2.0, -0.5] {
        runtime.params::<Twin>().unwrap().set(&factor);
        assert_eq!(call::<Scale>(&runtime, &3.0).unwrap(), 3.0 * factor);
    }
}

fn blocks_reduce_and_share_scratch(language: &Language) {
    let runtime = language.start();
    for len in [1, 31, 256, 257, 1024] {
        let values: Vec<i32> = (1..=len)
            .map(|n: i32| n.wrapping_mul(1_234_567_891))
            .collect();
        let (least, most) = (*values.iter().min().unwrap(), *values.iter().max().unwrap());
        let sum = values.iter().copied().map(i64::from).sum();
        assert_eq!(
            call::<Measure>(&runtime, &values).unwrap(),
            Extent { sum, least, most }
        );

        let mut words: Vec<u32> = values.iter().map(|value| value.cast_unsigned()).collect();
        let rotated = call::<Rotate>(&runtime, &words).unwrap();
        words.rotate_left(1);
        assert!(rotated == words, "{len} words");
    }
    assert_eq!(
        call::<Measure>(&runtime, &[]).unwrap(),
        Extent {
            sum: 0,
            least: i32::MAX,
            most: i32::MIN
        }
    );
    assert_too_large(call::<Rotate>(&runtime, &[0; 1025]), "4100");
}

fn an_index_out_of_bounds_fails_only_its_request(language: &Language) {
    let runtime = language.start();
    language.assert_panicked(&call::<Pick>(&runtime, &[2, 9]).unwrap_err(), "Pick");
    assert_eq!(call::<Pick>(&runtime, &[1, 9]).unwrap(), 9);

    // Only one of the block's threads goes wrong.
    let mut words = [1; 700];
    words[333] = 700;
    language.assert_panicked(&call::<Follow>(&runtime, &words).unwrap_err(), "Follow");
    assert_eq!(call::<Follow>(&runtime, &[1; 700]).unwrap(), 700);
}

fn long_loops_notice_cancellation(language: &Language) {
    fn cancel<O: Operation<Input = (), Output = (), Buffers = ()>>(runtime: &Runtime) {
        let mut ticket = runtime.client::<O>().unwrap().submit(&()).unwrap();
        // The event shows that the handler is running.
        runtime
            .events::<Twin>()
            .unwrap()
            .recv_timeout(LONG)
            .unwrap();
        ticket.cancel();
        let error = ticket.wait_timeout(LONG).unwrap_err();
        assert_eq!(
            (error.kind(), error.may_have_run()),
            (ErrorKind::Cancelled, true),
            "{error}"
        );
    }
    let runtime = language.start();
    cancel::<Linger>(&runtime);
    cancel::<LingerTogether>(&runtime);
}

fn events_and_logs_arrive_once(language: &Language) {
    static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    struct Log;
    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            LOG.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    // The other language's test may have installed it already.
    let _ = tracing_subscriber::fmt().with_writer(|| Log).try_init();

    let runtime = language.start();
    let steps = if language.file.ends_with(".rs") {
        11
    } else {
        12
    };
    call::<Report>(&runtime, &steps).unwrap();
    let events = runtime.events::<Twin>().unwrap();
    for done in 1..=steps {
        assert_eq!(
            events.recv_timeout(LONG).unwrap(),
            Progress { done, of: steps }
        );
    }
    let lines = || {
        let log = String::from_utf8_lossy(&LOG.lock().unwrap()).into_owned();
        log.lines()
            .filter(|line| {
                line.contains("WARN") && line.contains(&format!("reported {steps} -{steps}"))
            })
            .count()
    };
    eventually("the log line arrives", || lines() > 0);
    assert_eq!((events.try_recv(), lines()), (None, 1));
}

fn buffers_are_used_in_place(language: &Language) {
    let runtime = language.start();
    let x = runtime.upload(&[1.0, 2.0, 3.0]).unwrap();
    let mut y = runtime.mapped_buffer::<f32>(3).unwrap();
    y.fill(10.0);
    let axpy = runtime.client::<Axpy>().unwrap();
    let ((), (x, y)) = axpy.call_with(&2.0, (x, y)).unwrap();
    assert_eq!(y[..], [12.0, 14.0, 16.0]);
    let longer = runtime.mapped_buffer::<f32>(4).unwrap();
    assert_eq!(
        axpy.call_with(&2.0, (x, longer)).unwrap_err().kind(),
        ErrorKind::Panicked
    );

    // Rows of 3 and of 2 elements, both 4 elements apart.
    let rows = |width, height| {
        Pitched::new(runtime.mapped_buffer::<u16>(12).unwrap(), width, height, 4).unwrap()
    };
    let mut from = rows(3, 2);
    from.rows_mut()
        .zip([[1, 2, 3], [4, 5, 6]])
        .for_each(|(row, values)| row.copy_from_slice(&values));
    let transpose = runtime.client::<Transpose>().unwrap();
    let ((), (_, to)) = transpose.call_with(&(), (from, rows(2, 3))).unwrap();
    assert_eq!(to.into_inner()[..], [1, 4, 0, 0, 2, 5, 0, 0, 3, 6, 0, 0]);
}

fn grids_reduce_and_gather(language: &Language) {
    let runtime = language.start_with(|builder| builder.grid_blocks(GRID_BLOCKS as usize));
    for count in [0, 1, 2, 100_000] {
        assert_eq!(
            call::<Triangle>(&runtime, &count).unwrap(),
            (0..u64::from(count)).sum::<u64>()
        );
    }
    // Each block adds its rank plus one to its shard, unless it is the one told to fail.
    assert_eq!(call::<Visit>(&runtime, &GRID_BLOCKS).unwrap(), [1, 2, 3]);
    assert_eq!(
        call::<Visit>(&runtime, &1).unwrap_err().handler_code(),
        Some(1)
    );
    assert_eq!(call::<Visit>(&runtime, &GRID_BLOCKS).unwrap(), [3, 4, 9]);

    let words = runtime.mapped_buffer::<u32>(2000).unwrap();
    let ((), words) = runtime
        .client::<Number>()
        .unwrap()
        .call_with(&5, words)
        .unwrap();
    assert!(words.iter().copied().eq(5..2005));
}
