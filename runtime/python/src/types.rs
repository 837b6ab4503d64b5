//! A layout, with the NumPy dtype that stands for it.

use std::fmt;

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use warpmail::ErrorKind;
use warpmail::bindings::Layout;

use crate::errors::refusal;

#[derive(Clone, Copy, PartialEq)]
pub enum Scalar {
    Unsigned,
    Signed,
    Float,
    Bf16,
    Bool,
    Char,
}

/// A struct's field, or an enum's variant.
pub struct Member {
    pub name: String,
    pub key: Py<PyString>,
    pub offset: usize,
    pub tag: u64,
    pub of: Type,
}

pub enum Kind {
    Scalar(Scalar),
    /// Its elements, and their count unless that varies.
    Array(Box<Type>, Option<usize>),
    Struct(Vec<Member>),
    /// The bytes of its tag, and its variants.
    Enum(usize, Vec<Member>),
}

pub struct Type {
    pub kind: Kind,
    /// For any length, that of one element.
    pub size: usize,
    /// Of what is left when all arrays are taken off.
    pub dtype: Py<PyArrayDescr>,
    /// Those arrays' lengths, without one that varies.
    pub shape: Vec<usize>,
    /// As Rust writes it.
    pub text: String,
}

/// Names a value in an error, and costs nothing until then.
#[derive(Clone, Copy)]
pub enum Path<'a> {
    Root(&'a str),
    Field(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root(name) => f.write_str(name),
            Self::Field(outer, name) => write!(f, "{outer}.{name}"),
            Self::Index(outer, index) => write!(f, "{outer}[{index}]"),
        }
    }
}

fn scalar(name: &str, size: usize) -> (Scalar, String) {
    let (kind, letter) = match name.as_bytes() {
        b"bool" => return (Scalar::Bool, "?".into()),
        b"char" => return (Scalar::Char, "U1".into()),
        b"bf16" => (Scalar::Bf16, 'u'),
        [b'f', ..] => (Scalar::Float, 'f'),
        [b'i', ..] => (Scalar::Signed, 'i'),
        _ => (Scalar::Unsigned, 'u'),
    };
    (
        kind,
        format!("{}{size}", if size > 8 { 'V' } else { letter }),
    )
}

fn record<'a>(
    py: Python<'_>,
    fields: impl Iterator<Item = (&'a str, usize, &'a Type)>,
    size: usize,
) -> PyResult<Py<PyArrayDescr>> {
    let (mut names, mut offsets, mut formats) = (Vec::new(), Vec::new(), Vec::new());
    for (name, offset, of) in fields.filter(|field| field.2.size > 0) {
        names.push(name);
        offsets.push(offset);
        formats.push(of.whole_dtype(py)?);
    }
    let spec = PyDict::new(py);
    spec.set_item("names", names)?;
    spec.set_item("offsets", offsets)?;
    spec.set_item("formats", formats)?;
    spec.set_item("itemsize", size)?;
    Ok(PyArrayDescr::new(py, spec)?.unbind())
}

impl Type {
    /// NumPy refuses a layout whose parts do not fit it.
    pub fn of(py: Python<'_>, layout: &Layout) -> PyResult<Self> {
        let member = |name: &str, offset, tag, layout| {
            let (key, of) = (PyString::intern(py, name).unbind(), Self::of(py, layout)?);
            Ok(Member {
                name: name.to_owned(),
                key,
                offset,
                tag,
                of,
            })
        };
        let (mut size, mut shape) = (layout.size().unwrap_or(0), Vec::new());
        let (kind, dtype) = match layout {
            Layout::Scalar(name, size) => {
                let (kind, code) = scalar(name, *size);
                (Kind::Scalar(kind), PyArrayDescr::new(py, code)?.unbind())
            }
            Layout::Array(element, _) | Layout::Slice(element) | Layout::Buffer(_, element) => {
                let element = Self::of(py, element)?;
                let count = match layout {
                    Layout::Array(_, count) => Some(*count),
                    _ => None,
                };
                size = element.size.saturating_mul(count.unwrap_or(1));
                shape = count
                    .into_iter()
                    .chain(element.shape.iter().copied())
                    .collect();
                let dtype = element.dtype.clone_ref(py);
                (Kind::Array(Box::new(element), count), dtype)
            }
            Layout::Struct(fields, _) => {
                let members = fields
                    .iter()
                    .map(|one| member(&one.name, one.offset, 0, &one.layout));
                let members = members.collect::<PyResult<Vec<_>>>()?;
                let dtype = record(
                    py,
                    members.iter().map(|one| (&*one.name, one.offset, &one.of)),
                    size,
                )?;
                (Kind::Struct(members), dtype)
            }
            Layout::Enum(choice) => {
                let members = (choice.variants.iter())
                    .map(|one| member(&one.name, choice.offset, one.tag, &one.data));
                let (members, tag) = (
                    members.collect::<PyResult<Vec<_>>>()?,
                    Self::of(py, &choice.tag)?,
                );
                let data = members.iter().map(|one| (&*one.name, one.offset, &one.of));
                let dtype = match size == tag.size {
                    true => tag.dtype.clone_ref(py),
                    false => record(py, [("tag", 0, &tag)].into_iter().chain(data), size)?,
                };
                (Kind::Enum(tag.size, members), dtype)
            }
        };
        Ok(Self {
            kind,
            size,
            dtype,
            shape,
            text: layout.to_string(),
        })
    }

