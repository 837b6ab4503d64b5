//! Handlers as functions, with no runtime.

use warpmail::testing::{Fixture, reply, rows, rows_mut, shared, spread};
use warpmail::{Encoded, Failure, FailureOr, Level, Result};

use crate::handlers::*;

pub fn use_all() -> Result<()> {
    threads()?;
    blocks();
    Ok(())
}

fn threads() -> Result<()> {
    let mut fixture = Fixture::<Desk>::new().lane(3).max_message_bytes(8);
    assert_eq!(fixture.thread(|cx, _| cx.lane()), 3);
    fixture.state_mut().style.set(&Style::Capped(1.0));
    fixture.set_params(&true.into());
    let (new, mut old) = (Style::Capped(2.0), Style::European);
    assert_eq!(
        fixture.thread(|cx, kept| restyle(cx, &new, &mut old, kept)),
        Ok(())
    );
    assert_eq!(
        (old, fixture.state().style.get()?),
        (Style::Capped(1.0), new)
    );
    assert!(fixture.events().iter().map(Encoded::get).eq([Ok(new)]));

    let mut value = 0.0;
    fixture.set_weights(&crate::runtimes::rates(0.5)?);
    assert_eq!(fixture.thread(|cx, _| rate(cx, &1, &mut value)), Ok(()));
    assert_eq!(value, 0.5);

    let mut request = Request {
        style: new,
        spot: 9.0,
        strike: Some(1.0),
    };
    assert_eq!(
        fixture.thread(|cx, _| price(cx, &request, &mut value)),
        Ok(())
    );
    assert_eq!(fixture.log(), [(Level::Info, "2.0 for [1, 2]")]);
    let too_long = fixture.thread(|cx, _| ladder(cx, &request, reply(&mut Vec::new())));
    assert!(matches!(too_long, Err(FailureOr::Failure(_))));
    request.strike = None;
    let refused = fixture.thread(|cx, _| ladder(cx, &request, reply(&mut Vec::new())));
    assert_eq!(refused, Err(FailureOr::Error(Refusal::Worthless)));
    Ok(())
}

fn blocks() {
    let (mut fixture, mut out) = (Fixture::<Desk>::new().grid_blocks(3), Vec::new());
    assert_eq!(
        fixture.block(|cx, _| negate(cx, &[1.0, -2.0], reply(&mut out))),
        Ok(())
    );
    assert_eq!((&out[..], fixture.events().len()), (&[-1.0, 2.0][..], 1));
    let lines = [(Level::Warn, "element 1 is -2"), (Level::Debug, "negative")];
    assert_eq!(fixture.log(), lines);
    fixture.stop_after(0);
    let stopped = fixture.block(|cx, _| negate(cx, &[1.0], reply(&mut out)));
    assert_eq!(stopped, Err(Failure::INTERRUPTED));

    let mut words = [0_u32; 2];
    assert_eq!(
        fixture.grid(|cx, _| double(cx, &[1, 2], shared(&mut words[..]))),
        Ok(())
    );
    assert_eq!(words, [2, 4]);
    fixture.grid(|cx, _| cx.for_each_across(&mut spread(&mut words), |_, word| *word += 1));
    fixture.block(|cx, _| {
        let from = rows(&[10_u32, 20], 1);
        cx.for_each_2d(&mut rows_mut(&mut words, 2), |x, y, word| {
            *word += from.row(x)[y]
        });
    });
    assert_eq!(words, [13, 25]);
    fixture.shards_mut()[2] = 6;
    assert_eq!(
        fixture.grid(|cx, _| cx.read_shard(2, |shard| *shard)),
        Ok(6)
    );
    assert_eq!(fixture.shards(), [0, 0, 6]);
}
