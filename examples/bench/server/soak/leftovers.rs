//! What processes hold, and whether any is left.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use warpmail_examples::{STOP_LIMIT, resident_kib_of};

#[derive(Debug, Default)]
pub struct Holdings {
    pub descriptors: usize,
    /// Of the files that a server shares with its clients.
    pub mappings: usize,
    /// Of the first process, since the others are replaced all the time.
    pub resident_kib: i64,
}

impl Holdings {
    pub fn of(pids: impl Iterator<Item = u32>) -> Result<Self> {
        let mut all = Self::default();
        for (index, pid) in pids.enumerate() {
            all.descriptors += fs::read_dir(format!("/proc/{pid}/fd"))?.count();
            all.mappings += (fs::read_to_string(format!("/proc/{pid}/maps"))?)
                .matches("memfd:warpmail")
                .count();
            if index == 0 {
                all.resident_kib = resident_kib_of(pid)
                    .context("this system does not show resident memory")?
                    as i64;
            }
        }
        Ok(all)
    }
}

/// Makes every descendant whose parent dies a child of this process.
pub fn adopt_orphans() -> Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Reaps children until there is none, and says whether one is left after a few seconds.
pub fn await_no_children() -> bool {
    let start = Instant::now();
    while start.elapsed() < STOP_LIMIT {
        match wait(WaitOptions::NOHANG) {
            Err(rustix::io::Errno::CHILD) => return false,
            Ok(Some(_)) => {}
            _ => sleep(Duration::from_millis(5)),
        }
    }
    true
}
