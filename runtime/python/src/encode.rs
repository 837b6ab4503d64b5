//! From Python's values to a message's bytes. Nothing that has a dtype is converted.

use std::slice;

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMemoryView, PyString, PyTuple,
    PyType,
};
use warpmail::{Bf16, ErrorKind, F16};

use crate::errors::refusal;
use crate::types::{Kind, Member, Path, Scalar, Type, data};

/// A message of no more is made on the stack.
const SMALL: usize = 256;

/// `value` as an array in C's order, if it is something that has a dtype.
#[inline(always)]
fn as_array<'py>(
    of: &Type,
    value: &Bound<'py, PyAny>,
    path: Path<'_>,
) -> PyResult<Option<Bound<'py, PyUntypedArray>>> {
    if value.is_exact_instance_of::<PyInt>()
        || value.is_exact_instance_of::<PyFloat>()
        || value.is_none()
    {
        return Ok(None);
    }
    match value.cast::<PyUntypedArray>() {
        // That is the `Some`'s data.
        _ if is_option(of) => Ok(None),
        Ok(array) if value.is_exact_instance_of::<PyUntypedArray>() && array.is_c_contiguous() => {
            Ok(Some(array.clone()))
        }
        _ => to_array(of, value, path),
    }
}

fn to_array<'py>(
    of: &Type,
    value: &Bound<'py, PyAny>,
    path: Path<'_>,
) -> PyResult<Option<Bound<'py, PyUntypedArray>>> {
    static GENERIC: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = value.py();
    let numpy = || py.import(intern!(py, "numpy"));
    if value.is_instance_of::<PyUntypedArray>() && value.hasattr(intern!(py, "_mask"))? {
        return Err(of.mismatch(
            py,
            path,
            format_args!("the array has a mask: fill it first"),
        ));
    }
    let is_builtin = value.is_instance_of::<PyDict>()
        || value.is_instance_of::<PyList>()
        || value.is_instance_of::<PyTuple>()
        || value.is_instance_of::<PyString>();
    let array = if is_builtin {
        return Ok(None);
    } else if value.is_instance_of::<PyBytes>()
        || value.is_instance_of::<PyByteArray>()
        || value.is_instance_of::<PyMemoryView>()
    {
        PyMemoryView::from(value)?.into_any()
    } else if value.is_instance_of::<PyUntypedArray>()
        || value.is_instance(GENERIC.import(py, "numpy", "generic")?)?
    {
        value.clone()
    } else if value.hasattr(intern!(py, "__dlpack__"))? {
        numpy()?.call_method1(intern!(py, "from_dlpack"), (value,)).map_err(|cause| {
            of.mismatch(py, path, format_args!("NumPy cannot read this tensor ({cause}): a message comes from the host's memory, and a tensor on the GPU can be a buffer"))
        })?
    } else {
        return Ok(None);
    };
    Ok(Some(
        numpy()?
            .call_method1(intern!(py, "asarray"), (array, py.None(), "C"))?
            .cast_into()?,
    ))
}

/// Lends the encoding of `value` to `send`, which must run no Python code. It has at most `limit` bytes.
#[inline(always)]
pub fn with_bytes<T>(
    of: &Type,
    value: &Bound<'_, PyAny>,
    path: Path<'_>,
    limit: usize,
    send: impl FnOnce(&[u8]) -> T,
) -> PyResult<T> {
    if let Some(array) = as_array(of, value, path)? {
        let len = of.check_array(&array, path)?;
        // SAFETY: it has that many bytes side by side, and cannot be resized while this thread has the GIL.
        return Ok(send(unsafe { slice::from_raw_parts(data(&array), len) }));
    }
    let len = match of.varies() {
        true => items(of, value, path)?.len().saturating_mul(of.size),
        false => of.size,
    };
    if len > limit {
        let message = format!(
            "`{path}` has {len} bytes, and the limit is {limit}: raise `max_message_bytes`, or pass a buffer"
        );
        return Err(refusal(value.py(), ErrorKind::TooLarge, message));
    }
    let (mut small, mut large) = ([0; SMALL], Vec::new());
    let bytes = small.get_mut(..len).unwrap_or_else(|| {
        large.resize(len, 0);
        &mut large
    });
    write_plain(of, value, bytes, path)?;
    Ok(send(bytes))
}

