//! Steps that follow each other without the host.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures_lite::future::block_on;
use warpmail::{ErrorKind, Pitched, Runtime};
use warpmail_tests::{LONG, builder, deadline, eventually};

use crate::program::{Add, Raise, Sum, Transpose, Version};
use crate::{download, mapped, refused, runtime, start};

#[test]
fn fill_copy_call_and_copy_run_in_order() {
    let (_deadline, runtime) = (deadline(), runtime());
    let (raise, sum) = (
        runtime.client::<Raise>().unwrap(),
        runtime.client::<Sum>().unwrap(),
    );
    // More chains at once than there are streams.
    let submit = |n: u32| {
        let buffers = (
            mapped(&runtime, &[n; 1000]),
            runtime.device_buffer(100_000).unwrap(),
            mapped(&runtime, &[0; 1002]),
        );
        let ticket = runtime.chain(buffers, |chain, (from, device, to)| {
            chain
                .fill(device, 1)
                .copy(from, device.slice(99_000..100_000))
                .call(&raise, &10, device)
                .copy(device.slice(98_998..100_000), to)
                .call(&sum, &(), device)
        });
        (n, ticket.unwrap())
    };
    for (n, ticket) in (0..40).map(submit).collect::<Vec<_>>() {
        let (total, (_, _, to)) = if n % 2 == 0 {
            ticket.wait()
        } else {
            block_on(ticket)
        }
        .unwrap();
        assert_eq!(total, 99_000 * 11 + 1000 * u64::from(n + 10));
        assert_eq!((&to[..2], &to[2..]), (&[11; 2][..], &[n + 10; 1000][..]));
    }
}

#[test]
fn one_call_adds_a_column_of_zeros() {
    let (_deadline, runtime) = (deadline(), runtime());
    let (width, height) = (101, 7);
    let numbers: Vec<f64> = (1..=width * height).map(|n| n as f64).collect();
    let from = Pitched::new(mapped(&runtime, &numbers), width, height, width).unwrap();
    let ((), to) = runtime
        .fill(runtime.device_buffer_2d(width + 1, height).unwrap(), -1.5)
        .unwrap()
        .wait()
        .unwrap();
    assert_eq!(to.pitch(), 128);
    let ((), (_, to)) = runtime.copy_padded(from, to, 0.0).unwrap().wait().unwrap();
    let expected: Vec<f64> = numbers
        .chunks(width)
        .flat_map(|row| [row, &[0.0]].concat())
        .collect();
    assert_eq!(download(&runtime, to, expected.len()).0, expected);
}

#[test]
fn handlers_take_parts_of_one_buffer() {
    let (_deadline, runtime) = (deadline(), runtime());
    let (add, transpose) = (
        runtime.client::<Add>().unwrap(),
        runtime.client::<Transpose>().unwrap(),
    );
    let rows = Pitched::new(
        mapped(&runtime, &[1, 2, 0, 0, 3, 4, 0, 0, 0, 0, 0, 0]),
        4,
        3,
        4,
    )
    .unwrap();
    let ticket = runtime.chain(rows, |chain, all| {
        let row = |y| all.rect(0, y, 4, 1);
        chain
            .call(
                &transpose,
                &(),
                (all.rect(0, 0, 2, 2), all.rect(2, 0, 2, 2)),
            )
            .call(&add, &(), (row(1), row(1), row(2)))
    });
    assert!(ticket.unwrap().wait().unwrap().1.rows().eq([
        [1, 2, 1, 3],
        [3, 4, 2, 4],
        [6, 8, 4, 8]
    ]));
}

#[test]
fn a_failed_call_ends_the_chain() {
    let (_deadline, runtime) = (deadline(), runtime());
    let add = runtime.client::<Add>().unwrap();
    let ticket = runtime.chain(
        (mapped(&runtime, &[0]), mapped(&runtime, &[0; 2])),
        |chain, (a, b)| chain.fill(a, 1).call(&add, &(), (a, a, b)).fill(b, 2),
    );
    let failed = ticket.unwrap().wait().unwrap_err();
    assert_eq!(
        (failed.error().handler_code(), failed.error().may_have_run()),
        (Some(1), true)
    );
    let (a, b) = failed.into_buffers().unwrap();
    assert_eq!((&a[..], &b[..]), (&[1][..], &[0, 0][..]));
}

