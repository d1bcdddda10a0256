//! A compiled model: loading it, storing it and describing it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use odla_rs::{Computation, Executable, Header, Port, Size};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::errors::Raise;

/// An ONNX model or a stored executable.
#[derive(FromPyObject)]
enum Source {
    Bytes(PyBackedBytes),
    File(PathBuf),
}

#[derive(IntoPyObject)]
enum Dim<'a> {
    Number(usize),
    Name(&'a str),
}

/// The name, the element type, the shape, and whether it is a `ZipMap`.
type Description<'a> = (&'a str, String, Option<Vec<Option<Dim<'a>>>>, bool);

/// What is inferred of a size counts before what the file declares.
fn describe(port: &Port) -> Description<'_> {
    let (inferred, declared) = (port.ty().shape(), port.declared_shape());
    let rank = inferred.as_ref().map(Vec::len).or(declared.as_ref().map(Vec::len));
    let declared = declared.filter(|sizes| Some(sizes.len()) == rank);
    let dim = |axis: usize| {
        let inferred = inferred.as_ref().and_then(|sizes| sizes[axis]).map(Size::Fixed);
        match inferred.or_else(|| Some(declared.as_ref()?[axis]))? {
            Size::Fixed(size) => Some(Dim::Number(size)),
            Size::Named(name) => Some(Dim::Name(name)),
            Size::Open => None,
        }
    };
    let shape = rank.map(|rank| (0..rank).map(dim).collect());
    (port.name(), port.ty().element_type().to_string(), shape, port.is_zip_map())
}

#[pyclass(frozen, module = "odla._native")]
pub struct Model(pub Executable);

#[pymethods]
impl Model {
    /// `config` is JSON. A stored executable takes only an executor's keys, and its `device` apart.
    #[new]
    fn new(py: Python<'_>, source: Source, device: Option<&str>, config: &str) -> PyResult<Self> {
        let load = || {
            let mut computation = match (&source, device) {
                (Source::File(path), _) if !Executable::is_stored(path) => Computation::load(path)?,
                (Source::Bytes(own), _) if !Executable::is_stored_in(own) => {
                    Computation::from_bytes(own)?
                }
                (Source::File(path), Some(own)) => {
                    return Executable::load_on(path, own)?.configured(config);
                }
                (Source::File(path), None) => return Executable::load(path)?.configured(config),
                (Source::Bytes(bytes), Some(own)) => {
                    return Executable::from_bytes_on(bytes, own)?.configured(config);
                }
                (Source::Bytes(bytes), None) => {
                    return Executable::from_bytes(bytes)?.configured(config);
                }
            };
            computation.configure(config).and_then(|()| computation.compile())
        };
        py.detach(load).map(Self).raise()
    }

    #[staticmethod]
    fn is_stored(source: Source) -> bool {
        match source {
            Source::Bytes(bytes) => Executable::is_stored_in(&bytes),
            Source::File(path) => Executable::is_stored(path),
        }
    }

    /// The inputs, the defaults and the outputs.
    fn ports(&self) -> [Vec<Description<'_>>; 3] {
        [self.0.inputs(), self.0.defaults(), self.0.outputs()]
            .map(|all| all.iter().map(describe).collect())
    }

    /// The fields of `ModelMetadata`, in their order.
    fn metadata(&self) -> (&str, &str, &str, &str, &str, i64, BTreeMap<&str, &str>) {
        let Header {
            producer_name,
            graph_name,
            domain,
            doc_string,
            graph_doc_string,
            model_version,
            ..
        } = self.0.header();
        let pairs = self.0.metadata().collect();
        (producer_name, graph_name, domain, doc_string, graph_doc_string, model_version, pairs)
    }

    fn gpu(&self) -> Option<usize> {
        self.0.gpu()
    }

    fn info(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| self.0.info()).raise()
    }

    fn store(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.store(path)).raise()
    }

    fn to_bytes(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        py.detach(|| self.0.to_bytes()).raise()
    }
}
