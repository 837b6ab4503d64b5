//! From C's pointers to references, with an error for each mistake that can be seen.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;
use std::{ptr, slice};

use crate::status::{Failure, Result, WARPMAIL_INVALID_ARGUMENT, status_of};

/// In place of a time limit: none.
pub const WARPMAIL_FOREVER: u64 = 0xffff_ffff_ffff_ffff;

#[cold]
pub fn invalid(message: String) -> Failure {
    Failure::new(WARPMAIL_INVALID_ARGUMENT, message)
}

#[cold]
fn null(name: &str) -> Failure {
    invalid(format!("`{name}` is null"))
}

pub fn duration(nanoseconds: u64) -> Duration {
    match nanoseconds {
        WARPMAIL_FOREVER => Duration::MAX,
        _ => Duration::from_nanos(nanoseconds),
    }
}

/// What the pointer to a handle points to.
#[repr(C)]
struct Tagged<T> {
    kind: u64,
    handle: T,
}

/// What C holds by a pointer.
pub trait Handle: Sized {
    const NAME: &'static str;
    /// Tells it from the other kinds.
    const KIND: u64;

    /// # Safety
    /// Here and below: the crate's contract.
    #[inline(always)]
    unsafe fn of<'a>(handle: *const Self, name: &str) -> Result<&'a Self> {
        if handle.is_null() {
            return Err(null(name));
        }
        // SAFETY: every kind of handle opens with that word.
        if unsafe { handle.cast::<u64>().read_unaligned() } != Self::KIND {
            return Err(invalid(format!("`{name}` is no {}", Self::NAME)));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { &(*handle.cast::<Tagged<Self>>()).handle })
    }

    /// Does nothing if it is null, and only sets the last error if it is of another kind.
    unsafe fn free(handle: *mut Self) {
        if !handle.is_null() {
            // SAFETY: the caller's promise, and every handle is from a box.
            status_of(|| unsafe {
                Self::of(handle, "the handle to free")
                    .map(drop)
                    .map(|()| drop(Box::from_raw(handle.cast::<Tagged<Self>>())))
            });
        }
    }
}

macro_rules! handle {
    ($name:ident = $kind:literal) => {
        impl $crate::pointers::Handle for $name {
            const NAME: &'static str = stringify!($name);
            const KIND: u64 = u64::from_be_bytes(*$kind);
        }
    };
}
pub(crate) use handle;

/// Where a result goes.
#[inline(always)]
pub unsafe fn place<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the crate's contract.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }.ok_or_else(|| null(name))
}

/// Puts the handle that `make` gives in `out`.
pub unsafe fn give<T: Handle>(
    out: *mut *mut T,
    name: &str,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    // SAFETY: the crate's contract.
    let out = unsafe { place(out, name) }?;
    out.write(
        Box::into_raw(Box::new(Tagged {
            kind: T::KIND,
            handle: make()?,
        }))
        .cast(),
    );
    Ok(())
}

/// Fails unless there can be `len` bytes at `pointer`.
#[inline(always)]
pub fn check_bytes(pointer: *const c_void, len: usize, name: &str) -> Result<()> {
    match len {
        1.. if pointer.is_null() => Err(invalid(format!(
            "`{name}` is null, and should have {len} bytes"
        ))),
        _ if isize::try_from(len).is_err() => {
            Err(invalid(format!("`{name}` cannot have {len} bytes")))
        }
        _ => Ok(()),
    }
}

#[inline(always)]
pub unsafe fn bytes<'a>(pointer: *const c_void, len: usize, name: &str) -> Result<&'a [u8]> {
    check_bytes(pointer, len, name)?;
    if len == 0 {
        return Ok(&[]);
    }
    // SAFETY: the crate's contract.
    Ok(unsafe { slice::from_raw_parts(pointer.cast(), len) })
}

pub unsafe fn c_string<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: the crate's contract.
    (!pointer.is_null())
        .then(|| unsafe { CStr::from_ptr(pointer) })
        .ok_or_else(|| null(name))
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the crate's contract.
    (unsafe { c_string(pointer, name) }?.to_str())
        .map_err(|cause| invalid(format!("`{name}` is not UTF-8: {cause}")))
}

/// The size that the struct at `pointer` opens with.
pub unsafe fn size_at<T>(pointer: *const T, name: &str) -> Result<usize> {
    // SAFETY: the crate's contract.
    match unsafe { pointer.cast::<usize>().as_ref() }.ok_or_else(|| null(name))? {
        size if (size_of::<T>()..=4096).contains(size) && size.is_multiple_of(align_of::<T>()) => {
            Ok(*size)
        }
        size => Err(invalid(format!(
            "`{name}` has a `size` of {size}: set that to the struct's `sizeof`, which is {}",
            size_of::<T>()
        ))),
    }
}

/// A struct that carries its size. A later header's may be longer, if what it adds is zeros.
pub unsafe fn sized<T>(pointer: *const T, name: &str) -> Result<T> {
    // SAFETY: the crate's contract, and the struct has that size.
    unsafe {
        let added = size_at(pointer, name)? - size_of::<T>();
        if slice::from_raw_parts(pointer.add(1).cast::<u8>(), added)
            .iter()
            .any(|byte| *byte != 0)
        {
            return Err(invalid(format!(
                "`{name}` sets a field that this library lacks: upgrade the library, or leave it zero"
            )));
        }
        Ok(ptr::read(pointer))
    }
}
