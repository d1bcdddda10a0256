//! A plan in the making: steps over buffers that have no place yet.

use std::sync::Arc;

use odla_kernels::{Isa, Strided, StridedCopy};
use smallvec::SmallVec;

use super::view::View;
use crate::backend::Options;
use crate::backend::cpu::Kernel;
use crate::backend::cpu::kernel::planned;
use crate::backend::cpu::kernels::OnIsa;
use crate::backend::cpu::{cores, waves};
use crate::error::Result;
use crate::graph::ValueType;
use crate::plan::Saving;
use crate::plan::schedule::{Buffer, Operation, Schedule};
use crate::plan::{Home, Plan, Slot};
use crate::tensor::{DType, Tensor};

/// The ids of the nodes that make one step, the main one first.
pub type Sources = SmallVec<[Arc<str>; 2]>;

/// The buffers and steps so far.
pub struct PlanBuilder {
    pub isa: Isa,
    /// The sources of the steps that are being added.
    pub sources: Sources,
    buffers: Vec<Buffer>,
    steps: Vec<Operation>,
    constants: Vec<Tensor>,
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
}

impl PlanBuilder {
    pub fn new(isa: Isa) -> Self {
        let (buffers, steps, constants, inputs, outputs) = Default::default();
        Self { isa, sources: Sources::new(), buffers, steps, constants, inputs, outputs }
    }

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

    pub fn constant(&mut self, tensor: &Tensor) -> View {
        self.constants.push(tensor.clone());
        self.buffer(Home::Constant(self.constants.len() - 1), tensor.dtype(), tensor.shape())
    }

    /// Makes `view` the next output. If it is a whole buffer, its step writes it there directly.
    pub fn output(&mut self, view: &View) {
        let slot = Slot { dtype: view.dtype, shape: view.shape.clone() };
        let Buffer { size, home, .. } = self.buffers[view.buffer];
        let whole = view.is_dense() && home == Home::Arena && size == slot.size();
        let buffer = if whole { view.buffer } else { self.copied(view).buffer };
        self.buffers[buffer].home = Home::Output(self.outputs.len());
        self.outputs.push(slot);
    }

    /// Adds a step. Its kernel is given the [`View::extent`] of each operand.
    pub fn step<'a>(
        &mut self,
        kernel: impl Kernel + 'static,
        inputs: impl IntoIterator<Item = &'a View>,
        outputs: &[&View],
    ) {
        self.boxed_step(Box::new(kernel), inputs, outputs);
    }

    /// Like [`PlanBuilder::step`], for a kernel of any type.
    pub fn boxed_step<'a>(
        &mut self,
        kernel: Box<dyn Kernel>,
        inputs: impl IntoIterator<Item = &'a View>,
        outputs: &[&View],
    ) {
        let part = |view: &View| {
            let (extent, size) = (view.extent(), view.dtype.size());
            (view.buffer, extent.start * size..extent.end * size)
        };
        let step = Operation {
            kernel: planned(kernel),
            inputs: inputs.into_iter().map(part).collect(),
            outputs: outputs.iter().copied().map(part).collect(),
            result: ValueType::fixed(outputs[0].dtype, &outputs[0].shape),
            source: self.sources.first().cloned().unwrap_or_default(),
            fused: self.sources.iter().skip(1).cloned().collect(),
        };
        self.steps.push(step);
    }

    /// Adds a step that writes one new dense buffer.
    pub fn compute<'a>(
        &mut self,
        kernel: impl Kernel + 'static,
        inputs: impl IntoIterator<Item = &'a View>,
        dtype: DType,
        shape: &[usize],
    ) -> View {
        let result = self.allocate(dtype, shape);
        self.step(kernel, inputs, &[&result]);
        result
    }

    /// Adds a step that copies between two views of one shape.
    pub fn copy(&mut self, source: &View, target: &View) {
        if target.len() > 0 {
            let [from, to] = [source, target].map(|view| Strided {
                offset: view.offset - view.extent().start,
                strides: &view.strides,
            });
            let copy = StridedCopy::new(source.dtype.size(), &source.shape, from, to);
            self.step(OnIsa(self.isa, copy), [source], &[target]);
        }
    }

    /// A dense copy of `view`.
    pub fn copied(&mut self, view: &View) -> View {
        let copy = self.allocate(view.dtype, &view.shape);
        self.copy(view, &copy);
        copy
    }

    /// `view` if it is dense, and else a copy that is.
    pub fn dense(&mut self, view: View) -> View {
        if view.is_dense() { view } else { self.copied(&view) }
    }

    /// Copies one or more parts into one buffer, side by side along an axis.
    pub fn join(&mut self, parts: &[View], axis: usize) -> View {
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        let whole = self.allocate(parts[0].dtype, &shape);
        let places = whole.split(axis, parts.iter().map(|part| part.shape[axis]));
        parts.iter().zip(places).for_each(|(part, place)| self.copy(part, &place));
        whole
    }

    /// Puts the steps in their order, and gives each buffer its place.
    pub fn finish(self, options: &Options) -> Result<Plan> {
        let Self { buffers, steps, constants, inputs, outputs, .. } = self;
        let Options { threads, fusing, memory, order, .. } = options;
        let mut schedule = Schedule { buffers, steps, threads: *threads }.ordered(order)?;
        schedule.steps = cores::assign_cores(schedule.steps, options)?;
        // Waves keep more values alive, and their members could not be run again singly.
        if *threads > 1 && *fusing && memory.saving == Saving::None {
            schedule.steps = waves::form_waves(schedule.steps, order.names_step());
        }
        schedule.place(constants, [inputs, outputs], memory)
    }
}
