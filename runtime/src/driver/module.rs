//! PTX compiled by the driver, and the kernels in it.

use std::ffi::{CStr, CString, c_uint, c_void};
use std::ptr::{self, without_provenance_mut};
use std::slice;
use std::sync::Arc;

use super::api::{Handle, call, text};
use super::context::{Object, object};
use super::{Context, Shape};
use crate::error::{Error, ErrorKind, Result};

const LOG_BYTES: usize = 16 * 1024;
/// The info log and its size, the error log and its size, verbosity, and the most registers.
const JIT_OPTIONS: [c_uint; 6] = [3, 4, 5, 6, 12, 0];
/// What a thread of the serve loop has. The linker compiles each function without knowing its kernel.
const REGISTERS: usize = 128;
const INPUT_PTX: c_uint = 1;
/// An invalid image, no binary for this GPU, invalid PTX, an unsupported PTX version, and an
/// unresolved symbol.
const COMPILER_ERRORS: [u32; 5] = [200, 209, 218, 222, 500];
const SHARED_SIZE_BYTES: c_uint = 1;
const LOCAL_SIZE_BYTES: c_uint = 3;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_uint = 8;
const NON_PORTABLE_CLUSTER_SIZE_ALLOWED: c_uint = 14;

/// Machine code.
pub struct Cubin {
    pub image: Vec<u8>,
    /// Whether it came from the driver's cache, which outlives the process.
    pub cached: bool,
}

/// A loaded module. The calls here need its context to be current.
pub struct LoadedModule(Object);

/// A kernel, valid as long as its module.
#[derive(Clone, Copy)]
pub struct Kernel(pub Handle);

impl Cubin {
    /// Compiles `ptx` with the linker, for the current context. Unlike loading the text as a module,
    /// that leaves the driver's lock to other threads.
    pub fn compile(context: &Context, ptx: &str) -> Result<Self> {
        let ptx = CString::new(ptx).map_err(|_| {
            Error::new(
                ErrorKind::InvalidProgram,
                "the PTX holds a zero byte: pass text, not a binary",
            )
        })?;
        let (mut info, mut errors) = (vec![0_u8; LOG_BYTES], vec![0_u8; LOG_BYTES]);
        let linked = link(context, &ptx, &mut info, &mut errors);
        let log = format!("{}\n{}", text(&errors), text(&info));
        match linked {
            Ok(image) => Ok(Self {
                image,
                cached: !log.contains("ptxas"),
            }),
            // The linker reports an unresolved symbol as an unknown error, with a log.
            Err(error) if errors[0] != 0 || is_the_programs(&error) => Err(refusal(error, &log)),
            Err(error) => Err(error),
        }
    }
}

fn link(context: &Context, ptx: &CStr, info: &mut [u8], errors: &mut [u8]) -> Result<Vec<u8>> {
    let mut values: [*mut c_void; JIT_OPTIONS.len()] = [
        info.as_mut_ptr().cast(),
        without_provenance_mut(info.len() - 1),
        errors.as_mut_ptr().cast(),
        without_provenance_mut(errors.len() - 1),
        without_provenance_mut(1),
        without_provenance_mut(REGISTERS),
    ];
    let (api, mut options, count) = (context.api, JIT_OPTIONS, JIT_OPTIONS.len() as c_uint);
    let (mut linker, mut image, mut len) = (Handle::NULL, ptr::null_mut(), 0);
    let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
    let (data, bytes, name) = (
        ptx.as_ptr().cast(),
        ptx.count_bytes() + 1,
        c"program".as_ptr(),
    );
    let (no_options, no_values) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: each option has its value, and both outlive the linker. The image is the linker's, and
    // is last used before that is destroyed.
    unsafe {
        call!(api, cuLinkCreate_v2(count, options, values, &mut linker))?;
        let linked = call!(
            api,
            cuLinkAddData_v2(
                linker, INPUT_PTX, data, bytes, name, 0, no_options, no_values
            )
        )
        .and_then(|()| call!(api, cuLinkComplete(linker, &mut image, &mut len)))
        .map(|()| slice::from_raw_parts(image.cast::<u8>(), len).to_vec());
        _ = call!(api, cuLinkDestroy(linker));
        linked
    }
}

