//! What an [`Opaque`](super::Opaque) primitive writes its ONNX form with.

use std::fmt::Display;

use crate::error::{Error, error};
use crate::tensor::{DType, Tensor};

/// The domain of the operators for classical machine learning.
pub const ML_DOMAIN: &str = "ai.onnx.ml";
/// That of ONNX Runtime's own operators.
pub const MICROSOFT_DOMAIN: &str = "com.microsoft";

/// A model that is being written. Values are known by their names.
pub trait OnnxWriter {
    /// Adds a node, and names its results. An empty name leaves an input out.
    fn node(
        &mut self,
        op_type: &str,
        inputs: &[String],
        attributes: &[(&str, Attribute)],
        results: usize,
    ) -> Vec<String>;

    /// Adds an initializer.
    fn constant(&mut self, tensor: Tensor) -> String;

    /// Adds a `Cast`.
    fn cast(&mut self, x: &str, to: DType) -> String;

    /// Raises the model's opset, for an operator that is newer than most.
    fn require(&mut self, opset: i64);

    /// Puts the last node in another domain than the default one.
    fn move_to(&mut self, domain: &str);
}

/// The value of an attribute.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Attribute<'a> {
    Int(i64),
    Float(f32),
    Text(&'a str),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(&'a [String]),
    Tensor(Tensor),
    ElementType(DType),
}

impl From<bool> for Attribute<'_> {
    fn from(flag: bool) -> Self {
        Self::Int(flag.into())
    }
}

impl From<usize> for Attribute<'_> {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}

/// The error for what ONNX has no form for.
pub fn unsupported(what: impl Display) -> Error {
    error!(UnsupportedOp, "{what} cannot be written as ONNX")
}
