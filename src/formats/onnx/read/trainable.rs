//! Makes variables of the initializers that a caller names.

use std::collections::HashSet;

use regex_lite::Regex;

use crate::error::{Result, ensure, invalid};
use crate::formats::onnx::proto::{self, TRAINING_DOMAIN};

/// Puts a `Variable` node between each such initializer and its readers, as a stored model has.
pub fn make_variables(graph: &mut proto::Graph, names: &[String]) -> Result<()> {
    let is_float = |tensor: &&proto::Tensor| {
        proto::dtype(tensor.fields.element_type.into()).is_ok_and(|dtype| dtype.is_float())
    };
    // Those that a stored model has made variables already stay as they are.
    let starts = graph.nodes.iter().filter(|node| node.domain == TRAINING_DOMAIN);
    let starts: HashSet<&String> = starts.flat_map(|node| &node.inputs).collect();
    let floats = graph.initializers.iter().filter(is_float).map(|tensor| &tensor.fields.name);
    let floats: Vec<&String> = floats.filter(|name| !starts.contains(name)).collect();
    let mut chosen = HashSet::new();
    for name in names {
        let parts: Vec<String> = name.split('*').map(regex_lite::escape).collect();
        let pattern = Regex::new(&format!("(?s)^{}$", parts.join(".*")));
        let pattern = pattern.map_err(|_| invalid!("the name {name:?} is too long"))?;
        let mut matches = floats.iter().filter(|own| pattern.is_match(own)).peekable();
        ensure!(matches.peek().is_some(), "no initializer of floats has the name {name:?}");
        chosen.extend(matches.map(|&name| name.clone()));
    }
    graph.inputs.retain(|input| !chosen.contains(&input.name));
    let mut nodes = Vec::new();
    for name in graph.initializers.iter_mut().map(|tensor| &mut tensor.fields.name) {
        if chosen.contains(name) {
            let start = format!("{name}#start");
            nodes.push(proto::Node {
                inputs: vec![start.clone()],
                outputs: vec![std::mem::replace(name, start.clone())],
                name: start,
                op_type: "Variable".into(),
                domain: TRAINING_DOMAIN.into(),
                ..Default::default()
            });
        }
    }
    graph.nodes.splice(..0, nodes);
    Ok(())
}
