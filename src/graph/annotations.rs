//! What a file says about its model, which has no part in any result.

use std::ffi::c_char;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Value;
use crate::tensor::Shape;

/// No copy of part of a graph has these.
#[derive(Clone, Default)]
pub struct Annotations {
    /// See there.
    pub metadata: Metadata,
    /// The outputs for which the file declares every size.
    pub declared_shapes: Vec<(Value, Shape)>,
}

/// Keys and values, in the file's order. Each is followed by a NUL, so that C can borrow it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<[String; 2]>", into = "Vec<[String; 2]>")]
pub struct Metadata(Arc<[[String; 2]]>);

impl Metadata {
    /// The pairs.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|pair| pair.each_ref().map(|text| &text[..text.len() - 1]).into())
    }

    /// One pair as C strings, which last as long as any clone.
    pub fn for_c(&self, index: usize) -> Option<[*const c_char; 2]> {
        Some(self.0.get(index)?.each_ref().map(|text| text.as_ptr().cast()))
    }
}

impl From<Vec<[String; 2]>> for Metadata {
    fn from(pairs: Vec<[String; 2]>) -> Self {
        Self(pairs.into_iter().map(|pair| pair.map(|text| text + "\0")).collect())
    }
}

impl From<Metadata> for Vec<[String; 2]> {
    fn from(metadata: Metadata) -> Self {
        metadata.iter().map(|(key, value)| [key.into(), value.into()]).collect()
    }
}
