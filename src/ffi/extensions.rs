//! Kernels from outside the library. docs/extensions.md and docs/tvm.md have the rules.

use super::abi::*;
use super::boundary::boundary;
use super::convert::{path, put};
use crate::backend::external::registry::{self, RawKernel as odlax_kernel};
use crate::formats::tvm;
use crate::odla::singleton;

/// Registers a custom operator for the whole process, in place of any of its name.
///
/// Nodes that have been built keep their kernel, whose functions and data must outlive them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_RegisterKernel(kernel: *const odlax_kernel) -> odla_status {
    // SAFETY: the kernel is the caller's.
    boundary("odlax_RegisterKernel", || unsafe { registry::register(kernel) })
}

/// Loads an extension library, and registers all of its kernels or none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_LoadExtension(library_path: *const odla_char) -> odla_status {
    // SAFETY: the path is the caller's.
    boundary("odlax_LoadExtension", || registry::load_extension(unsafe { path(library_path) }?))
}

/// Loads a module of TVM's graph executor as a new computation that becomes current.
///
/// Its arguments are those that the params file does not hold, which is all if `params_path` is
/// NULL. Its outputs are "output0", "output1" and so on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_LoadTvmModule(
    graph_path: *const odla_char,
    library_path: *const odla_char,
    params_path: *const odla_char,
    computation: *mut odla_computation,
) -> odla_status {
    // SAFETY: the paths and the result pointer are the caller's.
    boundary("odlax_LoadTvmModule", || unsafe {
        put(computation, || {
            let params = (!params_path.is_null()).then(|| path(params_path)).transpose()?;
            let (graph, library) = (path(graph_path)?, path(library_path)?);
            Ok(singleton::load(|| tvm::load(graph, library, params))?.pointer())
        })
    })
}
