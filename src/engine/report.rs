//! A program as one list of steps and one of tensors, for people and tools to look at.
//!
//! Each segment is shown by its latest plan. The steps inside a branch or a loop follow the step
//! that runs them.

use std::ops::Range;
use std::sync::Arc;

use super::control::Control;
use super::partition::{Part, partition};
use super::segment::Segment;
use super::stages::{ResultId, Source, Work};
use super::{Program, Route};
use crate::backend::Options;
use crate::error::Result;
use crate::graph::{Contents, Graph, Node, ValueType};
use crate::plan::{Home, Plan, Span, Step};

/// What a program does, as far as it has been planned.
#[derive(Debug, Default)]
pub struct PlanReport {
    /// In the order in which they run.
    pub steps: Vec<StepReport>,
    /// All that the steps read and write.
    pub tensors: Vec<TensorReport>,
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
    /// What tuning or a hint chose.
    pub blocks: Vec<(&'static str, usize)>,
    /// The operations of the plain algorithm, if its kernel counts them.
    pub flops: usize,
    /// The type of its first result.
    pub result: Option<ValueType>,
    /// The bytes of the arena that it uses as scratch.
    pub scratch: Range<usize>,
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

/// A buffer that steps read or write.
#[derive(Debug)]
pub struct TensorReport {
    /// Its type. Sizes that no run has shown are open.
    pub ty: ValueType,
    /// Where it lies.
    pub allocation: Allocation,
}

impl Program {
    /// How it was compiled.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Plans each segment whose shapes are the same in every run.
    pub fn plan_ahead(&self) -> Result<()> {
        self.stages.iter().try_for_each(|stage| match &stage.work {
            Work::Segment(segment) => segment.plan_ahead(&self.options),
            _ => Ok(()),
        })
    }

    /// Surveys it. `routes` has a route for each stage of its pipeline, or none.
    pub fn report(&self, routes: &mut [impl Route]) -> Result<PlanReport> {
        let mut routes: Vec<_> = routes.iter_mut().map(|route| route as &mut dyn Route).collect();
        let mut reporter =
            Reporter { report: PlanReport::default(), routes: &mut routes, stage: 0, within: None };
        let ports = self.ports.inputs().iter().enumerate();
        let inputs: Vec<_> = ports
            .map(|(at, port)| reporter.tensor(&self.ports[port.value], Allocation::Input(at)))
            .collect();
        for (at, tensor) in reporter.program(self, &inputs)?.into_iter().enumerate() {
            let allocation = &mut reporter.report.tensors[tensor].allocation;
            if *allocation == Allocation::Heap {
                *allocation = Allocation::Output(at);
            }
        }
        Ok(reporter.report)
    }
}

struct Reporter<'a, 'r> {
    report: PlanReport,
    routes: &'a mut [&'r mut dyn Route],
    stage: usize,
    within: Option<usize>,
}

impl Reporter<'_, '_> {
    fn tensor(&mut self, ty: &ValueType, allocation: Allocation) -> usize {
        self.report.tensors.push(TensorReport { ty: ty.anonymous(), allocation });
        self.report.tensors.len() - 1
    }

    fn step(&mut self, step: StepReport) {
        self.report.steps.push(StepReport { stage: self.stage, within: self.within, ..step });
    }

    /// The route of the present stage, unless that takes all that is left.
    fn route(&mut self) -> Option<&mut dyn Route> {
        let has_choice = self.within.is_none() && self.stage + 1 < self.routes.len();
        if has_choice { Some(self.routes[self.stage]) } else { None }
    }

    /// Adds the steps of a program, and gives its outputs.
    fn program(&mut self, program: &Program, inputs: &[usize]) -> Result<Vec<usize>> {
        let (graph, mut results) = (&*program.graph()?, Vec::<Vec<usize>>::new());
        let parts = partition(graph);
        for (index, stage) in program.stages.iter().enumerate() {
            let operand = |source: &Source| match *source {
                Source::Input(at) => inputs[at],
                Source::Constant(ref tensor) => self.tensor(&tensor.into(), Allocation::Constant),
                Source::Result(ResultId { stage, index }) => results[stage][index],
            };
            let operands: Vec<_> = stage.operands.iter().map(operand).collect();
            results.push(match (&stage.work, parts.get(index)) {
                (Work::Segment(segment), _) => self.segment(segment, operands)?,
                (Work::Control(control, _), Some(Part::Alone(node))) => {
                    self.control(control, graph, node, operands)?
                }
                _ => operands,
            });
        }
        Ok(program.outputs.iter().map(|result| results[result.stage][result.index]).collect())
    }

