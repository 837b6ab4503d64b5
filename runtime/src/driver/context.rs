//! A device's primary context, which the rest of the process shares, and the objects made in it.

use std::ffi::c_uint;
use std::marker::PhantomData;
use std::sync::Arc;

use super::DeviceInfo;
use super::api::{Api, Handle, call};
use crate::error::Result;
use crate::sync::Process;

const CAPTURE_MODE_RELAXED: c_uint = 2;
const LIMIT_STACK_SIZE: c_uint = 0;

/// One reference to a primary context. Everything made in the context holds on to it.
pub struct Context {
    pub api: &'static Api,
    pub info: DeviceInfo,
    pub handle: Handle,
    process: Process,
}

impl Context {
    pub fn retain(info: DeviceInfo) -> Result<Arc<Self>> {
        let api = Api::get()?;
        let mut handle = Handle::NULL;
        // SAFETY: it writes one handle.
        unsafe { call!(api, cuDevicePrimaryCtxRetain(&mut handle, info.device)) }?;
        let context = Self {
            api,
            info,
            handle,
            process: Process::current(),
        };
        #[cfg(feature = "cust")]
        let context = context.through_cust()?;
        Ok(Arc::new(context))
    }

    /// Takes the device and the context from cust. Its result type lacks the newer codes, and
    /// receiving one is undefined behaviour, so it only repeats calls that have just succeeded.
    #[cfg(feature = "cust")]
    fn through_cust(mut self) -> Result<Self> {
        use crate::error::{Error, ErrorKind};
        use cust::context::ContextHandle;

        let open = || {
            cust::init(cust::CudaFlags::empty())?;
            let device = cust::device::Device::get_device(self.info.device as u32)?;
            cust::context::Context::new(device).map(|context| (device, context))
        };
        // cust makes its context current, in place of the one that this pushes.
        let entered = self.enter()?;
        let opened =
            open().map(|(device, context)| (device.as_raw(), Handle(context.get_inner().cast())));
        drop(entered);
        (self.info.device, self.handle) = opened.map_err(|cause: cust::error::CudaError| {
            Error::new(
                ErrorKind::Driver,
                format!("cust could not open the GPU: {cause:?}"),
            )
            .with_code(cause as u32)
        })?;
        Ok(self)
    }

    /// Makes the context current on this thread, until the guard is dropped.
    ///
    /// Meanwhile the thread's capture mode is relaxed. Otherwise its calls would break a graph
    /// that another thread, PyTorch's for instance, is capturing.
    pub fn enter(&self) -> Result<Entered<'_>> {
        self.process.check()?;
        // SAFETY: the context is retained.
        unsafe { call!(self.api, cuCtxPushCurrent_v2(self.handle)) }?;
        let mut entered = Entered {
            api: self.api,
            mode: None,
            thread: PhantomData,
        };
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: it swaps one integer.
        unsafe { call!(self.api, cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        entered.mode = Some(mode);
        Ok(entered)
    }

    /// Gives each GPU thread at least `bytes` of stack, and returns what it has. The context must be
    /// current. Raising the limit waits for every kernel, as a free does.
    pub fn ensure_stack(&self, bytes: usize) -> Result<usize> {
        // Two runtimes that start together must not undo each other's limit.
        static RAISING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let limit = || {
            let mut limit = 0;
            // SAFETY: it writes one integer.
            unsafe { call!(self.api, cuCtxGetLimit(&mut limit, LIMIT_STACK_SIZE)) }.map(|()| limit)
        };
        let known = limit()?;
        if known >= bytes {
            return Ok(known);
        }
        let _raising = RAISING.lock();
        if limit()? < bytes {
            // SAFETY: it takes no pointer.
            unsafe { call!(self.api, cuCtxSetLimit(LIMIT_STACK_SIZE, bytes)) }?;
        }
        limit()
    }

    /// Runs a `Drop`'s driver call, whose failure can only be logged.
    pub fn release(&self, release: impl FnOnce(&Api) -> Result<()>) {
        if self.process.forked() {
            return;
        }
        // A release is tried even without the context, since most of them need none.
        let _entered = self.enter();
        if let Err(error) = release(self.api) {
            tracing::debug!(%error, "could not release a driver object");
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.process.forked() {
            // SAFETY: this undoes the one retain, and everything made in the context is gone.
            _ = unsafe { call!(self.api, cuDevicePrimaryCtxRelease_v2(self.info.device)) };
        }
    }
}

/// Gives the thread back its own context and capture mode.
pub struct Entered<'a> {
    api: &'a Api,
    mode: Option<c_uint>,
    thread: PhantomData<*const ()>,
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        let mut popped = Handle::NULL;
        // SAFETY: these undo the calls in `enter`, on the same thread.
        unsafe {
            if let Some(mut mode) = self.mode {
                _ = call!(self.api, cuThreadExchangeStreamCaptureMode(&mut mode));
            }
            _ = call!(self.api, cuCtxPopCurrent_v2(&mut popped));
        }
    }
}

/// A driver object, which is destroyed on drop.
pub struct Object {
    pub context: Arc<Context>,
    pub handle: Handle,
    pub(super) destroy: unsafe fn(&Api, Handle) -> Result<()>,
}

/// Takes over `handle`, which is new, and which the driver function `destroy` ends.
macro_rules! object {
    ($context:expr, $handle:expr, $destroy:ident) => {
        $crate::driver::context::Object {
            context: $context.clone(),
            handle: $handle,
            // SAFETY: `drop` calls this, and says why it may.
            destroy: |api, handle| unsafe { call!(api, $destroy(handle)) },
        }
    };
}
pub(super) use object;

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: it is alive. Its owner drops it only when the device has finished with it, unless
        // it is a stream or an event, of which the driver keeps what it needs.
        (self.context).release(|api| unsafe { (self.destroy)(api, self.handle) });
    }
}
