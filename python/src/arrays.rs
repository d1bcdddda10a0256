//! NumPy's arrays: lending them to a run, and making them of its results.

use std::ffi::c_int;
use std::fmt::Display;
use std::hash::BuildHasher;
use std::ptr;
use std::sync::{Mutex, PoisonError, Weak};

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::prelude::*;
use numpy::{PyArray1, PyArrayDescr, PyUntypedArray};
use odla_rs::{ElementType, Port, Tensor};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::errors::{InvalidArgument, Raise, Unsupported};

pub type Shape = SmallVec<[usize; 6]>;

/// Dense numbers in row-major order, which stay where they are while their owner lives.
pub struct Lent<'py> {
    pub element_type: ElementType,
    pub shape: Shape,
    pub address: *mut u8,
    pub is_writable: bool,
    pub _owner: Bound<'py, PyAny>,
}

/// The module with the conversions that need not be quick.
fn helpers(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("odla._arrays")
}

/// An element type, and NumPy's for it. That of bfloat16 needs a package which may be missing.
pub struct Dtype(ElementType, Option<Py<PyArrayDescr>>);

impl Dtype {
    pub fn new(py: Python<'_>, element_type: ElementType) -> PyResult<Self> {
        let found = helpers(py)?.call_method1("dtype", (element_type.to_string(),))?;
        Ok(Self(element_type, found.extract()?))
    }

    #[inline]
    fn get<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyArrayDescr>> {
        let missing =
            || Unsupported::new_err("NumPy has no bfloat16: install ml_dtypes, or use DLPack");
        self.1.as_ref().map(|own| own.bind(py)).ok_or_else(missing)
    }

    /// The elements of `value`, if it is an array of these numbers that a run can use in place.
    #[inline]
    pub fn lend<'py>(&self, value: &Bound<'py, PyAny>) -> PyResult<Option<Lent<'py>>> {
        let Ok(array) = value.cast::<PyUntypedArray>() else { return Ok(None) };
        let is_dense = array.is_c_contiguous() && array.is_aligned() && self.0 != ElementType::Str;
        if !is_dense || !array.dtype().is_equiv_to(self.get(value.py())?) {
            return Ok(None);
        }
        // SAFETY: it is an array.
        let fields = unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
        let (address, is_writable) = (fields.data.cast(), fields.flags & NPY_ARRAY_WRITEABLE != 0);
        let (shape, owner) = (Shape::from_slice(array.shape()), value.clone());
        Ok(Some(Lent { element_type: self.0, shape, address, is_writable, _owner: owner }))
    }

    /// The elements of a dense copy of any other array, list or scalar.
    pub fn convert<'py>(&self, value: &Bound<'py, PyAny>, port: &Port) -> PyResult<Lent<'py>> {
        let (py, declared) = (value.py(), port.ty().to_string());
        let array =
            helpers(py)?.call_method1("numbers", (value, self.get(py)?, port.name(), declared))?;
        self.lend(&array)?
            .ok_or_else(|| InvalidArgument::new_err(format!("input {port} is not dense")))
    }

    /// An array that has the elements of `tensor`, which then goes to `spares`.
    pub fn array<'py>(
        &self,
        py: Python<'py>,
        mut tensor: Tensor,
        spares: Weak<Spares>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if self.0 == ElementType::Str {
            // They are objects, as in ONNX Runtime.
            let flat = PyArray1::from_vec(py, objects(py, &tensor));
            return Ok(flat.reshape(tensor.shape())?.into_any());
        }
        let address = tensor.bytes_mut().raise()?.as_mut_ptr();
        // SAFETY: the elements are the tensor's alone, and the array is given their owner. That call
        // takes over the reference.
        unsafe {
            let array = self.new_array(py, tensor.shape(), address)?;
            let owner = Bound::new(py, Owner(Some(tensor), spares))?.into_ptr();
            let status = PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner);
            if status == 0 { Ok(array) } else { Err(PyErr::fetch(py)) }
        }
    }

    /// An array with a copy of a few numbers, for which NumPy has memory at hand.
    #[inline]
    pub fn copy<'py>(&self, py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
        assert_eq!(tensor.element_type(), self.0);
        // SAFETY: the array has new memory, for as many elements of that type.
        unsafe {
            let (array, bytes) =
                (self.new_array(py, tensor.shape(), ptr::null_mut())?, tensor.bytes());
            let to = (*npyffi::_PyArray_GET_ITEM_DATA(array.as_ptr().cast())).data;
            to.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Ok(array)
        }
    }

    /// # Safety
    /// `address` is NULL for new memory, or has such elements for as long as they are used.
    #[inline]
    unsafe fn new_array<'py>(
        &self,
        py: Python<'py>,
        shape: &[usize],
        address: *mut u8,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (dtype, none) = (self.get(py)?.clone().into_dtype_ptr(), ptr::null_mut());
        // For new memory, any flag would ask for Fortran's order.
        let flags = if address.is_null() { 0 } else { NPY_ARRAY_WRITEABLE };
        // SAFETY: the caller's contract. NumPy only reads the sizes, and takes over the type's reference.
        unsafe {
            let (class, dims) = (
                npyffi::get_type_object(py, NpyTypes::PyArray_Type),
                shape.as_ptr().cast_mut().cast(),
            );
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                class,
                dtype,
                shape.len() as c_int,
                dims,
                none,
                address.cast(),
                flags,
                none.cast(),
            );
            Bound::from_owned_ptr_or_err(py, array)
        }
    }
}

