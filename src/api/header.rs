//! Who made a model, and what for.

use crate::graph;

/// The fields of an ONNX file that describe it. They are empty for any other model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header<'a> {
    /// The tool that wrote it.
    pub producer_name: &'a str,
    /// Its author's domain, reversed.
    pub domain: &'a str,
    /// The author's version number.
    pub model_version: i64,
    /// The description of the model.
    pub doc_string: &'a str,
    /// The name of the main graph.
    pub graph_name: &'a str,
    /// The description of that.
    pub graph_doc_string: &'a str,
}

impl<'a> Header<'a> {
    pub(super) fn of(own: &'a graph::Header) -> Self {
        let graph::Header {
            producer_name, domain, doc_string, graph_name, graph_doc_string, ..
        } = own;
        let model_version = own.model_version;
        Self { producer_name, domain, model_version, doc_string, graph_name, graph_doc_string }
    }
}
