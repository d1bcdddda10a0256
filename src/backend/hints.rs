//! What the user asks of single nodes, and the checks that it can be done.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Options;
use crate::error::{Error, Result, ensure, invalid, nearest};
use crate::graph::{Contents, Graph, Node, Op};

/// The kernel that a node is to run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelHint {
    /// The reference evaluator, which computes any node.
    Reference,
    /// A kernel for convolutions, by the name that its backend gives it.
    Conv(&'static str),
}

/// What is asked of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hint {
    /// Its kernel.
    pub kernel: Option<KernelHint>,
    /// The thread that runs its step alone, beside the steps of other cores.
    pub core: Option<usize>,
    /// Its stage in a pipeline.
    pub stage: Option<usize>,
    /// The nodes whose steps run before its own.
    pub after: Vec<Arc<str>>,
}

impl Hint {
    /// Whether only the CPU can follow it.
    pub(super) fn needs_host(&self) -> bool {
        self.kernel.is_some() || self.core.is_some()
    }
}

/// The hints, by the id of their node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hints(pub BTreeMap<Arc<str>, Hint>);

impl Hints {
    /// `error`, said to be in the hint for `node`.
    pub fn blame(node: &str, error: Error) -> Error {
        error.within(format_args!("the hint for {node:?}"))
    }

    pub(super) fn kernel(&self, node: &str) -> Option<KernelHint> {
        self.0.get(node)?.kernel
    }

    pub(super) fn wants_reference(&self, node: &str) -> bool {
        self.kernel(node) == Some(KernelHint::Reference)
    }

    /// Each pair of a node and one that is to run after it.
    pub fn edges(&self) -> impl Iterator<Item = (Arc<str>, Arc<str>)> {
        self.0
            .iter()
            .flat_map(|(then, hint)| hint.after.iter().map(|first| (first.clone(), then.clone())))
    }

    fn check_each(&self, check: impl Fn(&str, &Hint) -> Result<()>) -> Result<()> {
        self.0.iter().try_for_each(|(id, hint)| check(id, hint).map_err(|e| Self::blame(id, e)))
    }

    /// Refuses the hints that name what `source`, the graph before any pass, does not have.
    pub fn check_source(&self, source: &Graph, options: &Options) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut ids = BTreeSet::new();
        visit(source, &needed(source), &mut |_, node| ids.extend([&*node.source]));
        self.check_each(|id, Hint { core, after, .. }| {
            for id in after.iter().map(|id| &**id).chain([id]) {
                if !ids.contains(id) {
                    let nearest = nearest(id, ids.iter().copied());
                    let problem = "no node that the outputs need has the id";
                    return Err(invalid!("{problem} {id:?}; the nearest is {nearest:?}"));
                }
            }
            ensure!(after.iter().all(|first| **first != *id), "a node cannot run after itself");
            let (core, threads) = (core.unwrap_or(0), options.threads);
            ensure!(
                core < threads,
                "expected a core below {threads}, the number of threads, found {core}"
            );
            Ok(())
        })
    }

    /// Refuses the hints that the passes have left nothing to act on. `groups` are the nodes of
    /// `graph` that are planned together, in their order.
    pub fn check_optimised<'a>(&self, graph: &'a Graph, groups: &[&[&'a Node]]) -> Result<()> {
        // For each id that will have a step, the part of the program that the step is in.
        let (mut parts, mut packed) = (BTreeMap::new(), BTreeSet::new());
        for (index, nodes) in groups.iter().enumerate() {
            visit(graph, nodes, &mut |graph, node| {
                parts.extend(does_work(&node.op).then_some((&*node.source, index)));
                packed.extend(is_packed_conv(graph, node).then_some(&*node.source));
            });
        }
        let part = |id: &str| {
            let advice = "name another, or turn \"fusing\" off";
            let problem = "has no step: it only rearranges, or was merged into another node";
            parts.get(id).ok_or_else(|| invalid!("{id:?} {problem}; {advice}"))
        };
        self.check_each(|id, Hint { kernel, core, after, .. }| {
            if kernel.is_some() || core.is_some() {
                part(id)?;
            }
            for first in after {
                let problem = "which is planned later, once a branch, a loop or a size is known";
                ensure!(part(first)? <= part(id)?, "it cannot run after {first:?}, {problem}");
            }
            ensure!(
                !matches!(kernel, Some(KernelHint::Conv(..))) || packed.contains(id),
                "this kernel needs a convolution with constant float weights, and \"optimize_data\""
            );
            Ok(())
        })
    }
}

/// Whether a node is more than a view, or a number that planning works out.
fn does_work(op: &Op) -> bool {
    let is_view = matches!(op, Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_) | Op::Slice(_));
    !is_view && !matches!(op, Op::Sizes(_) | Op::Range(_))
}

fn is_packed_conv(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Conv(_)) && matches!(graph[node.inputs[1]].contents, Contents::Packed(_))
}

fn needed(graph: &Graph) -> Vec<&Node> {
    graph.needed_nodes(&graph.output_values(), |_| false)
}

/// Calls `each` for some nodes of `graph`, and for those inside their branches and loops.
fn visit<'a>(graph: &'a Graph, nodes: &[&'a Node], each: &mut dyn FnMut(&'a Graph, &'a Node)) {
    for node in nodes {
        each(graph, node);
        node.op.subgraphs().iter().for_each(|inner| visit(inner, &needed(inner), each));
    }
}
