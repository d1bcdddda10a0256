//! Adds the CPU's steps to a plan.

use std::ops::{Deref, DerefMut};

use odla_kernels::{Isa, Strided, StridedCopy};

use crate::backend::Options;
use crate::backend::cpu::kernel::planned;
use crate::backend::cpu::kernels::OnIsa;
use crate::backend::cpu::{Kernel, cores, waves};
use crate::error::Result;
use crate::plan::{Plan, PlanBuilder, Saving, View};
use crate::tensor::DType;

/// Dereferences to the buffers and steps so far.
pub struct CpuBuilder {
    pub isa: Isa,
    plan: PlanBuilder,
}

impl Deref for CpuBuilder {
    type Target = PlanBuilder;

    fn deref(&self) -> &PlanBuilder {
        &self.plan
    }
}

impl DerefMut for CpuBuilder {
    fn deref_mut(&mut self) -> &mut PlanBuilder {
        &mut self.plan
    }
}

impl CpuBuilder {
    pub fn new(isa: Isa) -> Self {
        Self { isa, plan: PlanBuilder::default() }
    }

    /// Makes `view` the next output. If it is a whole buffer, its step writes it there directly.
    pub fn output(&mut self, view: &View) {
        let whole = if self.can_be_output(view) { view.clone() } else { self.copied(view) };
        self.make_output(&whole);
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

    /// Like [`CpuBuilder::step`], for a kernel of any type.
    pub fn boxed_step<'a>(
        &mut self,
        kernel: Box<dyn Kernel>,
        inputs: impl IntoIterator<Item = &'a View>,
        outputs: &[&View],
    ) {
        self.add_step(planned(kernel), inputs, outputs);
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

    /// Puts the steps in their order, and gives each buffer its place.
    pub fn finish(self, options: &Options) -> Result<Plan> {
        let Options { threads, fusing, memory, order, .. } = options;
        self.plan.into_plan((*threads, order, memory), |steps| {
            let steps = cores::assign_cores(steps, options)?;
            // Waves keep more values alive, and their members could not be run again singly.
            let has_waves = *threads > 1 && *fusing && memory.saving == Saving::None;
            Ok(if has_waves { waves::form_waves(steps, order.names_step()) } else { steps })
        })
    }
}
