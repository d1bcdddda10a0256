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

/// The main graph of the model in `source`, with variables for the `trainable` initializers, and its
/// metadata.
pub fn model(source: &Source, trainable: &[String]) -> Result<(Body, Vec<[String; 2]>)> {
    let mut model = source.decode()?;
    let missing = || invalid!("not an ONNX model, or a truncated one: it has no graph");
    let graph = model.graph.as_mut().ok_or_else(missing)?;
    if !trainable.is_empty() {
        trainable::make_variables(graph, trainable)?;
    }
    let functions = operators::Functions::new(&model.functions);
    functions.check_supported(graph)?;
    let main = resolve::main_graph(source, &functions, graph, &model.opsets)?;
    Ok((main, model.metadata.into_iter().map(|entry| [entry.key, entry.value]).collect()))
}
