//! PTX compiled by the driver, and the kernels in it.

use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::ptr::without_provenance_mut;
use std::sync::Arc;
use std::time::SystemTime;

use super::Context;
use super::api::{Handle, call};
use crate::error::{Error, ErrorKind, Result};

const LOG_BYTES: usize = 16 * 1024;
/// The info log and its size, the error log and its size, and verbosity.
const JIT_OPTIONS: [c_uint; 5] = [3, 4, 5, 6, 12];
/// An invalid image, no binary for this GPU, invalid PTX, an unsupported PTX version, and an
/// unresolved symbol.
const COMPILER_ERRORS: [u32; 5] = [200, 209, 218, 222, 500];
const SHARED_SIZE_BYTES: c_uint = 1;
const LOCAL_SIZE_BYTES: c_uint = 3;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_uint = 8;

/// A loaded module. The calls here need its context to be current.
pub struct Module {
    context: Arc<Context>,
    handle: Handle,
    ptx: CString,
    /// Empty if the driver had the module in its cache.
    log: String,
}

/// A kernel, valid as long as its module.
#[derive(Clone, Copy)]
pub struct Function(pub Handle);

impl Module {
    pub fn load(context: &Arc<Context>, ptx: &str) -> Result<Self> {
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
        ];
        let (mut options, mut handle) = (JIT_OPTIONS, Handle::NULL);
        // SAFETY: the text ends in a zero, each option has its value, and the logs are that long.
        let loaded = unsafe {
            call!(
                context.api,
                cuModuleLoadDataEx(
                    &mut handle,
                    ptx.as_ptr().cast(),
                    options.len() as c_uint,
                    options.as_mut_ptr(),
                    values.as_mut_ptr()
                )
            )
        };
        let text = |log: &[u8]| {
            CStr::from_bytes_until_nul(log)
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let log = format!("{}\n{}", text(&errors), text(&info))
            .trim()
            .to_owned();
        match loaded {
            Ok(()) => Ok(Self {
                context: context.clone(),
                handle,
                ptx,
                log,
            }),
            Err(error)
                if error
                    .driver_code()
                    .is_some_and(|code| COMPILER_ERRORS.contains(&code)) =>
            {
                let message = format!("the driver could not compile the program: {error}\n{log}");
                Err(error.recast(ErrorKind::InvalidProgram, message))
            }
            Err(error) => Err(error),
        }
    }

    pub fn function(&self, name: &CStr) -> Result<Function> {
        let mut handle = Handle::NULL;
        // SAFETY: the module is loaded, and it writes one handle.
        unsafe {
            call!(
                self.context.api,
                cuModuleGetFunction(&mut handle, self.handle, name.as_ptr())
            )
        }?;
        Ok(Function(handle))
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
        Ok(Self::load(&self.context, &ptx)?.log.clone())
    }

    pub fn static_shared_bytes(&self, function: Function) -> Result<usize> {
        self.bytes(function, SHARED_SIZE_BYTES)
    }

    /// Each thread's stack, spilled registers included.
    pub fn local_bytes(&self, function: Function) -> Result<usize> {
        self.bytes(function, LOCAL_SIZE_BYTES)
    }

    fn bytes(&self, function: Function, attribute: c_uint) -> Result<usize> {
        let mut bytes = 0;
        // SAFETY: the function is this module's, and it writes one integer.
        unsafe {
            call!(
                self.context.api,
                cuFuncGetAttribute(&mut bytes, attribute, function.0)
            )
        }?;
        Ok(bytes as usize)
    }

    pub fn allow_dynamic_shared(&self, function: Function, bytes: usize) -> Result<()> {
        // SAFETY: the function is this module's.
        unsafe {
            call!(
                self.context.api,
                cuFuncSetAttribute(function.0, MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes as c_int)
            )
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: its owner drops it only when none of its kernels is queued.
        self.context
            .release(|api| unsafe { call!(api, cuModuleUnload(self.handle)) });
    }
}
