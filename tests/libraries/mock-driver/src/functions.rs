//! The driver's functions, with the signatures of `cuda.h`. Handles are numbers.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_void};
use std::mem;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::files::{self, FilePages};
use crate::kernels::{NAMES, Queue};
use crate::ranges::GRANULE;
use crate::{Code, Driver, INVALID_CONTEXT, INVALID_HANDLE, Object, driver, serve};

const PRIMARY: usize = 4;
const INVALID_VALUE: Code = 1;
const NOT_INITIALIZED: Code = 3;
const NO_DEVICE: Code = 100;
const NOT_FOUND: Code = 500;
const NOT_READY: Code = 600;
const CONTEXT_IS_DESTROYED: Code = 709;
const NOT_PERMITTED: Code = 800;
const NOT_SUPPORTED: Code = 801;
const CAPTURE_MODE_RELAXED: u32 = 2;
const ON_DEVICE: i32 = 1;
const ON_HOST_NUMA: i32 = 3;
const READ_WRITE: i32 = 3;
const ALIGNMENT: usize = 4096;
const SMS_IN_A_GROUP: u32 = 8;
/// A `CUdevResource`, and where it has its count of SMs.
type Resource = [u32; 36];
const SM_COUNT: usize = 24;

#[repr(C)]
struct LaunchConfig {
    blocks: u32,
    _shape: [u32; 6],
    stream: usize,
}

/// Half of a `CUDA_MEMCPY2D`, for linear memory.
#[repr(C)]
struct Side {
    _origin: [usize; 2],
    memory_type: u32,
    host: *mut u8,
    device: *mut u8,
    _array: usize,
    pitch: usize,
}

#[repr(C)]
struct Copy2d {
    from: Side,
    to: Side,
    width: usize,
    height: usize,
}

impl Side {
    fn row(&self, y: usize) -> *mut u8 {
        let first = if self.memory_type == 1 {
            self.host
        } else {
            self.device
        };
        first.wrapping_add(y * self.pitch)
    }
}

thread_local! {
    /// The id that this thread was last told, until it leaves the context or has asked a stream.
    static CHECKED: Cell<Option<i64>> = const { Cell::new(None) };
    static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) };
}

impl Driver {
    /// The current context. A call with none, or one that would break a graph capture, is misuse.
    /// So is one after a reset, unless that came between the caller's check and the call.
    fn current(&mut self) -> Result<usize, Code> {
        match (CHECKED.get(), self.values["context"]) {
            (Some(checked), id) if checked != id => return Err(CONTEXT_IS_DESTROYED),
            (_, 0) => return Err(self.misuse(CONTEXT_IS_DESTROYED)),
            _ => {}
        }
        let current = CONTEXTS.with_borrow(|stack| stack.last().copied());
        let polite = CAPTURE_MODE.get() == CAPTURE_MODE_RELAXED;
        current
            .filter(|_| polite)
            .ok_or_else(|| self.misuse(INVALID_CONTEXT))
    }

    /// Memory that is not zeroed.
    fn allocate(&mut self, len: usize) -> Result<usize, Code> {
        self.current()?;
        let mut bytes: Box<[u8]> = vec![0xa5; len + ALIGNMENT].into();
        let address = bytes
            .as_mut_ptr()
            .expose_provenance()
            .next_multiple_of(ALIGNMENT);
        self.objects
            .insert(address, Object::Memory { _bytes: bytes });
        Ok(address)
    }

    fn destroy(&mut self, handle: usize) -> Result<Object, Code> {
        self.objects
            .remove(&handle)
            .ok_or_else(|| self.misuse(INVALID_HANDLE))
    }

    /// Waits for every kernel first, and holds up all other calls meanwhile.
    fn free(&mut self, handle: usize) -> Result<(), Code> {
        for object in self.objects.values_mut() {
            if let Object::Stream { queue, .. } = object {
                queue.finish();
            }
        }
        self.destroy(handle).map(drop)
    }

    fn queue(&mut self, stream: usize) -> Result<&mut Queue, Code> {
        self.current()?;
        if !self.objects.contains_key(&stream) {
            return Err(self.misuse(INVALID_HANDLE));
        }
        match self.objects.get_mut(&stream) {
            Some(Object::Stream { queue, .. }) => Ok(queue),
            _ => Err(INVALID_HANDLE),
        }
    }

