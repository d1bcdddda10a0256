//! Executables that each compute some of a model's outputs, and run in order.

use std::sync::Arc;

use super::{Request, input};
use crate::engine::Parts;
use crate::error::{Result, ensure, invalid};
use crate::odla::model::Model;
use crate::passes::RunMode;
use crate::plan::{Input, Watcher};
use crate::sys::OnceCell;
use crate::tensor::{DType, Tensor};

/// One of the parts that a model was cut into.
#[derive(Clone)]
pub(crate) struct Part {
    cut: Arc<Cut>,
    index: usize,
}

/// What the parts of a model share.
struct Cut {
    /// The part of each output.
    outputs: Vec<usize>,
    count: usize,
    /// For inference and for training, each made when it is first needed.
    programs: [OnceCell<Parts>; 2],
    /// Stands in for each argument that a part does not read.
    nothing: Tensor,
}

impl Part {
    /// The `count` parts of a model, given the part that computes each of its outputs.
    pub fn all(model: &Model, outputs: Vec<usize>, count: usize) -> Result<Vec<Self>> {
        let (expected, found) = (model.signature.outputs.len(), outputs.len());
        ensure!(expected == found, "expected a part for each of {expected} outputs, found {found}");
        if let Some((output, part)) = outputs.iter().enumerate().find(|(_, part)| **part >= count) {
            return Err(invalid!("output {output}: expected a part below {count}, found {part}"));
        }
        if let Some(part) = (0..count).find(|part| !outputs.contains(part)) {
            return Err(invalid!("part {part} has no output"));
        }
        ensure!(model.policy.batches_in_buffer == 1, "a part takes one batch in each buffer");
        let (programs, nothing) = (Default::default(), Tensor::zeros(DType::U8, &[0])?);
        let cut = Arc::new(Cut { outputs, count, programs, nothing });
        Ok((0..count).map(|index| Self { cut: cut.clone(), index }).collect())
    }

    /// Whether it computes the output with this index.
    pub(super) fn computes(&self, output: usize) -> bool {
        self.cut.outputs[output] == self.index
    }

    /// The program of all the parts, and the kind of run that it is for.
    pub(super) fn program(&self, model: &Model, is_training: bool) -> Result<(&Parts, RunMode)> {
        let variant = if is_training { RunMode::Step } else { RunMode::Gradients };
        let cut = || model.program_for(is_training, variant)?.cut(&self.cut.outputs);
        Ok((self.cut.programs[usize::from(is_training)].get_or_try_init(cut)?, variant))
    }

    /// The number of parts.
    pub(super) fn count(&self) -> usize {
        self.cut.count
    }
}

impl Request {
    /// Runs one part on the calling thread. A training step takes effect with the last.
    pub(super) fn execute_part(
        &mut self,
        model: &Model,
        part: &Part,
        watcher: &mut dyn Watcher,
    ) -> Result<()> {
        let (signature, (parts, variant)) =
            (&model.signature, part.program(model, self.is_training)?);
        self.begin(model);
        self.prepare_inputs(signature, |port, target, shapes, last| {
            let argument = signature.arguments.element_offset(port);
            match argument.is_some_and(|argument| parts.reads(part.index, argument)) {
                true => input(port, target, shapes, last),
                false => {
                    *last = Input::Owned(part.cut.nothing.clone());
                    Ok(())
                }
            }
        })?;
        self.prepare_outputs(signature)?;
        let is_last = part.index + 1 == part.count();
        self.with_variables(model, variant, is_last, |request| {
            Model::work(model.policy.threads, watcher, |watcher| {
                parts.run(part.index, request.job(), watcher)
            })?;
            request.deliver(signature)
        })
    }
}
