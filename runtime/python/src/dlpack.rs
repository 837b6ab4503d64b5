//! Borrowing another library's array through DLPack.

use std::ffi::c_void;
use std::slice;

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

/// Kinds of device.
pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
pub const PINNED: i32 = 3;

const READ_ONLY: u64 = 1;

/// `DLTensor`.
#[repr(C)]
struct Raw {
    data: *mut c_void,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: [*mut c_void; 2],
    flags: u64,
    tensor: Raw,
}

pub struct Tensor {
    /// The memory stays while this does. It is never marked as used, so its own destructor calls the
    /// tensor's deleter, and does so with the GIL.
    pub capsule: Py<PyCapsule>,
    pub address: u64,
    /// As NumPy would call it.
    pub dtype: String,
    pub shape: Vec<usize>,
    /// In bytes.
    pub strides: Vec<isize>,
    pub is_writable: bool,
}

/// The kind of device that `array` is on, and its ordinal.
pub fn device(array: &Bound<'_, PyAny>) -> PyResult<(i32, usize)> {
    array
        .call_method0(intern!(array.py(), "__dlpack_device__"))?
        .extract()
}

/// Its library makes `stream` wait for the work that produces it.
pub fn borrow(array: &Bound<'_, PyAny>, stream: Option<usize>) -> PyResult<Tensor> {
    let (py, options) = (array.py(), PyDict::new(array.py()));
    let export = || array.call_method(intern!(py, "__dlpack__"), (), Some(&options));
    options.set_item("stream", stream)?;
    options.set_item("max_version", (1, 0))?;
    let capsule = match export() {
        // The protocol's way to find a library that has no versions.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            options.del_item("max_version").and_then(|()| export())
        }
        exported => exported,
    }?
    .cast_into::<PyCapsule>()?;
    // Its arrays must never change, and its capsules do not say so.
    let is_from_jax = array.get_type().module()?.to_str()?.starts_with("jax");
    // SAFETY: a capsule of either name holds that struct, whose lists have an entry for each dimension.
    unsafe {
        let (raw, flags) = if capsule.is_valid_checked(Some(c"dltensor_versioned")) {
            let versioned = capsule
                .pointer_checked(Some(c"dltensor_versioned"))?
                .cast::<Versioned>();
            if versioned.cast::<u32>().read() != 1 {
                return Err(PyBufferError::new_err(
                    "the array's library gave another version of DLPack than 1",
                ));
            }
            (&versioned.as_ref().tensor, versioned.as_ref().flags)
        } else {
            (
                capsule
                    .pointer_checked(Some(c"dltensor"))?
                    .cast::<Raw>()
                    .as_ref(),
                0,
            )
        };
        let list = |first: *const i64| {
            (!first.is_null()).then(|| slice::from_raw_parts(first, raw.dimensions.max(0) as usize))
        };
        let (shape, size) = (
            Vec::from_iter(
                list(raw.shape)
                    .unwrap_or_default()
                    .iter()
                    .map(|len| *len as usize),
            ),
            isize::from(raw.bits / 8),
        );
        let stride = |at: usize| {
            list(raw.strides).map_or_else(
                || shape[at + 1..].iter().product::<usize>() as isize,
                |all| all[at] as isize,
            )
        };
        let name = [
            "int", "uint", "float", "handle", "bfloat", "complex", "bool",
        ]
        .get(usize::from(raw.code))
        .filter(|_| raw.lanes == 1);
        Ok(Tensor {
            address: raw.data.addr() as u64 + raw.offset,
            dtype: format!("{}{}", name.unwrap_or(&"unknown"), raw.bits),
            strides: (0..shape.len()).map(|at| stride(at) * size).collect(),
            shape,
            is_writable: flags & READ_ONLY == 0 && !is_from_jax,
            capsule: capsule.unbind(),
        })
    }
}
