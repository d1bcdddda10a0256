//! What a file says about its model, besides the graph.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Graph, Value, ValueType};
use crate::error::Result;
use crate::tensor::Shape;

/// No copy of part of a graph has these.
#[derive(Clone, Default)]
pub struct Annotations {
    /// See there.
    pub metadata: Metadata,
    /// The outputs for which the file declares every size.
    pub declared_shapes: Vec<(Value, Shape)>,
    /// If it has any.
    pub defaults: Option<Arc<dyn Defaults>>,
}

/// The inputs of a file that have a default. Its graph has constants in their place.
pub trait Defaults: Send + Sync {
    /// The name and the type of each.
    fn inputs(&self) -> &[(String, ValueType)];

    /// The graph in which those with these indices are inputs like any other.
    fn graph_with(&self, inputs: &[usize]) -> Result<Graph>;
}

/// What has no part in any result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metadata {
    /// See there.
    pub pairs: Pairs,
    /// See there.
    pub header: Arc<Header>,
    /// By the name of the input or output.
    pub ports: Arc<BTreeMap<String, Declaration>>,
}

/// The fields of an ONNX file that have these names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Header {
    pub producer_name: String,
    pub domain: String,
    pub model_version: i64,
    pub doc_string: String,
    pub graph_name: String,
    pub graph_doc_string: String,
}

/// What is written of an input or an output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declaration {
    /// The number and the name of each size, of which it may have neither.
    pub shape: Option<Vec<(Option<usize>, String)>>,
    /// Whether it is a sequence of maps from labels to scores.
    pub is_zip_map: bool,
}

/// Keys and values, in the file's order. Each is followed by a NUL, so that C can borrow it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<[String; 2]>", into = "Vec<[String; 2]>")]
pub struct Pairs(Arc<[[String; 2]]>);

impl Pairs {
    /// Each key with its value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|pair| pair.each_ref().map(|text| &text[..text.len() - 1]).into())
    }

    /// One pair as C strings, which last as long as any clone.
    pub fn for_c(&self, index: usize) -> Option<[*const c_char; 2]> {
        Some(self.0.get(index)?.each_ref().map(|text| text.as_ptr().cast()))
    }
}

impl From<Vec<[String; 2]>> for Pairs {
    fn from(pairs: Vec<[String; 2]>) -> Self {
        Self(pairs.into_iter().map(|pair| pair.map(|text| text + "\0")).collect())
    }
}

impl From<Pairs> for Vec<[String; 2]> {
    fn from(pairs: Pairs) -> Self {
        pairs.iter().map(|(key, value)| [key.into(), value.into()]).collect()
    }
}
