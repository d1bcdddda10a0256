//! The primitives that no pass and no backend knows. Each says in its own file all that is needed.

use std::any::Any;
use std::fmt::Debug;

use super::onnx::{OnnxWriter, unsupported};
use super::stored::Store;
use super::{Fact, Graph, Primitive, Value, ValueType};
use crate::error::{Error, Result, error};
use crate::tensor::{Buffer, Tensor};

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
    /// backend's own type of kernel, by which the backend knows it, or else a boxed [`RowKernel`].
    /// Without one, it is evaluated.
    fn kernel(&self, _types: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        Ok(None)
    }

    /// Whether each position along an axis of the first operand gives just that of the result.
    fn keeps_apart(&self, _axis: usize, _rank: usize) -> bool {
        false
    }
}

/// Plain code for one result, whose rows the host's threads can compute apart.
pub trait RowKernel: Debug + Send + Sync {
    /// The bytes of a row, and the rows that make a task of some microseconds.
    fn task(&self) -> [usize; 2];

    /// The floats of scratch that a task needs.
    fn scratch_len(&self) -> usize {
        0
    }

    /// Fills `out` with the rows from `first` on. All the bytes are aligned for their elements.
    fn run(
        &self,
        inputs: &[&[u8]],
        first: usize,
        out: &mut [u8],
        scratch: &mut [f32],
    ) -> Result<()>;

    /// What [`Opaque::kernel`] gives for it.
    fn into_any(self) -> Box<dyn Any>
    where
        Self: Sized + 'static,
    {
        Box::new(Box::new(self) as Box<dyn RowKernel>)
    }

    /// The whole result, on the calling thread.
    fn evaluate(&self, inputs: &[&Tensor], result: &ValueType) -> Result<Vec<Tensor>> {
        let inputs: Vec<&[u8]> = inputs.iter().map(|input| input.bytes()).collect();
        let mut scratch = Buffer::zeroed(self.scratch_len())?;
        let [row_len, rows] = self.task();
        let fill = |out: &mut [u8]| {
            let mut tasks = out.chunks_mut((row_len * rows).max(1)).enumerate();
            tasks.try_for_each(|(task, out)| self.run(&inputs, task * rows, out, &mut scratch))
        };
        Ok(vec![Tensor::build(result.dtype, &result.shape()?, fill)?])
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
