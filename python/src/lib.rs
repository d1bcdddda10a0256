//! The native half of the Python package: what a run needs to be quick, and what only Rust can call.
//! `odla/_native.pyi` has its types, and the rest of `odla/` is what users see.

mod address;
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

    use crate::{arrays, errors};
    use numpy::PyArray1;
    use numpy::prelude::*;
    use odla_rs::{command, gpu};
    use pyo3::prelude::*;
    use pyo3::types::{IntoPyDict, PyDict, PyList};

    #[pymodule_export]
    use crate::{address::Address, dlpack::Tensor, model::Model, runner::Runner};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// What is made on first use is made here: a child that was forked while another thread was at it
    /// would wait for ever.
    #[pymodule_init]
    fn start(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let py = module.py();
        command::start_logging();
        errors::find_all(py);
        py.get_type::<arrays::Owner>();
        PyArray1::<u8>::zeros(py, 0, false).dtype();
        Ok(())
    }

    /// Has NVIDIA's libraries be looked for in a folder of Python's packages.
    #[pyfunction]
    fn search_packages(packages: PathBuf) {
        gpu::search_packages(packages);
    }

    /// A dictionary for each row of `scores`, which has a score for each of some labels.
    #[pyfunction]
    fn zip_map<'py>(
        labels: Vec<Bound<'py, PyAny>>,
        scores: Bound<'py, PyList>,
    ) -> PyResult<Vec<Bound<'py, PyDict>>> {
        // A copy has room for its keys, which a new dictionary would have to grow for.
        let blank = labels.iter().map(|label| (label, ())).into_py_dict(scores.py())?;
        let (rows, mut scores) = (scores.len().checked_div(labels.len()), scores.iter());
        let row = |_| {
            let row = blank.copy()?;
            labels.iter().zip(&mut scores).try_for_each(|(label, own)| row.set_item(label, own))?;
            Ok(row)
        };
        (0..rows.unwrap_or(0)).map(row).collect()
    }

    /// Carries out a command line, and gives the exit status.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| command::main(arguments))
    }
}
