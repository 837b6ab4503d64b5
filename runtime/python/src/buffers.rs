//! From arrays to the buffers of a request, with no copy.

use std::sync::{Arc, Mutex};

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use warpmail::ErrorKind;
use warpmail::bindings::{Layout, Memory, Ordering, View};

use crate::dlpack;
use crate::errors::{OrRaise, refusal};
use crate::shared::{Shared, lock};
use crate::types::{Path, Type, data, is_writable};

/// The base of an array from `mapped_buffer`.
#[pyclass(frozen, module = "warpmail._native")]
pub struct Mapped {
    shared: Arc<Shared>,
    memory: Arc<Memory>,
}

impl Mapped {
    pub fn new(shared: &Arc<Shared>, bytes: usize) -> warpmail::Result<Self> {
        let this = Self {
            shared: shared.clone(),
            memory: Memory::mapped(&shared.runtime, bytes.max(1))?,
        };
        shared.add_mapped(this.address(), &this.memory);
        Ok(this)
    }

    fn address(&self) -> usize {
        self.memory.host().unwrap_or_default().expose_provenance()
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.shared.remove_mapped(self.address());
    }
}

#[pymethods]
impl Mapped {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("shape", (self.memory.bytes(),))?;
        interface.set_item("data", (self.address(), false))?;
        Ok(interface)
    }
}

/// An array in the GPU's memory, from `Runtime.upload`.
#[pyclass(frozen, module = "warpmail")]
pub struct DeviceBuffer {
    pub memory: Arc<Memory>,
    #[pyo3(get)]
    pub dtype: Py<PyArrayDescr>,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
}

#[pymethods]
impl DeviceBuffer {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }
}

/// A buffer that an operation declares.
pub struct Declared {
    pub of: Type,
    has_rows: bool,
    is_written: bool,
    path: String,
}

/// Tells whether the work that produces a request's buffers is over.
pub type Produced = Box<dyn Fn() -> warpmail::Result<bool> + Send + Sync>;

/// The width, the height and the pitch of an array.
type Extent = [usize; 3];

impl Declared {
    pub fn new(py: Python<'_>, layout: &Layout, path: String) -> PyResult<Self> {
        let has_rows = layout.elements().is_some_and(|(_, has_rows)| has_rows);
        Ok(Self {
            of: Type::of(py, layout)?,
            has_rows,
            is_written: layout.is_written(),
            path,
        })
    }

    fn refuse(&self, py: Python<'_>, kind: ErrorKind, problem: &str) -> PyErr {
        refusal(
            py,
            kind,
            format!("`{}` is {}, and {problem}", self.path, self.of.text),
        )
    }

    /// For an array whose last lengths are `inner`, and make up one element. No element is ever skipped or
    /// taken out of its order.
    fn extent(
        &self,
        py: Python<'_>,
        shape: &[usize],
        strides: &[isize],
        inner: &[usize],
    ) -> PyResult<Extent> {
        let outer = shape
            .strip_suffix(inner)
            .filter(|outer| !self.has_rows || outer.len() == 2);
        let outer = outer.ok_or_else(|| {
            let lengths = if self.has_rows {
                "two lengths"
            } else {
                "any lengths"
            };
            self.of.mismatch(
                py,
                Path::Root(&self.path),
                format_args!(
                    "the array's shape is {shape:?}: give it {lengths}, and then {inner:?}"
                ),
            )
        })?;
        let (height, width) = if self.has_rows {
            (outer[0], outer[1])
        } else {
            (1, outer.iter().product())
        };
        let mut expected = (self.of.size / inner.iter().product::<usize>().max(1)) as isize;
        let mut is_dense = shape
            .iter()
            .zip(strides)
            .skip(self.has_rows.into())
            .rev()
            .all(|(len, stride)| {
                let is_right = *len == 1 || *stride == expected;
                expected = expected.saturating_mul(*len as isize);
                is_right
            });
        let pitch = if height > 1 { strides[0] } else { expected };
        is_dense &= pitch >= expected;
        if !is_dense && !shape.contains(&0) {
            let problem = format!(
                "the array of the shape {shape:?} has strides of {strides:?} bytes: make it contiguous"
            );
            return Err(self.refuse(py, ErrorKind::InvalidShape, &problem));
        }
        Ok([width, height, pitch.max(expected) as usize])
    }

    fn view(
        &self,
        py: Python<'_>,
        (memory, offset): (Arc<Memory>, usize),
        [width, height, pitch]: Extent,
        is_writable: bool,
    ) -> PyResult<View> {
        if self.is_written && !is_writable {
            return Err(self.refuse(
                py,
                ErrorKind::InvalidBuffer,
                "the array is read-only: pass one that can be written",
            ));
        }
        Ok(View {
            memory,
            offset,
            width,
            height,
            pitch,
        })
    }

    fn in_mapped(
        &self,
        py: Python<'_>,
        shared: &Shared,
        address: usize,
        [width, height, _]: Extent,
    ) -> PyResult<(Arc<Memory>, usize)> {
        if width == 0 || height == 0 {
            return Ok((Memory::mapped(&shared.runtime, 0).or_raise(py)?, 0));
        }
        let problem = "the GPU cannot reach this array: get it from this runtime's `mapped_buffer` or `upload`, or pass one that is on the GPU";
        (shared.find_mapped(address))
            .ok_or_else(|| self.refuse(py, ErrorKind::InvalidBuffer, problem))
    }