#[test]
fn a_chain_that_waits_takes_no_slot_and_holds_up_nobody() {
    let (_deadline, runtime) = (deadline(), start(builder().lanes(2).slots(1)));
    let version = runtime.client::<Version>().unwrap();
    let (jammed, free) = (version.take_lane().unwrap(), version.take_lane().unwrap());
    let holder = jammed.submit(&()).unwrap();
    let mut waiting = runtime
        .chain((), |chain, ()| {
            chain.call(&jammed, &(), ()).call(&free, &(), ())
        })
        .unwrap();
    assert_eq!(
        waiting
            .wait_timeout(Duration::from_millis(5))
            .unwrap_err()
            .kind(),
        ErrorKind::Timeout
    );
    free.try_call(&()).unwrap();
    assert_eq!(
        runtime
            .fill(mapped(&runtime, &[0]), 3)
            .unwrap()
            .wait()
            .unwrap()
            .1[0],
        3
    );
    holder.wait().unwrap();
    assert_eq!(waiting.wait().unwrap().0, [0, 0]);
}

#[test]
fn a_cancelled_chain_starts_no_further_step() {
    let (_deadline, runtime) = (deadline(), runtime());
    let (raise, pause) = (
        runtime.client::<Raise>().unwrap(),
        runtime.pause(LONG).unwrap(),
    );
    let ticket = runtime
        .chain(mapped(&runtime, &[0]), |chain, all| {
            chain.fill(all, 1).call(&raise, &0, all).fill(all, 2)
        })
        .unwrap();
    eventually("the request is in the ring", || {
        runtime.stats().total().submitted() == 1
    });
    ticket.cancel();
    drop(pause);
    let failed = ticket.wait().unwrap_err();
    assert_eq!(
        (failed.kind(), failed.error().may_have_run()),
        (ErrorKind::Cancelled, true)
    );
    assert_eq!(failed.into_buffers().unwrap()[0], 1);
}

#[test]
fn the_backlog_of_chains_has_a_limit() {
    let (_deadline, runtime) = (deadline(), runtime());
    let (version, pause) = (
        runtime.client::<Version>().unwrap(),
        runtime.pause(LONG).unwrap(),
    );
    let submit = || runtime.chain((), |chain, ()| chain.call(&version, &(), ()));
    let tickets: Vec<_> = (0..1024).map(|_| submit().unwrap()).collect();
    refused(submit(), ErrorKind::Full, "1024");
    drop(pause);
    assert!(tickets.into_iter().all(|ticket| ticket.wait().is_ok()));
}

