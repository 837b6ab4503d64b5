//! Several clients of one server.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use warpmail::{ErrorKind, Runtime};
use warpmail_tests::{LONG, eventually};

use crate::program::*;
use crate::{Fixture, builder, call, fails};

#[test]
fn clients_beyond_the_limit_are_refused_with_its_name() {
    let fixture = Fixture::new(builder());
    let with_lanes = |lanes| Runtime::builder().lanes(lanes).connect(&fixture.socket);
    let three = with_lanes(3).unwrap();
    fails(
        with_lanes(2),
        ErrorKind::NoLane,
        "asks for 2 of the server's lanes, and 1 are free: raise the server's `lanes`, which is 4",
    );
    let one = with_lanes(1).unwrap();
    fails(with_lanes(1), ErrorKind::NoLane, "`lanes`, which is 4");
    let own = [1, 2, 3].map(|amount| (three.client::<Add>().unwrap().take_lane().unwrap(), amount));
    for (lane, amount) in &own {
        assert_eq!(lane.call(amount).unwrap(), FIRST + amount);
    }
    assert_eq!(call::<Add>(&one, &0), FIRST);
    let lanes = fixture
        .server
        .status()
        .unwrap()
        .clients()
        .iter()
        .map(|client| client.lanes())
        .collect::<Vec<_>>();
    assert_eq!(lanes, [3, 1]);
    three.shutdown(LONG).unwrap();
    assert_eq!(call::<Add>(&with_lanes(3).unwrap(), &0), FIRST);
}

#[test]
fn the_next_client_of_a_lane_sees_nothing_of_the_last() {
    const SECRET: u8 = 0xa7;
    let fixture = Fixture::new(builder().lanes(1));
    for _ in 0..5 {
        let runtime = fixture.connect();
        let events = runtime.events::<Served>().unwrap();
        // Each of these replies is shorter than the head that carries it.
        assert_eq!(
            (call::<Echo>(&runtime, &[]), call::<Add>(&runtime, &0)),
            (vec![], FIRST)
        );
        assert_eq!(call::<Scale>(&runtime, &5), [0, 1]);
        let mut buffer = runtime.mapped_buffer::<u8>(1000).unwrap();
        for memory in runtime.__shared_memory().unwrap() {
            // SAFETY: it is mapped, and only words that hold no message are changing.
            let bytes = unsafe { &*memory };
            assert!(!bytes.windows(4).any(|word| word == [SECRET; 4]));
        }
        call::<Announce>(&runtime, &1);
        assert_eq!(
            (events.recv_timeout(LONG).unwrap(), &buffer[..]),
            (1, &[0; 1000][..])
        );

        let secret = u64::from_ne_bytes([SECRET; 8]);
        buffer.fill(SECRET);
        runtime.params::<Served>().unwrap().set(&secret);
        call::<Add>(&runtime, &secret);
        call::<Echo>(&runtime, &[SECRET; 8000]);
        call::<Announce>(&runtime, &secret);
    }
}

#[test]
fn a_client_that_keeps_the_grid_full_does_not_starve_another() {
    let fixture = Fixture::new(builder().slots(256));
    let (busy, other, done) = (fixture.connect(), fixture.connect(), AtomicBool::new(false));
    let (count, hang) = (
        busy.client::<Count>().unwrap(),
        busy.client::<HangAcross>().unwrap(),
    );
    // With the grid held up, the busy client's whole ring is ahead of the other's one request.
    let held = hang.submit(&[KEY, 0]).unwrap();
    let ahead = Vec::from_iter((0..255).map(|_| count.submit(&1).unwrap()));
    let ticket = other.client::<Count>().unwrap().submit(&0).unwrap();
    thread::sleep(std::time::Duration::from_millis(200));
    held.cancel();
    assert!(ticket.wait().unwrap() <= FIRST + 8);
    assert!(
        ahead
            .into_iter()
            .map(|ticket| ticket.wait().unwrap())
            .eq(FIRST + 1..=FIRST + 255)
    );

    thread::scope(|scope| {
        let flood = scope.spawn(|| {
            count
                .stream(std::iter::repeat(1).take_while(|_| !done.load(Relaxed)))
                .map(Result::unwrap)
                .count()
        });
        (0..500).for_each(|_| _ = call::<Count>(&other, &1));
        done.store(true, Relaxed);
        assert_eq!(
            flood.join().unwrap() as u64 + FIRST + 755,
            call::<Count>(&other, &0)
        );
    });
}

#[test]
fn clients_come_and_go_while_another_is_served() {
    let fixture = Fixture::new(builder().lanes(2).standby(true));
    let (steady, done) = (fixture.connect(), AtomicBool::new(false));
    thread::scope(|scope| {
        let adding = scope.spawn(|| {
            let add = steady.client::<Add>().unwrap();
            (1..)
                .take_while(|_| !done.load(Relaxed))
                .all(|calls| add.call(&1).unwrap() == FIRST + calls)
        });
        for _ in 0..20 {
            let runtime = fixture.connect();
            let buffers = [(); 2].map(|()| runtime.mapped_buffer::<u32>(100).unwrap());
            drop(
                runtime
                    .client::<DoubleAcross>()
                    .unwrap()
                    .submit_with(&(), <(_, _)>::from(buffers)),
            );
            assert_eq!(call::<Add>(&runtime, &1), FIRST + 1);
            runtime.kill(LONG).unwrap();
        }
        done.store(true, Relaxed);
        assert!(adding.join().unwrap());
    });
    eventually("one client is left", || {
        fixture.server.status().unwrap().clients().len() == 1
    });
    assert_eq!(steady.stats().failovers(), 0);
}

#[test]
fn a_batch_does_not_pass_one_clients_failure_to_another() {
    let fixture = Fixture::new(builder());
    let (good, bad) = (fixture.connect(), fixture.connect());
    let [accepted, refused] = [&good, &bad].map(|runtime| runtime.client::<RefuseZero>().unwrap());
    for _ in 0..5 {
        let _busy = good
            .client::<HangAcross>()
            .unwrap()
            .submit(&[KEY, 20_000])
            .unwrap();
        let tickets = [(); 3].map(|()| (accepted.submit(&1).unwrap(), refused.submit(&0).unwrap()));
        for (accepted, refused) in tickets {
            assert!(accepted.wait().is_ok() && refused.wait().is_err());
        }
    }
}
