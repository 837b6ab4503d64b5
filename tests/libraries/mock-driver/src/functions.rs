//! The driver's functions, with the signatures of `cuda.h`. Handles are numbers.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::AtomicU32;

use crate::kernels::{NAMES, Queue};
use crate::{Code, Driver, INVALID_CONTEXT, INVALID_HANDLE, Object, serve};

const PRIMARY: usize = 4;
const INVALID_VALUE: Code = 1;
const NO_DEVICE: Code = 100;
const NOT_FOUND: Code = 500;
const NOT_READY: Code = 600;
const NOT_SUPPORTED: Code = 801;
const CAPTURE_MODE_RELAXED: u32 = 2;
const ALIGNMENT: usize = 4096;
const SMS_IN_A_GROUP: u32 = 8;
/// A `CUdevResource`, and where it has its count of SMs.
type Resource = [u32; 36];
const SM_COUNT: usize = 24;

#[repr(C)]
struct LaunchConfig {
    _shape: [u32; 7],
    stream: usize,
}

thread_local! {
    static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) };
}

impl Driver {
    /// The current context. A call with none, or one that would break a graph capture, is misuse.
    fn current(&mut self) -> Result<usize, Code> {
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
        match self.objects.get_mut(&stream) {
            Some(Object::Stream { queue, .. }) => Ok(queue),
            _ => Err(INVALID_HANDLE),
        }
    }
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
    fn cuInit(_: u32) { (driver.values["devices"] > 0).then_some(()).ok_or(NO_DEVICE)? }
    fn cuDriverGetVersion(out: *mut i32) { *out = driver.values["version"] as i32 }
    fn cuDeviceGetCount(out: *mut i32) { *out = driver.values["devices"] as i32 }
    fn cuDeviceGet(out: *mut i32, ordinal: i32) { *out = ordinal }
    fn cuDeviceGetName(out: *mut c_char, _: i32, _: i32) { put(out, driver.card.name) }
    fn cuDeviceGetPCIBusId(out: *mut c_char, _: i32, _: i32) { put(out, c"0000:00:00.0") }
    fn cuDeviceGetAttribute(out: *mut i32, attribute: u32, _: i32) {
        *out = match attribute {
            16 => driver.values["sms"] as i32,
            17 => driver.values["watchdog"] as i32,
            19 => 1,
            75 => driver.values["major"] as i32,
            76 => driver.values["minor"] as i32,
            97 => driver.values["shared_bytes"] as i32,
            _ => 0,
        }
    }
    fn cuDevicePrimaryCtxRetain(out: *mut usize, _: i32) {
        driver.add("references", 1);
        *out = PRIMARY;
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
    fn cuMemcpyAsync(to: *mut u8, from: *const u8, len: usize, _: usize) { to.copy_from(from, len) }
    fn cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32) { (*least, *greatest) = (0, -5) }
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) { *mode = CAPTURE_MODE.replace(*mode) }
    fn cuModuleLoadDataEx(out: *mut usize, _: *const c_void, _: u32, _: *mut u32, _: *mut usize) {
        driver.current()?;
        *out = driver.create(Object::Module(Default::default()));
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
    fn cuStreamQuery(stream: usize) { driver.queue(stream)?.idle().then_some(()).ok_or(NOT_READY)? }
    fn cuLaunchKernelEx(config: *const LaunchConfig, kernel: usize, arguments: *const *const c_void, _: usize) {
        let Some(Object::Module(blocks)) = driver.objects.get(&(kernel & !3)) else {
            return Err(driver.misuse(INVALID_HANDLE));
        };
        let blocks = blocks.clone();
        driver.queue((*config).stream)?.launch(kernel & 3, blocks, arguments);
    }
    fn cuMemHostAlloc(out: *mut usize, len: usize, _: u32) { *out = driver.allocate(len)? }
    fn cuMemHostGetDevicePointer_v2(out: *mut usize, host: usize, _: u32) { *out = host }
    fn cuMemHostRegister_v2(address: usize, _: usize, _: u32) { driver.objects.insert(address, Object::Registered); }
    fn cuStreamWaitValue32_v2(stream: usize, word: *mut u32, value: u32, _: u32) {
        driver.queue(stream)?.wait_for(AtomicU32::from_ptr(word), value);
    }
    fn cuMemAlloc_v2(out: *mut usize, len: usize) { *out = driver.allocate(len)? }
    fn cuMemsetD8Async(to: *mut u8, byte: u8, len: usize, _: usize) { to.write_bytes(byte, len) }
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
    }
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
