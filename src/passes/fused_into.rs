//! Which node has taken over the work of each that the passes removed.
//!
//! A rule puts its result where the last node of its pattern was. So the passes need keep no books:
//! a node that is gone went into its first reader or, if it had none, into what it read.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::distinct::by_key;
use crate::graph::Graph;

/// For the id of each node that is gone, the id of one that is left.
pub type FusedInto = BTreeMap<Arc<str>, Arc<str>>;

/// The ids of a graph's nodes and how they are linked, without any weights.
pub struct Links(Vec<Link>);

struct Link {
    id: Arc<str>,
    /// The first node that reads it, and one that it reads.
    reader: Option<usize>,
    operand: Option<usize>,
}

impl Links {
    /// Notes a graph before the passes.
    pub fn of(source: &Graph) -> Self {
        let (mut links, mut makers) =
            (Vec::<Link>::new(), vec![None::<usize>; source.value_count()]);
        for node in source.needed_nodes(&source.output_values(), |_| false) {
            let (at, mut operand) = (links.len(), None);
            for maker in node.inputs.iter().filter_map(|value| makers[value.index()]) {
                links[maker].reader.get_or_insert(at);
                operand.get_or_insert(maker);
            }
            node.outputs.iter().for_each(|value| makers[value.index()] = Some(at));
            links.push(Link { id: node.source.clone(), reader: None, operand });
        }
        Self(links)
    }

    /// What became of its nodes, given the same graph after the passes.
    pub fn fused_into(&self, optimised: &Graph) -> FusedInto {
        let left: FxHashSet<&str> = optimised.nodes().iter().map(|node| &*node.source).collect();
        let mut successors = vec![None; self.0.len()];
        for (at, Link { id, reader, .. }) in self.0.iter().enumerate().rev() {
            successors[at] =
                if left.contains(&**id) { Some(id) } else { reader.and_then(|at| successors[at]) };
        }
        for (at, Link { operand, .. }) in self.0.iter().enumerate() {
            successors[at] = successors[at].or_else(|| operand.and_then(|at| successors[at]));
        }
        let gone = self.0.iter().zip(successors).filter(|(link, _)| !left.contains(&*link.id));
        by_key(gone.filter_map(|(link, successor)| Some((link.id.clone(), successor?.clone()))))
    }
}
