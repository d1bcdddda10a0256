//! Memory that only a number names, as ONNX Runtime's `IOBinding` takes it.

use std::ptr;

use odla_rs::{ElementType, gpu};
use pyo3::prelude::*;

use crate::arrays::Lent;
use crate::dlpack::{TYPES, Tensor};
use crate::errors::{InvalidArgument, Raise};

/// Dense numbers. Whoever makes one vouches for their memory, as with `ctypes`.
#[pyclass(frozen, module = "odla._native")]
pub struct Address {
    start: usize,
    element_type: ElementType,
    shape: Vec<usize>,
    gpu: Option<usize>,
}

impl Address {
    pub fn lend<'py>(this: &Bound<'py, Self>) -> PyResult<Lent<'py>> {
        let &Self { start, element_type, ref shape, gpu } = this.get();
        gpu.map_or(Ok(()), |index| this.py().detach(|| gpu::synchronize(index))).raise()?;
        let (address, _owner) = (ptr::with_exposed_provenance_mut(start), this.clone().into_any());
        Ok(Lent { element_type, shape: shape[..].into(), address, is_writable: true, _owner })
    }
}

#[pymethods]
impl Address {
    #[new]
    fn new(start: usize, dtype: &str, shape: Vec<usize>, gpu: Option<usize>) -> PyResult<Self> {
        let known = TYPES.iter().map(|own| own.0).find(|own| own.to_string() == dtype);
        let unknown = || InvalidArgument::new_err(format!("expected numbers, found {dtype}"));
        Ok(Self { start, element_type: known.ok_or_else(unknown)?, shape, gpu })
    }

    /// A copy of the numbers, on the GPU with this index or else on the host.
    fn copy(this: &Bound<'_, Self>, gpu: Option<usize>) -> PyResult<Tensor> {
        let Lent { element_type, shape, address, .. } = Self::lend(this)?;
        // SAFETY: its maker has vouched for it.
        let copy = unsafe { odla_rs::Tensor::from_address(element_type, &shape, address) };
        Tensor::new(copy.raise()?, gpu)
    }
}
