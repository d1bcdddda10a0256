//! Lowering: fuses the nodes of a graph whose shapes are all known into kernels.
//!
//! A value that one node reads stays [`Lazy`], so that the reader can compute it on the way in, or
//! join the epilogue of the kernel that produces it.

mod attention;
mod blas;
mod blockwise;
mod elementwise;
mod indexed;
mod lazy;
mod matmul;
mod moves;
mod product;
mod race;
mod recurrent;
mod rows;
mod size;
mod steps;
mod support;
mod tile;
mod window;

use std::collections::HashMap;
use std::ops::Range;

use lazy::Lazy;
use size::Size;
pub use support::supports;

use super::Cuda;
use super::arithmetic::Arithmetic;
use super::binaries::Wanted;
use super::code::{Code, Expr, Template};
use crate::backend::{OpenAxes, Options, Position};
use crate::error::{Result, error};
use crate::graph::{Fact, Graph, Node, Op, Value};
use crate::plan::{Memory, Plan, PlanBuilder, Saving, Sources};
use crate::tensor::{DType, Shape};

/// Kernels count positions in 32 bits, with room for a sign and for a last, partial block.
const MAX_ELEMENTS: usize = (1 << 31) - (1 << 20);

struct Lowering<'a> {
    cuda: &'a Cuda,
    graph: &'a Graph,
    open: &'a OpenAxes,
    options: &'a Options,
    builder: PlanBuilder,
    /// The node that is being lowered.
    position: Position<'a>,
    /// For each value, the nodes that read it, and a `None` for each output that it is.
    readers: Vec<Vec<Option<&'a Node>>>,
    values: Vec<Option<Lazy>>,
    /// The concatenations so far, by their operands and their axis.
    joined: HashMap<(&'a [Value], usize), Lazy>,
    wanted: Vec<Wanted>,
}

/// The plan for a graph in which every shape is known, and every node [is supported](supports).
pub fn lower(cuda: &Cuda, graph: &Graph, open: &OpenAxes, options: &Options) -> Result<Plan> {
    let mut lowering = Lowering::new(cuda, graph, open, options);
    let (outputs, nodes) = (graph.output_values(), graph.needed_with_readers().0);
    let reads = nodes.iter().flat_map(|&node| node.inputs.iter().map(move |x| (x, Some(node))));
    for (value, reader) in reads.chain(outputs.iter().map(|value| (value, None))) {
        check_size(&graph[*value].shape()?)?;
        lowering.readers[value.index()].push(reader);
    }
    for port in graph.inputs() {
        let Fact { ty, .. } = &graph[port.value];
        let view = lowering.builder.input(ty.dtype, &ty.shape()?);
        lowering.set(port.value, Lazy::of(&view, ty.dtype))?;
    }
    for (done, &node) in nodes.iter().enumerate() {
        lowering.position = Position { node: &node.source, done, total: nodes.len() };
        lowering.builder.sources = Sources::from_elem(node.source.clone(), 1);
        lowering.node(node).map_err(|error| node.blame(error))?;
    }
    for value in outputs {
        let lazy = lowering.take(value)?;
        let view = match lazy.as_view() {
            Some(view)
                if view.dtype == lazy.expr.dtype && lowering.builder.can_be_output(&view) =>
            {
                view
            }
            _ => lowering.copy(lazy, graph[value].dtype)?,
        };
        lowering.builder.make_output(&view);
    }
    lowering.finish()
}

fn check_size(shape: &[usize]) -> Result<()> {
    match shape.iter().product::<usize>() {
        ..=MAX_ELEMENTS => Ok(()),
        _ => Err(error!(
            OutOfMemory,
            "the shape {shape:?} has over {MAX_ELEMENTS} elements, the most on a GPU"
        )),
    }
}

impl<'a> Lowering<'a> {
    fn new(cuda: &'a Cuda, graph: &'a Graph, open: &'a OpenAxes, options: &'a Options) -> Self {
        let (builder, position, joined, wanted) = Default::default();
        let (readers, values) =
            (vec![Vec::new(); graph.value_count()], vec![None; graph.value_count()]);
        Self { cuda, graph, open, options, builder, position, readers, values, joined, wanted }
    }

    fn finish(self) -> Result<Plan> {
        let Options { order, memory, .. } = self.options;
        // Values are computed again, since a file would be far slower than that.
        let saving =
            if let Saving::Swap(_) = memory.saving { Saving::Evict } else { memory.saving.clone() };
        let plan = self.builder.into_plan((1, order, &Memory { saving, ..memory.clone() }), Ok)?;
        self.cuda.binaries.load(self.wanted).map(|()| plan)
    }

