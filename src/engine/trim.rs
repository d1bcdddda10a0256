//! Lets a program give up its graphs, and go on with the plans that it has.

use std::sync::Arc;

use super::Program;
use super::segment::Segment;
use super::stages::{Source, Stage, Work};
use crate::error::{Result, error};
use crate::graph::{Graph, ValueType};
use crate::sys::Mutex;
use crate::tensor::Shape;

/// A graph, until it is freed.
#[derive(Debug)]
pub struct Blueprint(Mutex<Option<Arc<Graph>>>);

impl Blueprint {
    pub fn new(graph: impl Into<Arc<Graph>>) -> Self {
        Self(Mutex::new(Some(graph.into())))
    }

    pub fn get(&self) -> Result<Arc<Graph>> {
        let graph = self.0.lock().clone();
        graph.ok_or_else(|| {
            error!(Failure, "the executable was trimmed, and only runs the shapes that it had run")
        })
    }

    pub fn free(&self) {
        let _graph = self.0.lock().take();
    }
}

/// The ports of `graph` with their types, and nothing between them.
pub fn ports_of(graph: &Graph) -> Result<Graph> {
    let mut ports = Graph::default();
    for port in graph.inputs() {
        ports.input(port.name.clone(), &graph[port.value])?;
    }
    for port in graph.outputs() {
        let value = ports.placeholder(&graph[port.value])?;
        ports.output(port.name.clone(), value);
    }
    Ok(ports)
}

impl Stage {
    /// Its segment, if the program's inputs alone choose the plan. For any other, no caller could
    /// tell which plans are yet to come.
    fn first_segment(&self) -> Option<&Segment> {
        let Work::Segment(segment) = &self.work else { return None };
        (!self.operands.iter().any(|source| matches!(source, Source::Result(_)))).then_some(segment)
    }
}

impl Program {
    /// Makes the plans that fixed shapes imply, and fails if it would still lack one to run at all.
    pub fn expect_planned(&self) -> Result<()> {
        if self.graph.get().is_ok() {
            self.plan_ahead()?;
        }
        let mut segments = self.stages.iter().filter_map(Stage::first_segment);
        match segments.all(|segment| segment.latest_plan().is_some()) {
            true => Ok(()),
            false => {
                Err(error!(Failure, "its shapes are open, and none has been run or warmed up"))
            }
        }
    }

    /// Frees its graph, and with that the constants that no plan reads.
    pub fn trim(&self) {
        self.graph.free();
        let _portable = std::mem::take(&mut *self.portable.lock());
        self.stages.iter().filter_map(Stage::first_segment).for_each(Segment::trim);
    }

    /// The type of an output, if a plan that was kept for inputs of these shapes tells it.
    pub fn planned_type(&self, output: usize, shapes: &[Shape]) -> Option<ValueType> {
        let result = self.outputs[output];
        let stage = &self.stages[result.stage];
        let shape = |source: &Source| match source {
            Source::Input(input) => shapes.get(*input).cloned(),
            Source::Constant(tensor) => Some(tensor.shape().into()),
            Source::Result(_) => None,
        };
        let shapes: Vec<Shape> = stage.operands.iter().map(shape).collect::<Option<_>>()?;
        match &stage.work {
            Work::Forward => {
                let dtype = self.ports[self.ports.outputs()[output].value].dtype;
                Some(ValueType::fixed(dtype, &shapes[result.index]))
            }
            _ => stage.first_segment()?.planned_type(result.index, &shapes),
        }
    }
}
