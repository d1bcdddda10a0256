//! What a file says about its model.

use serde_json::Value as Json;

use super::import::class_labels;
use super::model::{Body, Name, Node};
use super::proto;
use crate::distinct::by_key;
use crate::error::Result;
use crate::graph::{Declaration, Header, Metadata};
use crate::tensor::{DType, Tensor};

/// The metadata of a model with this main graph, and the labels of each `ZipMap` after it.
pub fn of(model: proto::Model, main: &Body) -> Result<Metadata> {
    let proto::Model { producer_name, domain, model_version, doc_string, .. } = model;
    let proto::Graph { name: graph_name, doc_string: graph_doc_string, inputs, outputs, .. } =
        model.graph.unwrap_or_default();
    let header =
        Header { producer_name, domain, model_version, doc_string, graph_name, graph_doc_string };
    let mut pairs: Vec<_> = model.metadata.into_iter().map(|own| [own.key, own.value]).collect();
    let mut ports = by_key(inputs.into_iter().chain(outputs).map(declaration));
    for output in main.outputs.iter().filter(|output| output.ty.is_err()) {
        if let Some(node) = zip_map(main, output.name) {
            pairs.push([format!("{}.labels", output.label), as_json(&class_labels(node)?)]);
            ports.entry(output.label.to_string()).or_default().is_zip_map = true;
        }
    }
    Ok(Metadata { pairs: pairs.into(), header: header.into(), ports: ports.into() })
}

fn declaration(info: proto::ValueInfo) -> (String, Declaration) {
    let size = |dim: proto::Dimension| (dim.size.and_then(|size| size.try_into().ok()), dim.name);
    let shape = info.ty.and_then(|ty| ty.tensor?.shape);
    let shape = shape.map(|shape| shape.dims.into_iter().map(size).collect());
    (info.name, Declaration { shape, is_zip_map: false })
}

/// The `ZipMap` that gives a value, if one does.
fn zip_map(main: &Body, mut name: Name) -> Option<&Node> {
    for node in main.nodes.iter().rev() {
        match node.operator.name {
            _ if !node.outputs.contains(&name) => {}
            "Identity" => name = *node.inputs.first()?,
            operator => return (operator == "ZipMap").then_some(node),
        }
    }
    None
}

fn as_json(labels: &Tensor) -> String {
    match labels.dtype() {
        DType::Str => Json::from_iter(labels.strings().iter()),
        _ => labels.scalars().map(|label| label.to_i64()).collect(),
    }
    .to_string()
}