#[test]
fn a_chain_that_has_ended_no_longer_counts_against_the_limit() {
    /// Submits a chain at the earliest moment that anyone can learn of another's end.
    struct Next(Arc<Runtime>, mpsc::Sender<bool>);
    impl Wake for Next {
        fn wake(self: Arc<Self>) {
            let accepted = self.0.chain((), |chain, ()| chain).is_ok();
            self.1.send(accepted).unwrap();
        }
    }
    let (_deadline, runtime) = (deadline(), Arc::new(runtime()));
    let (version, pause) = (
        runtime.client::<Version>().unwrap(),
        runtime.pause(LONG).unwrap(),
    );
    let submit = || runtime.chain((), |chain, ()| chain.call(&version, &(), ()));
    let mut tickets: Vec<_> = (0..1024).map(|_| submit().unwrap()).collect();
    let (sender, accepted) = mpsc::channel();
    let waker = Waker::from(Arc::new(Next(runtime.clone(), sender)));
    for ticket in &mut tickets {
        assert!(
            Pin::new(ticket)
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
    }
    drop(pause);
    assert!((0..1024).all(|_| accepted.recv_timeout(LONG).unwrap()));
    runtime.shutdown(LONG).unwrap();
}

#[test]
fn an_invalid_step_fails_the_chain_before_anything_runs() {
    use ErrorKind::{InvalidBuffer, InvalidShape, OutOfRange, WrongRuntime};
    let (_deadline, runtime, other) = (deadline(), runtime(), runtime());
    let (add, raise) = (
        runtime.client::<Add>().unwrap(),
        runtime.client::<Raise>().unwrap(),
    );
    let foreign = other.client::<Raise>().unwrap();
    let rows = Pitched::new(mapped(&runtime, &[0; 20]), 4, 4, 5).unwrap();
    let mut buffers = (
        mapped(&runtime, &[0; 8]),
        rows,
        runtime.device_buffer(8).unwrap().share(),
    );
    macro_rules! cases {
        ($chain:ident, $views:pat, $($step:expr => $kind:expr, $words:literal;)*) => {$(
            #[allow(unused_variables, clippy::reversed_empty_ranges)]
            let result = runtime.chain(buffers, |chain, views| {
                let ($chain, $views) = (chain.fill(views.0, 1), views);
                $step
            });
            buffers = refused(result, $kind, $words);
        )*};
    }
    cases! { chain, (line, rows, shared),
        chain.fill(rows.rect(3, 0, 2, 1), 1) => OutOfRange, "2 x 1 elements at (3, 0) reach outside 4 x 4";
        chain.fill(rows.rect(0, 1, 1, usize::MAX), 1) => OutOfRange, "outside 4 x 4";
        chain.fill(rows.rect(1, 0, usize::MAX, 1), 1) => OutOfRange, "at (1, 0) reach outside 4 x 4";
        chain.fill(rows.rect(0, 0, 5, 5).rect(0, 0, 1, 1), 1) => OutOfRange, "5 x 5";
        chain.fill(line.slice(3..2), 1) => OutOfRange, "3..2 ends before it starts";
        chain.call(&raise, &1, line.slice(0..9)) => OutOfRange, "9 x 1";
        chain.copy_padded(line, rows, 0) => OutOfRange, "8 x 1 elements at (0, 0)";
        chain.copy(line, rows) => InvalidShape, "8 x 1 elements to 4 x 4";
        chain.call(&raise, &1, rows) => InvalidShape, "pitch of 5";
        chain.copy(line.slice(0..4), line.slice(3..7)) => InvalidBuffer, "overlap";
        chain.call(&add, &(), (shared, line, line)) => InvalidBuffer, "overlap";
        chain.copy(line, shared) => InvalidBuffer, "read-only";
        chain.fill(shared, 1) => InvalidBuffer, "read-only";
        chain.call(&raise, &1, shared) => InvalidBuffer, "read-only";
        chain.call(&foreign, &1, line) => WrongRuntime, "`Raise`";
    }
    let (_, line) = refused(
        other.copy(mapped(&other, &[1; 8]), buffers.0),
        WrongRuntime,
        "another runtime",
    );
    runtime.shutdown(LONG).unwrap();
    assert_eq!(line[..], [0; 8]);
}

#[test]
fn a_bad_pitch_returns_the_buffer() {
    let (_deadline, runtime) = (deadline(), runtime());
    let buffer = mapped(&runtime, &[7_u32; 10]);
    let buffer = refused(
        Pitched::new(buffer, 5, 2, 4),
        ErrorKind::InvalidShape,
        "below the width of 5",
    );
    let buffer = refused(
        Pitched::new(buffer, 5, 2, 6),
        ErrorKind::OutOfRange,
        "need 11",
    );
    let buffer = refused(
        Pitched::new(buffer, 1, 3, usize::MAX / 2),
        ErrorKind::TooLarge,
        "overflow",
    );
    assert_eq!(buffer[..], [7; 10]);
}

#[test]
fn empty_buffers_and_chains_work() {
    let (_deadline, runtime) = (deadline(), runtime());
    let (sum, transpose) = (
        runtime.client::<Sum>().unwrap(),
        runtime.client::<Transpose>().unwrap(),
    );
    let lines = (
        runtime.upload::<u32>(&[]).unwrap(),
        runtime.write_combined_buffer(0).unwrap(),
    );
    let rows = (
        runtime.device_buffer_2d(0, 3).unwrap(),
        runtime.device_buffer_2d(3, 0).unwrap(),
    );
    let ticket = runtime.chain((lines, rows), |chain, ((a, b), (c, d))| {
        chain
            .fill(a, 1)
            .copy(a, b)
            .copy(c, a)
            .fill(d, 1)
            .call(&transpose, &(), (c, d))
            .call(&sum, &(), b)
    });
    assert_eq!(ticket.unwrap().wait().unwrap().0, 0);
    runtime
        .chain((), |chain, ()| chain)
        .unwrap()
        .wait()
        .unwrap();
    assert!(
        Pitched::new(mapped::<u8>(&runtime, &[]), 0, 3, 0)
            .unwrap()
            .rows_mut()
            .map(|row| row.len())
            .eq([0; 3])
    );
}