    fn pin(&mut self, len: usize) {
        self.add(
            "most_pinned",
            (len as i64 - self.values["most_pinned"]).max(0),
        );
    }

    /// A fill by the driver, which refuses memory from the virtual-memory functions.
    unsafe fn set<T: Copy>(
        &mut self,
        stream: usize,
        to: *mut T,
        shape: [usize; 3],
        value: T,
    ) -> Result<(), Code> {
        self.queue(stream)?;
        if self.ranges.contain(to.addr()) {
            return Err(INVALID_VALUE);
        }
        // SAFETY: the caller passes memory of that shape.
        unsafe { fill(to, shape, value) }
    }
}

/// The pitch is in bytes, and the width in elements.
unsafe fn fill<T: Copy>(
    to: *mut T,
    [pitch, width, height]: [usize; 3],
    value: T,
) -> Result<(), Code> {
    for row in (0..height).map(|y| to.wrapping_byte_add(y * pitch)) {
        row.is_aligned().then_some(()).ok_or(INVALID_VALUE)?;
        // SAFETY: the caller passes memory of that shape.
        unsafe { std::slice::from_raw_parts_mut(row, width) }.fill(value);
    }
    Ok(())
}

/// Marks the context as destroyed, waits for its kernels while other calls go on, and then frees
/// everything in it. Any later use of those handles is misuse.
#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxReset_v2(_: i32) -> u32 {
    let mut objects = {
        let mut driver = driver();
        if (driver.objects.values()).any(|object| matches!(object, Object::Green)) {
            return NOT_PERMITTED;
        }
        driver.values.insert("context", 0);
        mem::take(&mut driver.objects)
    };
    for object in objects.values_mut() {
        if let Object::Stream { queue, .. } = object {
            queue.finish();
        }
    }
    driver().values.insert("active", 0);
    0
}

unsafe fn put(to: *mut c_char, text: &CStr) {
    // SAFETY: the driver's callers pass more room than these short texts need.
    unsafe { to.copy_from(text.as_ptr(), text.count_bytes() + 1) };
}

/// The pointers that the driver's functions take are valid, so each body is one `unsafe` block.
macro_rules! export {
    ($driver:ident, undoes: $undoes:literal, $(fn $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, unused_variables, reason = "not every function has a pointer or a state")]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            serve(concat!(stringify!($name), "\0"), $undoes, |$driver| {
                // SAFETY: see above.
                unsafe { $body };
                Ok(())
            })
        }
    )*};
}

