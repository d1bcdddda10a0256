//! Programs: prepared graphs that plan themselves for the shapes of each run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::cache::Cache;
use super::memo::Memo;
use super::partition::partition;
use super::segment::{Segment, Trimmable};
use super::specialise::output_types;
use super::wiring::{Block, Cuts, Origin, ResultId, Wiring, Work};
use crate::backend::Options;
use crate::error::{Result, error};
use crate::graph::{Graph, Op, Port, ValueType};
use crate::passes::{Capacity, Portable, RunMode, fix_inputs, for_capacity};
use crate::plan::Order;
use crate::sys::OnceCell;
use crate::tensor::{Shape, Tensor, try_collect};

/// Few, since each may hold packed weights of its own.
const CACHED_PROGRAMS: usize = 8;
/// As many as there are plans.
const CACHED_ANSWERS: usize = 64;

/// What follows for the outputs from the shapes of some inputs.
type Answer = OnceCell<Result<Arc<[ValueType]>>>;

/// A compiled graph. Any number of threads may run it at once, each with a workspace of its own.
#[derive(Debug)]
pub struct Program {
    /// Tells a workspace whether it has met this program. It is never 0.
    pub(super) id: u64,
    graphs: Trimmable<(Arc<Graph>, Portable)>,
    /// The name and the type of each input, and of each output.
    pub(super) ports: [Vec<(Arc<str>, ValueType)>; 2],
    pub(super) options: Options,
    pub(super) wiring: Wiring,
    /// For each block.
    pub(super) nested: Vec<Nested>,
    answers: Memo<Option<Shape>, Answer, CACHED_ANSWERS>,
}

/// The programs inside a node.
#[derive(Debug)]
pub(super) enum Nested {
    /// Its branches or its body, if it has any.
    Fixed(Vec<Program>),
    /// Those that a deferred node has built.
    Deferred(Cache<Program>),
}

impl Nested {
    fn of(block: &Block, options: &Options) -> Result<Self> {
        let Work::Node(node) = &block.work else { return Ok(Self::Fixed(Vec::new())) };
        if let Op::Deferred(op) = &node.op {
            let operands = block.operands.iter().zip(&op.by_value);
            let varying =
                operands.map(|(at, &by_value)| by_value && !matches!(at, Origin::Constant(_)));
            return Ok(Self::Deferred(Cache::new(varying.collect(), CACHED_PROGRAMS)));
        }
        let program = |graph: &Arc<Graph>| {
            Program::new((graph.clone(), Portable::default()), Cuts::default(), options)
        };
        node.op.subgraphs().iter().map(program).collect::<Result<_>>().map(Self::Fixed)
    }
}

impl Program {
    /// Optimises `graph` and packs its weights.
    pub fn compile(graph: Graph, options: &Options) -> Result<Self> {
        let (graph, portable) = options.prepare(graph)?;
        Self::new((graph.into(), portable), Cuts::default(), options)
    }

    /// The program of a graph that was prepared with these options, and then stored.
    pub fn assemble(mut graph: Graph, portable: Portable, options: &Options) -> Result<Self> {
        options.restore(&mut graph)?;
        Self::new((graph.into(), portable), Cuts::default(), options)
    }