    /// If it is on the GPU, `ordering` waits for what its library is still doing to it.
    fn take(
        &self,
        shared: &Shared,
        given: &Bound<'_, PyAny>,
        ordering: &mut Option<Ordering>,
    ) -> PyResult<View> {
        let (py, path) = (given.py(), Path::Root(&self.path));
        if let Ok(array) = given.cast::<PyUntypedArray>() {
            self.of.check_dtype(&array.dtype(), path)?;
            let extent = self.extent(py, array.shape(), array.strides(), &self.of.shape)?;
            let place = self.in_mapped(py, shared, data(array).addr(), extent)?;
            return self.view(py, place, extent, is_writable(array));
        }
        if let Ok(buffer) = given.cast::<DeviceBuffer>().map(Bound::get) {
            self.of.check_dtype(buffer.dtype.bind(py), path)?;
            let extent = self.extent(py, &buffer.shape, &buffer.strides, &self.of.shape)?;
            return self.view(py, (buffer.memory.clone(), 0), extent, true);
        }
        if !given.hasattr(intern!(py, "__dlpack__"))? {
            let problem = format!(
                "the value's type is {}: pass an array",
                given.get_type().name()?
            );
            return Err(self.refuse(py, ErrorKind::InvalidBuffer, &problem));
        }
        self.borrow(shared, given, ordering)
    }

    fn borrow(
        &self,
        shared: &Shared,
        given: &Bound<'_, PyAny>,
        ordering: &mut Option<Ordering>,
    ) -> PyResult<View> {
        let (py, (kind, ordinal), own) = (
            given.py(),
            dlpack::device(given)?,
            shared.runtime.settings().device(),
        );
        let stream = match kind {
            dlpack::CUDA if ordinal == own => {
                let taken = ordering
                    .take()
                    .map_or_else(|| py.detach(|| shared.take_ordering()), Ok);
                Some(ordering.insert(taken.or_raise(py)?).raw().addr())
            }
            dlpack::CPU | dlpack::PINNED => None,
            _ => {
                let problem = format!(
                    "the array is on device {ordinal} of DLPack's kind {kind}: put it in the plain memory of GPU {own}"
                );
                return Err(self.refuse(py, ErrorKind::InvalidBuffer, &problem));
            }
        };
        let tensor = dlpack::borrow(given, stream)?;
        let (dtype, mut inner) = (self.of.dtype.bind(py), self.of.shape.clone());
        // DLPack has no structs, so they pass as their bytes.
        let wanted = match dtype.kind() {
            b'V' | b'U' => {
                inner.push(dtype.itemsize());
                "uint8".to_owned()
            }
            b'b' => "bool8".to_owned(),
            _ if self.of.text.contains("bf16") => "bfloat16".to_owned(),
            _ => dtype.to_string(),
        };
        if tensor.dtype != wanted {
            return Err(self.of.mismatch(
                py,
                Path::Root(&self.path),
                format_args!(
                    "the array's dtype is {}: convert it to {wanted}",
                    tensor.dtype
                ),
            ));
        }
        let extent @ [width, height, pitch] =
            self.extent(py, &tensor.shape, &tensor.strides, &inner)?;
        let place = match kind {
            dlpack::CPU => self.in_mapped(py, shared, tensor.address as usize, extent)?,
            _ => {
                let bytes = height
                    .checked_sub(1)
                    .filter(|_| width > 0)
                    .map_or(0, |before| before * pitch + width * self.of.size);
                let (address, capsule) = (tensor.address, tensor.capsule);
                // SAFETY: the tensor has those bytes, and its capsule keeps them.
                (
                    py.detach(|| unsafe {
                        Memory::adopt(&shared.runtime, address, bytes, true, capsule)
                    })
                    .or_raise(py)?,
                    0,
                )
            }
        };
        self.view(py, place, extent, tensor.is_writable)
    }
}

/// The views of the arrays that are `given`, and what to wait for before they are used.
pub fn views(
    shared: &Shared,
    operation: &str,
    declared: &[Declared],
    given: &Bound<'_, PyTuple>,
) -> PyResult<(Vec<View>, Option<Produced>)> {
    let py = given.py();
    if declared.len() != given.len() {
        let message = format!(
            "`{operation}` takes {} buffers after its input, and {} were given",
            declared.len(),
            given.len()
        );
        return Err(refusal(py, ErrorKind::InvalidBuffer, message));
    }
    let mut ordering = None;
    let each = (declared.iter().zip(given))
        .map(|(declared, given)| declared.take(shared, &given, &mut ordering));
    let views = each.collect::<PyResult<_>>()?;
    let produced = ordering.map(|ordering| py.detach(|| produced(shared, ordering)));
    Ok((views, produced.transpose().or_raise(py)?))
}

/// Tells whether all that `ordering` waits for is over, and then gives it back.
fn produced(shared: &Shared, ordering: Ordering) -> warpmail::Result<Produced> {
    let (is_over, idle) = (ordering.mark()?, Arc::downgrade(&shared.orderings));
    let ordering = Mutex::new(Some(ordering));
    Ok(Box::new(move || {
        let is_over = is_over()?;
        if let Some(idle) = idle.upgrade().filter(|_| is_over) {
            lock(&idle).extend(lock(&ordering).take());
        }
        Ok(is_over)
    }))
}
