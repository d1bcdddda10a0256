//! Packs constant weights for their kernels: once, for all shapes and all contexts.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use odla_kernels::{Isa, PackedMatrix};

use super::blockwise::pack_blocks;
use super::choices::Chooser;
use super::integer::filter_lines;
use super::{conv, recurrent};
use crate::backend::cpu::kernels::{
    PackedConv, PackedExperts, PackedIntegers, PackedMatMul, PackedRecurrent,
};
use crate::backend::{KernelHint, Options, Position};
use crate::error::Result;
use crate::graph::primitive::{Concat, Gather, MatMul};
use crate::graph::{Contents, Fact, Graph, Node, Op, Packed, Value, Values};
use crate::tensor::{DType, Shape, Tensor};

/// The operand that holds the weights, in every primitive that has some.
pub(super) const WEIGHTS: usize = 1;

/// The weights of a value, if they were packed as a `T`.
pub fn packed<T: Packed>(fact: &Fact) -> Option<Arc<T>> {
    let Contents::Packed(packed) = &fact.contents else { return None };
    (packed.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
}

/// The node that joins constants into the weights of `node`, if they can be packed as they are.
pub fn joined_weights<'a>(
    graph: &'a Graph,
    node: &Node,
    isa: Isa,
    options: &Options,
) -> Option<&'a Node> {
    let Op::MatMul(MatMul { transposed }) = node.op else { return None };
    let joining = graph.producer(node.inputs[WEIGHTS])?;
    let axis = usize::from(!transposed);
    let suits = |&part: &Value| {
        float_constant(graph, part).is_some_and(|part| {
            part.shape().len() == 2 && PackedMatrix::ends_a_panel(isa, part.shape()[axis])
        })
    };
    let is_packed = options.optimize_data && !options.hints.wants_reference(&node.source);
    let joins = matches!(joining.op, Op::Concat(concat) if concat == Concat { axis });
    (is_packed && joins && joining.inputs.iter().all(suits)).then_some(joining)
}

fn float_constant(graph: &Graph, value: Value) -> Option<&Tensor> {
    graph[value].constant().filter(|tensor| tensor.dtype() == DType::F32 && !tensor.is_empty())
}

/// Replaces weights by their packed form, and frees each as soon as nothing else reads it.
pub fn pack_weights(graph: &mut Graph, chooser: Chooser) -> Result<()> {
    pack_blocks(graph, chooser)?;
    let (isa, options) = (chooser.cpu.isa, chooser.options);
    let (mut readers, mut embeddings) = (graph.reader_counts(), embeddings(graph, options));
    // Nodes that differ only in the data they are applied to share their weights.
    let mut done = HashMap::<Value, Vec<(Op, Option<KernelHint>, Value)>>::new();
    for index in 0..graph.nodes().len() {
        let node = &graph.nodes()[index];
        let Some(&source) = node.inputs.get(WEIGHTS) else { continue };
        let hint = options.hints.kernel(&node.source);
        let joined =
            joined_weights(graph, node, isa, options).map(|joining| joining.inputs.clone());
        let parts = joined.unwrap_or_else(|| Values::from_elem(source, 1));
        let is_own =
            hint != Some(KernelHint::Reference) && options.device_for(graph, node).is_none();
        if graph[parts[0]].constant().is_none() || !is_own {
            continue;
        }
        let variants = done.entry(source).or_default();
        let shareable = node.inputs.len() == WEIGHTS + 1;
        let weights = match variants.iter().find(|(op, own, _)| *op == node.op && *own == hint) {
            Some(&(.., weights)) => weights,
            None => {
                let position =
                    Position { node: &node.source, done: index, total: graph.nodes().len() };
                let chooser = Chooser { position, ..chooser };
                let Some(packed) = pack(graph, node, &parts, chooser).map_err(|e| node.blame(e))?
                else {
                    continue;
                };
                if let Some((kept, plain)) =
                    options.source_weights.as_ref().zip(graph[source].constant())
                {
                    kept.note_packed(plain, &packed);
                }
                let (op, ty) = (node.op.clone(), graph[source].ty.clone());
                let weights = graph.adopt(Fact { ty, contents: Contents::Packed(packed) });
                variants.extend(shareable.then_some((op, hint, weights)));
                weights
            }
        };
        graph.replace_operand(index, WEIGHTS, weights);
        readers[source.index()] -= 1 + tie_embeddings(graph, &mut embeddings, [source, weights]);
        if readers[source.index()] == 0 {
            for part in parts {
                readers[part.index()] -= u32::from(part != source);
                if readers[part.index()] == 0 {
                    graph.forget(part);
                }
            }
        }
    }
    Ok(())
}

