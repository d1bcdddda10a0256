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
use crate::error::{Result, invalid};

/// The main graph of the model in `source`, with variables for the `trainable` initializers.
pub fn model(source: &Source, trainable: &[String]) -> Result<Body> {
    let mut model = source.decode()?;
    let missing = || invalid!("not an ONNX model, or a truncated one: it has no graph");
    let graph = model.graph.as_mut().ok_or_else(missing)?;
    if !trainable.is_empty() {
        trainable::make_variables(graph, trainable)?;
    }
    let functions = operators::Functions::new(&model.functions);
    functions.check_supported(graph)?;
    resolve::main_graph(source, &functions, graph, &model.opsets)
}
