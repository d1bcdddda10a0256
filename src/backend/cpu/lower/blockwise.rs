//! Packs block-quantised weights, and lowers the nodes that read them or the weights of experts.

use std::collections::HashMap;
use std::sync::Arc;

use odla_kernels::BlockMatmul;

use super::matmul::row_stride;
use super::pack::{WEIGHTS, packed};
use super::product::Product;
use super::{Chooser, Lowering};
use crate::backend::Precision;
use crate::backend::cpu::kernels::{self as steps, *};
use crate::error::Result;
use crate::graph::primitive::{BlockFormat, BlockMatMul, ExpertMatMul, Transpose};
use crate::graph::{Contents, Fact, Graph, Node, Op, Packed, Value};
use crate::plan::View;
use crate::tensor::DType;

/// The format and the operands of a node's weights, if those are block-quantised.
pub fn block_weights(node: &Node) -> Option<(BlockFormat, &[Value])> {
    match (&node.op, node.inputs.get(WEIGHTS..)?) {
        (Op::BlockMatMul(op), weights) => Some((op.format, weights)),
        (Op::BlockGather(op), weights) => Some((op.format, weights)),
        (Op::ExpertMatMul(op), [weights @ .., _]) => Some((op.format?, weights)),
        _ => None,
    }
}

/// Whether a node has weights that only a packed form has a kernel for, and they are plain.
pub fn lacks_packing(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::BlockMatMul(_) | Op::BlockGather(_) | Op::ExpertMatMul(_))
        && !matches!(graph[node.inputs[WEIGHTS]].contents, Contents::Packed(_))
}

/// Replaces such weights by their packed form, which an embedding and a product may share.
pub fn pack_blocks(graph: &mut Graph, chooser: Chooser) -> Result<()> {
    let (options, mut readers) = (chooser.options, graph.reader_counts());
    let mut done = HashMap::<Vec<Value>, (BlockFormat, Vec<Value>)>::new();
    for index in 0..graph.nodes().len() {
        let node = &graph.nodes()[index];
        let Some((format, sources)) = block_weights(node).map(|(own, all)| (own, all.to_vec()))
        else {
            continue;
        };
        let tensor = |&value: &Value| graph[value].constant().filter(|own| !own.is_empty());
        let is_own = !options.hints.wants_reference(&node.source)
            && options.device_for(graph, node).is_none();
        let Some(tensors) =
            sources.iter().map(tensor).collect::<Option<Vec<_>>>().filter(|_| is_own)
        else {
            continue;
        };
        if done.get(&sources).is_none_or(|(own, _)| *own != format) {
            let weights = PackedBlocks::new(chooser.cpu.isa, chooser.team, format, &tensors);
            let weights = Arc::new(weights.map_err(|error| node.blame(error))?);
            let factors =
                |are_scales| Arc::new(PackedFactors { weights: weights.clone(), are_scales });
            let forms: [Arc<dyn Packed>; 3] = [weights.clone(), factors(true), factors(false)];
            for (plain, form) in tensors.into_iter().zip(&forms) {
                options.source_weights.iter().for_each(|kept| kept.note_packed(plain, form));
            }
            let adopt = |(&source, form): (&Value, _)| {
                graph.adopt(Fact { ty: graph[source].ty.clone(), contents: Contents::Packed(form) })
            };
            done.insert(sources.clone(), (format, sources.iter().zip(forms).map(adopt).collect()));
        }
        for (operand, (&source, &form)) in (WEIGHTS..).zip(sources.iter().zip(&done[&sources].1)) {
            graph.replace_operand(index, operand, form);
            readers[source.index()] -= 1;
            if readers[source.index()] == 0 {
                graph.forget(source);
            }
        }
    }
    Ok(())
}

impl Lowering<'_> {
    /// Rounding to 8 bits in short blocks is about as exact as bfloat16.
    fn may_round(&self, is_allowed: bool) -> bool {
        is_allowed || self.chooser.options.precision == Precision::BF16
    }

    pub(super) fn block_matmul(&mut self, node: &Node, op: BlockMatMul) -> Result<Option<Product>> {
        let Some(weights) = packed::<PackedBlocks>(&self.graph[node.inputs[WEIGHTS]]) else {
            return Ok(None);
        };
        let left = self.view_that(node.inputs[0], |view| row_stride(view).is_some())?;
        let (m, row_stride) = (left.len() / op.format.depth, row_stride(&left).unwrap_or_default());
        let rows = BlockMatmul { m, row_stride, may_round: self.may_round(op.may_round) };
        let kernel = move |epilogue| steps::BlockMatMul { rows, weights, epilogue };
        Ok(Some(Product::new(self.result_shape(node)?, vec![left], kernel)))
    }

    /// A gather from packed weights, if the node is one.
    pub(super) fn embedding(&mut self, node: &Node) -> Result<Option<View>> {
        let (table, indices, axis) = match (&node.op, &node.inputs[..]) {
            (Op::Gather(op), &[table, indices]) => {
                let table = packed::<PackedMatMul>(&self.graph[table]);
                (
                    table.filter(|own| own.column_axis() == Some(op.axis)).map(Table::Floats),
                    indices,
                    op.axis,
                )
            }
            (_, all) => (packed(&self.graph[all[WEIGHTS]]).map(Table::Blocks), all[0], 0),
        };
        let Some(table) = table else { return Ok(None) };
        let (indices, shape) = (self.dense(indices)?, self.result_shape(node)?);
        let last = shape.len() - 1;
        let rows = Transpose::moving(shape.len(), if axis == 0 { last } else { 0 }, last);
        let kernel = Embedding { table, index_type: indices.dtype };
        let result = self.builder.compute(
            kernel,
            [&indices],
            DType::F32,
            &rows.permute::<_, Vec<_>>(&shape),
        );
        Ok(Some(result.transpose(&rows.inverse())))
    }

    pub(super) fn experts(&mut self, node: &Node, op: ExpertMatMul) -> Result<Option<View>> {
        let (fact, may_round) = (&self.graph[node.inputs[WEIGHTS]], self.may_round(op.may_round));
        let blocks = packed(fact).map(|own| Weights::Blocks(own, may_round));
        let Some(weights) = blocks.or_else(|| packed(fact).map(Weights::Floats)) else {
            return Ok(None);
        };
        let (x, choices) =
            (self.dense(node.inputs[0])?, self.dense(node.inputs[node.inputs.len() - 1])?);
        let (sharing, index_type) = (choices.shape[1] / x.shape[1], choices.dtype);
        let (kernel, shape) = (
            Experts { weights, choices: choices.len(), sharing, index_type },
            self.result_shape(node)?,
        );
        Ok(Some(self.builder.compute(kernel, [&x, &choices], DType::F32, &shape)))
    }
}
