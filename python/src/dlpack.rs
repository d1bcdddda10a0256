//! DLPack, by which arrays of other libraries go in and out without a copy, on the host and on GPUs.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Weak;

use numpy::PyUntypedArray;
use odla_rs::{ElementType, gpu};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyTuple};

use crate::arrays::{Dtype, Lent, Shape};
use crate::errors::{InvalidArgument, Raise};

const CPU: i32 = 1;
const CUDA: i32 = 2;
const PINNED: i32 = 3;
/// How a consumer names CUDA's default stream.
const DEFAULT_STREAM: usize = 1;
const READ_ONLY: u64 = 1;

/// The kind and the bits of each type.
pub const TYPES: [(ElementType, u8, u8); 13] = {
    use ElementType::*;
    [
        (I8, 0, 8),
        (I16, 0, 16),
        (I32, 0, 32),
        (I64, 0, 64),
        (U8, 1, 8),
        (U16, 1, 16),
        (U32, 1, 32),
        (U64, 1, 64),
        (F16, 2, 16),
        (F32, 2, 32),
        (F64, 2, 64),
        (BF16, 4, 16),
        (Bool, 6, 8),
    ]
};

/// `DLTensor`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Layout {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    kind: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`, for libraries that know no versions.
#[repr(C)]
struct Unversioned {
    layout: Layout,
    context: *mut c_void,
    delete: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    delete: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    layout: Layout,
}

/// What a capsule points to.
trait Managed: Sized {
    /// That of the capsule, until a consumer takes it over.
    const NAME: &CStr;

    fn of(layout: Layout) -> Self;
}

impl Managed for Unversioned {
    const NAME: &CStr = c"dltensor";

    fn of(layout: Layout) -> Self {
        Self { layout, context: ptr::null_mut(), delete: Some(delete::<Self>) }
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";

    fn of(layout: Layout) -> Self {
        Self {
            version: [1, 0],
            context: ptr::null_mut(),
            delete: Some(delete::<Self>),
            flags: 0,
            layout,
        }
    }
}

/// The elements of `value`, if it has DLPack and is no array of NumPy's. Those on the host that are
/// not dense give none either. The capsule is never taken over, so it frees them itself.
pub fn lend<'py>(value: &Bound<'py, PyAny>, port: &str) -> PyResult<Option<Lent<'py>>> {
    let (py, method) = (value.py(), "__dlpack__");
    if value.is_instance_of::<PyUntypedArray>() || !value.hasattr(method)? {
        return Ok(None);
    }
    let refuse = |problem: &str| InvalidArgument::new_err(format!("{port:?}: {problem}"));
    let (device, _): (i32, i32) = value.call_method0("__dlpack_device__")?.extract()?;
    // The producer makes that stream wait for its own work.
    let options = (device == CUDA).then_some(("stream", DEFAULT_STREAM)).into_py_dict(py)?;
    options.set_item("max_version", (1, 0))?;
    let capsule = value.call_method(method, (), Some(&options)).or_else(|error| {
        error.is_instance_of::<PyTypeError>(py).then_some(()).ok_or(error)?;
        options.del_item("max_version").and_then(|()| value.call_method(method, (), Some(&options)))
    })?;
    let capsule = capsule.cast_into::<PyCapsule>()?;
    // SAFETY: the name of a capsule says what it points to, and it keeps that alive.
    let (layout, flags) = unsafe {
        if capsule.is_valid_checked(Some(Versioned::NAME)) {
            let own = capsule.pointer_checked(Some(Versioned::NAME))?.cast::<Versioned>().as_ref();
            (own.version[0] == 1)
                .then_some((own.layout, own.flags))
                .ok_or_else(|| refuse("expected version 1 of DLPack"))?
        } else {
            (
                capsule
                    .pointer_checked(Some(Unversioned::NAME))?
                    .cast::<Unversioned>()
                    .as_ref()
                    .layout,
                0,
            )
        }
    };
    match layout.device {
        [CPU | PINNED, _] => {}
        [CUDA, index] => py.detach(|| gpu::synchronize(index as usize)).raise()?,
        [kind, _] => {
            return Err(refuse(&format!(
                "expected memory of the host or of CUDA, found DLPack's device type {kind}"
            )));
        }
    }
    let Layout { kind, bits, lanes, .. } = layout;
    let known = TYPES.iter().find(|own| (own.1, own.2, 1) == (kind, bits, lanes));
    let &(element_type, ..) = known.ok_or_else(|| {
        refuse(&format!("DLPack's type {kind} with {lanes} times {bits} bits is not supported"))
    })?;
    let list = |start: *const i64| {
        // SAFETY: each list is absent, or has a number for each axis.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, layout.rank as usize) })
    };
    let (sizes, strides) = (list(layout.shape).unwrap_or_default(), list(layout.strides));
    let is_dense = sizes.contains(&0)
        || strides.is_none_or(|own| {
            sizes
                .iter()
                .zip(own)
                .zip(dense_strides(sizes))
                .all(|((&size, &own), dense)| size == 1 || own == dense)
        });
    let address = layout.data.wrapping_add(layout.byte_offset as usize);
    if !is_dense || address.addr() % usize::from(bits / 8) != 0 {
        let is_on_host = layout.device[0] != CUDA;
        return is_on_host
            .then_some(None)
            .ok_or_else(|| refuse("a tensor on a GPU must be contiguous"));
    }
    let shape: Shape = sizes.iter().map(|&size| size as usize).collect();
    Ok(Some(Lent {
        element_type,
        shape,
        address,
        is_writable: flags & READ_ONLY == 0,
        _owner: capsule.into_any(),
    }))
}

