//! A program as one list of steps and one of tensors, for people and tools to look at.
//!
//! Each segment is shown by its latest plan. The steps inside a branch or a loop follow the step
//! that runs them.

use std::sync::Arc;

use super::program::{Nested, Program};
use super::segment::Segment;
use super::split::Progress;
use super::wiring::{Origin, ResultId, Work};
use crate::error::Result;
use crate::graph::{Contents, Graph, Node, Op, ValueType};
use crate::plan::{Home, Plan, Span, Step};

/// What a program does, as far as it has been planned.
#[derive(Debug, Default)]
pub struct PlanReport {
    /// In the order in which they run.
    pub steps: Vec<StepReport>,
    /// All that the steps read and write. Sizes that no run has shown are open.
    pub tensors: Vec<(ValueType, Allocation)>,
    /// The bytes of arena that the largest plan needs.
    pub arena_size: usize,
}

/// A step of a plan, a node that runs without one, or a segment that has none yet.
#[derive(Debug, Default)]
pub struct StepReport {
    /// The id of the node that it mainly comes from.
    pub name: Arc<str>,
    /// The ids of the other nodes whose work it does, which may repeat.
    pub fused: Vec<Arc<str>>,
    /// The name of its kernel.
    pub kernel: String,
    /// Where it runs.
    pub device: &'static str,
    /// The step, if it is one of a plan.
    pub planned: Option<Step>,
    /// The pipeline stage that runs it.
    pub stage: usize,
    /// The step that runs it, if it is inside a branch or a loop.
    pub within: Option<usize>,
    /// The tensors that it reads.
    pub inputs: Vec<usize>,
    /// The tensors that it writes.
    pub outputs: Vec<usize>,
}

/// Where a tensor's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocation {
    /// It is the program's input with this index.
    Input(usize),
    /// It is the program's output with this index.
    Output(usize),
    /// It lies in the arena, at this offset.
    Arena(usize),
    /// It is a weight or another constant, as the model gave it.
    Constant,
    /// It is a weight, in the order that its kernel reads.
    Packed,
    /// It has memory of its own, between two plans.
    Heap,
}

impl Program {
    /// Describes it. `progress` is the start of its pipeline, if it has one.
    pub fn report(&self, progress: Option<Progress>) -> Result<PlanReport> {
        let mut reporter = Reporter { report: PlanReport::default(), progress, within: None };
        for (at, tensor) in reporter.program(self, Allocation::Input)?.into_iter().enumerate() {
            let allocation = &mut reporter.report.tensors[tensor].1;
            if *allocation == Allocation::Heap {
                *allocation = Allocation::Output(at);
            }
        }
        Ok(reporter.report)
    }
}

struct Reporter {
    report: PlanReport,
    progress: Option<Progress>,
    within: Option<usize>,
}

impl Reporter {
    fn tensor(&mut self, ty: &ValueType, allocation: Allocation) -> usize {
        self.report.tensors.push((ty.anonymous(), allocation));
        self.report.tensors.len() - 1
    }

    fn stage(&self) -> usize {
        self.progress.as_ref().map_or(0, |progress| progress.stage)
    }

    /// The pipeline, if the next step may begin one of its stages.
    fn divider(&mut self) -> Option<&mut Progress> {
        self.progress.as_mut().filter(|_| self.within.is_none())
    }

    /// Adds the inputs and the steps of a program, and gives its outputs.
    fn program(&mut self, program: &Program, input: fn(usize) -> Allocation) -> Result<Vec<usize>> {
        let ports = program.ports[0].iter().enumerate();
        let inputs: Vec<_> = ports.map(|(at, (_, ty))| self.tensor(ty, input(at))).collect();
        let mut results = Vec::<Vec<usize>>::new();
        for (block, nested) in program.wiring.blocks.iter().zip(&program.nested) {
            let operand = |origin: &Origin| match *origin {
                Origin::Input(at) => inputs[at],
                Origin::Constant(ref tensor) => self.tensor(&tensor.into(), Allocation::Constant),
                Origin::Result(ResultId { block, index }) => results[block][index],
            };
            let inputs: Vec<_> = block.operands.iter().map(operand).collect();
            if let Work::Forward = block.work {
                results.push(inputs);
                continue;
            }
            let outputs = block.results.iter().map(|(ty, _)| self.tensor(ty, Allocation::Heap));
            let outputs = results.push_mut(outputs.collect()).clone();
            let whole = StepReport {
                inputs,
                outputs,
                device: "cpu",
                within: self.within,
                ..Default::default()
            };
            match &block.work {
                Work::Segment(segment) => self.segment(segment, whole)?,
                Work::Node(node) => self.node(node, nested, whole)?,
                Work::Forward => {}
            }
        }
        Ok(program.wiring.outputs.iter().map(|id| results[id.block][id.index]).collect())
    }

