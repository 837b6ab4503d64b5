//! `sweep`: round trips by size.

use anyhow::Result;
use warpmail::Client;
use warpmail::builtin::Echo;
use warpmail_examples::{Harness, Payload, Report, RoundTrip, measure};

use crate::mailbox;

const SIZES: [usize; 7] = [8, 48, 256, 1024, 4096, 16384, 65536];
const MIXED_SIZES: [usize; 2] = [48, 1024];

/// Measures every size, or `only` that one.
pub fn run(harness: &Harness, report: &mut Report, only: Option<usize>) -> Result<()> {
    let sizes = only.map_or(SIZES.to_vec(), |bytes| vec![bytes]);
    let mut cases = Vec::new();
    for &bytes in &sizes {
        cases.push(mailbox::blocking(harness, bytes));
        cases.push(mailbox::pushed(harness, bytes));
        cases.push(mailbox::fenced_ring(harness, bytes));
    }
    let longer = MIXED_SIZES[1];
    if sizes.contains(&longer) {
        let name = "mailbox-mixed";
        cases.push(mailbox::builtin(name, longer, harness, |runtime, timer| {
            timer.time(|| Ok(Mixed::new(runtime.client()?)))
        }));
    }
    cases.push(mailbox::word_pingpong(harness));
    measure(harness, report, cases)?;
    report.ratio("mailbox", "word-pingpong");
    report.ratio("mailbox", "fenced-ring");
    report.ratio("mailbox-pushed", "word-pingpong");
    report.ratio("mailbox-pushed", "fenced-ring");
    report.ratio("mailbox-mixed", "fenced-ring");
    Ok(())
}

/// A short and a long message in turn, so that the last size never predicts the next.
struct Mixed {
    client: Client<Echo>,
    requests: [Vec<u8>; 2],
    turn: usize,
    reply: Vec<u8>,
}

impl Mixed {
    fn new(client: Client<Echo>) -> Self {
        Self {
            client,
            requests: MIXED_SIZES.map(|bytes| vec![0; bytes]),
            turn: 0,
            reply: Vec::new(),
        }
    }
}

impl RoundTrip for Mixed {
    fn prepare(&mut self, number: u64) {
        self.turn = (number % 2) as usize;
        Payload::fill(&mut self.requests[self.turn], number);
    }

    fn call(&mut self) -> Result<()> {
        let request = &self.requests[self.turn];
        Ok(self.client.call_into(request, &mut self.reply)?)
    }

    fn is_right(&mut self) -> bool {
        self.reply == self.requests[self.turn]
    }
}
