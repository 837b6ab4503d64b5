//! The kernels of the built-in program, on threads.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::slice;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Acquire, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use warpmail_device::__private::{HostBlock, Native, Text, check_push};
use warpmail_device::Handlers;
use warpmail_device::builtin::Builtin;
use warpmail_device::wire::Launch;

const NATIVE: Native = Native {
    run_thread: Builtin::run::<false>,
    run_block: Builtin::run::<true>,
    init: Builtin::init,
    has_after: Builtin::has_after,
    after: Builtin::after::<false>,
    begin: Builtin::after::<true>,
};

pub const NAMES: [&str; 5] = [
    "warpmail_describe",
    "warpmail_prepare",
    "warpmail_serve",
    "warpmail_check_push",
    "warpmail_fill",
];

/// The leases that are running, each as the address of its runtime's rings.
static RESIDENT: Mutex<Vec<u64>> = Mutex::new(Vec::new());
/// The most runtimes that there have been among them.
pub static MOST_RESIDENT: AtomicU32 = AtomicU32::new(0);

/// The last lease or wait of a stream, which waits for the one before it.
#[derive(Default)]
pub struct Queue(Option<JoinHandle<()>>);

impl Queue {
    pub fn idle(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn finish(&mut self) {
        if let Some(lease) = self.0.take() {
            lease.join().expect("a lease does not panic");
        }
    }

    /// Runs start-up's kernels at once, and queues a lease.
    ///
    /// # Safety
    /// `arguments` are those of the kernel at that place in [`NAMES`].
    pub unsafe fn launch(&mut self, kernel: usize, blocks: u32, arguments: *const *const c_void) {
        // SAFETY: the caller's promise. Device addresses are host addresses here.
        unsafe {
            let (first, second) = (*arguments, arguments.add(1));
            match kernel {
                0 => describe(*first.cast(), *(*second).cast()),
                1 => prepare(&*first.cast(), *(*second).cast()),
                3 => check_push(&*first.cast()),
                _ => self.serve(*first.cast(), blocks),
            }
        }
    }

    /// Holds the stream until `word` is `value`.
    pub fn wait_for(&mut self, word: &'static AtomicU32, value: u32) {
        let mut before = Self(self.0.take());
        self.0 = Some(thread::spawn(move || {
            before.finish();
            while word.load(Acquire) != value {
                thread::sleep(Duration::from_micros(100));
            }
        }));
    }

    unsafe fn serve(&mut self, launch: Launch, blocks: u32) {
        let mut before = Self(self.0.take());
        self.0 = Some(thread::spawn(move || {
            before.finish();
            note_resident(|leases| leases.push(launch.requests));
            thread::scope(|scope| {
                for index in launch.first_block..launch.first_block + blocks {
                    // SAFETY: a free waits for this lease.
                    scope.spawn(move || unsafe {
                        HostBlock::default().serve(NATIVE, &launch, index, false)
                    });
                }
            });
            note_resident(|leases| {
                let place = leases.iter().position(|rings| *rings == launch.requests);
                leases.swap_remove(place.expect("it was pushed"));
            });
        }));
        if std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1") {
            self.finish();
        }
    }
}

fn note_resident(change: impl FnOnce(&mut Vec<u64>)) {
    let mut leases = RESIDENT.lock().expect("a lease does not panic");
    change(&mut leases);
    MOST_RESIDENT.fetch_max(BTreeSet::from_iter(&*leases).len() as u32, SeqCst);
}

unsafe fn describe(out: *mut u8, capacity: u32) {
    // SAFETY: the kernel gets `capacity` bytes: a length, and from byte 16 on the text.
    unsafe {
        let mut text = Text::new(slice::from_raw_parts_mut(
            out.add(16),
            capacity as usize - 16,
        ));
        Builtin::describe(&mut text);
        out.cast::<u32>().write(text.written() as u32);
    }
}

unsafe fn prepare(launch: &Launch, done: *mut u32) {
    for lane in 0..launch.lanes {
        // SAFETY: the kernel gets zeroed memory, and a word for each block.
        unsafe {
            done.add(lane as usize)
                .write(HostBlock::prepare(NATIVE, launch, lane).into())
        };
    }
}
