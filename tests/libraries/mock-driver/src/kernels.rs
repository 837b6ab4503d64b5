//! The three kernels of the built-in program, on threads.

use std::ffi::c_void;
use std::slice;
use std::sync::atomic::{AtomicU32, Ordering::Acquire, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use warpmail_device::__private::{HostBlock, Native, Text};
use warpmail_device::Handlers;
use warpmail_device::builtin::Builtin;
use warpmail_device::wire::Launch;

/// The last is only looked up, since the mock has no transfers.
pub const NAMES: [&str; 4] = [
    "warpmail_describe",
    "warpmail_prepare",
    "warpmail_serve",
    "warpmail_fill",
];

/// The blocks of leases that are running, and the most that there have been.
static RESIDENT: AtomicU32 = AtomicU32::new(0);
pub static MOST_RESIDENT: AtomicU32 = AtomicU32::new(0);

/// The blocks of a module, once they are prepared.
pub type Blocks = Arc<Mutex<Vec<HostBlock>>>;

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
    pub unsafe fn launch(
        &mut self,
        kernel: usize,
        blocks: Blocks,
        arguments: *const *const c_void,
    ) {
        // SAFETY: the caller's promise. Device addresses are host addresses here.
        unsafe {
            let (first, second) = (*arguments, arguments.add(1));
            match kernel {
                0 => describe(*first.cast(), *(*second).cast()),
                1 => prepare(&*first.cast(), *(*second).cast(), &blocks),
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

    unsafe fn serve(&mut self, launch: Launch, blocks: Blocks) {
        let mut before = Self(self.0.take());
        self.0 = Some(thread::spawn(move || {
            before.finish();
            let mut blocks = blocks.lock().expect("a lease does not panic");
            let resident = RESIDENT.fetch_add(launch.lanes, SeqCst) + launch.lanes;
            MOST_RESIDENT.fetch_max(resident, SeqCst);
            thread::scope(|scope| {
                for block in blocks.iter_mut() {
                    // SAFETY: the last lease has left, and a free waits for this one.
                    scope.spawn(move || unsafe { block.serve(&launch, false) });
                }
            });
            RESIDENT.fetch_sub(launch.lanes, SeqCst);
        }));
        if std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1") {
            self.finish();
        }
    }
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

unsafe fn prepare(launch: &Launch, done: *mut u32, blocks: &Blocks) {
    let native = Native {
        run_thread: Builtin::run::<false>,
        run_block: Builtin::run::<true>,
        init: Builtin::init,
    };
    for lane in 0..launch.lanes {
        // SAFETY: the kernel gets zeroed memory, and a word for each block.
        unsafe {
            blocks
                .lock()
                .expect("no lease has run")
                .extend(HostBlock::prepare(native, launch, lane));
            done.add(lane as usize).write(1);
        }
    }
}
