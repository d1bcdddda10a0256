//! Modules for TVM's graph executor: graph JSON, a shared library and a params file.

mod graph;
mod import;
mod params;

use std::path::Path;

pub use graph::{Call, Entry, Node, TvmGraph};
pub use params::{Param, read_params};

use super::file::{self, claims};
use crate::backend::external::Library;
use crate::backend::external::tvm::{Module, TvmCall};
use crate::error::Result;
use crate::graph::Graph;
use crate::graph::stored::Stored;

/// The graph of a module. Its inputs are the arguments that `params` does not hold, and its
/// outputs are `output0`, `output1` and so on. This runs the library's initialisers.
pub fn load(graph: &Path, library: &Path, params: Option<&Path>) -> Result<Graph> {
    claims::read(graph, "the model")?;
    claims::read(library, "the library")?;
    params.map_or(Ok(()), |path| claims::read(path, "the weights"))?;
    let nodes = file::parse(graph, TvmGraph::parse)?;
    let weights = |path| file::parse(path, |bytes| import::weights(&nodes, &read_params(bytes)?));
    let weights = params.map(weights).transpose()?.unwrap_or_default();
    let module = Module::new(Library::open(library)?);
    import::graph(&nodes, &module, &weights).map_err(|error| error.within(graph.display()))
}

/// Whether a graph calls the functions of a module.
pub fn is_module(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| node.op.stored().tag() == TvmCall::TAG)
}
