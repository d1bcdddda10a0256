//! Kernels that the driver has loaded.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::sys::{self, CUfunc_st, CUmod_st};

use super::{Gpu, Shared, call};
use crate::error::{ErrorKind, Result, ensure};

/// How an ELF file begins, which a cubin is. Anything else is PTX.
const ELF: &[u8] = b"\x7fELF";

/// The kernel `run` of a module of its own.
#[derive(Debug)]
pub struct Function {
    gpu: &'static Gpu,
    module: Shared<CUmod_st>,
    pub(super) handle: Shared<CUfunc_st>,
}

impl Function {
    /// Loads a cubin, or PTX that ends in a zero. `shared` is the bytes of dynamic shared memory.
    pub fn load(gpu: &'static Gpu, code: &[u8], shared: usize) -> Result<Self> {
        let is_cubin = code.starts_with(ELF);
        ensure!(is_cubin || code.ends_with(&[0]), "the code of a kernel is cut short");
        let (_current, mut module) = (gpu.enter()?, ptr::null_mut());
        // SAFETY: the code is NVRTC's, or the caller of the library has vouched for it.
        let loaded = unsafe { call!(gpu, cuModuleLoadData(&mut module, code.as_ptr().cast())) };
        if is_cubin && loaded.as_ref().is_err_and(|error| error.kind() != ErrorKind::OutOfMemory) {
            gpu.refuses_cubins.store(true, Relaxed);
        }
        loaded?;
        let mut own = Self { gpu, module: Shared(module), handle: Shared(ptr::null_mut()) };
        // With one carve-out for all, a kernel can share a multiprocessor with the one before it.
        let attributes = [
            (CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared as i32),
            (CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100),
        ];
        // SAFETY: the module is loaded, and the result is written to a pointer.
        unsafe {
            call!(gpu, cuModuleGetFunction(&mut own.handle.0, module, c"run".as_ptr()))?;
            for (attribute, value) in attributes {
                call!(gpu, cuFuncSetAttribute(own.handle.0, attribute, value))?;
            }
        }
        Ok(own)
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: runs keep their plans, and those their kernels, until the work has ended.
        self.gpu.release(|| unsafe { sys::cuModuleUnload(self.module.0) });
    }
}

impl Gpu {
    /// Whether it is worth compiling a cubin, and not just PTX.
    pub fn takes_cubins(&self) -> bool {
        !self.refuses_cubins.load(Relaxed)
    }
}
