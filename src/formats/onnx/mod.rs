//! ONNX models.
//!
//! Loading has two stages. [`read`] turns the file into a checked [`model`] that no longer needs it,
//! and [`import`] adds that model's nodes to a builder.

mod defaults;
mod export;
mod external_data;
mod growth;
mod import;
mod lenient;
mod metadata;
mod model;
mod proto;
mod read;
mod stored;

use std::path::Path;

pub use export::{store_bytes, store_file};
pub(super) use import::Remainder;
pub(super) use model::Body;
use read::Source;
pub(super) use stored::read_body;

use super::file::claims;
use crate::error::Result;
use crate::graph::Graph;
use crate::passes::knows_training;

/// The graph of the model at `path`. External data is looked for beside it.
pub fn load_file(path: &Path) -> Result<Graph> {
    load_trainable_file(path, &[])
}

/// Like [`load_file`], with a variable for each initializer that has one of the `names`.
pub fn load_trainable_file(path: &Path, names: &[String]) -> Result<Graph> {
    claims::read(path, "the model")?;
    let graph = Source::open(path).and_then(|source| load(&source, names));
    graph.map_err(|error| error.within(path.display()))
}

/// The graph of a model in memory.
pub fn load_bytes(bytes: &[u8]) -> Result<Graph> {
    load_trainable_bytes(bytes, &[])
}

/// Like [`load_trainable_file`], for a model in memory.
pub fn load_trainable_bytes(bytes: &[u8], names: &[String]) -> Result<Graph> {
    load(&Source::Memory(bytes), names)
}

fn load(source: &Source, trainable: &[String]) -> Result<Graph> {
    let mut model = source.decode()?;
    let main = read::main_graph(source, &mut model, trainable)?;
    let mut graph = import::graph(&main)?;
    // A second graph would have variables of its own.
    if !knows_training(&graph) {
        graph.annotations.defaults = defaults::of(source, &model)?;
    }
    graph.annotations.metadata = metadata::of(model, &main)?;
    Ok(graph)
}
