//! A thin layer over the CUDA driver, for measuring what a program without warpmail would do.
//!
//! Freeing memory and unloading a module wait for every running kernel, so drop these objects
//! only when no endless kernel is resident.

mod launch;
mod memory;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use libloading::Library;

pub use launch::{Graph, Kernel, Module, Stream};
pub use memory::{DeviceMemory, MappedMemory};

/// A `CUresult`.
pub type Code = c_int;

/// Any opaque handle of the driver: a context, stream, module, function or graph.
pub type Handle = *mut c_void;

const CU_CTX_SCHED_SPIN: c_uint = 1;

macro_rules! driver_functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Functions {
            $($name: unsafe extern "C" fn($($argument),*) -> Code,)*
        }

        impl Functions {
            fn load(library: &Library) -> Result<Self> {
                // SAFETY: each signature is the one in cuda.h.
                Ok(unsafe { Self { $($name: symbol(library, stringify!($name))?,)* } })
            }
        }
    };
}

driver_functions! {
    cuInit(c_uint);
    cuGetErrorName(Code, *mut *const c_char);
    cuDeviceGet(*mut c_int, c_int);
    cuDevicePrimaryCtxSetFlags_v2(c_int, c_uint);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuDevicePrimaryCtxRelease_v2(c_int);
    cuCtxSetCurrent(Handle);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemHostGetDevicePointer_v2(*mut u64, *mut c_void, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemcpyHtoDAsync_v2(u64, *const c_void, usize, Handle);
    cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, Handle);
    cuModuleLoadDataEx(*mut Handle, *const c_void, c_uint, *mut c_int, *mut *mut c_void);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuModuleUnload(Handle);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamSynchronize(Handle);
    cuStreamDestroy_v2(Handle);
    cuStreamBeginCapture_v2(Handle, c_int);
    cuStreamEndCapture(Handle, *mut Handle);
    cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
        *mut *mut c_void, *mut *mut c_void
    );
    cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    cuGraphLaunch(Handle, Handle);
    cuGraphDestroy(Handle);
    cuGraphExecDestroy(Handle);
}

/// Calls a driver function and turns its code into an error that names it.
macro_rules! call {
    ($gpu:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $gpu.check(stringify!($name), ($gpu.0.functions.$name)($($argument),*))
    };
}
use call;

/// Calls a driver function that [`Gpu`] does not wrap, inside the caller's `unsafe` block.
macro_rules! raw {
    ($gpu:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        $gpu.function::<unsafe extern "C" fn($($type),*) -> $crate::cuda::Code>(stringify!($name))
            .and_then(|function| $gpu.check(stringify!($name), function($($argument),*)))
    };
}
pub(crate) use raw;

/// # Safety
/// `F` is the type of the function `name`, and the result does not outlive `library`.
unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type.
    let found = unsafe { library.get::<F>(name.as_bytes()) };
    Ok(*found.with_context(|| format!("the CUDA driver has no {name}; update the driver"))?)
}

struct Driver {
    functions: Functions,
    device: c_int,
    context: Handle,
    library: &'static Library,
}

// SAFETY: the driver may be called from any thread, with any context.
unsafe impl Send for Driver {}
// SAFETY: as above.
unsafe impl Sync for Driver {}

impl Drop for Driver {
    fn drop(&mut self) {
        if !self.context.is_null() {
            // SAFETY: undoes the retain in `Gpu::open`. Every object of the context holds a `Gpu`.
            unsafe { (self.functions.cuDevicePrimaryCtxRelease_v2)(self.device) };
        }
    }
}

/// The primary context of one GPU, set to spin while it synchronises.
#[derive(Clone)]
pub struct Gpu(Arc<Driver>);

impl Gpu {
    /// Loads the driver and opens the GPU with this ordinal.
    pub fn open(ordinal: usize) -> Result<Self> {
        // SAFETY: the driver's initialisers have no preconditions.
        let library = unsafe { Library::new("libcuda.so.1") }.context("no CUDA driver")?;
        // The driver starts threads of its own, so it must stay loaded.
        let library = Box::leak(Box::new(library));
        let mut gpu = Self(Arc::new(Driver {
            functions: Functions::load(library)?,
            device: 0,
            context: ptr::null_mut(),
            library,
        }));
        let (mut device, mut context) = (0, ptr::null_mut());
        // SAFETY: the pointers are to locals of the right types.
        unsafe {
            call!(gpu, cuInit(0))?;
            call!(gpu, cuDeviceGet(&mut device, ordinal.try_into()?))?;
            call!(
                gpu,
                cuDevicePrimaryCtxSetFlags_v2(device, CU_CTX_SCHED_SPIN)
            )?;
            call!(gpu, cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        let driver = Arc::get_mut(&mut gpu.0).expect("nobody has cloned it yet");
        (driver.device, driver.context) = (device, context);
        Ok(gpu)
    }

    /// Makes the context current on this thread. Creating or dropping any object does so too.
    pub fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { call!(self, cuCtxSetCurrent(self.0.context)) }
    }

    /// The GPU's memory that no process has.
    pub fn free_bytes(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        self.bind()?;
        // SAFETY: both point to a number.
        unsafe { call!(self, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free)
    }

    /// Looks up a driver function that this module does not wrap.
    ///
    /// # Safety
    /// `F` is that function's type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: passed on to the caller.
        unsafe { symbol(self.0.library, name) }
    }

    /// Turns the code that the driver function `name` returned into an error.
    #[inline]
    pub fn check(&self, name: &str, code: Code) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        bail!("{name} failed with {} ({code})", self.name_of(code))
    }

    #[cold]
    fn name_of(&self, code: Code) -> String {
        let mut name = ptr::null();
        // SAFETY: on success the driver points `name` at a static C string.
        unsafe {
            match (self.0.functions.cuGetErrorName)(code, &mut name) {
                0 => CStr::from_ptr(name).to_string_lossy().into_owned(),
                _ => "an unknown error".to_owned(),
            }
        }
    }
}