export! {
    driver, undoes: false,
    fn cuInit(_: u32) {
        // As with the real driver, a forked child cannot use what its parent has started.
        static OWNER: std::sync::OnceLock<u32> = std::sync::OnceLock::new();
        let owned = *OWNER.get_or_init(std::process::id) == std::process::id();
        owned.then_some(()).ok_or(NOT_INITIALIZED)?;
        (driver.values["devices"] > 0).then_some(()).ok_or(NO_DEVICE)?
    }
    fn cuDriverGetVersion(out: *mut i32) { *out = driver.values["version"] as i32 }
    fn cuDeviceGetCount(out: *mut i32) { *out = driver.values["devices"] as i32 }
    fn cuDeviceGet(out: *mut i32, ordinal: i32) { *out = ordinal }
    fn cuDeviceGetName(out: *mut c_char, _: i32, _: i32) { put(out, driver.card.name) }
    fn cuDeviceGetPCIBusId(out: *mut c_char, _: i32, _: i32) { put(out, c"0000:00:00.0") }
    fn cuDeviceGetUuid_v2(out: *mut [u8; 16], _: i32) { *out = [driver.values["uuid"] as u8; 16] }
    fn cuDeviceGetAttribute(out: *mut i32, attribute: u32, _: i32) {
        *out = match attribute {
            16 => driver.values["sms"] as i32,
            17 => driver.values["watchdog"] as i32,
            19 => 1,
            75 => driver.values["major"] as i32,
            76 => driver.values["minor"] as i32,
            97 => driver.values["shared_bytes"] as i32,
            118 => driver.values["ordered_writes"] as i32 * 100,
            134 => driver.values["node"] as i32,
            141 => driver.values["host_numa"] as i32,
            152 => driver.values["dma_buf"] as i32,
            _ => 0,
        }
    }
    fn cuDevicePrimaryCtxRetain(out: *mut usize, _: i32) {
        driver.add("references", 1);
        if driver.values["context"] == 0 {
            driver.add("last_context", 1);
            driver.values.extend([("context", driver.values["last_context"]), ("active", 1)]);
        }
        *out = PRIMARY;
    }
    fn cuDevicePrimaryCtxGetState(_: i32, flags: *mut u32, active: *mut i32) { (*flags, *active) = (0, driver.values["active"] as i32) }
    fn cuCtxGetId(_: usize, out: *mut i64) {
        CHECKED.set(Some(driver.values["context"]).filter(|id| *id != 0));
        *out = CHECKED.get().ok_or(CONTEXT_IS_DESTROYED)?;
    }
    fn cuCtxPushCurrent_v2(context: usize) {
        driver.add("references", 1);
        CONTEXTS.with_borrow_mut(|stack| stack.push(context));
    }
    fn cuCtxGetLimit(out: *mut usize, _: u32) { *out = driver.values["stack"] as usize }
    fn cuCtxSetLimit(_: u32, bytes: usize) { driver.values.insert("stack", bytes as i64); }
    fn cuLinkCreate_v2(_: u32, _: *mut u32, _: *mut usize, out: *mut usize) { *out = driver.create(Object::Linker) }
    fn cuLinkAddData_v2(_: usize, _: u32, _: *const c_void, _: usize, _: *const c_char, _: u32, _: *mut u32, _: *mut usize) {}
    fn cuLinkComplete(_: usize, image: *mut *const u8, len: *mut usize) { (*image, *len) = ([0].as_ptr(), 1) }
    fn cuModuleGetGlobal_v2(address: *mut usize, len: *mut usize, _: usize, _: *const c_char) { (*address, *len) = (1, 0) }
    fn cuMemcpyAsync(to: *mut u8, from: *const u8, len: usize, stream: usize) {
        driver.queue(stream)?;
        to.copy_from(from, len);
    }
    fn cuMemcpy2DAsync_v2(copy: *const Copy2d, stream: usize) {
        driver.queue(stream)?;
        let Copy2d { from, to, width, height } = &*copy;
        (0..*height).for_each(|y| to.row(y).copy_from(from.row(y), *width));
    }
    fn cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32) { (*least, *greatest) = (0, -5) }
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) { *mode = CAPTURE_MODE.replace(*mode) }
    fn cuModuleLoadDataEx(out: *mut usize, _: *const c_void, _: u32, _: *mut u32, _: *mut usize) {
        driver.current()?;
        *out = driver.create(Object::Module);
    }
    fn cuModuleGetFunction(out: *mut usize, module: usize, name: *const c_char) {
        let name = CStr::from_ptr(name).to_bytes();
        *out = module + NAMES.iter().position(|known| known.as_bytes() == name).ok_or(NOT_FOUND)?;
    }
    fn cuFuncGetAttribute(out: *mut i32, _: u32, _: usize) { *out = 0 }
    fn cuFuncSetAttribute(_: usize, _: u32, _: i32) {}
    fn cuStreamCreateWithPriority(out: *mut usize, _: u32, _: i32) {
        let (queue, context) = (Queue::default(), driver.current()?);
        *out = driver.create(Object::Stream { queue, context });
    }
    fn cuStreamQuery(stream: usize) {
        let idle = driver.queue(stream).map(|queue| queue.idle());
        CHECKED.set(None);
        idle?.then_some(()).ok_or(NOT_READY)?;
    }
    fn cuLaunchKernelEx(config: *const LaunchConfig, kernel: usize, arguments: *const *const c_void, _: usize) {
        driver.queue((*config).stream)?;
        let Some(Object::Module) = driver.objects.get(&(kernel & !7)) else {
            return Err(driver.misuse(INVALID_HANDLE));
        };
        if NAMES[kernel & 7] == "warpmail_fill" {
            let [to, pitch, words, rows, value] = std::array::from_fn(|index| *(*arguments.add(index)).cast::<usize>());
            return fill(to as *mut u64, [pitch, words, rows], value as u64);
        }
        driver.queue((*config).stream)?.launch(kernel & 7, (*config).blocks, arguments);
    }
    fn cuMemHostAlloc(out: *mut usize, len: usize, _: u32) {
        *out = driver.allocate(len)?;
        driver.pin(len);
    }
    fn cuMemHostGetDevicePointer_v2(out: *mut usize, host: usize, _: u32) { *out = host }
    fn cuMemHostRegister_v2(address: usize, len: usize, _: u32) {
        driver.current()?;
        driver.objects.insert(address, Object::Registered);
        driver.pin(len);
    }
    fn cuMemGetAllocationGranularity(out: *mut usize, _: *const c_void, _: u32) { *out = GRANULE }
    fn cuMemAddressReserve(out: *mut usize, len: usize, _: usize, _: usize, _: u64) { *out = driver.ranges.reserve(len).ok_or(INVALID_VALUE)? }
    fn cuMemCreate(out: *mut usize, len: usize, properties: *const [i32; 8], _: u64) {
        let pinned_nearby = [1, 0, ON_HOST_NUMA, driver.values["node"].max(0) as i32, 0, 0, 0, 0];
        if driver.values["host_numa"] == 0 || *properties != pinned_nearby || !len.is_multiple_of(GRANULE) {
            return Err(driver.misuse(INVALID_VALUE));
        }
        *out = driver.create(Object::Unmapped(len));
        driver.pin(len);
    }
    fn cuMemMap(address: usize, len: usize, _: usize, memory: usize, _: u64) {
        let whole = matches!(driver.objects.get(&memory), Some(Object::Unmapped(size)) if *size == len);
        whole.then(|| driver.ranges.map(address, len)).flatten().ok_or_else(|| driver.misuse(INVALID_VALUE))?;
    }
    fn cuMemSetAccess(address: usize, len: usize, access: *const [i32; 3], count: usize) {
        let access = std::slice::from_raw_parts(access, count);
        let both = [ON_DEVICE, ON_HOST_NUMA].map(|place| access.iter().any(|one| (one[0], one[2]) == (place, READ_WRITE)));
        (both == [true; 2]).then(|| driver.ranges.allow(address, len)).flatten().ok_or_else(|| driver.misuse(INVALID_VALUE))?;
    }
    fn cuStreamWaitValue32_v2(stream: usize, word: *mut u32, value: u32, _: u32) {
        // Unmapping such memory would not wait for the stream.
        if driver.ranges.contain(word.addr()) {
            return Err(driver.misuse(INVALID_VALUE));
        }
        driver.queue(stream)?.wait_for(AtomicU32::from_ptr(word), value);
    }
    fn cuStreamWriteValue32_v2(stream: usize, word: *mut u32, value: u32, _: u32) {
        driver.queue(stream)?.idle().then_some(()).ok_or_else(|| driver.misuse(INVALID_VALUE))?;
        AtomicU32::from_ptr(word).store(value, Ordering::Relaxed);
    }
    fn cuEventCreate(out: *mut usize, _: u32) {
        driver.current()?;
        *out = driver.create(Object::Event);
    }
    fn cuEventRecord(_: usize, stream: usize) { driver.queue(stream)?.idle().then_some(()).ok_or(NOT_SUPPORTED)? }
    fn cuEventQuery(_: usize) { driver.current()? }
    fn cuMemAlloc_v2(out: *mut usize, len: usize) { *out = driver.allocate(len)? }
    fn cuMemGetHandleForAddressRange(out: *mut i32, address: usize, len: usize, _: u32, _: u64) {
        let (file, access) = (files::create(len), libc::PROT_READ | libc::PROT_WRITE);
        // The file's pages take the place of the allocation's.
        libc::mmap(address as *mut c_void, len, access, libc::MAP_SHARED | libc::MAP_FIXED, file.as_raw_fd(), 0);
        *out = driver.for_host(file, len).into_raw_fd();
    }
    fn cuImportExternalMemory(out: *mut usize, source: *const [usize; 4]) {
        driver.current()?;
        let [1, file, 0, len] = *source else {
            return Err(driver.misuse(INVALID_VALUE));
        };
        *out = driver.create(Object::Imported(OwnedFd::from_raw_fd(file as i32), len));
    }
    fn cuExternalMemoryGetMappedBuffer(out: *mut usize, memory: usize, range: *const [usize; 2]) {
        driver.current()?;
        let _pages = match driver.objects.get(&memory) {
            Some(Object::Imported(file, len)) if *range == [0, *len] => FilePages::new(file, *len),
            _ => return Err(driver.misuse(INVALID_VALUE)),
        };
        *out = _pages.address;
        driver.objects.insert(*out, Object::Mapping { _pages });
    }
    fn cuMemsetD8Async(to: *mut u8, byte: u8, len: usize, stream: usize) { driver.set(stream, to, [0, len, 1], byte)? }
    fn cuMemsetD16Async(to: *mut u16, value: u16, len: usize, stream: usize) { driver.set(stream, to, [0, len, 1], value)? }
    fn cuMemsetD32Async(to: *mut u32, value: u32, len: usize, stream: usize) { driver.set(stream, to, [0, len, 1], value)? }
    fn cuMemsetD2D8Async(to: *mut u8, pitch: usize, value: u8, len: usize, rows: usize, stream: usize) { driver.set(stream, to, [pitch, len, rows], value)? }
    fn cuMemsetD2D16Async(to: *mut u16, pitch: usize, value: u16, len: usize, rows: usize, stream: usize) { driver.set(stream, to, [pitch, len, rows], value)? }
    fn cuMemsetD2D32Async(to: *mut u32, pitch: usize, value: u32, len: usize, rows: usize, stream: usize) { driver.set(stream, to, [pitch, len, rows], value)? }
    fn cuDeviceGetDevResource(_: i32, out: *mut Resource, _: u32) {
        (driver.values["green_contexts"] != 0).then_some(()).ok_or(NOT_SUPPORTED)?;
        (*out)[SM_COUNT] = driver.values["sms"] as u32;
    }
    fn cuDevSmResourceSplitByCount(group: *mut Resource, _: *mut u32, all: *const Resource, rest: *mut Resource, _: u32, least: u32) {
        (*group)[SM_COUNT] = least.next_multiple_of(SMS_IN_A_GROUP);
        (*rest)[SM_COUNT] = (*all)[SM_COUNT].checked_sub((*group)[SM_COUNT]).ok_or(INVALID_VALUE)?;
    }
    fn cuDevResourceGenerateDesc(out: *mut usize, _: *mut Resource, _: u32) { *out = 1 }
    fn cuGreenCtxCreate(out: *mut usize, _: usize, _: i32, _: u32) { *out = driver.create(Object::Green) }
    fn cuCtxFromGreenCtx(out: *mut usize, green: usize) { *out = green }
}

