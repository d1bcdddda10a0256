//! How to compile, and for which backends.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cpu::Cpu;
use super::{Backend, Hints, OpenAxes, Tuner};
use crate::error::Result;
use crate::graph::{Graph, Node, Op, Values};
use crate::passes::{Observer, Pipeline, Point, Portable, SourceWeights, Target};
use crate::plan::{Arena, Launch, Memory, Operands, Order};
use crate::tensor::{DType, Tensor, recycle_pages};

/// How exact products have to be. It is a permission, not an order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Precision {
    /// As exact as float32.
    #[default]
    #[serde(rename = "float32")]
    Exact,
    /// A relative error under 2e-5.
    #[serde(rename = "high")]
    High,
    /// IEEE's 16-bit floats.
    #[serde(rename = "float16")]
    F16,
    /// bfloat16.
    #[serde(rename = "bfloat16")]
    BF16,
}

impl Precision {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Exact, Self::High, Self::BF16, Self::F16];

    /// What a configuration calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::High => "high",
            Self::F16 => "fp16",
            Self::BF16 => "bf16",
        }
    }
}

/// How to compile.
#[derive(Clone, Debug)]
pub struct Options {
    /// Is offered each node first.
    pub device: Option<Arc<dyn Backend>>,
    /// Takes every other node, and folds constants.
    pub host: Arc<dyn Backend>,
    /// The most threads of the host that will run a step.
    pub threads: usize,
    /// How exact products have to be.
    pub precision: Precision,
    /// Whether several nodes may become one node or one step.
    pub fusing: bool,
    /// Whether images stay NHWC between layers, and weights are packed ahead.
    pub optimize_data: bool,
    /// What is asked of the arena.
    pub memory: Memory,
    /// What is asked of the order of steps.
    pub order: Arc<Order>,
    /// What is asked of single nodes.
    pub hints: Arc<Hints>,
    /// Chooses algorithms and blocks, in place of the kernels' formulas.
    pub tuner: Option<Arc<Tuner>>,
    /// Sees the passes over the outermost graph.
    pub observer: Option<Arc<dyn Observer>>,
    /// Is told of each weight as it is packed.
    pub source_weights: Option<Arc<SourceWeights>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            device: None,
            host: Cpu::of_process(),
            threads: 1,
            precision: Precision::Exact,
            fusing: true,
            optimize_data: true,
            memory: Memory::default(),
            order: Arc::default(),
            hints: Arc::default(),
            tuner: None,
            observer: None,
            source_weights: None,
        }
    }
}

impl Options {
    /// The device, if it takes a node. Hints for a kernel or a core are the host's to follow.
    pub fn device_for(&self, graph: &Graph, node: &Node) -> Option<&Arc<dyn Backend>> {
        let is_free = || self.hints.0.get(&node.source).is_none_or(|hint| !hint.needs_host());
        self.device.as_ref().filter(|device| is_free() && device.supports(graph, node))
    }

    /// The backend that takes a node.
    pub fn backend_for(&self, graph: &Graph, node: &Node) -> &Arc<dyn Backend> {
        self.device_for(graph, node).unwrap_or(&self.host)
    }

    fn backends(&self) -> impl Iterator<Item = &Arc<dyn Backend>> {
        self.device.iter().chain([&self.host])
    }

    /// What users know the device by.
    pub fn device_description(&self) -> String {
        self.device.as_ref().map_or("cpu".into(), |device| device.description())
    }

    /// The names of the backends.
    pub fn target_name(&self) -> String {
        self.backends().map(|backend| backend.name()).collect::<Vec<_>>().join(" and ")
    }

    /// Runs the portable passes and the backends' own, and packs the weights.
    pub fn prepare(&self, graph: Graph) -> Result<(Graph, Portable)> {
        let (&Self { fusing, optimize_data, .. }, observer) = (self, self.observer.as_deref());
        recycle_pages(|| Pipeline { fusing, optimize_data, observer, target: self }.run(graph))
    }

    /// Makes a graph usable that was prepared with these options, and then stored.
    pub fn restore(&self, graph: &mut Graph) -> Result<()> {
        self.backends().try_for_each(|backend| backend.restore(graph, self))
    }
}

impl Target for Options {
    fn prepare(&self, point: Point, graph: Graph) -> Result<Graph> {
        self.backends().try_fold(graph, |graph, backend| backend.prepare(point, graph, self))
    }

    fn packs_pieces<'a>(&self, graph: &'a Graph, node: &Node) -> Option<&'a Node> {
        self.backend_for(graph, node).packs_pieces(graph, node, self)
    }

    fn evaluate(&self, op: &Op, operands: &[&Tensor]) -> Result<Vec<Tensor>> {
        let mut graph = Graph::default();
        let operands: Values = operands.iter().map(|&x| graph.constant(x.clone())).collect();
        for result in graph.apply_many(op.clone(), &operands)? {
            graph.output("", result);
        }
        // Hints, tuning and a budget are for the runs of the program.
        let (host, threads) = (self.host.clone(), self.threads);
        let options = Self { host: host.clone(), threads, ..Self::default() };
        let plan = &host.plan(&graph, &OpenAxes::default(), &options)?;
        let mut results = vec![Tensor::zeros(DType::U8, &[0])?; plan.outputs().len()];
        let slots = results.iter_mut().zip(plan.outputs());
        let slots = slots.map(|(result, slot)| result.overwrite_at(None, slot.dtype, &slot.shape));
        let outputs = slots.collect::<Result<Vec<_>>>()?;
        // SAFETY: each output is a tensor of its own, which outlives the run.
        #[expect(unsafe_code, reason = "a stream takes its operands by their addresses")]
        let operands = unsafe { Operands::new(&[], &outputs) };
        let (steps, arena) = (0..plan.steps().len(), &mut Arena::default());
        host.stream()?.run(Launch { plan, steps, operands, arena, threads, watcher: &mut () })?;
        Ok(results)
    }
}
