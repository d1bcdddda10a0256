//! Proves that a graph treats each row of a batch on its own, so that requests may share a run.
//!
//! The graph is built again with one symbol for the batch size and every other size known. Each
//! value must then be the same for all rows, a list of sizes, or hold the rows apart along one
//! axis. A node for which there is no rule here ends the proof.

use std::collections::HashMap;

use super::primitive::*;
use super::{Contents, Dim, Fact, Graph, Node, Op, Value, ValueType};
use crate::error::error;

/// Where a value holds the rows. Along `axis` it runs through all of them `outer` times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Rows {
    axis: usize,
    outer: usize,
}

impl Rows {
    /// How often the elements of a value of type `ty` run through all the rows.
    fn sweeps(self, ty: &ValueType) -> Option<usize> {
        ty.dims[..self.axis].iter().try_fold(self.outer, |n, dim| n.checked_mul(dim.known()?))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// Depends neither on the rows nor on their number.
    Shared,
    /// Integers that are known multiples of the number of rows, or known outright.
    Sizes,
    /// Each row's elements are what they would be if that row were alone.
    Rows(Rows),
}

/// Where one output holds the rows of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowLayout {
    /// The axis whose size is a multiple of the number of rows.
    pub axis: usize,
    /// The elements are this many equal runs, each of which gives an equal share to every row.
    pub sweeps: usize,
}

impl Graph {
    /// Whether the input at `index` leaves its first size open, which makes that the batch size.
    pub fn is_batched(&self, index: usize) -> bool {
        self[self.inputs[index].value].is_batched()
    }

    /// Where each output holds the rows, if no row's results can depend on another row or on their
    /// number. The proof holds for open inputs of these `shapes`, whatever their common batch size.
    pub fn independent_rows(&self, shapes: &[&[usize]]) -> Option<Vec<RowLayout>> {
        let (mut graph, mut roles) = (Graph::default(), HashMap::new());
        let (mut batch, mut inputs) = (Dim::UNKNOWN, Vec::new());
        for (index, (port, shape)) in self.inputs.iter().zip(shapes).enumerate() {
            let declared = self[port.value].known_shape();
            let mut ty =
                ValueType::fixed(self[port.value].dtype, declared.as_deref().unwrap_or(shape));
            if self.is_batched(index) {
                *ty.dims.first_mut()? = batch;
            }
            let input = graph.push(ty.into(), None);
            if self.is_batched(index) {
                batch = graph[input].dims[0];
                roles.insert(input, Role::Rows(Rows { axis: 0, outer: 1 }));
            }
            inputs.push(input);
        }
        let role =
            |roles: &HashMap<Value, Role>, value| *roles.get(&value).unwrap_or(&Role::Shared);
        let add = |graph: &mut &mut Graph, node: &Node, inputs: &[Value]| {
            let outputs = graph.apply_many(node.op.clone(), inputs)?;
            let operands: Vec<_> = inputs.iter().map(|&x| (&graph[x], role(&roles, x))).collect();
            for &output in &outputs {
                let found = deduce(&node.op, &operands, &graph[output], batch);
                roles.insert(output, found.ok_or_else(|| error!(Failure, "it may mix rows"))?);
            }
            Ok(outputs)
        };
        let replayed = self.replay(&mut graph, &inputs, add).map(drop);
        replayed.inspect_err(|cause| log::info!("requests run singly: {cause}")).ok()?;
        let layout = |value| match role(&roles, value) {
            Role::Rows(rows) => {
                Some(RowLayout { axis: rows.axis, sweeps: rows.sweeps(&graph[value])? })
            }
            _ => None,
        };
        graph.output_values().into_iter().map(layout).collect()
    }
}

type Operand<'a> = (&'a Fact, Role);

fn deduce(op: &Op, operands: &[Operand], result: &Fact, batch: Dim) -> Option<Role> {
    if !op.is_pure() {
        return None;
    }
    if result.is_constant() || operands.iter().all(|(_, role)| *role == Role::Shared) {
        return Some(Role::Shared);
    }
    if let Contents::Symbolic(_) = result.contents {
        return Some(Role::Sizes);
    }
    let axis = batch_axis(result, batch)?;
    match (op, operands) {
        (Op::Reshape(_), [(x, Role::Rows(rows)), (_, Role::Shared | Role::Sizes)]) => {
            let (sweeps, before) = (rows.sweeps(x)?, Rows { axis, outer: 1 }.sweeps(result)?);
            let outer = sweeps.checked_div(before).filter(|outer| outer * before == sweeps)?;
            let fits = result.dims[axis].exact_div(outer.into()).is_some()
                && x.element_count() == result.element_count();
            fits.then_some(Role::Rows(Rows { axis, outer }))
        }
        (Op::Broadcast(_), [(_, Role::Shared), (_, Role::Sizes)]) => {
            Some(Role::Rows(Rows { axis, outer: 1 }))
        }
        _ => carried(op, operands, result, axis).map(Role::Rows),
    }
}

