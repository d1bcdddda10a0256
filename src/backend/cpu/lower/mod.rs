//! Lowering: picks the kernels for a graph whose shapes are all known, and places its buffers.
//!
//! A value that one node reads is kept pending, so that the reader can join its step. That is how
//! a bias, a residual and an activation join a product, and how elementwise chains become one pass.

mod attention;
mod backward;
mod blend;
mod blockwise;
mod builder;
mod choices;
mod conv;
mod elementwise;
mod extremes;
mod groups;
mod indexed;
mod integer;
mod lines;
mod matmul;
mod moves;
mod narrow;
mod opaque;
mod pack;
mod product;
mod race;
mod random;
mod recurrent;
mod repeated;
mod requantize;
mod restore;
mod sampling;
mod tabulated;

pub use blockwise::lacks_packing;
use builder::CpuBuilder;
pub use choices::{CONV_KERNELS, Chooser};
use elementwise::Expression;
use extremes::{Pairs, find_pairs};
use lines::Normalized;
use narrow::{Readers, find_readers, recoded};
use odla_kernels::Form;
pub use pack::{joined_weights, pack_weights};
use product::Product;
pub use race::Choice;
use repeated::Repeated;
use requantize::Requantized;
pub use restore::assemble_weights;
use tabulated::Tabulated;

use crate::backend::Position;
use crate::backend::cpu::kernels::Reference;
use crate::error::{Result, error};
use crate::graph::primitive::Binary;
use crate::graph::{Graph, Node, Op, Value};
use crate::plan::{Plan, Sources, View};
use crate::tensor::{DType, Shape, try_collect};

/// How far the lowering of a value has come.
#[expect(clippy::large_enum_variant, reason = "it lasts only while a plan is made")]
enum Lowered {
    /// Its elements are in a buffer.
    View(View),
    /// Its step may take in more elementwise nodes.
    Expression(Expression),
    /// Its step may take in a bias, a residual and an activation.
    Product(Product),
    /// Its step may take in a scale and an offset.
    Normalized(Normalized),
    /// Its step may take in a residual, and may write floats or bytes.
    Requantized(Requantized),
    /// Its step may repeat elements along more axes.
    Repeated(Repeated),
    /// It is in a buffer, in another form than floats.
    Narrow(View, Form),
    /// It is a function of bytes that are in a buffer. Any number of readers may extend that.
    Tabulated(Tabulated),
}

struct Lowering<'a> {
    graph: &'a Graph,
    /// Its position is the node that is being lowered.
    chooser: Chooser<'a>,
    builder: CpuBuilder,
    readers: Vec<u32>,
    reading: Readers<'a>,
    /// With the nodes of its step, for a value that is pending.
    values: Vec<Option<(Lowered, Sources)>>,
    extremes: Pairs,
}

/// The plan for a graph in which every shape is known and nothing is a string.
pub fn lower(graph: &Graph, chooser: Chooser) -> Result<Plan> {
    let (outputs, (mut nodes, readers)) = (graph.output_values(), graph.needed_with_readers());
    let values = try_collect(graph.values().map(|_| Ok(None)))?;
    let builder = CpuBuilder::new(chooser.cpu.isa);
    let (reading, extremes) = (find_readers(graph, &nodes, chooser), find_pairs(graph, &nodes));
    let mut lowering = Lowering { graph, chooser, builder, readers, reading, values, extremes };
    for port in graph.inputs() {
        let view = lowering.builder.input(graph[port.value].dtype, &graph[port.value].shape()?);
        lowering.set(port.value, Lowered::View(view));
    }
    let mut groups = lowering.find_groups(&mut nodes);
    for (done, &node) in nodes.iter().enumerate() {
        lowering.chooser.position = Position { node: &node.source, done, total: nodes.len() };
        lowering.builder.sources = Sources::from_elem(node.source.clone(), 1);
        let lowered = match node.outputs.first().and_then(|result| groups.remove(result)) {
            Some(group) => lowering.group(node, group),
            None => lowering.node(node),
        };
        lowered.map_err(|error| node.blame(error))?;
    }
    for value in outputs {
        let view = lowering.view(value)?;
        lowering.builder.output(&view);
    }
    lowering.builder.finish(chooser.options)
}