/// The host's gathers from each constant, by the index of their nodes.
pub(super) fn embeddings(graph: &Graph, options: &Options) -> HashMap<Value, Vec<usize>> {
    let mut found = HashMap::<_, Vec<_>>::new();
    for (index, node) in graph.nodes().iter().enumerate() {
        let is_gather = matches!(node.op, Op::Gather(_)) && graph[node.inputs[0]].is_constant();
        if is_gather && options.device_for(graph, node).is_none() {
            found.entry(node.inputs[0]).or_default().push(index);
        }
    }
    found
}

/// Has the embeddings that read `source` read it as a product has packed it, and counts them.
pub(super) fn tie_embeddings(
    graph: &mut Graph,
    embeddings: &mut HashMap<Value, Vec<usize>>,
    [source, weights]: [Value; 2],
) -> u32 {
    let axis = packed::<PackedMatMul>(&graph[weights]).and_then(|own| own.column_axis());
    let Some((axis, nodes)) = axis.zip(embeddings.get_mut(&source)) else { return 0 };
    let reads_columns = |index: &mut usize| graph.nodes()[*index].op == Gather { axis }.into();
    let tied: Vec<_> = nodes.extract_if(.., reads_columns).collect();
    tied.iter().for_each(|&index| graph.replace_operand(index, 0, weights));
    tied.len() as u32
}

/// Only the weights of a matrix product can have several `parts`.
fn pack(
    graph: &Graph,
    node: &Node,
    parts: &[Value],
    chooser: Chooser,
) -> Result<Option<Arc<dyn Packed>>> {
    let (isa, team, precision) = (chooser.cpu.isa, chooser.team, chooser.precision());
    if let (Op::IntegerMatMul(_), &[_, weights, _, zero_points, ..]) = (&node.op, &node.inputs[..])
        && let Some((weights, zero_points)) =
            graph[weights].constant().zip(graph[zero_points].constant())
        && weights.shape().len() == 2
    {
        return Ok(Some(Arc::new(PackedIntegers::new(
            isa,
            weights,
            zero_points,
            filter_lines(graph, node),
        )?)));
    }
    let constant = |operand: usize| float_constant(graph, node.inputs[operand]);
    let parts: Vec<&Tensor> =
        parts.iter().filter_map(|&part| float_constant(graph, part)).collect();
    let Some(&weights) = parts.first() else { return Ok(None) };
    let shape = weights.shape();
    Ok(Some(match &node.op {
        Op::MatMul(matmul) if shape[..shape.len() - 2].iter().all(|&size| size == 1) => {
            let whole = (graph[node.inputs[WEIGHTS]].shape()?, &parts[..]);
            Arc::new(PackedMatMul::new(isa, team, whole, matmul.transposed, precision)?)
        }
        Op::Conv(op) if let Some(filter) = conv::filter(op, shape) => {
            // An open batch says nothing against an algorithm, so the image's own size decides.
            let dims = graph[node.inputs[0]].dims.iter().enumerate();
            let image: Option<Shape> =
                dims.map(|(at, dim)| dim.known().or((at == 0).then_some(1))).collect();
            let expected =
                image.map(|image| conv::images(op, &image, shape)).transpose()?.flatten();
            let pack =
                |algorithm| PackedConv::new(isa, team, weights, &filter, algorithm, precision);
            Arc::new(pack(chooser.algorithm(&filter, expected, pack)?)?)
        }
        Op::ExpertMatMul(_) => Arc::new(PackedExperts::new(isa, team, weights, precision)?),
        Op::Recurrent(layer) if let Some((recurrent, bias)) = constant(2).zip(constant(3)) => {
            let cell = recurrent::cell(layer);
            Arc::new(PackedRecurrent::new(isa, team, cell, [weights, recurrent, bias], precision)?)
        }
        _ => return Ok(None),
    }))
}