/// The one axis whose size is a multiple of the batch size, if all the others are known.
fn batch_axis(ty: &ValueType, batch: Dim) -> Option<usize> {
    let mut open = (0..ty.rank()).filter(|&axis| ty.dims[axis].known().is_none());
    let axis = open.next().filter(|_| open.next().is_none())?;
    ty.dims[axis].exact_div(batch)?.known().map(|_| axis)
}

/// The rows of a result, if every operand that has any passes them on to its `axis` unchanged.
fn carried(op: &Op, operands: &[Operand], result: &Fact, axis: usize) -> Option<Rows> {
    let mut outer = None;
    for (position, &(operand, role)) in operands.iter().enumerate() {
        let fits = match role {
            Role::Shared => may_be_shared(op, position),
            Role::Sizes => matches!((op, position), (Op::Broadcast(_), 1)),
            Role::Rows(rows) => {
                destination(op, operands, position, rows.axis, result.rank()) == Some(axis)
                    && operand.dims[rows.axis] == result.dims[axis]
                    && *outer.get_or_insert(rows.outer) == rows.outer
            }
        };
        fits.then_some(())?;
    }
    Some(Rows { axis, outer: outer? })
}

/// Whether an operand may be the same for all rows. One that spans the rows' axis may not, but then
/// the result has that operand's size there, and not the batch size.
fn may_be_shared(op: &Op, position: usize) -> bool {
    match op {
        Op::Concat(_) | Op::GatherElements(_) => false,
        Op::Recurrent(_) => matches!(position, 1..=3 | 6),
        _ => true,
    }
}

/// The axis of a result of rank `rank` that `axis` of an operand becomes, unless the node works
/// along it.
// Inlined, it tests the fields of several primitives ahead of their tag, which Valgrind reports.
#[inline(never)]
fn destination(
    op: &Op,
    operands: &[Operand],
    position: usize,
    axis: usize,
    rank: usize,
) -> Option<usize> {
    // 1 for the operand's last axis.
    let from_end = operands[position].0.rank() - axis;
    let broadcast = rank.checked_sub(from_end);
    let kept_if = |apart: bool| apart.then_some(axis);
    match (op, position) {
        (Op::Unary(_) | Op::Binary(_) | Op::Select(_) | Op::Cast(_), _) => broadcast,
        (Op::Broadcast(_), 0) => broadcast,
        (Op::Transpose(by), _) => by.order.iter().position(|&from| from == axis),
        (Op::Concat(Concat { axis: along }), _)
        | (Op::GatherElements(GatherElements { axis: along }), _)
        | (Op::Slice(Slice { axis: along }), 0)
        | (Op::Softmax(Softmax { axis: along, .. }), 0)
        | (Op::ArgReduce(ArgReduce { axis: along, .. }), 0)
        | (Op::Cumulative(Cumulative { axis: along, .. }), 0)
        | (Op::TopK(TopK { axis: along, .. }), 0) => kept_if(axis != *along),
        (Op::Reduce(reduce), 0) => kept_if(!reduce.axes.contains(&axis)),
        (Op::Normalize(norm), 0) => kept_if(axis < norm.first_axis),
        (Op::Conv(_) | Op::ConvTranspose(_) | Op::Pool(_) | Op::Patches(_), 0) => {
            kept_if(axis == 0)
        }
        (Op::Pad(_), 0) => kept_if(operands[1].0.elements()?.get(axis)?.as_int() == Some(0)),
        (Op::Gather(gather), 0) if axis > gather.axis => broadcast,
        (Op::Gather(gather), 0) => kept_if(axis < gather.axis),
        (Op::Gather(gather), 1) => Some(gather.axis + axis),
        (Op::GatherNd(GatherNd { batch_rank: 0 }), 1) => kept_if(from_end > 1),
        (Op::MatMul(_) | Op::Attention(_), _) if from_end > 2 => broadcast,
        (Op::MatMul(_), 0) | (Op::Attention(_), 0) => broadcast.filter(|_| from_end == 2),
        (Op::CachedAttention(_), _) => kept_if(axis == 0 && from_end > 1),
        (Op::BlockGather(_), 0) => Some(axis),
        (Op::ExpertMatMul(_), _) => {
            kept_if(axis == 0 && [0, operands.len() - 1].contains(&position))
        }
        (Op::IntegerMatMul(_) | Op::BlockMatMul(_), 0) => broadcast.filter(|_| from_end >= 2),
        (Op::MatMul(matmul), 1) => ((from_end == 2) == matmul.transposed).then(|| rank - 1),
        (Op::Other(own), 0) => kept_if(own.keeps_apart(axis, rank)),
        (Op::Recurrent(_), 0) => (axis == 1).then(|| rank - 2),
        (Op::Recurrent(_), 4 | 5 | 7) => (axis == 0).then(|| rank - 2),
        _ => None,
    }
}
