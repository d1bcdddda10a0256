//! Keeps the last graph that no backend has changed, for a stored executable to outlast its backend.
//!
//! As a rule that is the prepared graph itself, since packed weights can be unpacked. Where it is an
//! earlier one, that holds only the weights which no packed form gives back.

use std::fmt;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rustc_hash::FxHashMap;

use super::{Point, Target, fold, recognise_dequantized};
use crate::error::Result;
use crate::graph::primitive::Cast;
use crate::graph::{Contents, Fact, Graph, Node, Op, Packed, ValueType};
use crate::ops::Builder;
use crate::tensor::{DType, StorageId, Tensor};

/// Goes with a prepared graph, and gives the graph that any other backend can compile in its place.
#[derive(Clone, Default)]
pub struct Portable(Option<Arc<dyn Fn() -> Result<Graph> + Send + Sync>>);

impl Portable {
    /// One whose graph is made each time that it is wanted.
    pub fn lazy(graph: impl Fn() -> Result<Graph> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(graph)))
    }

    /// The portable graph, unless the prepared one is that.
    pub fn graph(&self) -> Result<Option<Graph>> {
        self.0.as_ref().map(|graph| graph()).transpose()
    }
}

impl From<Graph> for Portable {
    fn from(graph: Graph) -> Self {
        Self::lazy(move || Ok(graph.clone()))
    }
}

impl fmt::Debug for Portable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Portable")
    }
}

/// Runs the passes of backends, and follows the weights of the graphs that it keeps.
pub struct Keeper<'a> {
    target: &'a dyn Target,
    /// For the graph that is in the pipeline, or for one around it.
    kept: Option<Graph>,
    /// The 16-bit tensor that each of these was cast from.
    widened: FxHashMap<StorageId, StorageId>,
    /// The form that each of these ended in, and the type that this unpacks to.
    packed: FxHashMap<StorageId, (Arc<dyn Packed>, ValueType)>,
}

impl<'a> Keeper<'a> {
    pub fn new(target: &'a dyn Target) -> Self {
        Self { target, kept: None, widened: FxHashMap::default(), packed: FxHashMap::default() }
    }

    /// Runs the backends' passes for a point before packing.
    pub fn prepare(&mut self, point: Point, graph: Graph) -> Result<Graph> {
        if self.kept.is_some() {
            return self.target.prepare(point, graph);
        }
        let mut before = Builder::from(graph.clone());
        let after = self.target.prepare(point, graph)?;
        // To leave a quantised layer to constant folding is a backend's choice too.
        if !after.extends(&before) || (point == Point::Quantized && has_qdq_layer(&mut before)) {
            self.kept = Some(before.finish());
        }
        Ok(after)
    }

    /// Folds constants, and notes the 16-bit ones that this widens.
    pub fn fold(&mut self, graph: Graph) -> Result<Graph> {
        let widening = |node: &Node| {
            let Op::Cast(Cast { to: DType::F32 }) = node.op else { return None };
            let narrow = graph[node.inputs[0]].constant()?;
            let is_half = matches!(narrow.dtype(), DType::F16 | DType::BF16);
            is_half.then(|| (node.outputs[0], narrow.storage_id()))
        };
        let casts: Vec<_> = graph.nodes().iter().filter_map(widening).collect();
        let graph = fold::fold_constants(graph, self.target)?;
        for (value, narrow) in casts {
            self.widened.extend(graph[value].constant().map(|wide| (wide.storage_id(), narrow)));
        }
        Ok(graph)
    }

    /// Takes each graph inside `graph` through `run`.
    pub fn enter(
        &mut self,
        graph: &mut Graph,
        run: impl Fn(Graph, &mut Self) -> Result<Graph>,
    ) -> Result<()> {
        let (is_kept, mut inner) = (self.kept.is_some(), Vec::new());
        for subgraph in graph.subgraphs_mut() {
            *subgraph = run(std::mem::take(subgraph), self)?;
            inner.push(self.kept.take_if(|_| !is_kept));
        }
        if inner.iter().any(Option::is_some) {
            for (subgraph, kept) in self.kept.insert(graph.clone()).subgraphs_mut().zip(inner) {
                *subgraph = kept.unwrap_or_else(|| std::mem::take(subgraph));
            }
        }
        Ok(())
    }

    /// Has the backends pack their weights, and notes what each became.
    pub fn pack(&mut self, graph: Graph) -> Result<Graph> {
        fn operands(graph: &Graph) -> impl Iterator<Item = &Fact> {
            graph.nodes().iter().flat_map(|node| &node.inputs).map(|&value| &graph[value])
        }
        let plain: Vec<_> =
            operands(&graph).map(|fact| fact.constant().map(Tensor::storage_id)).collect();
        let graph = self.target.prepare(Point::Weights, graph)?;
        for (plain, fact) in plain.into_iter().zip(operands(&graph)) {
            if let (Some(plain), Contents::Packed(packed)) = (plain, &fact.contents) {
                let source = self.widened.get(&plain).cloned();
                for id in source.into_iter().chain([plain]) {
                    self.packed.insert(id, (packed.clone(), fact.ty.clone()));
                }
            }
        }
        Ok(graph)
    }

    pub fn finish(mut self) -> Portable {
        let Some(mut graph) = self.kept.take() else { return Portable::default() };
        self.share_weights(&mut graph);
        graph.into()
    }

    /// Frees the constants that are dead, or that a packed form gives back.
    fn share_weights(&self, graph: &mut Graph) {
        graph.subgraphs_mut().for_each(|subgraph| self.share_weights(subgraph));
        let (_, readers) = graph.needed_with_readers();
        for value in graph.values() {
            let Some(plain) = graph[value].constant() else { continue };
            if readers[value.index()] == 0 {
                graph.forget(value);
            } else if let Some((packed, unpacked)) = self.packed.get(&plain.storage_id())
                // Shape rules read the elements of small constants.
                && plain.len() > Fact::FEW
            {
                let (packed, ty) = (packed.clone(), graph[value].ty.clone());
                let packed = if ty == *unpacked { packed } else { Arc::new(Recast { packed, ty }) };
                graph.set_packed(value, packed);
            }
        }
    }
}

fn has_qdq_layer(builder: &mut Builder) -> bool {
    builder.values().any(|value| recognise_dequantized(builder, value, true) != Ok(None))
}

/// Weights that were reshaped, or widened from 16 bits, before they were packed.
#[derive(Debug)]
struct Recast {
    packed: Arc<dyn Packed>,
    /// The type that they had.
    ty: ValueType,
}

impl Packed for Recast {
    fn unpack(&self) -> Result<Tensor> {
        let (plain, shape) = (self.packed.unpack()?, self.ty.shape()?);
        if plain.dtype() == self.ty.dtype {
            return plain.reshaped(&shape);
        }
        Tensor::build(self.ty.dtype, &shape, |bytes| {
            let wide = cast_slice(plain.bytes());
            match self.ty.dtype {
                DType::F16 => cast_slice_mut::<_, f16>(bytes).convert_from_f32_slice(wide),
                _ => cast_slice_mut::<_, bf16>(bytes).convert_from_f32_slice(wide),
            }
            Ok(())
        })
    }
}
