//! The native half of the Python package: what a run needs to be quick, and what only Rust can call.
//! `odla/_native.pyi` has its types, and the rest of `odla/` is what users see.

mod arrays;
mod dlpack;
mod errors;
mod model;
mod runner;

use pyo3::prelude::*;

/// The native half of odla, which is private.
#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use odla_rs::{command, gpu};
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{dlpack::Tensor, model::Model, runner::Runner};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn start(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        command::start_logging();
        Ok(())
    }

    /// Has NVIDIA's libraries be looked for in a folder of Python's packages.
    #[pyfunction]
    fn search_packages(packages: PathBuf) {
        gpu::search_packages(packages);
    }

    /// Carries out a command line, and gives the exit status.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| command::main(arguments))
    }
}
