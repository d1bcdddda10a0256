//! The functions of a library that TVM compiled, and what they need of their host.

mod call;
mod entry;
mod frame;
pub mod host;
mod pace;
pub mod parallel;
pub mod workspace;

use std::borrow::Cow;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{fmt, mem, ptr};

pub use call::TvmCall;
pub use entry::EntryType;
use odla_kernels::Team;
use pace::Pace;

use super::dlpack::DlTensor;
use super::{Library, USUAL_OPERANDS};
use crate::error::{Result, ensure};

/// The function that runs nothing: its output shares its input's storage.
pub const NOP: &str = "__nop";
/// The function that copies its input to its output.
pub const COPY: &str = "__copy";

/// The type codes of TVM's arguments.
const NULL_CODE: c_int = 4;
const TENSOR_CODE: c_int = 7;

/// Arguments, their type codes and their number; a result, its code, and a resource. Before TVM 0.7
/// there were only the first three, and such a function ignores the others.
type Packed = unsafe extern "C" fn(
    *const *const DlTensor,
    *const c_int,
    c_int,
    *mut u64,
    *mut c_int,
    *mut c_void,
) -> c_int;

/// A library whose functions can be called.
#[derive(Clone, Debug)]
pub struct Module(Arc<Library>);

impl Module {
    /// Fills the variables through which the code of the llvm target calls its host. That of the
    /// c target has none, and has found the same functions by name.
    pub fn new(library: Arc<Library>) -> Self {
        let variables = [
            ("__TVMAPISetLastError", host::set_last_error as *mut c_void),
            ("__TVMBackendAllocWorkspace", workspace::allocate as _),
            ("__TVMBackendFreeWorkspace", workspace::free as _),
            ("__TVMBackendParallelLaunch", parallel::launch as _),
            ("__TVMBackendParallelBarrier", parallel::barrier as _),
            ("__TVMBackendGetFuncFromEnv", host::find_function as _),
            ("__TVMFuncCall", host::call_function as _),
            // It is only ever handed back to us.
            ("__tvm_module_ctx", ptr::dangling_mut()),
        ];
        for (name, value) in variables {
            if let Ok(variable) = library.symbol(name) {
                // SAFETY: in TVM's libraries, the symbol of this name is a pointer.
                let variable = unsafe { AtomicPtr::from_ptr(variable.cast().as_ptr()) };
                // The library may be running for another graph, and have its values already.
                if variable.load(Ordering::Relaxed) != value {
                    variable.store(value, Ordering::Relaxed);
                }
            }
        }
        Self(library)
    }

    /// The function of this name, which may be [`COPY`].
    pub fn function(&self, name: &str) -> Result<Function> {
        let code = if name == COPY {
            copy
        } else {
            ensure!(!name.starts_with("__"), "expected a kernel's name, found {name:?}");
            // SAFETY: all the other symbols of a library that TVM compiled are such functions.
            unsafe { mem::transmute::<*mut c_void, Packed>(self.0.symbol(name)?.as_ptr()) }
        };
        Ok(Function {
            library: self.0.clone(),
            name: name.into(),
            code,
            pace: Arc::new(Pace::new()),
        })
    }
}

/// One kernel of a [`Module`].
#[derive(Clone)]
pub struct Function {
    library: Arc<Library>,
    name: Arc<str>,
    code: Packed,
    pace: Arc<Pace>,
}

impl Function {
    /// The library that it is of.
    pub fn library(&self) -> &Arc<Library> {
        &self.library
    }

    /// Its name there.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Like [`Self::call`], outside any plan and with the idle threads of the process's pool.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn call_alone(&self, tensors: &[*const DlTensor]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.call(&crate::backend::cpu::pool().team(usize::MAX), tensors) }
    }

    /// Calls it on its inputs and then its outputs. Its parallel loops run on `team`.
    ///
    /// # Safety
    /// The tensors are valid, start at multiples of [`workspace::ALIGNMENT`], and are those that
    /// the module's graph gives this function. Nothing else uses the outputs.
    #[inline]
    pub unsafe fn call(&self, team: &Team, tensors: &[*const DlTensor]) -> Result<()> {
        let codes: Cow<[c_int]> = match tensors.len() {
            ..=USUAL_OPERANDS => Cow::Borrowed(&[TENSOR_CODE; USUAL_OPERANDS]),
            count => vec![TENSOR_CODE; count].into(),
        };
        let (count, mut result, mut result_code) = (tensors.len() as c_int, 0, NULL_CODE);
        let (values, codes) = (tensors.as_ptr(), codes.as_ptr());
        // SAFETY: passed on to the caller.
        let call = || unsafe {
            (self.code)(values, codes, count, &mut result, &mut result_code, ptr::null_mut())
        };
        self.pace
            .run(team, |team| host::serve(team, call))
            .map_err(|error| error.within(&self.name))
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// Copies as many bytes of the first of two tensors as the second holds.
unsafe extern "C" fn copy(
    values: *const *const DlTensor,
    _: *const c_int,
    count: c_int,
    _: *mut u64,
    _: *mut c_int,
    _: *mut c_void,
) -> c_int {
    if count != 2 {
        return -1;
    }
    // SAFETY: `Function::call` passes valid tensors, which `copy` allows to overlap.
    unsafe {
        let size = |tensor: &DlTensor| {
            let sizes = (0..tensor.ndim as usize).map(|axis| *tensor.shape.add(axis) as usize);
            sizes.product::<usize>() * tensor.dtype.size()
        };
        let (from, to) = (&**values, &**values.add(1));
        ptr::copy(from.data, to.data, size(from).min(size(to)));
    }
    0
}
