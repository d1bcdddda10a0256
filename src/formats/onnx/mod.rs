//! ONNX models.
//!
//! Loading has two stages. [`read`] turns the file into a checked [`model`] that no longer needs it,
//! and [`import`] adds that model's nodes to a builder.

mod export;
mod growth;
mod import;
mod model;
mod proto;
mod read;
mod stored;

use std::path::Path;

pub use export::{store_bytes, store_file};
pub(super) use import::Remainder;
use read::Source;

use crate::error::Result;
use crate::graph::Graph;

/// The graph of the model at `path`. External data is looked for beside it.
pub fn load_file(path: &Path) -> Result<Graph> {
    let graph = Source::open(path).and_then(|source| load(&source));
    graph.map_err(|error| error.within(path.display()))
}

/// The graph of a model in memory.
pub fn load_bytes(bytes: &[u8]) -> Result<Graph> {
    load(&Source::Memory(bytes))
}

fn load(source: &Source) -> Result<Graph> {
    import::graph(&read::model(source)?)
}
