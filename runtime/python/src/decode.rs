//! From a message's bytes, which have been checked, to Python's values.

use std::ptr::null_mut;

use numpy::npyffi::{NpyTypes, PY_ARRAY_API, get_type_object, npy_intp};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PySlice, PyTuple};
use warpmail::{Bf16, ErrorKind, F16};

use crate::encode::{is_option, is_tuple};
use crate::errors::exception;
use crate::types::{Kind, Member, Path, Scalar, Type, data, is_writable};

fn bits(bytes: &[u8]) -> u128 {
    (bytes.iter().rev()).fold(0, |bits, byte| bits << 8 | u128::from(*byte))
}

#[inline]
pub fn value<'py>(py: Python<'py>, of: &Type, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let member = |one: &Member| {
        value(
            py,
            &one.of,
            bytes
                .get(one.offset..one.offset + one.of.size)
                .unwrap_or_default(),
        )
    };
    match &of.kind {
        Kind::Scalar(kind) => scalar(py, *kind, bytes),
        Kind::Array(..) => array(py, of, bytes),
        Kind::Struct(fields) if fields.is_empty() => Ok(py.None().into_bound(py)),
        Kind::Struct(fields) if is_tuple(fields) => {
            PyTuple::new(py, fields.iter().map(member).collect::<PyResult<Vec<_>>>()?)
                .map(Bound::into_any)
        }
        Kind::Struct(fields) => {
            let dict = PyDict::new(py);
            (fields.iter()).try_for_each(|field| dict.set_item(&field.key, member(field)?))?;
            Ok(dict.into_any())
        }
        Kind::Enum(tag_bytes, variants) => {
            let tag = bits(&bytes[..*tag_bytes]);
            let variant = variants
                .iter()
                .find(|variant| u128::from(variant.tag) == tag)
                .expect("it has been checked");
            match variant.of.size {
                _ if is_option(of) => member(variant),
                0 => Ok(variant.key.bind(py).clone().into_any()),
                _ => PyDict::from_sequence(
                    &[(&variant.key, member(variant)?)].into_bound_py_any(py)?,
                )
                .map(Bound::into_any),
            }
        }
    }
}

#[inline]
fn scalar<'py>(py: Python<'py>, kind: Scalar, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let bits = bits(bytes);
    match (kind, bytes.len()) {
        (Scalar::Unsigned, ..=8) => (bits as u64).into_bound_py_any(py),
        (Scalar::Unsigned, _) => bits.into_bound_py_any(py),
        (Scalar::Signed, len @ 1..=8) => {
            ((bits as i64) << (64 - 8 * len) >> (64 - 8 * len)).into_bound_py_any(py)
        }
        (Scalar::Signed, _) => (bits as i128).into_bound_py_any(py),
        (Scalar::Float, 2) => F16::from_bits(bits as u16).to_f32().into_bound_py_any(py),
        (Scalar::Float, 4) => f32::from_bits(bits as u32).into_bound_py_any(py),
        (Scalar::Float, _) => f64::from_bits(bits as u64).into_bound_py_any(py),
        (Scalar::Bf16, _) => Bf16::from_bits(bits as u16).to_f32().into_bound_py_any(py),
        (Scalar::Bool, _) => (bits != 0).into_bound_py_any(py),
        (Scalar::Char, _) => char::from_u32(bits as u32).into_bound_py_any(py),
    }
}

#[inline]
fn array<'py>(py: Python<'py>, of: &Type, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let varying;
    let mut shape = &of.shape;
    if of.varies() {
        varying = [bytes.len() / of.size.max(1)]
            .into_iter()
            .chain(of.shape.iter().copied())
            .collect();
        shape = &varying;
    }
    // SAFETY: NumPy only reads the lengths, and takes that reference to the dtype. The new array has as
    // many bytes as the message.
    unsafe {
        let (class, dtype) = (
            get_type_object(py, NpyTypes::PyArray_Type),
            of.dtype.clone_ref(py).into_ptr().cast(),
        );
        let lengths = shape.as_ptr().cast::<npy_intp>().cast_mut();
        let new = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            dtype,
            shape.len() as _,
            lengths,
            null_mut(),
            null_mut(),
            0,
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, new)?.cast_into_unchecked::<PyUntypedArray>();
        data(&array).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        Ok(array.into_any())
    }
}

/// `out` as an array that can take a reply, and its bytes' count.
#[inline(always)]
pub fn check_out<'a, 'py>(
    of: &Type,
    out: &'a Bound<'py, PyAny>,
    path: Path<'_>,
) -> PyResult<(&'a Bound<'py, PyUntypedArray>, usize)> {
    match out.cast::<PyUntypedArray>() {
        Ok(array) if array.is_c_contiguous() && is_writable(array) => {
            Ok((array, of.check_array(array, path)?))
        }
        _ => Err(of.mismatch(
            out.py(),
            path,
            format_args!(
                "`out` is not a writable, contiguous NumPy array: make it with `numpy.empty`"
            ),
        )),
    }
}

/// The reply as a new value, or else in `out`, or in as much of that as it needs.
#[inline(always)]
pub fn reply<'py>(
    py: Python<'py>,
    of: &Type,
    bytes: &[u8],
    out: Option<&Bound<'py, PyAny>>,
    path: Path<'_>,
) -> PyResult<Bound<'py, PyAny>> {
    let Some(out) = out else {
        return value(py, of, bytes);
    };
    // Another thread may have changed it during a long wait.
    match check_out(of, out, path) {
        Ok((array, room)) if bytes.len() <= room => {
            // SAFETY: it has that room, side by side.
            unsafe { data(array).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            match bytes.len() == room {
                true => Ok(out.clone()),
                false => out.get_item(PySlice::new(py, 0, (bytes.len() / of.size) as isize, 1)),
            }
        }
        checked => Err(no_room(py, of, bytes, checked.map_or(0, |(_, room)| room))?),
    }
}

#[cold]
fn no_room(py: Python<'_>, of: &Type, bytes: &[u8], room: usize) -> PyResult<PyErr> {
    let message = format!(
        "the reply has {} bytes, and `out` has room for {room}: take it from this error's `reply`",
        bytes.len()
    );
    let error = exception(py, &warpmail::bindings::error(ErrorKind::TooLarge, message));
    error.value(py).setattr("may_have_run", true)?;
    error.value(py).setattr("reply", value(py, of, bytes)?)?;
    Ok(error)
}
