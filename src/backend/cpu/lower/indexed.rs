//! Lowers the primitives that read or write where indices point, and those that find such indices.

use odla_kernels::Ranking;

use super::{Lowered, Lowering};
use crate::backend::cpu::kernels::{AddRuns, ArgBest, Gather, Scatter, TopPositions, Update};
use crate::error::Result;
use crate::graph::primitive::{ArgReduce, Binary, TopK, Transpose};
use crate::graph::{Node, Op, Value};
use crate::passes::source;
use crate::plan::View;
use crate::tensor::shape::split_at_axis;
use crate::tensor::{DType, Shape, Tensor};

/// The gather of the blocks behind `axes` of `x`, with `rows` rows of indices each time.
fn blocks(x: &View, axes: std::ops::Range<usize>, indices: &View, rows: &[usize]) -> Gather {
    Gather {
        rows: rows.iter().product(),
        batched: true,
        block: x.shape[axes.end..].iter().product::<usize>() * x.dtype.size(),
        sizes: x.shape[axes].into(),
        index_type: indices.dtype,
    }
}

/// Whether `data` is one repeated element, which a scatter fills its result with.
fn is_filling(data: &View, update: Option<Update>) -> bool {
    update.is_some() && data.extent().len() == 1
}

/// Whether a gather or a scatter can read an operand as it lies.
fn suits(operand: usize, view: &View, update: Option<Update>) -> bool {
    view.is_dense() || operand == 0 && is_filling(view, update)
}