fn dense_strides(sizes: &[i64]) -> Vec<i64> {
    (1..=sizes.len()).map(|next| sizes[next..].iter().product()).collect()
}

/// A result that stays on the device which computed it.
///
/// Any library's `from_dlpack` takes it without a copy, and so does a later run. `numpy()` gives a copy
/// on the host.
#[pyclass(frozen, module = "odla")]
pub struct Tensor {
    tensor: odla_rs::Tensor,
    device: [i32; 2],
    address: usize,
}

impl Tensor {
    /// The same elements, on the GPU with this index or else on the host, where nothing shares them.
    pub fn new(mut tensor: odla_rs::Tensor, gpu: Option<usize>) -> PyResult<Self> {
        if let Some(index) = gpu {
            tensor = tensor.into_gpu(index).raise()?;
        }
        let (device, address) = match gpu.and(tensor.on_gpu()) {
            Some((index, address)) => ([CUDA, index as i32], address.expose_provenance()),
            None => ([CPU, 0], tensor.bytes_mut().raise()?.as_mut_ptr().expose_provenance()),
        };
        Ok(Self { tensor, device, address })
    }

    fn export<'py, M: Managed>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let known = TYPES.iter().find(|own| own.0 == self.tensor.element_type());
        let &(_, kind, bits) =
            known.ok_or_else(|| PyBufferError::new_err("DLPack has no strings"))?;
        let sizes: Vec<_> = self.tensor.shape().iter().map(|&size| size as i64).collect();
        let strides = dense_strides(&sizes);
        let managed = M::of(Layout {
            data: ptr::with_exposed_provenance_mut(self.address),
            device: self.device,
            rank: sizes.len() as i32,
            kind,
            bits,
            lanes: 1,
            shape: sizes.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
        });
        let export = Export { managed, _lists: [sizes, strides], tensor: self.tensor.clone() };
        let export = NonNull::from(Box::leak(Box::new(export))).cast();
        // SAFETY: an export starts with what the name promises, and lives until its deleter is called.
        unsafe {
            PyCapsule::new_with_pointer_and_destructor(py, export, M::NAME, Some(abandon::<M>))
        }
    }
}

#[pymethods]
impl Tensor {
    /// The size of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.tensor.shape())
    }

    /// The name of the element type, such as `"float32"`.
    #[getter]
    fn dtype(&self) -> String {
        self.tensor.element_type().to_string()
    }

    /// `"cpu"` or `"cuda:N"`.
    #[getter]
    fn device(&self) -> String {
        if let [CUDA, index] = self.device { format!("cuda:{index}") } else { "cpu".into() }
    }

    /// The address of its first element, on its device.
    fn data_ptr(&self) -> usize {
        self.address
    }

    /// A copy, as an array of NumPy's.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if let [CUDA, index] = self.device {
            py.detach(|| gpu::synchronize(index as usize)).raise()?;
        }
        Dtype::new(py, self.tensor.element_type())?.array(py, self.tensor.clone(), Weak::new())
    }

    fn __repr__(&self) -> String {
        format!("<odla.Tensor {} on {}>", self.tensor.ty(), self.device())
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        self.device.into()
    }

    /// The run has ended, so no stream has to wait.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(stream);
        if dl_device.is_some_and(|wanted| wanted != self.device.into()) {
            return Err(PyBufferError::new_err(format!(
                "it is on {}: numpy() gives a copy on the host",
                self.device()
            )));
        }
        let gpu = self.tensor.on_gpu().map(|(index, _)| index);
        let copy = (copy == Some(true)).then(|| Self::new(self.tensor.clone(), gpu)).transpose()?;
        match (copy.as_ref().unwrap_or(self), max_version) {
            (own, Some((1.., _))) => own.export::<Versioned>(py),
            (own, _) => own.export::<Unversioned>(py),
        }
    }
}

/// What a consumer is given, and all that it points to.
#[repr(C)]
struct Export<M> {
    managed: M,
    _lists: [Vec<i64>; 2],
    tensor: odla_rs::Tensor,
}

unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: it is the start of an export, whose consumer calls this once.
    let export = unsafe { Box::from_raw(managed.cast::<Export<M>>()) };
    // A consumer lets go while its kernels are still queued, and the next run would take the memory.
    // A GPU that has failed runs no more of them.
    export.tensor.on_gpu().inspect(|&(index, _)| drop(gpu::synchronize(index)));
}

/// Deletes the export of a capsule that no consumer has taken over.
unsafe extern "C" fn abandon<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule, which owns the export while it has that name.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}
