//! Puts stored weights together again, where they lie.
//!
//! Every size comes from the node that reads the weights, which its shape rule has checked.

use std::collections::HashMap;
use std::sync::Arc;

use odla_kernels::{Buffer, Isa, Parts};

use super::blockwise::block_weights;
use super::integer::filter_lines;
use super::pack::{WEIGHTS, embeddings, packed, tie_embeddings};
use super::{Chooser, conv, pack_weights, recurrent};
use crate::backend::Unassembled;
use crate::backend::cpu::kernels::{
    PackedBlocks, PackedConv, PackedExperts, PackedIntegers, PackedMatMul, PackedRecurrent,
};
use crate::error::{Result, ensure, invalid};
use crate::graph::{Contents, Fact, Graph, Node, Op, Packed, Value};
use crate::tensor::DType;

/// Gives each node the packed weights that are [`Unassembled`], and packs any that were stored plain.
pub fn assemble_weights(graph: &mut Graph, chooser: Chooser) -> Result<()> {
    graph.subgraphs_mut().try_for_each(|subgraph| assemble_weights(subgraph, chooser))?;
    let mut embeddings = embeddings(graph, chooser.options);
    let mut done = HashMap::<Value, (Op, Value)>::new();
    for index in 0..graph.nodes().len() {
        let node = &graph.nodes()[index];
        let Some(&source) = node.inputs.get(WEIGHTS) else { continue };
        let Some(stored) = packed::<Unassembled>(&graph[source]) else { continue };
        let misfit = || node.blame(invalid!("its packed weights do not fit it"));
        let packed = assemble(graph, node, &stored, chooser.cpu.isa).ok_or_else(misfit)?;
        let weights = match done.get(&source) {
            Some((op, weights)) if *op == node.op => *weights,
            _ => {
                let (op, ty) = (node.op.clone(), graph[source].ty.clone());
                let weights = graph.adopt(Fact { ty, contents: Contents::Packed(packed) });
                done.insert(source, (op, weights));
                weights
            }
        };
        graph.replace_operand(index, WEIGHTS, weights);
        tie_embeddings(graph, &mut embeddings, [source, weights]);
    }
    let readers = graph.reader_counts();
    for value in graph.values() {
        if packed::<Unassembled>(&graph[value]).is_some() {
            ensure!(readers[value.index()] == 0, "only the weights of a node can be packed");
            graph.forget(value);
        }
    }
    if chooser.options.optimize_data { pack_weights(graph, chooser) } else { Ok(()) }
}

fn assemble(graph: &Graph, node: &Node, stored: &Unassembled, isa: Isa) -> Option<Arc<dyn Packed>> {
    let Parts { choices, buffers } = &stored.0;
    let buffers = buffers.iter().map(Buffer::share).collect::<Option<_>>()?;
    let parts = &mut Parts { choices: choices.clone(), buffers };
    let weights = &graph[node.inputs[WEIGHTS]];
    let (dtype, shape) = (weights.dtype, weights.known_shape()?);
    Some(match &node.op {
        _ if shape.contains(&0) => return None,
        Op::IntegerMatMul(_) => Arc::new(PackedIntegers::restore(
            isa,
            dtype,
            (&shape, filter_lines(graph, node)),
            parts,
        )?),
        _ if let Some((format, all)) = block_weights(node) => {
            Arc::new(PackedBlocks::restore(isa, (format, all.len() == 3), shape, parts)?)
        }
        _ if dtype != DType::F32 => return None,
        Op::ExpertMatMul(_) => Arc::new(PackedExperts::restore(isa, &shape, parts)?),
        Op::MatMul(matmul) => {
            Arc::new(PackedMatMul::restore(isa, shape, matmul.transposed, parts)?)
        }
        Op::Conv(op) => {
            let filter = conv::filter(op, &shape)?;
            Arc::new(PackedConv::restore(isa, shape, &filter, parts)?)
        }
        Op::Recurrent(layer) => {
            let cell = recurrent::cell(layer);
            Arc::new(PackedRecurrent::restore(isa, cell, &shape, parts)?)
        }
        _ => return None,
    })
}