    pub fn varies(&self) -> bool {
        matches!(self.kind, Kind::Array(_, None))
    }

    /// With its shape. For any length, it is that of one element.
    pub fn whole_dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        match self.shape.is_empty() {
            true => Ok(self.dtype.bind(py).clone()),
            false => PyArrayDescr::new(py, (&self.dtype, PyTuple::new(py, &self.shape)?)),
        }
    }

    #[cold]
    pub fn mismatch(&self, py: Python<'_>, path: Path<'_>, problem: fmt::Arguments<'_>) -> PyErr {
        refusal(
            py,
            ErrorKind::LayoutMismatch,
            format!("`{path}` is {}, and {problem}", self.text),
        )
    }

    #[inline(always)]
    pub fn check_dtype(&self, given: &Bound<'_, PyArrayDescr>, path: Path<'_>) -> PyResult<()> {
        match given.is_equiv_to(self.dtype.bind(given.py())) {
            true => Ok(()),
            false => Err(self.other_dtype(given, path)),
        }
    }

    /// Names the first field that differs.
    #[cold]
    fn other_dtype(&self, given: &Bound<'_, PyArrayDescr>, path: Path<'_>) -> PyErr {
        let (py, own) = (given.py(), self.dtype.bind(given.py()));
        match &self.kind {
            Kind::Array(element, _) if own.has_fields() => return element.other_dtype(given, path),
            Kind::Struct(fields) if given.has_fields() => {
                for Member {
                    name, offset, of, ..
                } in fields.iter().filter(|field| field.of.size > 0)
                {
                    let path = Path::Field(&path, name);
                    match given.get_field(name) {
                        Err(_) => {
                            return of.mismatch(
                                py,
                                path,
                                format_args!("the array has no such field: use the dtype {own}"),
                            );
                        }
                        Ok((dtype, _)) if !dtype.base().is_equiv_to(of.dtype.bind(py)) => {
                            return of.other_dtype(&dtype.base(), path);
                        }
                        Ok((dtype, at)) if at != *offset || dtype.shape() != of.shape => {
                            return of.mismatch(py, path, format_args!("is at offset {offset}, where the array has {dtype} at {at}: use the dtype {own}"));
                        }
                        Ok(_) => {}
                    }
                }
            }
            _ => {}
        }
        self.mismatch(
            py,
            path,
            format_args!("the value's dtype is {given}: convert it to {own}"),
        )
    }

    /// Checks the dtype and the shape of `array`, and returns its bytes' count.
    #[inline(always)]
    pub fn check_array(
        &self,
        array: &Bound<'_, PyUntypedArray>,
        path: Path<'_>,
    ) -> PyResult<usize> {
        self.check_dtype(&array.dtype(), path)?;
        match array.shape() {
            [count, rest @ ..] if self.varies() && rest == self.shape => Ok(count * self.size),
            shape if !self.varies() && shape == self.shape => Ok(self.size),
            shape => {
                let any = if self.varies() { "any length of " } else { "" };
                Err(self.mismatch(
                    array.py(),
                    path,
                    format_args!(
                        "the array's shape is {shape:?}: give it {any}the shape {:?}",
                        self.shape
                    ),
                ))
            }
        }
    }
}

/// Where the elements of `array` start.
#[inline(always)]
pub fn data(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: the array is alive.
    unsafe { (*array.as_array_ptr()).fields.data }.cast()
}

#[inline(always)]
pub fn is_writable(array: &Bound<'_, PyUntypedArray>) -> bool {
    // SAFETY: the array is alive.
    unsafe { (*array.as_array_ptr()).fields.flags & numpy::npyffi::NPY_ARRAY_WRITEABLE != 0 }
}