export! {
    driver, undoes: true,
    fn cuDevicePrimaryCtxRelease_v2(_: i32) { driver.add("references", -1) }
    fn cuCtxPopCurrent_v2(out: *mut usize) {
        *out = CONTEXTS.with_borrow_mut(Vec::pop).ok_or_else(|| driver.misuse(INVALID_CONTEXT))?;
        driver.add("references", -1);
        CHECKED.set(None);
    }
    fn cuMemRelease(memory: usize) { driver.destroy(memory)? }
    fn cuMemUnmap(address: usize, len: usize) { driver.ranges.unmap(address, len).ok_or_else(|| driver.misuse(INVALID_VALUE))? }
    fn cuMemAddressFree(address: usize, len: usize) { driver.ranges.free(address, len).ok_or_else(|| driver.misuse(INVALID_VALUE))? }
    fn cuEventDestroy_v2(event: usize) { driver.destroy(event)? }
    fn cuDestroyExternalMemory(memory: usize) { driver.destroy(memory)? }
    fn cuLinkDestroy(linker: usize) { driver.destroy(linker)? }
    fn cuModuleUnload(module: usize) { driver.free(module)? }
    fn cuMemFreeHost(address: usize) { driver.free(address)? }
    fn cuMemHostUnregister(address: usize) { driver.free(address)? }
    fn cuMemFree_v2(address: usize) { driver.free(address)? }
    fn cuStreamDestroy_v2(stream: usize) {
        if let Object::Stream { mut queue, .. } = driver.destroy(stream)? {
            queue.finish();
        }
    }
    fn cuGreenCtxDestroy(green: usize) {
        let is_its_stream = |object: &Object| matches!(object, Object::Stream { context, .. } if *context == green);
        if driver.objects.values().any(is_its_stream) {
            return Err(driver.misuse(INVALID_HANDLE));
        }
        driver.destroy(green)?;
    }
}