    fn new(graphs: (Arc<Graph>, Portable), cuts: Cuts, options: &Options) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (id, graph) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), &*graphs.0);
        let options = Options { observer: None, source_weights: None, ..options.clone() };
        let wiring = Wiring::new(graph, cuts, &options)?;
        let nested = try_collect(wiring.blocks.iter().map(|block| Nested::of(block, &options)))?;
        let port = |port: &Port| (port.name.clone(), graph[port.value].anonymous());
        let ports = [graph.inputs(), graph.outputs()].map(|all| all.iter().map(port).collect());
        Ok(Self {
            id,
            graphs: Trimmable::new(graphs),
            ports,
            options,
            wiring,
            nested,
            answers: Memo::default(),
        })
    }

    /// The program in which each input that `tensors` has an entry for is that constant, and is
    /// folded and packed as one. Those inputs may be absent. What is packed already is shared.
    pub fn with_constants(&self, tensors: &[Option<Tensor>]) -> Result<Self> {
        Self::compile(fix_inputs(&*self.graph()?, tensors)?, &self.options)
    }

    /// The program for one kind of run, in which each output is computed by the part that `cut`
    /// gives for it, or else by the last. The weights are shared.
    pub fn derive(&self, mode: Option<RunMode>, cut: &[usize]) -> Result<Self> {
        let graph = match (self.graph()?, mode) {
            (whole, Some(mode)) if self.options.fusing => mode.fused(&whole)?.into(),
            (whole, Some(mode)) => mode.of(&whole)?.into(),
            (whole, None) => whole,
        };
        Self::new(
            (graph, Portable::default()),
            Cuts { parts: cut, ..Cuts::default() },
            &self.options,
        )
    }

    /// The program in which those of some pairs of an output and an input that append do so in
    /// place, if any does. The weights are shared.
    pub fn for_capacity(&self, pairs: &[[usize; 2]]) -> Result<Option<(Self, Capacity)>> {
        let Some((graph, capacity)) = for_capacity(&*self.graph()?, pairs)? else {
            return Ok(None);
        };
        let cuts = Cuts { has_prelude: capacity.has_prelude, ..Cuts::default() };
        Ok(Some((Self::new((graph.into(), Portable::default()), cuts, &self.options)?, capacity)))
    }

    /// Whether an output is an input as it is.
    pub fn forwards(&self, [output, input]: [usize; 2]) -> bool {
        let ResultId { block, index } = self.wiring.outputs[output];
        let Block { operands, work, .. } = &self.wiring.blocks[block];
        matches!((work, operands.get(index)), (Work::Forward, Some(&Origin::Input(own))) if own == input)
    }

    /// The type of each output for inputs of the shapes that are known, or why a run would fail.
    pub fn output_types(&self, shapes: &[Option<Shape>]) -> Result<Arc<[ValueType]>> {
        let answer = self.answers.cell(shapes);
        answer.get_or_try_init(|| Ok(output_types(&*self.graph()?, shapes))).and_then(Clone::clone)
    }

    /// How it was compiled.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Changes what is asked of the order of steps, before anything has been planned.
    pub fn set_order(&mut self, order: Order) {
        self.options.order = Arc::new(order);
    }

    /// The prepared graph, unless it was trimmed. Its ports are those of the source.
    pub fn graph(&self) -> Result<Arc<Graph>> {
        Ok(self.graphs.get()?.0)
    }

    /// What a stored executable needs besides that graph, if the program was compiled or assembled.
    pub fn portable(&self) -> Portable {
        self.graphs.get().unwrap_or_default().1
    }

    /// Whether a part reads an input. The others may be absent.
    pub fn reads(&self, part: usize, input: usize) -> bool {
        self.wiring.readers[input] == Some(part)
    }

    /// Whether a run is one plan, so that all its steps are known before the first.
    pub fn is_one_plan(&self) -> bool {
        self.wiring.blocks.iter().filter(|block| !matches!(block.work, Work::Forward)).count() <= 1
    }

    /// Refuses the hints that the passes have left nothing to act on.
    pub fn check_hints(&self) -> Result<()> {
        let graph = self.graph()?;
        let groups = partition(&graph, graph.needed_with_readers().0, &self.options);
        let groups: Vec<_> = groups.iter().map(|group| &group.nodes[..]).collect();
        self.options.hints.check_optimised(&graph, &groups)
    }

    /// Plans each segment whose shapes are the same in every run.
    pub fn plan_ahead(&self) -> Result<()> {
        self.wiring.blocks.iter().try_for_each(|block| match &block.work {
            Work::Segment(segment) => segment.plan_ahead(&self.options),
            _ => Ok(()),
        })
    }

    /// Frees its graphs, and with them the constants that no plan reads. If it `must_run`, it first
    /// makes the plans that fixed shapes imply, and fails if it would still lack one.
    pub fn trim(&self, must_run: bool) -> Result<()> {
        let segments = || self.wiring.blocks.iter().filter_map(first_segment);
        if must_run && self.graph().is_ok() {
            self.plan_ahead()?;
            let problem = "its shapes are open, and none has been run or warmed up";
            segments()
                .try_for_each(|own| own.plans.latest().map(drop))
                .ok_or(error!(Failure, "{problem}"))?;
        }
        segments().for_each(|segment| segment.graph.trim());
        self.graphs.trim();
        Ok(())
    }

    /// The shape of an output, if a plan that it has for inputs of these shapes tells it.
    pub fn planned_shape(&self, output: usize, shapes: &[Option<Shape>]) -> Option<Shape> {
        let result = self.wiring.outputs[output];
        let block = &self.wiring.blocks[result.block];
        let shape = |origin: &Origin| match origin {
            Origin::Input(input) => shapes.get(*input)?.clone(),
            Origin::Constant(tensor) => Some(tensor.shape().into()),
            Origin::Result(_) => None,
        };
        if let Work::Forward = block.work {
            return shape(&block.operands[result.index]);
        }
        let key: Vec<_> =
            block.operands.iter().map(|at| Some((shape(at)?, None))).collect::<Option<_>>()?;
        let plan = first_segment(block)?.plans.find(|own| own == key)?;
        Some(plan.made.outputs()[result.index].shape.clone())
    }
}

/// A block's segment, if the program's inputs alone choose the plan. For any other, no caller could
/// tell which plans are yet to come.
fn first_segment(block: &Block) -> Option<&Segment> {
    let Work::Segment(segment) = &block.work else { return None };
    (!block.operands.iter().any(|origin| matches!(origin, Origin::Result(_)))).then_some(segment)
}
