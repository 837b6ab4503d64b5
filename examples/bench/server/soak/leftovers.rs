//! What processes hold, and whether any is left.

use std::collections::BTreeMap;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use warpmail_examples::{STOP_LIMIT, resident_kib_of};

/// What one process holds.
#[derive(Debug)]
pub struct Holdings {
    /// How many descriptors it has of each kind of file.
    descriptors: BTreeMap<String, usize>,
    /// Of the files that a server shares with its clients.
    mappings: usize,
    pub resident_kib: i64,
}

impl Holdings {
    pub fn of(pid: u32) -> Result<Self> {
        let mut descriptors = BTreeMap::new();
        for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
            let file = fs::read_link(entry?.path()).unwrap_or_default();
            *descriptors
                .entry(file.to_string_lossy().replace(char::is_numeric, ""))
                .or_default() += 1;
        }
        let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
        Ok(Self {
            descriptors,
            mappings: maps.matches("memfd:warpmail").count(),
            resident_kib: resident_kib_of(pid)
                .context("this system does not show resident memory")?
                as i64,
        })
    }

    /// The descriptors and the mappings that it has beyond `before`.
    pub fn beyond(&self, before: &Self) -> [usize; 2] {
        let count = |of: &Self| of.descriptors.values().sum::<usize>();
        [
            count(self).saturating_sub(count(before)),
            self.mappings.saturating_sub(before.mappings),
        ]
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
