//! The portable passes, which run once and hold for every input shape, on every device.
//!
//! Most are a rule that looks at one value and the nodes before it, and either gives an equal value
//! or declines. What a rule matched is left in place, so a value that has other readers or is an
//! output is never lost; whatever nothing reads any more goes at the next rewrite.

mod activations;
mod affine;
mod attention;
mod blockwise;
mod calibrated;
mod capacity;
mod constants;
mod cse;
mod fold;
mod fuse_qdq;
mod fused_into;
mod kv_cache;
mod layout;
mod masks;
mod norms;
mod pattern;
mod phases;
mod portable;
mod projections;
mod quantized;
mod recurrence;
mod rewrite;
mod simplify;
mod slices;
mod softmax;
mod source_weights;
mod training;
mod windows;

use std::fmt::Debug;

pub use calibrated::{Ranges, quantize_by_ranges};
pub use capacity::{Capacity, Growth, for_capacity};
pub use constants::fix_inputs;
pub use fused_into::{FusedInto, Links};
pub use pattern::source;
use portable::Keeper;
pub use portable::Portable;
pub use quantized::{EXACT_IN_FLOATS, recognise_dequantized, unfold_patches};
use rewrite::{Rule, apply_rules, prune, rewrite};
pub use rewrite::{apply_rule, rebuild};
pub use source_weights::SourceWeights;
pub use training::{RunMode, knows_training};

use crate::error::Result;
use crate::graph::{Graph, Node, Op};
use crate::tensor::Tensor;

/// The rules that find one operator in the pieces that exporters emit. Where that holds numbers,
/// which it does as `f32`, they take no other type.
const RECOGNISERS: &[Rule] = &[
    fuse_qdq::recognise,
    activations::recognise,
    norms::recognise,
    softmax::recognise,
    attention::recognise,
];

/// Where backends may add passes of their own, in the order in which these points come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// Before any other pass: the place to legalise element types.
    Source,
    /// Before constant folding widens quantised weights.
    Quantized,
    /// Once convolutions have their last layout, rank and weights.
    Windows,
    /// After all other passes, if weights are to be packed. Operands may be replaced by packed forms
    /// of the same constants, and nothing else may change.
    Weights,
}

/// What the passes ask of the backends that a graph is compiled for.
pub trait Target {
    /// Runs their own passes for one point.
    fn prepare(&self, point: Point, graph: Graph) -> Result<Graph>;

    /// The node that joins the weights of `node`, if folding it would only make one more copy.
    fn packs_pieces<'a>(&self, graph: &'a Graph, node: &Node) -> Option<&'a Node>;

    /// Computes one node on large constants.
    fn evaluate(&self, op: &Op, operands: &[&Tensor]) -> Result<Vec<Tensor>>;
}

/// Sees the graph before the first pass, which has the index 0, and after each pass.
pub trait Observer: Debug + Send + Sync {
    /// An error ends the compilation.
    fn passed(&self, index: usize, pass: &str, graph: &Graph) -> Result<()>;
}

/// All the passes, in their order.
#[derive(Clone, Copy)]
pub struct Pipeline<'a> {
    /// Whether several nodes may become one.
    pub fusing: bool,
    /// Whether images stay NHWC between layers, and weights are packed.
    pub optimize_data: bool,
    /// Sees the passes over the outermost graph.
    pub observer: Option<&'a dyn Observer>,
    /// The backends.
    pub target: &'a dyn Target,
}

impl Pipeline<'_> {
    /// The graph after them, and what a stored executable needs besides to serve other backends.
    pub fn run(self, graph: Graph) -> Result<(Graph, Portable)> {
        let mut keeper = Keeper::new(self.target);
        Ok((self.run_with(graph, &mut keeper)?, keeper.finish()))
    }

    fn run_with(self, mut graph: Graph, keeper: &mut Keeper) -> Result<Graph> {
        let Self { fusing, optimize_data, observer, target } = self;
        let fold_for_packing = |graph| fold::fold_for_packing(graph, target);
        let mut count = 0..;
        let mut after = |pass: &str, graph: Graph| match (observer, count.next()) {
            (Some(observer), Some(index)) => observer.passed(index, pass, &graph).map(|()| graph),
            _ => Ok(graph),
        };
        graph = after("source", graph)?;
        graph = after("widen", keeper.prepare(Point::Source, graph)?)?;
        let before_folding: [Rule; _] = [
            quantized::recognise,
            blockwise::recognise,
            simplify::absorb_transposition,
            simplify::gather_columns,
            slices::sink,
        ];
        graph = apply_rules(graph, &before_folding)?;
        graph = after("quantized", keeper.prepare(Point::Quantized, graph)?)?;
        graph = recurrence::loop_trained_layers(after("fold", prune(keeper.fold(graph)?)?)?)?;
        graph = after("simplify", apply_rules(graph, &[simplify::simplify])?)?;
        if optimize_data {
            graph = after("layout", layout::keep_channels_last(graph)?)?;
        }
        graph = after("windows", apply_rules(graph, &[phases::split, windows::flatten])?)?;
        graph = after("fold", keeper.fold(graph)?)?;
        graph = after("cse", cse::share_equal_values(graph)?)?;
        if fusing {
            // Only packed weights have a kernel that scales its sums.
            let scaling = optimize_data.then_some(quantized::fuse_scaling as Rule);
            let rules = [scaling.as_slice(), RECOGNISERS].concat();
            graph = apply_rule(apply_rules(graph, &rules)?, kv_cache::recognise)?;
            graph = after("recognise", graph)?;
            graph = after("affine", affine::fold_into_weights(prune(graph)?)?)?;
            graph = after("projections", projections::merge_projections(graph)?)?;
        }
        graph = constants::sink_into_subgraphs(fold_for_packing(graph)?)?;
        graph = keeper.prepare(Point::Windows, graph)?;
        graph = after("fold", prune(fold_for_packing(graph)?)?)?;
        let inner = Self { observer: None, ..self };
        keeper.enter(&mut graph, |subgraph, keeper| inner.run_with(subgraph, keeper))?;
        if !optimize_data {
            return after("subgraphs", graph);
        }
        after("pack", prune(keeper.pack(graph)?)?)
    }
}

/// Makes products of the convolutions of bytes, as the pipeline does, and changes nothing else.
pub fn unfold_byte_convolutions(graph: Graph) -> Result<Graph> {
    let graph = apply_rule(graph, |builder, value| match pattern::source(builder, value) {
        Some((Op::Conv(_), _)) => quantized::recognise(builder, value),
        _ => Ok(None),
    })?;
    apply_rule(graph, unfold_patches)
}

/// Writes the primitives of decoders in plainer ones, where a node `is_due`.
pub fn unfold(graph: Graph, is_due: impl Fn(&Graph, &Node) -> bool) -> Result<Graph> {
    apply_rule(graph, |builder, value| match builder.producer(value) {
        Some(node) if is_due(builder, node) => {
            let Node { op, inputs, .. } = node.clone();
            builder.unfold(&op, &inputs)
        }
        _ => Ok(None),
    })
}