/// The strings of a tensor. Labels repeat, and those that have come lately share one object.
fn objects(py: Python<'_>, tensor: &Tensor) -> Vec<Py<PyAny>> {
    const RECENT: usize = 512;
    let mut objects = Vec::<Py<PyAny>>::with_capacity(tensor.strs().len());
    let mut recent = [None::<(&str, usize)>; RECENT];
    for text in tensor.strs() {
        // Python has one object for each of the shortest.
        if text.len() < 2 {
            objects.push(PyString::new(py, text).into_any().unbind());
            continue;
        }
        let object = match &mut recent[FxBuildHasher.hash_one(text) as usize % RECENT] {
            &mut Some((known, at)) if known == text => Py::clone_ref(&objects[at], py),
            other => {
                *other = Some((text, objects.len()));
                PyString::new(py, text).into_any().unbind()
            }
        };
        objects.push(object);
    }
    objects
}

/// A tensor with a copy of the strings in an array, a list or a single one. Bytes are UTF-8.
pub fn strings(value: &Bound<'_, PyAny>, port: &Port) -> PyResult<Tensor> {
    let found = helpers(value.py())?.call_method1("objects", (value,))?;
    let (shape, elements): (Vec<usize>, Bound<PyList>) = found.extract()?;
    let (name, ty) = (port.name(), port.ty());
    let refuse = |found: &dyn Display| {
        InvalidArgument::new_err(format!("input {name:?}: expected {ty}, found {found}"))
    };
    let elements = Vec::from_iter(elements);
    let mut strings = Vec::with_capacity(elements.len());
    for element in &elements {
        strings.push(match element.cast::<PyString>() {
            Ok(text) => text.to_str()?,
            Err(_) if let Ok(bytes) = element.cast::<PyBytes>() => {
                str::from_utf8(bytes.as_bytes()).map_err(|cause| refuse(&cause))?
            }
            Err(_) => return Err(refuse(&element.get_type().name()?)),
        });
    }
    Tensor::from_strs(&shape, &strings).raise()
}

/// The last result of an output whose array is gone. New memory would cost more than writing to it.
/// It is locked only under the interpreter's lock, so a forked child finds it free.
pub type Spares = Mutex<Option<Tensor>>;

/// Keeps the elements of an array.
#[pyclass(frozen, module = "odla._native")]
pub struct Owner(Option<Tensor>, Weak<Spares>);

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some(spares) = self.1.upgrade() {
            *spares.lock().unwrap_or_else(PoisonError::into_inner) = self.0.take();
        }
    }
}
