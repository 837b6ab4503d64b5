//! The table of driver functions. Signatures and constants follow `cuda.h`; result codes stay
//! integers, since newer drivers add more.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;

use crate::error::{Error, ErrorKind, Result};
use crate::sync::Process;

/// CUDA 12.4, which came with driver 550, is the first with atomic 16-byte accesses in PTX.
const OLDEST_CUDA: c_int = 12040;
const NOT_READY: u32 = 600;
const OUT_OF_MEMORY: u32 = 2;
const NOT_INITIALIZED: u32 = 3;
const STUB_LIBRARY: u32 = 34;
const NO_DEVICE: u32 = 100;
const CONTEXT_IS_DESTROYED: u32 = 709;

/// A context, module, function, stream or event.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Handle(pub *mut c_void);

// SAFETY: the driver is thread-safe, and a handle is only a name for one of its objects.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(ptr::null_mut());
}

/// A `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub blocks: [c_uint; 3],
    pub threads: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    /// Each `CUlaunchAttribute` is a padded number and a value of 64 bytes.
    pub attributes: *const [u64; 9],
    pub attribute_count: c_uint,
}

/// A `CUdevResource` that describes SMs.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Resource {
    _kind_and_padding: [u32; 24],
    pub sm_count: c_uint,
    _rest: [u32; 11],
}

impl Resource {
    pub const NONE: Self = Self {
        _kind_and_padding: [0; 24],
        sm_count: 0,
        _rest: [0; 11],
    };
}

