//! Turns the bindings of the arguments into the inputs of a run.

use std::mem;
use std::sync::Arc;

use super::{Request, blame};
use crate::error::{Result, ensure, invalid};
use crate::odla::bindings::Bindings;
use crate::odla::model::Model;
use crate::odla::shapes::Shapes;
use crate::odla::signature::{Port, Signature};
use crate::odla::{Side, Target};
use crate::plan::Input;
use crate::tensor::{DType, Shape, Tensor};

impl Request {
    /// Goes back to the first batch of each buffer, and takes the static arguments as they are.
    #[inline]
    pub(super) fn begin(&mut self, model: &Model) {
        self.bindings.iter_mut().for_each(Bindings::rewind);
        self.statics = model.statics.snapshot();
    }

    /// Lets go of the static arguments, so that an idle context keeps no weights alive.
    #[inline]
    pub(in crate::odla) fn end(&mut self) {
        mem::take(&mut self.statics).withdraw(&mut self.inputs);
    }

    /// Calls `input` for each argument that is not static, to replace its input of the last run.
    pub(super) fn prepare_inputs(
        &mut self,
        signature: &Arc<Signature>,
        input: impl Fn(&Port, Option<&Target>, &Shapes, &mut Input) -> Result<()>,
    ) -> Result<()> {
        (self.has_results, self.is_prepared) = (false, false);
        if !self.was_for(signature) {
            self.signature = Some(signature.clone());
            self.bindings.iter_mut().for_each(Bindings::forget_routes);
            (self.inputs, self.workspace) = (Vec::new(), self.workspace.fresh());
        }
        self.shapes.expect_batch_applies(&signature.arguments)?;
        if self.inputs.len() != signature.arguments.len() {
            let nothing = Input::Owned(Tensor::zeros(DType::U8, &[0])?);
            self.inputs.resize(signature.arguments.len(), nothing);
        }
        let arguments = &mut self.bindings[Side::Argument as usize];
        arguments.route(&signature.arguments);
        for (index, (port, last)) in signature.arguments.iter().zip(&mut self.inputs).enumerate() {
            match self.statics.tensor(index) {
                Some(tensor) => *last = Input::Owned(tensor.clone()),
                None => input(port, arguments.target(index), &self.shapes, last)
                    .map_err(|error| blame(Side::Argument, &port.value, error))?,
            }
        }
        Ok(())
    }
}

/// Makes `input` what `target` stands for, in the memory that it has if that serves.
#[inline]
pub(super) fn input(
    port: &Port,
    target: Option<&Target>,
    shapes: &Shapes,
    input: &mut Input,
) -> Result<()> {
    let target = target.ok_or_else(|| invalid!("nothing is bound to it"))?;
    let in_place = match target {
        Target::Memory(memory) => memory.in_place(port.ty.dtype)?,
        _ => None,
    };
    match (in_place, &mut *input) {
        (Some(bound), Input::Caller { shape, buffer }) => {
            shapes.of(port, shape)?;
            *buffer = bound;
        }
        (Some(buffer), _) => *input = Input::Caller { shape: shape_of(port, shapes)?, buffer },
        (None, Input::Owned(spare)) => *spare = tensor(port, target, shapes, Some(spare))?,
        (None, _) => *input = Input::Owned(tensor(port, target, shapes, None)?),
    }
    Ok(())
}

/// The elements of a target that cannot be read in place, perhaps in the memory of `spare`.
fn tensor(
    port: &Port,
    target: &Target,
    shapes: &Shapes,
    spare: Option<&mut Tensor>,
) -> Result<Tensor> {
    let dtype = port.ty.dtype;
    match target {
        Target::Memory(memory) => memory.read(dtype, &shape_of(port, shapes)?),
        Target::Partial(partial) => partial.complete(dtype, &shape_of(port, shapes)?, spare),
        Target::Value(value) => {
            let tensor = value.tensor()?;
            ensure!(tensor.dtype() == dtype, "expected {dtype}, found {}", tensor.dtype());
            port.admit(tensor.shape()).map(|()| tensor)
        }
    }
}

/// The shape of an argument in the next run.
pub(super) fn shape_of(port: &Port, shapes: &Shapes) -> Result<Shape> {
    let mut shape = Shape::new();
    shapes.of(port, &mut shape).map(|()| shape)
}
