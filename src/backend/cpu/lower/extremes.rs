//! Finds the least and the greatest element of a value in one pass, as dynamic quantisation needs them.

use odla_kernels::Extremes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Lowering;
use crate::backend::cpu::kernels::OnIsa;
use crate::error::Result;
use crate::graph::primitive::{Reduce, Reduction};
use crate::graph::{Dim, Graph, Node, Op, Value};
use crate::plan::View;
use crate::tensor::DType;

/// The values of which both are wanted, with the pair once its step has been added.
pub type Pairs = FxHashMap<Value, Option<View>>;

/// The value of which a node finds an extreme, and the place of that in the pair.
fn wanted(graph: &Graph, node: &Node) -> Option<(Value, usize)> {
    let place = match node.op {
        Op::Reduce(Reduce { kind: Reduction::Min, .. }) => 0,
        Op::Reduce(Reduce { kind: Reduction::Max, .. }) => 1,
        _ => return None,
    };
    let result = &graph[node.outputs[0]];
    (result.dtype == DType::F32 && result.element_count() == Dim::ONE)
        .then_some((node.inputs[0], place))
}

pub fn find_pairs(graph: &Graph, nodes: &[&Node]) -> Pairs {
    let all: FxHashSet<_> = nodes.iter().filter_map(|node| wanted(graph, node)).collect();
    all.iter()
        .filter(|&&(x, place)| all.contains(&(x, 1 - place)))
        .map(|&(x, _)| (x, None))
        .collect()
}

impl Lowering<'_> {
    /// The result of a reduction, if it is one of a pair.
    pub(super) fn extreme(&mut self, node: &Node) -> Result<Option<View>> {
        let Some((x, place)) = wanted(self.graph, node) else { return Ok(None) };
        let pair = match self.extremes.get(&x) {
            None => return Ok(None),
            Some(Some(pair)) => pair.clone(),
            Some(None) => {
                let all = self.view(x)?;
                let all = self.builder.dense(all.transpose(&all.memory_order()));
                let kernel = OnIsa(self.builder.isa, Extremes(all.len()));
                self.builder.compute(kernel, [&all], DType::F32, &[2])
            }
        };
        let own = pair.narrow(0, place, 1).reshape(&self.result_shape(node)?);
        self.extremes.insert(x, Some(pair));
        Ok(own)
    }
}