impl Lowering<'_> {
    fn node(&mut self, node: &Node) -> Result<()> {
        let is_empty = |&value: &Value| self.graph[value].element_count().known() == Some(0);
        if node.outputs.iter().all(is_empty) {
            return self.allocate_results(node).map(drop);
        }
        // Their products read the image itself.
        if self.opaque(node)?
            || matches!(node.op, Op::Patches(_)) && self.windows_of(node)?.is_some()
        {
            return Ok(());
        }
        // Kernels need not cope with sums of nothing.
        let ordinary = matches!(node.op, Op::Concat(_) | Op::Reshape(_) | Op::Broadcast(_))
            || matches!(node.op, Op::CachedAttention(_) | Op::Append(_))
            || !node.inputs.iter().any(is_empty);
        let ordinary = ordinary && !self.chooser.options.hints.wants_reference(&node.source);
        if ordinary && self.kernel(node)? { Ok(()) } else { self.reference(node) }
    }

    /// Lowers a node to a view or a kernel, if there is one for it.
    fn kernel(&mut self, node: &Node) -> Result<bool> {
        let float = self.graph[node.outputs[0]].dtype == DType::F32;
        let lowered = match &node.op {
            Op::Reshape(_) if let Some(product) = self.regroup_product(node)? => {
                Some(Lowered::Product(product))
            }
            Op::Reshape(_) | Op::Slice(_) | Op::Transpose(_)
                if let Some(Lowered::Tabulated(own)) = self.pending(node.inputs[0]) =>
            {
                let mut own = own.clone();
                own.codes = self.rearrange(node, own.codes)?;
                Some(Lowered::Tabulated(own))
            }
            Op::Reshape(_) | Op::Slice(_)
                if let Some((x, form)) = self.narrowed(node.inputs[0], |_| true) =>
            {
                Some(Lowered::Narrow(self.rearrange(node, x)?, form))
            }
            Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_) | Op::Slice(_) => {
                let x = self.view(node.inputs[0])?;
                Some(Lowered::View(self.rearrange(node, x)?))
            }
            Op::Concat(_) if let joined @ Some(_) = self.narrow_concat(node)? => joined,
            Op::Concat(concat) => Some(Lowered::View(self.concat(node, concat.axis)?)),
            Op::Pad(pad) => self.pad(node, *pad)?.map(Lowered::View),
            Op::Append(append) => Some(Lowered::View(self.append(node, append.axis)?)),
            Op::Gather(_) | Op::BlockGather(_) if let rows @ Some(_) = self.embedding(node)? => {
                rows.map(Lowered::View)
            }
            Op::Gather(gather) if let own @ Some(_) = self.repeat(node, gather.axis)? => {
                own.map(Lowered::Repeated)
            }
            Op::Gather(gather) => Some(Lowered::View(self.gather(node, gather.axis)?)),
            Op::GatherNd(gather) => {
                Some(Lowered::View(self.at_rows(node, gather.batch_rank, None)?))
            }
            Op::ScatterNd(scatter)
                if scatter.combine == Some(Binary::Add)
                    && let sums @ Some(_) = self.add_runs(node)? =>
            {
                sums.map(Lowered::View)
            }
            Op::ScatterNd(scatter) if let update @ Some(_) = self.update(node, scatter.combine) => {
                Some(Lowered::View(self.at_rows(node, 0, update)?))
            }
            Op::GatherElements(gather) => {
                self.at_elements(node, gather.axis, None)?.map(Lowered::View)
            }
            Op::ScatterElements(scatter)
                if let update @ Some(_) = self.update(node, scatter.combine) =>
            {
                self.at_elements(node, scatter.axis, update)?.map(Lowered::View)
            }
            Op::ArgReduce(op) if self.can_rank(node.inputs[0], op.axis) => {
                Some(Lowered::View(self.arg_reduce(node, *op)?))
            }
            Op::TopK(op) if self.can_rank(node.inputs[0], op.axis) => {
                return self.top_k(node, *op).map(|()| true);
            }
            Op::Reduce(reduce) => self.reduce(node, reduce)?.map(Lowered::View),
            Op::Cumulative(op) => self.cumulative(node, *op)?.map(Lowered::View),
            Op::Cast(_) if let own @ Some(_) = self.tabulate(node)? => own.map(Lowered::Tabulated),
            Op::Cast(cast) => Some(self.cast(node, *cast)?),
            Op::Unary(_) | Op::Binary(_) | Op::Select(_) => Some(self.elementwise(node)?),
            Op::IntegerMatMul(_) => self.integer_matmul(node)?,
            Op::Random(random) => Some(Lowered::View(self.random(node, random)?)),
            Op::MatMul(matmul) if !float => self.plain_matmul(node, *matmul)?.map(Lowered::View),
            _ if !float => None,
            Op::MatMul(matmul) => Some(Lowered::Product(self.matmul(node, *matmul)?)),
            Op::Attention(attention) => self.attention(node, *attention)?.map(Lowered::View),
            Op::CachedAttention(op) => Some(Lowered::View(self.cached_attention(node, *op)?)),
            Op::BlockMatMul(op) => self.block_matmul(node, *op)?.map(Lowered::Product),
            Op::ExpertMatMul(op) => self.experts(node, *op)?.map(Lowered::View),
            Op::Conv(conv) => self.conv(node, conv)?,
            Op::Pool(pool) => self.pool(node, pool)?,
            Op::Softmax(softmax) => Some(Lowered::View(self.softmax(node, *softmax)?)),
            Op::Normalize(norm) => Some(Lowered::Normalized(self.normalize(node, *norm)?)),
            Op::AtMaxima(op) if op.spreads => {
                self.max_pool_gradient(node, &op.pool)?.map(Lowered::View)
            }
            Op::Recurrent(layer) => return self.recurrent(node, layer),
            _ => None,
        };
        let Some(lowered) = lowered else { return Ok(false) };
        let (result, is_shared) = (node.outputs[0], matches!(lowered, Lowered::Tabulated(_)));
        self.set(result, lowered);
        let is_due = self.readers[result.index()] > 1 && !is_shared || !self.chooser.options.fusing;
        if is_due && self.narrowed(result, |_| true).is_none() {
            self.view(result)?;
        }
        Ok(true)
    }

    fn reference(&mut self, node: &Node) -> Result<()> {
        let graph = self.graph;
        let variable = node.inputs.iter().filter(|&&value| !graph[value].is_constant());
        let inputs = variable.map(|&value| self.dense(value)).collect::<Result<Vec<_>>>()?;
        let kernel = Reference {
            op: node.op.clone(),
            operands: node.inputs.iter().map(|&value| graph[value].clone()).collect(),
            results: node.outputs.iter().map(|&value| graph[value].ty.clone()).collect(),
        };
        let outputs = self.allocate_results(node)?;
        self.builder.step(kernel, &inputs, &outputs.iter().collect::<Vec<_>>());
        Ok(())
    }

    /// Gives each result of a node a dense buffer.
    fn allocate_results(&mut self, node: &Node) -> Result<Vec<View>> {
        let allocate = |&value: &Value| {
            let view = self.builder.allocate(self.graph[value].dtype, &self.graph[value].shape()?);
            self.set(value, Lowered::View(view.clone()));
            Ok(view)
        };
        node.outputs.iter().map(allocate).collect()
    }

    fn set(&mut self, value: Value, lowered: Lowered) {
        self.values[value.index()] = Some((lowered, self.builder.sources.clone()));
    }

    /// What a value is, while its step has not been added and its one reader may still join it.
    fn pending(&self, value: Value) -> Option<&Lowered> {
        self.values[value.index()].as_ref().map(|(lowered, _)| lowered)
    }

    /// Takes a pending value for its reader to extend, and takes on its sources.
    fn take(&mut self, value: Value) -> Option<Lowered> {
        let (lowered, mut sources) = self.values[value.index()].take()?;
        sources.append(&mut self.builder.sources);
        self.builder.sources = sources;
        Some(lowered)
    }

    /// Notes that the step in the making does the work of a pending value too.
    fn credit(&mut self, value: Value) {
        let sources = self.values[value.index()].iter().flat_map(|(_, sources)| sources);
        self.builder.sources.extend(sources.cloned());
    }

    /// Where the elements of a value are. This adds its step, if that is still pending.
    fn view(&mut self, value: Value) -> Result<View> {
        if let Some(Lowered::View(view)) = self.pending(value) {
            return Ok(view.clone());
        }
        let reader = std::mem::take(&mut self.builder.sources);
        let view = match self.take(value) {
            Some(Lowered::View(view)) => view,
            Some(Lowered::Expression(expression)) => expression.emit(&mut self.builder),
            Some(Lowered::Product(product)) => product.emit(&mut self.builder, Form::Floats),
            Some(Lowered::Normalized(normalized)) => normalized.emit(&mut self.builder),
            Some(Lowered::Requantized(own)) => own.emit(&mut self.builder, Form::Floats),
            Some(Lowered::Repeated(own)) => own.emit(&mut self.builder),
            Some(Lowered::Tabulated(own)) => own.emit(&mut self.builder),
            Some(Lowered::Narrow(view, form)) => {
                recoded(&mut self.builder, (view, form), Form::Floats)
            }
            None => {
                let constant = self.graph[value].to_tensor()?;
                self.builder
                    .constant(&constant.ok_or_else(|| error!(Internal, "{value:?} is lost"))?)
            }
        };
        self.builder.sources = reader;
        self.set(value, Lowered::View(view.clone()));
        Ok(view)
    }

    /// A view of a value that `suits` the reader, which a dense one must.
    fn view_that(&mut self, value: Value, suits: impl Fn(&View) -> bool) -> Result<View> {
        let view = self.view(value)?;
        if suits(&view) {
            return Ok(view);
        }
        let copy = self.builder.copied(&view);
        self.set(value, Lowered::View(copy.clone()));
        Ok(copy)
    }

    fn dense(&mut self, value: Value) -> Result<View> {
        self.view_that(value, View::is_dense)
    }

    /// The shape of the first result of a node.
    fn result_shape(&self, node: &Node) -> Result<Shape> {
        self.graph[node.outputs[0]].shape()
    }
}