fn is_the_programs(error: &Error) -> bool {
    (error.driver_code()).is_some_and(|code| COMPILER_ERRORS.contains(&code))
}

fn refusal(error: Error, log: &str) -> Error {
    let message = format!(
        "the driver could not compile the program: {error}\n{}",
        log.trim()
    );
    error.recast(ErrorKind::InvalidProgram, message)
}

impl LoadedModule {
    /// This and the first [`Self::function`] of each name wait for every running kernel.
    pub fn load(context: &Arc<Context>, cubin: &Cubin) -> Result<Self> {
        let (api, image, mut handle) = (context.api, cubin.image.as_ptr().cast(), Handle::NULL);
        let (no_options, no_values) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the image is a whole cubin, and it writes one handle.
        match unsafe {
            call!(
                api,
                cuModuleLoadDataEx(&mut handle, image, 0, no_options, no_values)
            )
        } {
            Ok(()) => Ok(Self(object!(context, handle, cuModuleUnload, waits: true))),
            Err(error) if is_the_programs(&error) => Err(refusal(error, "")),
            Err(error) => Err(error),
        }
    }

    /// The address and the size of the variable `name`.
    pub fn variable(&self, name: &CStr) -> Result<(u64, usize)> {
        let (api, module) = (self.0.context.api, self.0.handle);
        let (mut address, mut len) = (0, 0);
        // SAFETY: the module is loaded, and it writes two integers.
        unsafe {
            call!(
                api,
                cuModuleGetGlobal_v2(&mut address, &mut len, module, name.as_ptr())
            )
        }?;
        Ok((address, len))
    }

    pub fn function(&self, name: &CStr) -> Result<Kernel> {
        let (api, module) = (self.0.context.api, self.0.handle);
        let (mut handle, name) = (Handle::NULL, name.as_ptr());
        // SAFETY: the module is loaded, and it writes one handle.
        unsafe { call!(api, cuModuleGetFunction(&mut handle, module, name)) }?;
        Ok(Kernel(handle))
    }

    pub fn static_shared_bytes(&self, function: Kernel) -> Result<usize> {
        self.bytes(function, SHARED_SIZE_BYTES)
    }

    /// Each thread's stack, spilled registers included.
    pub fn local_bytes(&self, function: Kernel) -> Result<usize> {
        self.bytes(function, LOCAL_SIZE_BYTES)
    }

    fn bytes(&self, function: Kernel, attribute: c_uint) -> Result<usize> {
        let (api, mut bytes) = (self.0.context.api, 0);
        // SAFETY: the function is this module's, and it writes one integer.
        unsafe { call!(api, cuFuncGetAttribute(&mut bytes, attribute, function.0)) }?;
        Ok(bytes as usize)
    }

    /// How many clusters of `shape` an empty GPU can hold. Sizes over 8 are allowed from here on.
    pub fn most_clusters(&self, function: Kernel, shape: Shape) -> Result<usize> {
        let (api, attribute, mut count) = (self.0.context.api, shape.cluster_attribute(), 0);
        let config = shape.config(Handle::NULL, &attribute);
        // SAFETY: the function is this module's, and the second call writes one integer.
        unsafe {
            call!(
                api,
                cuFuncSetAttribute(function.0, NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
            )?;
            call!(
                api,
                cuOccupancyMaxActiveClusters(&mut count, function.0, &config)
            )?;
        }
        Ok(count as usize)
    }

    pub fn allow_dynamic_shared(&self, function: Kernel, bytes: usize) -> Result<()> {
        let (api, attribute) = (self.0.context.api, MAX_DYNAMIC_SHARED_SIZE_BYTES);
        // SAFETY: the function is this module's.
        unsafe { call!(api, cuFuncSetAttribute(function.0, attribute, bytes as _)) }
    }
}
