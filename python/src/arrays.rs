//! NumPy's arrays: lending them to a run, and making them of its results. Neither copies numbers.

use std::ffi::c_int;
use std::ptr;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use odla_rs::{ElementType, Port, Tensor};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use smallvec::SmallVec;

use crate::errors::{InvalidArgument, Raise};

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
fn helpers(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("odla._arrays").map(Bound::unbind))?.bind(py))
}

/// An element type, and NumPy's for it. That of bfloat16 needs another package, so it is found late.
pub struct Dtype(ElementType, PyOnceLock<Py<PyArrayDescr>>);

impl Dtype {
    pub fn new(element_type: ElementType) -> Self {
        Self(element_type, PyOnceLock::new())
    }

    #[inline]
    fn get<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyArrayDescr>> {
        let find = || {
            let found = helpers(py)?.call_method1("dtype", (self.0.to_string(),))?;
            PyResult::Ok(found.cast_into::<PyArrayDescr>()?.unbind())
        };
        Ok(self.1.get_or_try_init(py, find)?.bind(py))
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
        let array = helpers(py)?
            .call_method1(intern!(py, "numbers"), (value, self.get(py)?, port.name(), declared))?;
        self.lend(&array)?
            .ok_or_else(|| InvalidArgument::new_err(format!("input {port} is not dense")))
    }

    /// An array that has the elements of `tensor`. With it comes a clone of their owner, which may be
    /// given to a later run as a spare, and must not be read.
    pub fn array<'py>(
        &self,
        py: Python<'py>,
        mut tensor: Tensor,
    ) -> PyResult<(Bound<'py, PyAny>, Tensor)> {
        if self.0 == ElementType::Str {
            let array =
                helpers(py)?.call_method1("text_array", (tensor.strings(), tensor.shape()))?;
            return Ok((array, tensor));
        }
        let address = tensor.bytes_mut().raise()?.as_mut_ptr();
        let mut dims: SmallVec<[_; 6]> =
            tensor.shape().iter().map(|&size| size as npy_intp).collect();
        let (dtype, owner) =
            (self.get(py)?.clone(), Bound::new(py, Owner { _tensor: tensor.clone() })?);
        // SAFETY: the elements are dense and have this type and shape, and nothing else reads or writes
        // them while their owner lives. Each call takes over one reference: the type's, and the owner's.
        unsafe {
            let class = npyffi::get_type_object(py, NpyTypes::PyArray_Type);
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                class,
                dtype.into_dtype_ptr(),
                dims.len() as c_int,
                dims.as_mut_ptr(),
                ptr::null_mut(),
                address.cast(),
                NPY_ARRAY_WRITEABLE,
                ptr::null_mut(),
            );
            let array = Bound::from_owned_ptr_or_err(py, array)?;
            match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr()) {
                0 => Ok((array, tensor)),
                _ => Err(PyErr::fetch(py)),
            }
        }
    }
}

/// A tensor with a copy of the strings in an array, a list or a single one.
pub fn strings(value: &Bound<'_, PyAny>, port: &Port) -> PyResult<Tensor> {
    let found = helpers(value.py())?
        .call_method1("strings", (value, port.name(), port.ty().to_string()))?;
    let (shape, strings): (Vec<usize>, _) = found.extract()?;
    Tensor::from_strings(&shape, strings).raise()
}

/// Keeps the elements of an array.
#[pyclass(frozen, module = "odla._native")]
struct Owner {
    _tensor: Tensor,
}
