//! A stand-in for `libcuda.so.1`, so that the CUDA backend can be tested with no GPU.
//!
//! It has the functions that start-up, the launcher, linear buffers and held streams need, and runs
//! the built-in program on threads. Copies and fills are done at once.
//!
//! It is a stand-in for Vulkan's loader and for the driver's Vulkan library too.
//!
//! It counts calls and live objects, notes misuse, and fails or blocks when the `mock_` functions
//! below tell it to. With `WARPMAIL_MOCK_CARD` set to `T4`, `L4` or `A100` it presents that card.

mod cards;
mod files;
mod functions;
mod kernels;
mod ranges;
mod vulkan;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard};

use cards::Card;
use files::FilePages;
use kernels::Queue;
use ranges::Ranges;

/// A `CUresult` that is not success.
type Code = u32;

const INVALID_CONTEXT: Code = 201;
const INVALID_HANDLE: Code = 400;

enum Object {
    /// Its handle is its address.
    Memory {
        _bytes: Box<[u8]>,
    },
    /// The same for memory that is not the driver's.
    Registered,
    /// What `cuMemCreate` gives, with its size.
    Unmapped(usize),
    Module,
    Stream {
        queue: Queue,
        context: usize,
    },
    Green,
    Linker,
    Event,
    /// A file that Vulkan has exported, with its size.
    Imported(OwnedFd, usize),
    /// Its handle is its address.
    Mapping {
        _pages: FilePages,
    },
}

struct Driver {
    card: Card,
    /// The settings and the counters, by the names that `mock_set` and `mock_get` take.
    values: BTreeMap<&'static str, i64>,
    objects: BTreeMap<usize, Object>,
    ranges: Ranges,
    last_handle: usize,
    /// The first function that failed on request, with a closing zero.
    failed: &'static str,
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| {
    let card = Card::chosen();
    let values = [
        ("version", 13000),
        ("devices", 1),
        ("sms", card.sms),
        ("major", card.capability.0),
        ("minor", card.capability.1),
        ("shared_bytes", card.shared_kib * 1024),
        ("watchdog", 0),
        ("stack", 1024),
        ("green_contexts", 1),
        // Whether host memory can be pinned in parts, and the NUMA node that is nearest.
        ("host_numa", 1),
        ("node", 0),
        // Whether the GPU sees writes from the bus in order, and the host can map a dma-buf.
        ("ordered_writes", 1),
        ("dma_buf", 0),
        // This many of the host's next mappings of device memory lead nowhere.
        ("false_mappings", 0),
        // The first byte of CUDA's UUID, where Vulkan's has 1.
        ("uuid", 1),
        // The device memory that Vulkan shows the host, how much of it is free, and the allocations in it.
        ("bar_bytes", 1 << 32),
        ("bar_free_bytes", 1 << 32),
        ("bar_allocations", 0),
        // The primary context's id, which is 0 from the start of a reset, and the last id given out.
        ("context", 0),
        ("last_context", 0),
        // The primary context exists, as it does until the end of a reset.
        ("active", 0),
        // The most bytes that one call has pinned.
        ("most_pinned", 0),
        // While this is set, every call blocks, as it does behind another thread's `cuMemFree`.
        ("held", 0),
        // The calls from `fail_from` up to `fail_until` return `fail_with`.
        ("fail_from", 0),
        ("fail_until", 0),
        ("fail_with", 0),
        ("calls", 0),
        // Retains and pushes of contexts that have not been undone.
        ("references", 0),
        ("misuses", 0),
    ];
    Mutex::new(Driver {
        card,
        values: values.into(),
        objects: BTreeMap::new(),
        ranges: Ranges::default(),
        last_handle: 16,
        failed: "\0",
    })
});
static CHANGED: Condvar = Condvar::new();

thread_local! {
    static THREAD_CALLS: Cell<i64> = const { Cell::new(0) };
}

fn driver() -> MutexGuard<'static, Driver> {
    DRIVER.lock().expect("a panic in here aborts")
}

impl Driver {
    fn add(&mut self, name: &str, amount: i64) {
        *self.values.get_mut(name).expect("it is listed") += amount;
    }

    /// Handles are multiples of eight, which leaves room for the kernels of a module.
    fn create(&mut self, object: Object) -> usize {
        self.last_handle += 8;
        self.objects.insert(self.last_handle, object);
        self.last_handle
    }

    /// The file that the host maps for device memory `file`.
    fn for_host(&mut self, file: OwnedFd, len: usize) -> OwnedFd {
        if self.values["false_mappings"] == 0 {
            return file;
        }
        self.add("false_mappings", -1);
        files::create(len)
    }

    fn misuse(&mut self, code: Code) -> Code {
        self.add("misuses", 1);
        code
    }
}

/// Counts a call of `name`, and runs `body` unless the call is to fail. A call that `undoes`
/// another takes effect even then, since its caller could do nothing more.
fn serve(
    name: &'static str,
    undoes: bool,
    body: impl FnOnce(&mut Driver) -> Result<(), Code>,
) -> u32 {
    let held = |driver: &mut Driver| driver.values["held"] != 0;
    let mut driver = CHANGED.wait_while(driver(), held).expect("as above");
    let [number, from, until, code] =
        ["calls", "fail_from", "fail_until", "fail_with"].map(|name| driver.values[name]);
    driver.add("calls", 1);
    THREAD_CALLS.set(THREAD_CALLS.get() + 1);
    if !(from..until).contains(&number) {
        return body(&mut driver).err().unwrap_or(0);
    }
    if number == from {
        driver.failed = name;
    }
    if undoes {
        _ = body(&mut driver);
    }
    code as Code
}

/// Changes a setting.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mock_set(name: *const c_char, value: i64) {
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    *driver().values.get_mut(&*name).expect("it is listed") = value;
    CHANGED.notify_all();
}

/// A setting or a counter; or `live`, the objects and references that have not been released; or
/// `thread_calls`, the calls that this thread has made; or `most_runtimes`, the most that had leases running at once;
/// or `parts`, the mappings of the virtual-memory functions; or `registered`, the ranges that are
/// pinned where they were.
///
/// `live` includes pushed contexts, so it rises and falls while any thread is calling the driver.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mock_get(name: *const c_char) -> i64 {
    // SAFETY: the caller's promise.
    let (name, driver) = (unsafe { CStr::from_ptr(name) }.to_string_lossy(), driver());
    match &*name {
        "live" => {
            (driver.objects.len() + driver.ranges.live()) as i64
                + driver.values["references"]
                + driver.values["bar_allocations"]
        }
        "registered" => (driver.objects.values())
            .filter(|object| matches!(object, Object::Registered))
            .count() as i64,
        "parts" => driver.ranges.parts() as i64,
        "most_runtimes" => kernels::MOST_RESIDENT.load(SeqCst).into(),
        "thread_calls" => THREAD_CALLS.get(),
        name => driver.values[name],
    }
}

/// The name of the function whose call was number `fail_from`, as a static C string.
#[unsafe(no_mangle)]
pub extern "C" fn mock_failed_function() -> *const c_char {
    driver().failed.as_ptr().cast()
}
