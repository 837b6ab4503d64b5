//! The examples of `docs/clients.md`.

use std::time::Duration;

use futures_lite::future::block_on;
use warpmail::builtin::{Accumulate, Mix};
use warpmail::{Client, ErrorKind, Health, Program, Result};
use warpmail_tests::{LONG, builder, deadline};

fn start() -> Result<(warpmail::Runtime, Client<Mix>)> {
    let runtime = builder().lanes(2).start(Program::builtin())?;
    let mix = runtime.client()?;
    Ok((runtime, mix))
}

#[test]
fn a_client_calls_and_streams() -> Result<()> {
    let _deadline = deadline();
    let (runtime, _) = start()?;

    let mix = runtime.client::<Mix>()?;
    let reply = mix.call(&7)?;

    let replies = mix.stream(0..1000).collect::<Result<Vec<u64>>>()?;

    assert_eq!(reply, Mix::of(7));
    assert_eq!(replies, (0..1000).map(Mix::of).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn a_refused_request_is_sent_again() -> Result<()> {
    let _deadline = deadline();
    let runtime = builder().slots(2).start(Program::builtin())?;
    let mix = runtime.client::<Mix>()?;
    let tickets = [mix.submit(&1)?, mix.submit(&2)?];
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let refused = || runtime.stats().total().refused() == 1;
            warpmail_tests::eventually("the first try is refused", refused);
            drop(tickets);
        });

        let reply = match mix.try_call(&7) {
            Err(error) if !error.may_have_run() => mix.call(&7)?,
            outcome => outcome?,
        };

        assert_eq!(reply, Mix::of(7));
        Ok(())
    })
}

#[test]
fn a_taken_lane_adds_up_in_order() -> Result<()> {
    let _deadline = deadline();
    let (runtime, _) = start()?;

    let total = runtime.client::<Accumulate>()?.take_lane()?;
    total.send(&2)?;
    assert_eq!(total.call(&3)?, 5);
    Ok(())
}

#[test]
fn tickets_are_collected_last_first() -> Result<()> {
    let _deadline = deadline();
    let (_runtime, mix) = start()?;

    let first = mix.submit(&1)?;
    let second = mix.submit(&2)?;
    assert_eq!(second.wait()?, Mix::of(2));
    assert_eq!(first.wait()?, Mix::of(1));
    Ok(())
}

#[test]
fn a_ticket_tells_whether_its_cancellation_came_in_time() -> Result<()> {
    let _deadline = deadline();
    let (runtime, mix) = start()?;
    let pause = runtime.pause(LONG)?;

    let ticket = mix.submit(&7)?;
    ticket.cancel();

    drop(pause);
    let error = ticket.wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    assert!(!error.may_have_run());
    Ok(())
}

#[test]
fn calls_and_tickets_are_awaited() -> Result<()> {
    let _deadline = deadline();
    let (_runtime, mix) = start()?;
    block_on(async {
        let reply = mix.call_async(&7).await?;
        let ticket = mix.submit_async(&8).await?;
        let later = ticket.await?;

        assert_eq!((reply, later), (Mix::of(7), Mix::of(8)));
        Ok(())
    })
}

#[test]
fn a_shutdown_keeps_the_reply_of_an_accepted_request() -> Result<()> {
    let _deadline = deadline();
    let (runtime, mix) = start()?;

    let ticket = mix.submit(&7)?;
    runtime.shutdown(Duration::from_secs(10))?;
    assert_eq!(ticket.wait()?, Mix::of(7));
    assert_eq!(mix.call(&8).unwrap_err().kind(), ErrorKind::Stopped);

    assert_eq!(runtime.health(), Health::Stopped);
    Ok(())
}