/// `out` is zeros, as many as the value takes.
fn write(of: &Type, value: &Bound<'_, PyAny>, out: &mut [u8], path: Path<'_>) -> PyResult<()> {
    match as_array(of, value, path)? {
        Some(array) => {
            let len = of.check_array(&array, path)?;
            // SAFETY: as in `with_bytes`.
            out.copy_from_slice(unsafe { slice::from_raw_parts(data(&array), len) });
            Ok(())
        }
        None => write_plain(of, value, out, path),
    }
}

pub fn is_option(of: &Type) -> bool {
    matches!(&of.kind, Kind::Enum(_, variants) if variants.iter().map(|one| &*one.name).eq(["None", "Some"]))
}

#[cold]
fn other_type(of: &Type, value: &Bound<'_, PyAny>, path: Path<'_>, wanted: &str) -> PyErr {
    let name = value
        .get_type()
        .name()
        .map(|name| name.to_string())
        .unwrap_or_default();
    of.mismatch(
        value.py(),
        path,
        format_args!("the value's type is {name}: give {wanted}"),
    )
}

fn items<'py>(
    of: &Type,
    value: &Bound<'py, PyAny>,
    path: Path<'_>,
) -> PyResult<Bound<'py, PyTuple>> {
    (value.cast::<PyList>().map(|list| list.to_tuple()))
        .or_else(|_| value.cast::<PyTuple>().cloned())
        .map_err(|_| other_type(of, value, path, "an array or a list"))
}

#[inline]
fn write_plain(
    of: &Type,
    value: &Bound<'_, PyAny>,
    out: &mut [u8],
    path: Path<'_>,
) -> PyResult<()> {
    match &of.kind {
        Kind::Scalar(kind) => scalar_bits(of, *kind, value, path)
            .map(|bits| out.copy_from_slice(&bits.to_le_bytes()[..out.len()])),
        Kind::Array(element, count) => {
            let (items, count) = (
                items(of, value, path)?,
                count.unwrap_or(out.len() / element.size.max(1)),
            );
            if items.len() != count {
                return Err(of.mismatch(
                    value.py(),
                    path,
                    format_args!("the list has {} items: give it {count}", items.len()),
                ));
            }
            let mut each = items
                .iter()
                .zip(out.chunks_exact_mut(element.size.max(1)))
                .enumerate();
            each.try_for_each(|(at, (item, out))| {
                write(element, &item, out, Path::Index(&path, at))
            })
        }
        Kind::Struct(fields) => write_struct(of, fields, value, out, path),
        Kind::Enum(tag_bytes, variants) => {
            let (variant, data) = choose(of, variants, value, path)?;
            out[..*tag_bytes].copy_from_slice(&u128::from(variant.tag).to_le_bytes()[..*tag_bytes]);
            write_member(variant, &data, out, path)
        }
    }
}

fn write_member(
    member: &Member,
    value: &Bound<'_, PyAny>,
    out: &mut [u8],
    outer: Path<'_>,
) -> PyResult<()> {
    let place = out
        .get_mut(member.offset..member.offset + member.of.size)
        .unwrap_or_default();
    write(&member.of, value, place, Path::Field(&outer, &member.name))
}

fn names(members: &[Member]) -> String {
    Vec::from_iter(members.iter().map(|one| &*one.name)).join(", ")
}

pub fn is_tuple(fields: &[Member]) -> bool {
    fields.first().is_some_and(|first| first.name == "0")
}

fn write_struct(
    of: &Type,
    fields: &[Member],
    value: &Bound<'_, PyAny>,
    out: &mut [u8],
    path: Path<'_>,
) -> PyResult<()> {
    let py = value.py();
    if let Ok(tuple) = value.cast::<PyTuple>()
        && is_tuple(fields)
        && tuple.len() == fields.len()
    {
        return (fields.iter().zip(tuple))
            .try_for_each(|(field, item)| write_member(field, &item, out, path));
    }
    let Ok(dict) = value.cast::<PyDict>() else {
        return match fields {
            [] if value.is_none() => Ok(()),
            [] => Err(other_type(of, value, path, "None")),
            _ if is_tuple(fields) => Err(other_type(
                of,
                value,
                path,
                &format!("a tuple of {}", fields.len()),
            )),
            _ => Err(other_type(
                of,
                value,
                path,
                &format!("a dict of {}", names(fields)),
            )),
        };
    };
    for field in fields {
        let missing = || {
            field.of.mismatch(
                py,
                Path::Field(&path, &field.name),
                format_args!("the dict has no such key: give it all of {}", names(fields)),
            )
        };
        write_member(
            field,
            &dict.get_item(&field.key)?.ok_or_else(missing)?,
            out,
            path,
        )?;
    }
    if dict.len() == fields.len() {
        return Ok(());
    }
    let extra = dict.keys().iter().find(|key| {
        !fields
            .iter()
            .any(|field| key.eq(&field.key).unwrap_or(false))
    });
    Err(of.mismatch(
        py,
        path,
        format_args!(
            "has no field {:?}: give only {}",
            extra.unwrap_or(py.None().into_bound(py)),
            names(fields)
        ),
    ))
}

