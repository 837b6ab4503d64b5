//! Cores for the timed threads, and other cores for everything else.

use std::{fs, io, mem, panic, thread};

use anyhow::{Context, Result, ensure};

/// The cores that this process may use, in the order in which timed threads get them.
#[derive(Clone, Debug)]
pub struct CorePlan {
    allowed: Vec<usize>,
    near: Vec<usize>,
    ranked: Vec<usize>,
}

impl CorePlan {
    /// Ranks the cores: `first` if given, then those in `near` (the GPU's NUMA node), with a
    /// second hardware thread of a core only after the first threads of all the others.
    pub fn new(first: Option<usize>, near: &[usize]) -> Result<Self> {
        let allowed = allowed_cores()?;
        if let Some(core) = first {
            ensure!(
                allowed.contains(&core),
                "this process may not use core {core}; choose one of {allowed:?}"
            );
        }
        let mut ranked = allowed.clone();
        ranked.sort_by_cached_key(|core| {
            let path = format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list");
            let is_second = read_core_list(&path).first().is_some_and(|c| c != core);
            // The lowest cores take most of a machine's interrupts.
            let is_busy = *core < 2;
            (
                Some(*core) != first,
                !near.contains(core),
                is_second,
                is_busy,
            )
        });
        Ok(Self {
            allowed,
            near: near.to_vec(),
            ranked,
        })
    }

    /// A plan that pins nothing.
    pub fn unpinned() -> Result<Self> {
        let ranked = Vec::new();
        Ok(Self {
            ranked,
            ..Self::new(None, &[])?
        })
    }

    /// How many cores this process may use.
    pub fn available(&self) -> usize {
        self.allowed.len()
    }

    /// The cores that `threads` timed threads would get: none, unless one is left for the rest.
    pub fn timed(&self, threads: usize) -> &[usize] {
        let is_enough = threads < self.ranked.len();
        &self.ranked[..if is_enough { threads } else { 0 }]
    }

    /// Sets cores aside for `threads` timed threads, and moves the calling thread off them.
    ///
    /// A thread inherits its parent's cores. So start a runtime on the calling thread, after
    /// this, and its threads will stay away from the timed ones.
    pub fn reserve(&self, threads: usize) -> Result<Cores> {
        let timed = self.timed(threads).to_vec();
        let (near, far): (Vec<_>, Vec<_>) = (self.allowed.iter())
            .filter(|core| !timed.contains(core))
            .partition(|core| self.near.contains(core));
        // Memory comes from the node of the thread that asks for it, so stay near the GPU too.
        let stays_near = !timed.is_empty() && near.len() >= 2;
        run_on(&if stays_near {
            near
        } else {
            [near, far].concat()
        })?;
        Ok(Cores { timed })
    }
}

/// Cores set aside by [`CorePlan::reserve`].
#[derive(Debug)]
pub struct Cores {
    timed: Vec<usize>,
}

impl Cores {
    /// The one core that another process has set aside for this one, if any.
    pub fn only(core: Option<usize>) -> Self {
        let timed = core
            .filter(|&core| core < libc::CPU_SETSIZE as usize)
            .into_iter()
            .collect();
        Self { timed }
    }

    /// The core for the timed thread of that index, if it gets one.
    pub fn core(&self, index: usize) -> Option<usize> {
        self.timed.get(index).copied()
    }

    /// Runs `work` on a new thread on the first core, and waits for it.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        Ok(self.run_each([work], |work| work())?.remove(0))
    }

    /// Runs `work` on each of `inputs` at once, a thread and a core for each, and waits for all.
    pub fn run_each<I: Send, T: Send>(
        &self,
        inputs: impl IntoIterator<Item = I>,
        work: impl Fn(I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let work = &work;
        thread::scope(|scope| {
            let spawn = |(index, input)| {
                let core = self.core(index);
                let thread = thread::Builder::new().spawn_scoped(scope, move || {
                    if let Some(core) = core {
                        run_on(&[core])?;
                    }
                    work(input)
                });
                thread.context("cannot start a timed thread")
            };
            let threads: Vec<_> = inputs.into_iter().enumerate().map(spawn).collect();
            (threads.into_iter())
                .map(|thread| thread?.join().unwrap_or_else(|p| panic::resume_unwind(p)))
                .collect()
        })
    }
}

/// Reads a file such as `0-3,8`. One that is missing or malformed gives no cores.
pub(crate) fn read_core_list(path: &str) -> Vec<usize> {
    parse_core_list(&fs::read_to_string(path).unwrap_or_default()).unwrap_or_default()
}

fn parse_core_list(text: &str) -> Option<Vec<usize>> {
    let mut cores = Vec::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(cores)
}

fn allowed_cores() -> Result<Vec<usize>> {
    // SAFETY: zeroes are an empty set, the size given is the set's, and no index exceeds it.
    unsafe {
        let mut set = mem::zeroed();
        if libc::sched_getaffinity(0, size_of_val(&set), &mut set) != 0 {
            return Err(io::Error::last_os_error()).context("cannot list this process's cores");
        }
        let cores = 0..libc::CPU_SETSIZE as usize;
        Ok(cores.filter(|&core| libc::CPU_ISSET(core, &set)).collect())
    }
}

fn run_on(cores: &[usize]) -> Result<()> {
    // SAFETY: as in `allowed_cores`, and every core number is below `CPU_SETSIZE`.
    let code = unsafe {
        let mut set = mem::zeroed();
        cores.iter().for_each(|&core| libc::CPU_SET(core, &mut set));
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    let error = io::Error::last_os_error();
    ensure!(
        code == 0,
        "cannot run on cores {cores:?}: {error}; try --no-pin"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn core_lists_parse() {
        assert_eq!(parse_core_list("0-2,8\n"), Some(vec![0, 1, 2, 8]));
        assert_eq!(parse_core_list(""), None);
    }

    #[test]
    fn threads_started_later_stay_off_the_timed_core() {
        let plan = CorePlan::new(None, &[]).unwrap();
        let cores = plan.reserve(1).unwrap();
        let timed = cores.run(allowed_cores).unwrap();
        let other = thread::spawn(allowed_cores).join().unwrap().unwrap();
        assert_eq!(timed.len(), 1);
        assert_eq!(other.contains(&timed[0]), plan.available() == 1);
    }
}