impl Lowering<'_> {
    pub(super) fn gather(&mut self, node: &Node, axis: usize) -> Result<View> {
        let (x, shape) = (self.dense(node.inputs[0])?, self.result_shape(node)?);
        let indices = self.dense(node.inputs[1])?;
        let kernel = blocks(&x, axis..axis + 1, &indices, &indices.shape);
        Ok(self.builder.compute(
            Gather { batched: false, ..kernel },
            [&x, &indices],
            x.dtype,
            &shape,
        ))
    }

    /// A gather by rows of indices, or a scatter if there is an `update`.
    pub(super) fn at_rows(
        &mut self,
        node: &Node,
        batch: usize,
        update: Option<Update>,
    ) -> Result<View> {
        let operands = node
            .inputs
            .iter()
            .enumerate()
            .map(|(at, &x)| self.view_that(x, |view| suits(at, view, update)));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let (indices, last) = (&operands[1], operands[1].shape.len() - 1);
        let axes = batch..batch + indices.shape[last];
        let gather = blocks(&operands[0], axes, indices, &indices.shape[batch..last]);
        Ok(self.gather_or_scatter(gather, update, &operands, &self.result_shape(node)?))
    }

    /// A sum of rows into zeros, if the rows lie across memory and their indices come in runs.
    pub(super) fn add_runs(&mut self, node: &Node) -> Result<Option<View>> {
        let (graph, shape) = (self.graph, self.result_shape(node)?);
        let is_zero = |x| graph.single(x).is_some_and(|own| own.float().to_bits() == 0);
        let data = match source(graph, node.inputs[0]) {
            Some((Op::Broadcast(_), &[x, _])) => x,
            _ => node.inputs[0],
        };
        let indices = graph[node.inputs[1]].constant().filter(|own| matches!(own.shape(), [_, 1]));
        let Some(indices) = indices.and_then(Tensor::as_slice).filter(|_| is_zero(data)) else {
            return Ok(None);
        };
        let last = Transpose::moving(shape.len(), 0, shape.len() - 1);
        let planes = self.view(node.inputs[2])?.transpose(&last);
        let are_planes = planes.dtype == DType::F32 && planes.is_dense();
        Ok(are_planes.then(|| AddRuns::new(indices, shape[0])).flatten().map(|kernel| {
            let shape: Shape = last.permute(&shape);
            self.builder.compute(kernel, [&planes], DType::F32, &shape).transpose(&last.inverse())
        }))
    }

    /// A gather of elements, or a scatter if there is an `update`.
    pub(super) fn at_elements(
        &mut self,
        node: &Node,
        axis: usize,
        update: Option<Update>,
    ) -> Result<Option<View>> {
        let mut views = node.inputs.iter().map(|&x| self.view(x)).collect::<Result<Vec<_>>>()?;
        let (rank, mut shape) = (views[0].shape.len(), self.result_shape(node)?);
        for other in (0..rank).filter(|&other| other != axis) {
            if update.is_some() && views[1].shape[other] != shape[other] {
                return Ok(None);
            }
            views[0] = views[0].narrow(other, 0, shape[other]);
        }
        // Indices that repeat along the later axes point to whole blocks. Others need their axis last.
        let repeats = views[1].strides[axis + 1..].iter().all(|&stride| stride == 0);
        let place = if repeats { axis } else { rank - 1 };
        let moving = Transpose::moving(rank, axis, place);
        for later in place + 1..rank {
            views[1] = views[1].narrow(later, 0, 1);
        }
        let operands: Vec<_> = views
            .iter()
            .map(|x| x.transpose(&moving))
            .enumerate()
            .map(|(at, x)| if suits(at, &x, update) { x } else { self.builder.copied(&x) })
            .collect();
        let rows = &operands[1].shape[place..=place];
        let gather = blocks(&operands[0], place..place + 1, &operands[1], rows);
        shape = moving.permute(&shape);
        Ok(Some(
            self.gather_or_scatter(gather, update, &operands, &shape).transpose(&moving.inverse()),
        ))
    }

    fn gather_or_scatter(
        &mut self,
        gather: Gather,
        update: Option<Update>,
        operands: &[View],
        shape: &[usize],
    ) -> View {
        let dtype = operands[0].dtype;
        match update {
            Some(update) => {
                let is_uniform = is_filling(&operands[0], Some(update));
                self.builder.compute(Scatter { gather, update, is_uniform }, operands, dtype, shape)
            }
            None => self.builder.compute(gather, operands, dtype, shape),
        }
    }

    /// How a scatter combines its updates, if there is a kernel for that.
    pub(super) fn update(&self, node: &Node, combine: Option<Binary>) -> Option<Update> {
        match (combine, self.graph[node.inputs[0]].dtype) {
            (None, _) => Some(Update::Replace),
            (Some(Binary::Add), DType::F32) => Some(Update::Add),
            _ => None,
        }
    }

    /// Whether there are kernels that rank the elements of `x` along an axis.
    pub(super) fn can_rank(&self, x: Value, axis: usize) -> bool {
        let size = self.graph[x].dims[axis].known();
        self.graph[x].dtype == DType::F32 && size.is_some_and(|size| size < u32::MAX as usize)
    }

    pub(super) fn arg_reduce(&mut self, node: &Node, op: ArgReduce) -> Result<View> {
        let (x, ArgReduce { axis, greatest, last }) = (self.view(node.inputs[0])?, op);
        // An image whose channels are last in memory is read as it lies.
        let order = x.memory_order();
        let (x, back) = (self.builder.dense(x.transpose(&order)), order.inverse());
        let (x, axis, apart) = self.side_by_side(x, back.order[axis]);
        let ([_, size, inner], mut shape) = (split_at_axis(&x.shape, axis), x.shape.clone());
        shape[axis] = 1;
        let kernel =
            ArgBest { isa: self.builder.isa, size, inner, ranking: Ranking { greatest, last } };
        Ok(self
            .builder
            .compute(kernel, [&x], DType::I64, &shape)
            .transpose(&apart)
            .transpose(&back))
    }

    pub(super) fn top_k(&mut self, node: &Node, TopK { axis, greatest }: TopK) -> Result<()> {
        let (x, shape) = (self.view(node.inputs[0])?, self.result_shape(node)?);
        let (last, k) = (shape.len() - 1, shape[axis]);
        let moving = Transpose::moving(shape.len(), axis, last);
        let (x, shape): (_, Vec<_>) =
            (self.builder.dense(x.transpose(&moving)), moving.permute(&shape));
        let kernel = TopPositions { size: x.shape[last], k, greatest };
        let positions = self.builder.compute(kernel, [&x], DType::I64, &shape);
        let gather = blocks(&x, last..last + 1, &positions, &[k]);
        let values = self.builder.compute(gather, [&x, &positions], DType::F32, &shape);
        for (&result, view) in node.outputs.iter().zip([values, positions]) {
            self.set(result, Lowered::View(view.transpose(&moving.inverse())));
        }
        Ok(())
    }
}
