//! `log!`, from a handler to `tracing`. `formats` checks the text more widely.

use std::collections::BTreeSet;
use std::iter::from_fn;

use warpmail::{Runtime, Wire};
use warpmail_device::wire::{EventRing, RecordHead};
use warpmail_tests::{LONG, backend, builder, deadline, eventually};

use crate::programs::LOGS;
use crate::programs::logs::*;
use crate::support::traced;

/// The level and the text of each line that handlers log while `body` runs. `None` in the child.
fn logged(body: impl FnOnce()) -> Option<Vec<String>> {
    let log = traced(body)?;
    let lines = log.lines().filter_map(|line| {
        let (level, rest) = line.split_once(" warpmail::handler: ")?;
        Some(format!(
            "{} {}",
            level.trim(),
            rest.rsplit_once(" lane=")?.0
        ))
    });
    Some(lines.collect())
}

/// Whether `lines` are these groups in order, with any order inside a group.
#[track_caller]
fn assert_groups(mut lines: Vec<String>, groups: &[Vec<String>]) {
    assert_eq!(lines.len(), groups.concat().len(), "{lines:?}");
    for group in groups {
        let mut found = Vec::from_iter(lines.drain(..group.len()));
        let mut expected = group.clone();
        found.sort();
        expected.sort();
        assert_eq!(found, expected);
    }
}

fn each(word: &str, count: usize) -> Vec<String> {
    Vec::from_iter((0..count).map(|at| format!("INFO {word} {at}")))
}

fn one(word: &str) -> Vec<String> {
    vec![format!("INFO {word}")]
}

#[test]
fn the_host_formats_each_kind_of_argument_in_either_wire_form() {
    let _deadline = deadline();
    let Some(lines) = logged(|| {
        for wire in [Wire::Auto, Wire::Fenced] {
            let runtime = LOGS.start(builder().wire(wire));
            runtime.client::<Kinds>().unwrap().call(&5).unwrap();
            runtime.shutdown(LONG).unwrap();
        }
    }) else {
        return;
    };
    let expected = [
        "ERROR plain {text}",
        "WARN 5 and 0.62",
        "INFO 0xa00000000 4.294967296e10 -42949672960",
        "DEBUG true 'é' 5902958103587056517120 -1",
        "TRACE   ödd [5, 5, 5] 5",
        &format!("INFO [{}…] 5", "5, ".repeat(56)),
    ];
    assert_eq!(lines, expected.repeat(2));
}

#[test]
fn lines_stay_whole_and_in_order_as_the_ring_wraps_and_leases_change() {
    let _deadline = deadline();
    let Some(lines) = logged(|| {
        let runtime = LOGS.start(builder());
        let (numbered, events) = (
            runtime.client::<Numbered>().unwrap(),
            runtime.events::<Logs>().unwrap(),
        );
        for round in 0..50 {
            numbered.call(&[200 * round, 200]).unwrap();
            drop(runtime.pause(LONG).unwrap());
            // Looking for an event collects the lines.
            assert_eq!(events.try_recv(), None);
        }
        assert_eq!(runtime.stats().events_dropped(), 0);
    }) else {
        return;
    };
    let expected = (0..10_000).map(|number| format!("INFO {number} {:?}", vec![0; number % 8]));
    assert!(lines.into_iter().eq(expected));
}

#[test]
fn a_handle_sends_once_from_a_block_s_body_and_once_for_each_call_of_a_closure() {
    let _deadline = deadline();
    let Some(lines) = logged(|| {
        let runtime = LOGS.start(builder());
        runtime.client::<InBlock>().unwrap().call(&()).unwrap();
        runtime.shutdown(LONG).unwrap();
        let events = runtime.events::<Logs>().unwrap();
        assert_eq!(
            [(); 3].map(|()| events.try_recv()),
            [Some(1), Some(3), None]
        );
    }) else {
        return;
    };
    let (all, terms) = (each("each", ELEMENTS), each("term", 3));
    assert_groups(lines, &[one("context"), all, one("body"), terms]);
}

#[test]
fn a_handle_sends_once_from_what_every_block_of_a_grid_repeats() {
    let _deadline = deadline();
    let Some(mut lines) = logged(|| {
        // On the CPU the first has a thread for each block, and the second one for all.
        for builder in [builder(), Runtime::builder().backend(backend())] {
            let runtime = LOGS.start(builder.grid_blocks(3));
            runtime.client::<InGrid>().unwrap().call(&()).unwrap();
            runtime.shutdown(LONG).unwrap();
        }
    }) else {
        return;
    };
    // No barrier holds the other blocks back until the first has logged.
    let early = [
        one("context"),
        each("copy", 2),
        each("block", 3),
        each("once", 3),
    ];
    let groups = [early.concat(), each("term", ELEMENTS), one("body")];
    assert_groups(lines.split_off(lines.len() / 2), &groups);
    assert_groups(lines, &groups);
}

#[test]
fn a_flood_from_every_thread_is_delivered_or_counted_and_the_ring_recovers() {
    let _deadline = deadline();
    let runtime = LOGS.start(builder().grid_blocks(8));
    let (flood, events) = (
        runtime.client::<Flood>().unwrap(),
        runtime.events::<Logs>().unwrap(),
    );
    for count in [100_000, 3000] {
        let (mut seen, before) = (BTreeSet::new(), runtime.stats().events_dropped());
        flood.call(&count).unwrap();
        // The count of dropped events is exact once the lease has left.
        drop(runtime.pause(LONG).unwrap());
        eventually("all are accounted for", || {
            from_fn(|| events.try_recv()).for_each(|n| assert!(n < count && seen.insert(n)));
            seen.len() as u64 + runtime.stats().events_dropped() - before == u64::from(count)
        });
        assert!(seen.len() >= 3000, "{}", seen.len());
    }
}

#[test]
fn a_record_is_read_only_when_whole_even_where_positions_wrap() {
    let _deadline = deadline();
    for (len, fenced) in (0..=240).flat_map(|len| [(len, false), (len, true)]) {
        // SAFETY: zeroed memory is an empty ring.
        let ring = unsafe { Box::<EventRing>::new_zeroed().assume_init() };
        let (start, head) = (u32::MAX - 1, RecordHead::new(3, len, 0x1_0005));
        assert!(ring.read(start).is_none());
        // The cell at the last position has the tag zero, so the third is the first to be missed.
        ring.write(start, head, fenced, head.cells() - 1, |at| at + 100);
        assert_eq!(ring.read(start).is_none(), head.cells() > 2, "{len}");
        ring.write(start, head, fenced, head.cells(), |at| at + 100);
        let (head, data) = ring.read(start).unwrap();
        assert_eq!(
            (head.kind(), head.bytes(), head.program()),
            (3, len as usize, 5)
        );
        let words = len.div_ceil(4);
        assert!(data[..words as usize].iter().copied().eq(100..100 + words));
    }
}
