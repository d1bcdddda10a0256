//! A plan in the making: steps over buffers that have no place yet.

use std::sync::Arc;

use smallvec::SmallVec;

use super::schedule::{Buffer, Operation, Schedule};
use super::{Home, Kernel, Memory, Order, Plan, Slot, View};
use crate::error::Result;
use crate::graph::ValueType;
use crate::tensor::{DType, Tensor};

/// The ids of the nodes that make one step, the main one first.
pub type Sources = SmallVec<[Arc<str>; 2]>;

/// The buffers and steps so far.
#[derive(Default)]
pub struct PlanBuilder {
    /// The sources of the steps that are being added.
    pub sources: Sources,
    buffers: Vec<Buffer>,
    steps: Vec<Operation>,
    constants: Vec<Tensor>,
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
}

impl PlanBuilder {
    fn buffer(&mut self, home: Home, dtype: DType, shape: &[usize]) -> View {
        let view = View::dense(self.buffers.len(), dtype, shape);
        let slot = Slot { dtype, shape: shape.into() };
        self.buffers.push(Buffer { size: slot.size(), home, slot });
        view
    }

    /// A new buffer for a step to write.
    pub fn allocate(&mut self, dtype: DType, shape: &[usize]) -> View {
        self.buffer(Home::Arena, dtype, shape)
    }

    /// The next input of the plan.
    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> View {
        self.inputs.push(Slot { dtype, shape: shape.into() });
        self.buffer(Home::Input(self.inputs.len() - 1), dtype, shape)
    }

    /// A buffer that holds a constant.
    pub fn constant(&mut self, tensor: &Tensor) -> View {
        self.constants.push(tensor.clone());
        self.buffer(Home::Constant(self.constants.len() - 1), tensor.dtype(), tensor.shape())
    }

    /// The constant that `view` shows a part of, if it does.
    pub fn constant_behind(&self, view: &View) -> Option<&Tensor> {
        let Home::Constant(index) = self.buffers[view.buffer].home else { return None };
        Some(&self.constants[index])
    }

    /// Whether `view` is all of a buffer in the arena, so that its steps can write to an output.
    pub fn can_be_output(&self, view: &View) -> bool {
        let Buffer { size, home, .. } = self.buffers[view.buffer];
        view.is_dense() && home == Home::Arena && size == view.len() * view.dtype.size()
    }

    /// Makes a view that [can be one](Self::can_be_output) the next output.
    pub fn make_output(&mut self, view: &View) {
        self.buffers[view.buffer].home = Home::Output(self.outputs.len());
        self.outputs.push(Slot { dtype: view.dtype, shape: view.shape.clone() });
    }

    /// Adds a step. Its kernel is given the [`View::extent`] of each operand.
    pub fn add_step<'a>(
        &mut self,
        kernel: Arc<dyn Kernel>,
        inputs: impl IntoIterator<Item = &'a View>,
        outputs: &[&View],
    ) {
        let part = |view: &View| {
            let (extent, size) = (view.extent(), view.dtype.size());
            (view.buffer, extent.start * size..extent.end * size)
        };
        self.steps.push(Operation {
            kernel,
            inputs: inputs.into_iter().map(part).collect(),
            outputs: outputs.iter().copied().map(part).collect(),
            result: ValueType::fixed(outputs[0].dtype, &outputs[0].shape),
            source: self.sources.first().cloned().unwrap_or_default(),
            fused: self.sources.iter().skip(1).cloned().collect(),
        });
    }

    /// Puts the steps in their order, lets the backend `regroup` them, and places each buffer.
    pub fn into_plan(
        self,
        (threads, order, memory): (usize, &Order, &Memory),
        regroup: impl FnOnce(Vec<Operation>) -> Result<Vec<Operation>>,
    ) -> Result<Plan> {
        let Self { buffers, steps, constants, inputs, outputs, .. } = self;
        let mut schedule = Schedule { buffers, steps, threads }.ordered(order)?;
        schedule.steps = regroup(schedule.steps)?;
        schedule.place(constants, [inputs, outputs], memory)
    }
}
