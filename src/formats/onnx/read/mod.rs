//! Decodes a file and checks its structure.

mod narrow;
mod operators;
mod order;
mod resolve;
mod source;
mod tensors;
mod trainable;

pub use source::Source;

use super::model::Body;
use super::proto;
use crate::error::{Error, Result, invalid};

/// The main graph of a model that was decoded from `source`, with variables for the `trainable`
/// initializers.
pub fn main_graph(source: &Source, model: &mut proto::Model, trainable: &[String]) -> Result<Body> {
    let graph = model.graph.as_mut().ok_or_else(no_graph)?;
    if !trainable.is_empty() {
        trainable::make_variables(graph, trainable)?;
    }
    let functions = operators::Functions::new(&model.functions);
    functions.check_supported(graph)?;
    resolve::main_graph(source, &functions, graph, &model.opsets)
}

fn no_graph() -> Error {
    invalid!("not an ONNX model, or a truncated one: it has no graph")
}