/// The variant that `value` names, and its data.
fn choose<'a, 'py>(
    of: &Type,
    variants: &'a [Member],
    value: &Bound<'py, PyAny>,
    path: Path<'_>,
) -> PyResult<(&'a Member, Bound<'py, PyAny>)> {
    let py = value.py();
    if is_option(of) {
        return Ok((&variants[usize::from(!value.is_none())], value.clone()));
    }
    let only = value.cast::<PyDict>().ok().filter(|dict| dict.len() == 1);
    let (name, data) = (only.and_then(|dict| dict.iter().next()))
        .unwrap_or_else(|| (value.clone(), py.None().into_bound(py)));
    let text = name
        .cast::<PyString>()
        .ok()
        .and_then(|name| name.to_str().ok());
    let variant = variants.iter().find(|variant| Some(&*variant.name) == text);
    variant.map(|variant| (variant, data)).ok_or_else(|| {
        of.mismatch(
            py,
            path,
            format_args!(
                "has no variant {name:?}: give one of {} by its name, or as {{name: data}}",
                names(variants)
            ),
        )
    })
}

#[inline]
fn scalar_bits(
    of: &Type,
    kind: Scalar,
    value: &Bound<'_, PyAny>,
    path: Path<'_>,
) -> PyResult<u128> {
    let (is_int, unused) = (
        value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>(),
        128 - 8 * of.size.clamp(1, 16),
    );
    let outside = |range: std::fmt::Arguments<'_>| {
        refusal(
            value.py(),
            ErrorKind::OutOfRange,
            format!(
                "`{path}` is {}, which cannot hold {value}: give {range}",
                of.text
            ),
        )
    };
    match kind {
        Scalar::Unsigned if is_int => {
            let number = value
                .extract::<u64>()
                .map(u128::from)
                .or_else(|_| value.extract::<u128>());
            (number.ok().filter(|number| *number <= u128::MAX >> unused))
                .ok_or_else(|| outside(format_args!("0 to {}", u128::MAX >> unused)))
        }
        Scalar::Signed if is_int => {
            let (number, range) = (
                value
                    .extract::<i64>()
                    .map(i128::from)
                    .or_else(|_| value.extract::<i128>()),
                i128::MIN >> unused..=i128::MAX >> unused,
            );
            (number
                .ok()
                .filter(|number| range.contains(number))
                .map(|number| number as u128))
            .ok_or_else(|| outside(format_args!("{} to {}", range.start(), range.end())))
        }
        Scalar::Unsigned | Scalar::Signed => Err(other_type(of, value, path, "an int")),
        Scalar::Float | Scalar::Bf16 if is_int || value.is_instance_of::<PyFloat>() => {
            let exact = value
                .extract::<f64>()
                .map_err(|_| outside(format_args!("a smaller number")))?;
            let (half, brain) = (
                || F16::from_f32(exact as f32),
                || Bf16::from_f32(exact as f32),
            );
            let (bits, rounded): (u64, f64) = match (kind, of.size) {
                (Scalar::Bf16, _) => (brain().to_bits().into(), brain().to_f32().into()),
                (_, 2) => (half().to_bits().into(), half().to_f32().into()),
                (_, 4) => ((exact as f32).to_bits().into(), (exact as f32).into()),
                _ => (exact.to_bits(), exact),
            };
            match exact.is_finite() && !rounded.is_finite() || is_int && !value.eq(rounded)? {
                true => Err(outside(format_args!("a float within its range"))),
                false => Ok(bits.into()),
            }
        }
        Scalar::Float | Scalar::Bf16 => Err(other_type(of, value, path, "a float")),
        Scalar::Bool => (value.cast::<PyBool>().map(|truth| truth.is_true().into()))
            .map_err(|_| other_type(of, value, path, "a bool")),
        Scalar::Char => (value.extract::<char>().map(u128::from))
            .map_err(|_| other_type(of, value, path, "a str of one character")),
    }
}