    fn node(&mut self, node: &Node, nested: &Nested, whole: StepReport) -> Result<()> {
        while self.divider().is_some_and(|progress| !progress.take_node(&node.source)) {}
        let kernel = match &node.op {
            Op::If(_) | Op::Loop(_) | Op::Deferred(_) => node.op.name().to_lowercase(),
            op => format!("reference {}", op.name()),
        };
        let step = StepReport { name: node.source.clone(), kernel, stage: self.stage(), ..whole };
        let outer = self.within.replace(self.report.steps.len());
        self.report.steps.push(step);
        let mut add = |program: &Program| self.program(program, |_| Allocation::Heap).map(drop);
        match nested {
            Nested::Fixed(programs) => programs.iter().try_for_each(add)?,
            Nested::Deferred(built) => built.latest().map_or(Ok(()), |entry| add(&entry.made))?,
        }
        self.within = outer;
        Ok(())
    }

    fn segment(&mut self, segment: &Segment, whole: StepReport) -> Result<()> {
        let (graph, stage) = (&*segment.graph.get()?, self.stage());
        let (latest, device) = (segment.plans.latest(), segment.backend.kind());
        let Some(plan) = latest.as_ref().map(|entry| &entry.made) else {
            let mut ids = graph.nodes().iter().map(|node| node.source.clone());
            let (name, kernel) = (ids.next().unwrap_or_default(), "unplanned".into());
            self.report.steps.push(StepReport {
                name,
                fused: ids.collect(),
                kernel,
                device,
                stage,
                ..whole
            });
            return Ok(());
        };
        self.report.arena_size = self.report.arena_size.max(plan.arena_size());
        let (mut tensors, packed) = (vec![None; plan.buffers().len()], packed_weights(graph));
        let (all, mut done) = (plan.steps(), 0);
        while done < all.len() {
            let (stage, within) = (self.stage(), self.within);
            let taken = self.divider().map_or(0..all.len(), |progress| progress.take_steps(all));
            done = taken.end;
            for step in &all[taken] {
                let mut tensor =
                    |span: &Span| self.buffer(plan, span, &whole, &mut tensors[span.buffer]);
                let mut inputs: Vec<_> = step.inputs.iter().map(&mut tensor).collect();
                let outputs = step.outputs.iter().map(tensor).collect();
                let weights = packed.iter().filter(|(node, _)| multiplies(step, node));
                inputs.extend(weights.map(|(_, ty)| self.tensor(ty, Allocation::Packed)));
                let (name, fused) = (step.source.clone(), step.fused.clone());
                let (kernel, planned) = (step.kernel.name(), Some(step.clone()));
                let step = StepReport {
                    name,
                    fused,
                    kernel,
                    device,
                    planned,
                    stage,
                    within,
                    inputs,
                    outputs,
                };
                self.report.steps.push(step);
            }
        }
        Ok(())
    }

    /// The tensor that a span is part of, which is `known` if its buffer was met before.
    fn buffer(
        &mut self,
        plan: &Plan,
        at: &Span,
        whole: &StepReport,
        known: &mut Option<usize>,
    ) -> usize {
        let slot = &plan.buffers()[at.buffer];
        let ty = ValueType::fixed(slot.dtype, &slot.shape);
        let index = *known.get_or_insert_with(|| match at.home {
            Home::Input(input) => whole.inputs[input],
            Home::Output(output) => whole.outputs[output],
            Home::Constant(_) => self.tensor(&ty, Allocation::Constant),
            Home::Arena => self.tensor(&ty, Allocation::Arena(at.bytes.start)),
        });
        let (own, allocation) = &mut self.report.tensors[index];
        if let Allocation::Arena(offset) = allocation {
            *offset = at.bytes.start.min(*offset);
        }
        // An output may be a reshaped buffer, and then keeps its own shape.
        *own = match at.home {
            Home::Output(output) => ValueType::fixed(slot.dtype, &plan.outputs()[output].shape),
            _ => ty,
        };
        index
    }
}

/// Packed weights are inside their kernels, and no operands. So they are found by their node.
fn packed_weights(graph: &Graph) -> Vec<(&Arc<str>, &ValueType)> {
    let reads =
        graph.nodes().iter().flat_map(|node| node.inputs.iter().map(move |&at| (node, &graph[at])));
    let packed = reads.filter(|(_, fact)| matches!(fact.contents, Contents::Packed(_)));
    packed.map(|(node, fact)| (&node.source, &fact.ty)).collect()
}

/// Whether a step does the arithmetic of `node`, and is not just a copy that came with it.
fn multiplies(step: &Step, node: &Arc<str>) -> bool {
    (step.source == *node || step.fused.contains(node)) && step.kernel.flops() > 0
}
