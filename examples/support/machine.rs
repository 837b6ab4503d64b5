//! What a reader needs to know about the machine behind some figures.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warpmail::DeviceInfo;

use crate::cores::read_core_list;

/// The host, and how it is joined to the GPU. Whatever the system does not reveal is left empty.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The CPU's model.
    pub cpu: String,
    /// The speed and width of the GPU's PCIe link.
    pub link: Option<String>,
    /// The cores on the GPU's NUMA node.
    pub near_cores: Vec<usize>,
    /// One reading of the clock. Every timed round trip includes this once.
    pub clock_cost: Duration,
}

impl Machine {
    /// Reads `/proc` and `/sys`.
    pub fn inspect(gpu: Option<&DeviceInfo>) -> Self {
        let folder = gpu.map(|gpu| format!("/sys/bus/pci/devices/{}", gpu.pci_bus_id()));
        let path = |name| Some(format!("{}/{name}", folder.as_ref()?.to_lowercase()));
        let read = |name| Some(fs::read_to_string(path(name)?).ok()?.trim().to_owned());
        let link = read("current_link_speed").zip(read("current_link_width"));
        Self {
            cpu: proc_value("/proc/cpuinfo", "model name")
                .unwrap_or_else(|| std::env::consts::ARCH.to_owned()),
            link: link.map(|(speed, width)| format!("{speed} x{width}")),
            near_cores: path("local_cpulist").map_or(Vec::new(), |path| read_core_list(&path)),
            clock_cost: clock_cost(),
        }
    }
}

/// The memory that this process has in RAM, in KiB.
pub fn resident_kib() -> Option<u64> {
    resident_kib_of(std::process::id())
}

/// The same for the process `pid`.
pub fn resident_kib_of(pid: u32) -> Option<u64> {
    let value = proc_value(&format!("/proc/{pid}/status"), "VmRSS")?;
    value.strip_suffix("kB")?.trim().parse().ok()
}

/// The CPU time that all threads of this process have used.
pub fn cpu_time() -> Duration {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).expect("every Linux has this clock")
}

/// One thread of this process.
#[derive(Clone, Debug)]
pub struct ThreadTime {
    /// Its id. The main thread has the process's.
    pub id: u32,
    /// The first 15 bytes of its name.
    pub name: String,
    /// The CPU time that it has used.
    pub used: Duration,
}

/// The threads of this process, without those that end meanwhile.
pub fn thread_times() -> Result<Vec<ThreadTime>> {
    let read = |task: fs::DirEntry| {
        let id: u32 = task.file_name().to_str()?.parse().ok()?;
        let name = fs::read_to_string(task.path().join("comm")).ok()?;
        // Linux's number for the clock that `pthread_getcpuclockid` gives. `/proc` counts in 10 ms.
        let used = read_clock((!id << 3 | 6) as libc::clockid_t)?;
        let name = name.trim().to_owned();
        Some(ThreadTime { id, name, used })
    };
    let tasks = fs::read_dir("/proc/self/task").context("cannot list this process's threads")?;
    Ok(tasks.flatten().filter_map(read).collect())
}

fn read_clock(clock: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a local.
    let code = unsafe { libc::clock_gettime(clock, &mut time) };
    (code == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

fn proc_value(path: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = pairs.find(|(name, _)| name.trim() == key)?;
    Some(value.trim().to_owned())
}

fn clock_cost() -> Duration {
    let mut costs: [Duration; 101] = std::array::from_fn(|_| Instant::now().elapsed());
    costs.sort();
    costs[costs.len() / 2]
}
