//! PTX compiled by the driver, and the kernels in it.

use std::ffi::{CStr, CString, c_uint, c_void};
use std::ptr::{self, without_provenance_mut};
use std::slice;
use std::sync::Arc;
use std::time::SystemTime;

use super::Context;
use super::api::{Handle, call, text};
use super::context::{Object, object};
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

/// A loaded module. The calls here need its context to be current.
pub struct LoadedModule {
    object: Object,
    ptx: CString,
    /// Empty if the driver had the module in its cache.
    log: String,
}

/// A kernel, valid as long as its module.
#[derive(Clone, Copy)]
pub struct Kernel(pub Handle);

impl LoadedModule {
    /// Compiles `ptx` as a whole, which gives the quickest calls.
    pub fn load(context: &Arc<Context>, ptx: &str) -> Result<Self> {
        Self::compile(context, ptx, |handle, ptx, options, values| {
            let (count, image) = (JIT_OPTIONS.len() as c_uint - 1, ptx.as_ptr().cast());
            // SAFETY: the text ends in a zero, and each option has its value.
            unsafe {
                call!(
                    context.api,
                    cuModuleLoadDataEx(handle, image, count, options, values)
                )
            }
        })
    }

    /// Compiles `ptx` with the linker, which gives each function a frame of its own, and returns
    /// the cubin too.
    pub fn link(context: &Arc<Context>, ptx: &str) -> Result<(Self, Vec<u8>)> {
        let (api, mut cubin) = (context.api, Vec::new());
        let module = Self::compile(context, ptx, |handle, ptx, options, values| {
            let (mut linker, mut image, mut len) = (Handle::NULL, ptr::null_mut(), 0);
            let (count, text) = (JIT_OPTIONS.len() as c_uint, ptx.to_bytes_with_nul());
            let (no_options, no_values) = (ptr::null_mut(), ptr::null_mut());
            // SAFETY: each option has its value, and both outlive the linker. The image is the
            // linker's, and is last used before that is destroyed.
            unsafe {
                call!(api, cuLinkCreate_v2(count, options, values, &mut linker))?;
                let mut load = || {
                    let (data, name) = (text.as_ptr().cast(), c"program".as_ptr());
                    call!(
                        api,
                        cuLinkAddData_v2(
                            linker,
                            INPUT_PTX,
                            data,
                            text.len(),
                            name,
                            0,
                            no_options,
                            no_values
                        )
                    )?;
                    call!(api, cuLinkComplete(linker, &mut image, &mut len))?;
                    cubin.extend_from_slice(slice::from_raw_parts(image.cast(), len));
                    call!(
                        api,
                        cuModuleLoadDataEx(handle, image, 0, no_options, no_values)
                    )
                };
                let loaded = load();
                _ = call!(api, cuLinkDestroy(linker));
                loaded
            }
        })?;
        Ok((module, cubin))
    }

    /// Has `load` make a module, given the text and the [`JIT_OPTIONS`] with their values.
    fn compile(
        context: &Arc<Context>,
        ptx: &str,
        load: impl FnOnce(&mut Handle, &CStr, *mut c_uint, *mut *mut c_void) -> Result<()>,
    ) -> Result<Self> {
        let ptx = CString::new(ptx).map_err(|_| {
            Error::new(
                ErrorKind::InvalidProgram,
                "the PTX holds a zero byte: pass text, not a binary",
            )
        })?;
        let (mut info, mut errors) = (vec![0_u8; LOG_BYTES], vec![0_u8; LOG_BYTES]);
        let size = without_provenance_mut::<c_void>(LOG_BYTES - 1);
        let mut values = [
            info.as_mut_ptr().cast(),
            size,
            errors.as_mut_ptr().cast(),
            size,
            without_provenance_mut(1),
            without_provenance_mut(REGISTERS),
        ];
        let (mut options, mut handle) = (JIT_OPTIONS, Handle::NULL);
        let loaded = load(&mut handle, &ptx, options.as_mut_ptr(), values.as_mut_ptr());
        let log = format!("{}\n{}", text(&errors), text(&info));
        let log = log.trim().to_owned();
        match loaded {
            Ok(()) => Ok(Self {
                object: object!(context, handle, cuModuleUnload),
                ptx,
                log,
            }),
            // The linker reports an unresolved symbol as an unknown error, with a log.
            Err(error)
                if errors[0] != 0
                    || (error.driver_code())
                        .is_some_and(|code| COMPILER_ERRORS.contains(&code)) =>
            {
                let message = format!("the driver could not compile the program: {error}\n{log}");
                Err(error.recast(ErrorKind::InvalidProgram, message))
            }
            Err(error) => Err(error),
        }
    }

    /// The address and the size of the variable `name`.
    pub fn variable(&self, name: &CStr) -> Result<(u64, usize)> {
        let (api, module) = (self.object.context.api, self.object.handle);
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
        let (api, module) = (self.object.context.api, self.object.handle);
        let (mut handle, name) = (Handle::NULL, name.as_ptr());
        // SAFETY: the module is loaded, and it writes one handle.
        unsafe { call!(api, cuModuleGetFunction(&mut handle, module, name)) }?;
        Ok(Kernel(handle))
    }

    /// What the compiler says, its use of registers and shared memory included. The driver's cache
    /// keeps no log, so this may compile the module again, with a comment that the cache has not seen.
    pub fn log(&self) -> Result<String> {
        if !self.log.is_empty() {
            return Ok(self.log.clone());
        }
        let ptx = format!(
            "{}\n// {:?}\n",
            self.ptx.to_string_lossy(),
            SystemTime::now()
        );
        Ok(Self::load(&self.object.context, &ptx)?.log.clone())
    }

    pub fn static_shared_bytes(&self, function: Kernel) -> Result<usize> {
        self.bytes(function, SHARED_SIZE_BYTES)
    }

    /// Each thread's stack, spilled registers included.
    pub fn local_bytes(&self, function: Kernel) -> Result<usize> {
        self.bytes(function, LOCAL_SIZE_BYTES)
    }

    fn bytes(&self, function: Kernel, attribute: c_uint) -> Result<usize> {
        let (api, mut bytes) = (self.object.context.api, 0);
        // SAFETY: the function is this module's, and it writes one integer.
        unsafe { call!(api, cuFuncGetAttribute(&mut bytes, attribute, function.0)) }?;
        Ok(bytes as usize)
    }

    pub fn allow_dynamic_shared(&self, function: Kernel, bytes: usize) -> Result<()> {
        let (api, attribute) = (self.object.context.api, MAX_DYNAMIC_SHARED_SIZE_BYTES);
        // SAFETY: the function is this module's.
        unsafe { call!(api, cuFuncSetAttribute(function.0, attribute, bytes as _)) }
    }
}
