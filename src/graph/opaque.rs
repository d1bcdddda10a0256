//! The primitives that no pass and no backend knows. Each says in its own file all that is needed.

use std::any::Any;

use super::onnx::{OnnxWriter, unsupported};
use super::stored::Store;
use super::{Fact, Graph, Primitive, Value, ValueType};
use crate::error::{Error, Result, error};

/// A primitive outside the core. Any of these converts into an [`Op`](super::Op).
pub trait Opaque: Primitive + Store {
    /// What steps, errors and dumps call it.
    fn name(&self) -> &'static str;

    /// Adds the nodes for its term in the gradient of one operand, unless that is zero.
    fn gradient(&self, _graph: &mut Graph, _site: GradientSite) -> Result<Option<Value>> {
        Err(no_gradient(self.name()))
    }

    /// Writes it as ONNX, on operands of these names and facts, and gives the names of its results.
    fn export(&self, _: &mut dyn OnnxWriter, _: &[String], _: &[&Fact]) -> Result<Vec<String>> {
        Err(unsupported(self.name()))
    }

    /// Its kernel for dense operands, and then results, of these types. That is a value of one
    /// backend's own type of kernel, by which the backend knows it. Without one, it is evaluated.
    fn kernel(&self, _types: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        Ok(None)
    }
}

/// One operand of a node with one differentiable result.
#[derive(Clone, Copy)]
pub struct GradientSite<'a> {
    /// The operands.
    pub inputs: &'a [Value],
    /// Which of them gets the gradient.
    pub operand: usize,
    /// That operand.
    pub x: Value,
    /// The result.
    pub y: Value,
    /// The gradient of the result.
    pub g: Value,
}

/// The error for what cannot be differentiated.
pub fn no_gradient(what: &str) -> Error {
    error!(UnsupportedOp, "{what} has no gradient")
}