    fn node(&mut self, node: &'a Node) -> Result<()> {
        let (graph, result) = (self.graph, node.outputs[0]);
        // An earlier step may have done its work too.
        if self.values[result.index()].is_some() {
            return Ok(());
        }
        if node.outputs.iter().all(|&value| graph[value].may_be_empty()) {
            return node.outputs.iter().try_for_each(|&value| {
                let view = self.builder.allocate(graph[value].dtype, &graph[value].shape()?);
                self.set(value, Lazy::of(&view, view.dtype))
            });
        }
        let lazy = match &node.op {
            Op::Unary(_) | Op::Binary(_) | Op::Select(_) | Op::Cast(_) => self.elementwise(node)?,
            Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_) | Op::Slice(_) => {
                self.rearrange(node)?
            }
            Op::Concat(op) => self.concat(node, op.axis)?,
            Op::Pad(op) => self.pad(node, *op)?,
            Op::Gather(_) | Op::GatherElements(_) | Op::GatherNd(_) => self.gather(node)?,
            Op::ScatterElements(op) => self.scatter(node, op.combine)?,
            Op::ScatterNd(op) => self.scatter(node, op.combine)?,
            Op::Reduce(op) => {
                self.take(node.inputs[0]).and_then(|x| self.reduce(x, op.kind, &op.axes))?
            }
            Op::ArgReduce(op) => self.arg_reduce(node, *op)?,
            Op::Cumulative(op) => self.cumulative(node, *op)?,
            Op::Softmax(op) => {
                self.take(node.inputs[0]).and_then(|x| self.softmax(x, *op, [false; 2]))?
            }
            Op::Normalize(op) => self.normalize(node, *op)?,
            Op::MatMul(op) => self.matmul_node(node, *op)?,
            Op::BlockMatMul(op) => self.block_matmul(node, op.format)?,
            Op::IntegerMatMul(_) => self.integer_matmul(node)?,
            Op::Conv(op) => self.conv(node, op)?,
            Op::Pool(op) => self.pool(node, op)?,
            Op::Attention(op) => self.attention(node, *op)?,
            Op::Recurrent(op) => return self.recurrent(node, op),
            op => return Err(error!(Internal, "{} was not computed in planning", op.name())),
        };
        self.set(result, lazy)
    }

    /// Notes what a value is. If several read it, it is computed now.
    fn set(&mut self, value: Value, mut lazy: Lazy) -> Result<()> {
        (lazy.shape, lazy.open) = (self.graph[value].shape()?, self.open.of(value));
        let readers = &self.readers[value.index()];
        let is_shared = readers.len() > 1 || !self.options.fusing;
        if is_shared && lazy.as_view().is_none() {
            let is_multiplied = |node: &Node| {
                matches!(node.op, Op::MatMul(_) | Op::Conv(_)) && node.inputs[0] == value
            };
            let dtype = match readers.iter().copied().collect::<Option<Vec<_>>>() {
                None => lazy.expr.dtype,
                Some(nodes) => self.storage(&lazy, nodes.into_iter().any(is_multiplied)),
            };
            lazy = self.stored_as(lazy, dtype)?;
        }
        self.values[value.index()] = Some(lazy);
        Ok(())
    }

    /// An operand of the node that is being lowered.
    fn take(&mut self, value: Value) -> Result<Lazy> {
        if self.values[value.index()].is_none() {
            let tensor = self.graph[value]
                .to_tensor()?
                .ok_or_else(|| error!(Internal, "{value:?} is lost"))?;
            let view = self.builder.constant(&tensor);
            self.set(value, Lazy::of(&view, view.dtype))?;
        }
        let own = &mut self.values[value.index()];
        let lazy = if self.readers[value.index()].len() > 1 { own.clone() } else { own.take() };
        lazy.ok_or_else(|| error!(Internal, "{value:?} is lost"))
    }

    /// The node that alone reads a value, if its work may join the value's step.
    fn sole_reader(&self, value: Value) -> Option<&'a Node> {
        match self.readers[value.index()][..] {
            [reader] if self.options.fusing => reader,
            _ => None,
        }
    }

    /// The type to store a value in. A 16-bit precision narrows what comes from a product or
    /// `is_multiplied` itself, and leaves masks, coordinates and the like as they are.
    fn storage(&self, lazy: &Lazy, is_multiplied: bool) -> DType {
        match lazy.expr.dtype {
            DType::F32 if is_multiplied || lazy.expr.is_narrow() => {
                Arithmetic::of_values(self.options.precision).stored()
            }
            dtype => dtype,
        }
    }

    fn result_shape(&self, node: &Node) -> Result<Shape> {
        self.graph[node.outputs[0]].shape()
    }

    /// The size of a node's result along the axes that `pick` gives for its rank.
    fn result_size(&self, node: &Node, pick: fn(usize) -> Range<usize>) -> Result<Size> {
        let shape = self.result_shape(node)?;
        Ok(Size::along(&shape, self.open.of(node.outputs[0]), pick(shape.len())))
    }

    /// A value that the node being lowered gives, with this shape.
    fn lazy(&self, expr: Expr, shape: &[usize]) -> Lazy {
        Lazy { sources: self.builder.sources.clone(), ..Lazy::new(expr, shape) }
    }

    fn code(&self, template: Template, name: impl Into<String>) -> Code {
        let mut code = Code::new(template, name, !self.open.is_empty());
        code.define("DEPENDENT", u8::from(self.cuda.gpu.card.has_dependent_launch));
        code
    }
}