macro_rules! table {
    ($(fn $name:ident($($arg:ty),*);)*) => {
        /// A function that this driver lacks is `None`, and calling it is an error.
        #[allow(non_snake_case, reason = "these are the driver's names")]
        pub struct Api {
            $(#[allow(dead_code, reason = "some serve only a feature")] pub $name: Option<unsafe extern "C" fn($($arg),*) -> u32>,)*
            _library: Library,
        }

        impl Api {
            fn bind(library: Library) -> Self {
                Self {
                    // SAFETY: the type is the one in `cuda.h`, and the library is never unloaded.
                    $($name: unsafe { library.get(concat!(stringify!($name), "\0").as_bytes()) }.ok().map(|symbol| *symbol),)*
                    _library: library,
                }
            }
        }
    };
}

table! {
    fn cuInit(c_uint);
    fn cuDriverGetVersion(*mut c_int);
    fn cuGetErrorName(u32, *mut *const c_char);
    fn cuDeviceGetCount(*mut c_int);
    fn cuDeviceGet(*mut c_int, c_int);
    fn cuDeviceGetName(*mut c_char, c_int, c_int);
    fn cuDeviceGetPCIBusId(*mut c_char, c_int, c_int);
    fn cuDeviceGetUuid_v2(*mut [u8; 16], c_int);
    fn cuDeviceGetAttribute(*mut c_int, c_uint, c_int);
    fn cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    fn cuDevicePrimaryCtxRelease_v2(c_int);
    fn cuDevicePrimaryCtxGetState(c_int, *mut c_uint, *mut c_int);
    fn cuCtxGetId(Handle, *mut u64);
    fn cuCtxPushCurrent_v2(Handle);
    fn cuCtxPopCurrent_v2(*mut Handle);
    fn cuCtxGetLimit(*mut usize, c_uint);
    fn cuCtxSetLimit(c_uint, usize);
    fn cuCtxGetStreamPriorityRange(*mut c_int, *mut c_int);
    fn cuThreadExchangeStreamCaptureMode(*mut c_uint);
    fn cuModuleLoadDataEx(*mut Handle, *const c_void, c_uint, *mut c_uint, *mut *mut c_void);
    fn cuLinkCreate_v2(c_uint, *mut c_uint, *mut *mut c_void, *mut Handle);
    fn cuLinkAddData_v2(Handle, c_uint, *const c_void, usize, *const c_char, c_uint, *mut c_uint, *mut *mut c_void);
    fn cuLinkComplete(Handle, *mut *mut c_void, *mut usize);
    fn cuLinkDestroy(Handle);
    fn cuModuleUnload(Handle);
    fn cuModuleGetGlobal_v2(*mut u64, *mut usize, Handle, *const c_char);
    fn cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    fn cuFuncGetAttribute(*mut c_int, c_uint, Handle);
    fn cuFuncSetAttribute(Handle, c_uint, c_int);
    fn cuOccupancyMaxActiveClusters(*mut c_int, Handle, *const LaunchConfig);
    fn cuStreamCreateWithPriority(*mut Handle, c_uint, c_int);
    fn cuStreamDestroy_v2(Handle);
    fn cuStreamQuery(Handle);
    fn cuLaunchKernelEx(*const LaunchConfig, Handle, *mut *mut c_void, *mut *mut c_void);
    fn cuDeviceGetDevResource(c_int, *mut Resource, c_uint);
    fn cuDevSmResourceSplitByCount(*mut Resource, *mut c_uint, *const Resource, *mut Resource, c_uint, c_uint);
    fn cuDevResourceGenerateDesc(*mut Handle, *mut Resource, c_uint);
    fn cuGreenCtxCreate(*mut Handle, Handle, c_int, c_uint);
    fn cuGreenCtxDestroy(Handle);
    fn cuCtxFromGreenCtx(*mut Handle, Handle);
    fn cuMemHostAlloc(*mut Handle, usize, c_uint);
    fn cuMemHostGetDevicePointer_v2(*mut u64, *mut c_void, c_uint);
    fn cuMemFreeHost(Handle);
    fn cuMemGetAllocationGranularity(*mut usize, *const c_void, c_uint);
    fn cuMemAddressReserve(*mut u64, usize, usize, u64, u64);
    fn cuMemAddressFree(u64, usize);
    fn cuMemCreate(*mut u64, usize, *const c_void, u64);
    fn cuMemRelease(u64);
    fn cuMemMap(u64, usize, usize, u64, u64);
    fn cuMemUnmap(u64, usize);
    fn cuMemSetAccess(u64, usize, *const c_void, usize);
    fn cuMemAlloc_v2(*mut u64, usize);
    fn cuMemFree_v2(u64);
    fn cuMemGetHandleForAddressRange(*mut c_void, u64, usize, c_uint, u64);
    fn cuImportExternalMemory(*mut Handle, *const c_void);
    fn cuExternalMemoryGetMappedBuffer(*mut u64, Handle, *const c_void);
    fn cuDestroyExternalMemory(Handle);
    fn cuMemsetD8Async(u64, u8, usize, Handle);
    fn cuMemsetD16Async(u64, u16, usize, Handle);
    fn cuMemsetD32Async(u64, u32, usize, Handle);
    fn cuMemsetD2D8Async(u64, usize, u8, usize, usize, Handle);
    fn cuMemsetD2D16Async(u64, usize, u16, usize, usize, Handle);
    fn cuMemsetD2D32Async(u64, usize, u32, usize, usize, Handle);
    fn cuMemcpyAsync(u64, u64, usize, Handle);
    fn cuMemcpy2DAsync_v2(*const c_void, Handle);
    fn cuMemHostRegister_v2(*mut c_void, usize, c_uint);
    fn cuMemHostUnregister(Handle);
    fn cuPointerGetAttribute(*mut c_void, c_uint, u64);
    fn cuArrayCreate_v2(*mut Handle, *const c_void);
    fn cuArrayDestroy(Handle);
    fn cuEventCreate(*mut Handle, c_uint);
    fn cuEventRecord(Handle, Handle);
    fn cuEventQuery(Handle);
    fn cuEventDestroy_v2(Handle);
    fn cuStreamWaitEvent(Handle, Handle, c_uint);
    fn cuStreamWaitValue32_v2(Handle, u64, u32, c_uint);
    fn cuStreamWriteValue32_v2(Handle, u64, u32, c_uint);
}

/// Calls a driver function, inside the caller's `unsafe` block, and gives a `Result<()>`.
macro_rules! call {
    ($api:expr, $name:ident($($arg:expr),* $(,)?)) => {{
        let api = $api;
        api.check(stringify!($name), api.$name.map(|function| function($($arg),*)))
    }};
}
pub(crate) use call;

/// Whether the process must end before CUDA works again. `cuda.h` says so of all these but 214, an
/// uncorrectable memory error, after which no result can be trusted.
pub fn is_fault(error: &Error) -> bool {
    matches!(
        error.driver_code(),
        Some(214 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911)
    )
}

/// Whether the application has reset the device, which ends every kernel and destroys everything
/// in the context. The reset may still be under way: see `Context::await_reset`.
pub fn is_reset(error: &Error) -> bool {
    error.kind() == ErrorKind::Reset
}

/// Explains how `cuInit` fails in a forked child. That is only certain to be the cause if the
/// `first_user` of CUDA was warpmail in another process, and not some other library.
fn after_fork(error: Error, first_user: Option<Process>) -> Error {
    let (kind, cause) = match first_user {
        Some(process) if process.forked() => (ErrorKind::Forked, "this process was forked"),
        _ => (
            error.kind(),
            "usually that means that this process was forked",
        ),
    };
    let message = format!(
        "{error}: {cause} from one that had used CUDA, which then cannot start in the child. \
         Fork before the first use of CUDA, `DeviceInfo::query` included, or start the child as a \
         new program, with `exec` or Python's `spawn` method"
    );
    error.recast(kind, message)
}

impl Api {
    /// The driver, loaded and initialised once. A failure is not kept, so a later call tries again.
    pub fn get() -> Result<&'static Self> {
        static API: OnceLock<Api> = OnceLock::new();
        static FIRST_USER: OnceLock<Process> = OnceLock::new();
        let api = match API.get() {
            Some(api) => api,
            None => {
                // SAFETY: loading the driver runs only its own initialisers.
                let library = unsafe { Library::new("libcuda.so.1") }.map_err(no_driver)?;
                API.get_or_init(|| Self::bind(library))
            }
        };
        let version = api.version().map_err(no_driver)?;
        if version < OLDEST_CUDA {
            let message = format!(
                "the driver supports CUDA {}.{}, and warpmail needs 12.4: install driver 550 or newer",
                version / 1000,
                version % 1000 / 10,
            );
            return Err(Error::new(ErrorKind::DriverTooOld, message));
        }
        // SAFETY: the flags must be zero, and it may be called any number of times.
        unsafe { call!(api, cuInit(0)) }.map_err(|error| match error.driver_code() {
            Some(NOT_INITIALIZED) => after_fork(error, FIRST_USER.get().copied()),
            Some(STUB_LIBRARY) => no_driver(error),
            Some(NO_DEVICE) => error.recast(
                ErrorKind::NoDevice,
                "the driver sees no GPU: check CUDA_VISIBLE_DEVICES, or use `Backend::Cpu`",
            ),
            _ => error,
        })?;
        FIRST_USER.get_or_init(Process::current);
        Ok(api)
    }

    /// The newest CUDA that the driver supports, as 1000 times the major plus 10 times the minor.
    pub fn version(&self) -> Result<c_int> {
        let mut version = 0;
        // SAFETY: it writes one integer, and needs no `cuInit`.
        unsafe { call!(self, cuDriverGetVersion(&mut version)) }?;
        Ok(version)
    }

    /// A `CUdevice_attribute` of `device`.
    pub fn attribute(&self, device: c_int, attribute: c_uint) -> Result<c_int> {
        let mut value = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self, cuDeviceGetAttribute(&mut value, attribute, device)) }?;
        Ok(value)
    }

    /// Whether `stream` has ended all its work.
    pub unsafe fn idle(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the caller keeps the stream alive.
        let code = self.cuStreamQuery.map(|query| unsafe { query(stream) });
        self.ready("cuStreamQuery", code)
    }

    /// Like [`Api::check`], for a function that may answer "not yet".
    pub fn ready(&self, function: &str, code: Option<u32>) -> Result<bool> {
        Ok(code != Some(NOT_READY) && self.check(function, code).map(|()| true)?)
    }

    /// Turns what `function` returned, if the driver has it, into a result.
    pub fn check(&self, function: &str, code: Option<u32>) -> Result<()> {
        let Some(code) = code else {
            return Err(Error::new(
                ErrorKind::DriverTooOld,
                format!("the driver lacks {function}: install a newer one"),
            ));
        };
        if code == 0 {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: it sets the pointer to a static string, or to null for a code that it lacks.
        let name = unsafe {
            self.cuGetErrorName.map(|lookup| lookup(code, &mut name));
            if name.is_null() {
                c"an unknown error"
            } else {
                CStr::from_ptr(name)
            }
        };
        let kind = if code == OUT_OF_MEMORY {
            ErrorKind::OutOfResources
        } else {
            ErrorKind::Driver
        };
        let error = Error::new(
            kind,
            format!("{function} failed with {} ({code})", name.to_string_lossy()),
        )
        .with_code(code);
        if code == CONTEXT_IS_DESTROYED {
            return Err(Error::reset(error).with_code(code));
        }
        if is_fault(&error) {
            let message =
                format!("the GPU faulted, and only a new process can use CUDA again: {error}");
            return Err(error.recast(ErrorKind::Faulted, message));
        }
        Err(error)
    }
}

/// The text in `bytes`, up to its zero.
pub fn text(bytes: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(bytes).unwrap_or_default();
    text.to_string_lossy().into_owned()
}

fn no_driver(cause: impl std::fmt::Display) -> Error {
    let message =
        format!("no NVIDIA driver ({cause}): install driver 550 or newer, or use `Backend::Cpu`");
    Error::new(ErrorKind::NoDriver, message)
}
