//! Turns the bindings of the arguments into the inputs of a run.

use std::mem;
use std::sync::Arc;

use super::{Request, blame};
use crate::error::{Result, ensure, invalid};
use crate::plan::Input;
use crate::runtime::bindings::Bindings;
use crate::runtime::model::Model;
use crate::runtime::shapes::Shapes;
use crate::runtime::signature::{Port, Signature};
use crate::runtime::{Side, Target};
use crate::tensor::{Shape, Tensor};

impl Request {
    /// Goes back to the first batch of each buffer, and takes the static arguments as they are.
    pub(super) fn begin(&mut self, model: &Model) {
        self.bindings.iter_mut().for_each(Bindings::rewind);
        self.statics = model.statics.snapshot();
    }

    /// Lets go of the static arguments, so that an idle context keeps no weights alive.
    pub(in crate::runtime) fn end(&mut self) {
        mem::take(&mut self.statics).withdraw(&mut self.inputs);
    }

    /// Calls `input` for each argument that is not static, with its input of the last run.
    pub(super) fn prepare_inputs(
        &mut self,
        signature: &Arc<Signature>,
        input: impl Fn(&Port, Option<&Target>, &Shapes, Option<&mut Input>) -> Result<Input>,
    ) -> Result<()> {
        self.has_results = false;
        if !self.signature.as_ref().is_some_and(|last| Arc::ptr_eq(last, signature)) {
            self.signature = Some(signature.clone());
            self.bindings.iter_mut().for_each(Bindings::forget_routes);
            (self.inputs, self.workspace) = (Vec::new(), self.workspace.fresh());
        }
        self.shapes.expect_batch_applies(&signature.arguments)?;
        let arguments = &mut self.bindings[Side::Argument as usize];
        arguments.route(&signature.arguments);
        for (index, port) in signature.arguments.iter().enumerate() {
            let input = match self.statics.tensor(index) {
                Some(tensor) => Ok(Input::Owned(tensor.clone())),
                None => {
                    input(port, arguments.target(index), &self.shapes, self.inputs.get_mut(index))
                }
            };
            let input = input.map_err(|error| blame(Side::Argument, &port.value, error))?;
            match self.inputs.get_mut(index) {
                Some(last) => *last = input,
                None => self.inputs.push(input),
            }
        }
        Ok(())
    }
}

/// The input that `target` stands for. It may be made in the memory of the `last`.
pub(super) fn input(
    port: &Port,
    target: Option<&Target>,
    shapes: &Shapes,
    last: Option<&mut Input>,
) -> Result<Input> {
    let dtype = port.ty.dtype;
    // A shape of high rank lies on the heap.
    let (spare_shape, spare_tensor) = match last {
        Some(Input::Caller { shape, .. }) => (mem::take(shape), None),
        Some(Input::Owned(tensor)) => (Shape::new(), Some(tensor)),
        None => (Shape::new(), None),
    };
    match target.ok_or_else(|| invalid!("nothing is bound to it"))? {
        Target::Memory(memory) => {
            let shape = shape_of(port, shapes, spare_shape)?;
            match memory.in_place(dtype)? {
                Some(buffer) => Ok(Input::Caller { shape, buffer }),
                None => memory.read(dtype, &shape).map(Input::Owned),
            }
        }
        Target::Partial(partial) => {
            let shape = shape_of(port, shapes, spare_shape)?;
            partial.complete(dtype, &shape, spare_tensor).map(Input::Owned)
        }
        Target::Value(value) => {
            let tensor: Tensor = value.tensor()?;
            ensure!(tensor.dtype() == dtype, "expected {dtype}, found {}", tensor.dtype());
            port.admit(tensor.shape())?;
            Ok(Input::Owned(tensor))
        }
    }
}

/// The shape of an argument in the next run, in the memory of `shape`.
pub(super) fn shape_of(port: &Port, shapes: &Shapes, mut shape: Shape) -> Result<Shape> {
    shapes.of(port, &mut shape)?;
    port.admit(&shape).map(|()| shape)
}