    fn control(
        &mut self,
        control: &Control,
        graph: &Graph,
        node: &Node,
        inputs: Vec<usize>,
    ) -> Result<Vec<usize>> {
        while self.route().is_some_and(|route| !route.takes_node(&node.source)) {
            self.stage += 1;
        }
        let kernel = match control {
            Control::Evaluate(op) => format!("reference {}", op.name()),
            _ => node.op.name().to_lowercase(),
        };
        let outputs: Vec<_> = node
            .outputs
            .iter()
            .map(|&value| self.tensor(&graph[value], Allocation::Heap))
            .collect();
        let name = node.source.clone();
        self.step(StepReport {
            name,
            kernel,
            inputs,
            outputs: outputs.clone(),
            ..Default::default()
        });
        let outer = self.within.replace(self.report.steps.len() - 1);
        control.each_program(|program| {
            let types = program.ports.inputs().iter().map(|port| &program.ports[port.value]);
            let inputs: Vec<_> = types.map(|ty| self.tensor(ty, Allocation::Heap)).collect();
            self.program(program, &inputs).map(drop)
        })?;
        self.within = outer;
        Ok(outputs)
    }

    fn segment(&mut self, segment: &Segment, inputs: Vec<usize>) -> Result<Vec<usize>> {
        let graph = &*segment.graph()?;
        let types = graph.outputs().iter().map(|port| &graph[port.value]);
        let outputs: Vec<_> = types.map(|ty| self.tensor(ty, Allocation::Heap)).collect();
        match segment.latest_plan() {
            Some(plan) => self.plan(&plan.made, graph, [&inputs, &outputs]),
            None => {
                let mut ids = graph.nodes().iter().map(|node| node.source.clone());
                let (name, kernel) = (ids.next().unwrap_or_default(), "unplanned".into());
                let (fused, outputs) = (ids.collect(), outputs.clone());
                self.step(StepReport {
                    name,
                    fused,
                    kernel,
                    inputs,
                    outputs,
                    ..Default::default()
                });
            }
        }
        Ok(outputs)
    }

    fn plan(&mut self, plan: &Plan, graph: &Graph, ports: [&[usize]; 2]) {
        self.report.arena_size = self.report.arena_size.max(plan.arena_size());
        let mut tensors = vec![None; plan.buffers().len()];
        let packed = packed_weights(graph);
        let mut ahead = plan.steps();
        loop {
            let count = self.route().map_or(ahead.len(), |route| route.takes_steps(ahead));
            for step in ahead.split_off(..count).unwrap_or_default() {
                let [mut inputs, outputs] = [&step.inputs[..], &step.outputs].map(|spans| {
                    let tensor = |span| self.buffer(plan, span, ports, &mut tensors);
                    spans.iter().map(tensor).collect::<Vec<_>>()
                });
                let weights = packed.iter().filter(|(node, _)| multiplies(step, node));
                inputs.extend(weights.map(|(_, ty)| self.tensor(ty, Allocation::Packed)));
                self.step(StepReport { inputs, outputs, ..step.into() });
            }
            if ahead.is_empty() {
                return;
            }
            self.stage += 1;
        }
    }

    /// The tensor that a span is part of. `known` has it for each buffer that was met before.
    fn buffer(
        &mut self,
        plan: &Plan,
        span: &Span,
        [inputs, outputs]: [&[usize]; 2],
        known: &mut [Option<usize>],
    ) -> usize {
        let slot = &plan.buffers()[span.buffer];
        let ty = ValueType::fixed(slot.dtype, &slot.shape);
        let index = *known[span.buffer].get_or_insert_with(|| match span.home {
            Home::Input(at) => inputs[at],
            Home::Output(at) => outputs[at],
            Home::Constant(_) => self.tensor(&ty, Allocation::Constant),
            Home::Arena => self.tensor(&ty, Allocation::Arena(span.bytes.start)),
        });
        let tensor = &mut self.report.tensors[index];
        if let Allocation::Arena(offset) = &mut tensor.allocation {
            *offset = span.bytes.start.min(*offset);
        }
        // An output may be a reshaped buffer, and then keeps its own shape.
        tensor.ty = match span.home {
            Home::Output(at) => ValueType::fixed(slot.dtype, &plan.outputs()[at].shape),
            _ => ty,
        };
        index
    }
}

impl From<&Step> for StepReport {
    fn from(step: &Step) -> Self {
        Self {
            name: step.source.clone(),
            fused: step.fused.clone(),
            kernel: step.kernel.name(),
            blocks: step.kernel.blocks(),
            flops: step.kernel.flops(),
            result: Some(step.result.clone()),
            scratch: step.scratch.clone(),
            ..Self::default()
        }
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
