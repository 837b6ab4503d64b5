//! Memory that handlers take as arguments.

use std::ffi::c_void;
use std::sync::Arc;

use warpmail::bindings::{Memory, View};

use crate::pointers::{Handle, bytes, give, handle, invalid, place, size_at, sized};
use crate::runtimes::{runtime_of, warpmail_runtime};
use crate::status::{Result, status_of, warpmail_status};

/// More than any operation takes.
const MOST_VIEWS: usize = 16;

/// Memory that handlers can reach. A request keeps it until the device has finished with it.
pub struct warpmail_buffer {
    memory: Arc<Memory>,
}
handle!(warpmail_buffer = b"buffer  ");

/// The part of a buffer that a request takes. Until the request is over, nothing else may write that
/// part, or read it if the handler writes it.
#[repr(C)]
pub struct warpmail_view {
    /// The struct's own size.
    pub size: usize,
    /// Where it is.
    pub buffer: *const warpmail_buffer,
    /// The bytes before its first element.
    pub offset: usize,
    /// Its elements, or those of one row.
    pub width: usize,
    /// The rows of an `in2d` or an `out2d`.
    pub height: usize,
    /// The bytes from one of those to the next.
    pub pitch: usize,
}

impl From<Arc<Memory>> for warpmail_buffer {
    fn from(memory: Arc<Memory>) -> Self {
        Self { memory }
    }
}

/// The array of `count` views at `first`.
#[inline(always)]
pub unsafe fn views(first: *const warpmail_view, count: usize) -> Result<Vec<View>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    if count > MOST_VIEWS {
        return Err(invalid(format!(
            "`view_count` is {count}, and no operation takes over {MOST_VIEWS}"
        )));
    }
    // SAFETY: the crate's contract, here and below. The first has the size of each.
    unsafe {
        let stride = size_at(first, "views")?;
        let view = |index: usize| {
            let warpmail_view {
                buffer,
                offset,
                width,
                height,
                pitch,
                ..
            } = sized(first.byte_add(index * stride), "views")?;
            let memory = Handle::of(buffer, "a view's buffer")?.memory.clone();
            Ok(View {
                memory,
                offset,
                width,
                height,
                pitch,
            })
        };
        (0..count).map(view).collect()
    }
}

/// Zeroed, pinned host memory that handlers read and write in place. `data` gets its address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_mapped_buffer(
    runtime: *const warpmail_runtime,
    bytes: usize,
    data: *mut *mut c_void,
    buffer: *mut *mut warpmail_buffer,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let (runtime, data) = (runtime_of(runtime)?, place(data, "data")?);
        give(buffer, "buffer", || {
            let memory = Memory::mapped(runtime, bytes)?;
            data.write(memory.host().unwrap_or_default().cast());
            Ok(warpmail_buffer::from(memory))
        })
    })
}

/// A copy of `data` in the GPU's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_upload(
    runtime: *const warpmail_runtime,
    data: *const c_void,
    data_bytes: usize,
    buffer: *mut *mut warpmail_buffer,
) -> warpmail_status {
    // SAFETY: see above.
    status_of(|| unsafe {
        let (runtime, data) = (runtime_of(runtime)?, bytes(data, data_bytes, "data")?);
        give(buffer, "buffer", || {
            Ok(warpmail_buffer::from(Memory::upload(runtime, data)?))
        })
    })
}

/// Tells the owner of adopted memory, when it is dropped.
struct Release(Option<unsafe extern "C" fn(*mut c_void)>, usize);

impl Drop for Release {
    fn drop(&mut self) {
        if let Some(release) = self.0 {
            // SAFETY: its owner has agreed to one call with this context, on any thread.
            unsafe { release(std::ptr::with_exposed_provenance_mut(self.1)) }
        }
    }
}

/// Your own memory from `cudaMalloc` or `cudaMallocHost`, with no copy. Finish your streams' work on it
/// before each request.
///
/// A handler can outlast a timeout or a freed ticket, so keep the memory until `release(context)`. That
/// comes once, when the buffer has been freed and no handler has it, or during this call if it fails. It
/// can come on a thread of the runtime's, so it must not wait, or call CUDA. `release` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_adopt(
    runtime: *const warpmail_runtime,
    address: *mut c_void,
    bytes: usize,
    release: Option<unsafe extern "C" fn(context: *mut c_void)>,
    context: *mut c_void,
    buffer: *mut *mut warpmail_buffer,
) -> warpmail_status {
    let owner = Release(release, context.expose_provenance());
    // SAFETY: see above, and the caller keeps the memory.
    status_of(|| unsafe {
        crate::pointers::check_bytes(address, bytes, "address")?;
        let runtime = runtime_of(runtime)?;
        give(buffer, "buffer", || {
            Ok(warpmail_buffer::from(Memory::adopt(
                runtime,
                address.addr() as u64,
                bytes,
                true,
                owner,
            )?))
        })
    })
}

/// Frees it, once no request has it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmail_buffer_free(buffer: *mut warpmail_buffer) {
    // SAFETY: see above.
    unsafe { Handle::free(buffer) }
}
