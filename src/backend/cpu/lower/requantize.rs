//! Keeps quantised values in bytes from one integer product to the next.
//!
//! In the graph such a value is a float that was snapped to a grid. A product that ends in that, with
//! or without a residual, writes the grid's bytes if all that read it can take those.

use odla_kernels::{Activation, Grid};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::builder::CpuBuilder;
use super::elementwise::activation;
use super::{Lowered, Lowering};
use crate::backend::cpu::kernels::{Dequantize, Ending, IntegerMatMul, Requantizing};
use crate::error::Result;
use crate::graph::primitive::{Binary, Unary};
use crate::graph::{Node, Op, Value};
use crate::plan::View;
use crate::tensor::{DType, Shape};

/// The reshapes and slices that bytes may pass on their way to a product.
const MAX_MOVES: usize = 4;

/// The nodes that read each value, if the graph has integer products.
pub type Readers<'a> = FxHashMap<Value, SmallVec<[&'a Node; 2]>>;

pub fn find_readers<'a>(nodes: &[&'a Node]) -> Readers<'a> {
    let mut readers = Readers::default();
    if nodes.iter().any(|node| matches!(node.op, Op::IntegerMatMul(_))) {
        for &node in nodes {
            node.inputs.iter().for_each(|&value| readers.entry(value).or_default().push(node));
        }
    }
    readers
}

/// An integer product whose results are on a grid, and whose step has not been added.
pub struct Requantized {
    kernel: IntegerMatMul,
    how: Requantizing,
    shape: Shape,
    operands: Vec<View>,
    /// How many of the next nodes it does the work of already. Doing that again changes nothing.
    ahead: usize,
}

impl Requantized {
    fn grid(&self) -> Grid {
        self.how.residual.map_or(self.how.grid, |(_, grid)| grid)
    }

    /// Adds the step, whose result is of `f32` or `u8`.
    pub fn emit(self, builder: &mut CpuBuilder, dtype: DType) -> View {
        let ending = Ending::Requantized { how: self.how, to_bytes: dtype == DType::U8 };
        builder.compute(IntegerMatMul { ending, ..self.kernel }, &self.operands, dtype, &self.shape)
    }
}

/// The floats that some bytes stand for.
pub fn dequantize(builder: &mut CpuBuilder, bytes: View, grid: Grid) -> View {
    let bytes = builder.dense(bytes);
    builder.compute(Dequantize(grid), [&bytes], DType::F32, &bytes.shape)
}

impl<'a> Lowering<'a> {
    /// All the readers of a value, unless it is an output.
    fn all_readers(&self, value: Value) -> Option<&[&'a Node]> {
        let nodes = self.reading.get(&value)?;
        (nodes.len() == self.readers[value.index()] as usize).then_some(nodes)
    }

    /// The grid that `node` snaps to, perhaps with the next one after a clamp, and how many they are.
    fn snapping(&self, node: &Node) -> Option<(Grid, usize)> {
        match node.op {
            Op::Unary(Unary::Clamp { low: least, high: most }) => {
                let &[next] = self.all_readers(node.outputs[0])? else { return None };
                let Op::Unary(Unary::Snap { step, low, high }) = next.op else { return None };
                // NaN snaps to the least number, which therefore has to stay.
                let [least, most] = [least, most].map(|bound| (bound / step).round_ties_even());
                let snap = Activation::Snap { step, low, high: high.min(most) };
                Some((Grid::of(snap).filter(|_| least <= low && low <= most)?, 2))
            }
            Op::Unary(op) => Some((Grid::of(activation(op)?)?, 1)),
            _ => None,
        }
    }

    /// The same for what follows an addition.
    fn snapping_after(&self, node: &Node) -> Option<(Grid, usize)> {
        match (&node.op, self.all_readers(node.outputs[0])?) {
            (Op::Binary(Binary::Add), &[next]) => self.snapping(next),
            _ => None,
        }
    }

    /// The integer product that computes an operand of `node`, made to compute `node` as well.
    pub(super) fn requantize(&mut self, node: &Node) -> Result<Option<Requantized>> {
        if let &[x] = &node.inputs[..] {
            if let Some(own) = self.take_requantized(x, |own| own.ahead > 0) {
                return Ok(Some(Requantized { ahead: own.ahead - 1, ..own }));
            }
            let Some((grid, nodes)) = self.snapping(node) else { return Ok(None) };
            return Ok(self.take_integer_product(x).map(|(kernel, shape, operands, bias)| {
                let how = Requantizing { bias, grid, residual: None };
                Requantized { kernel, how, shape, operands, ahead: nodes - 1 }
            }));
        }
        let (Some((grid, ahead)), &[a, b]) = (self.snapping_after(node), &node.inputs[..]) else {
            return Ok(None);
        };
        for [x, term] in [[a, b], [b, a]] {
            let shape = self.graph[term].shape()?;
            let fits = |own: &Requantized| own.how.residual.is_none() && own.shape == shape;
            if let Some(mut own) = self.take_requantized(x, fits) {
                let (view, its_grid) = match self.bytes(term) {
                    Some((bytes, grid)) => (self.builder.dense(bytes), Some(grid)),
                    None => (self.dense(term)?, None),
                };
                own.operands.push(view);
                own.how.residual = Some((its_grid, grid));
                return Ok(Some(Requantized { ahead, ..own }));
            }
        }
        Ok(None)
    }

    fn take_requantized(
        &mut self,
        x: Value,
        suits: impl Fn(&Requantized) -> bool,
    ) -> Option<Requantized> {
        matches!(self.pending(x)?, Lowered::Requantized(own) if suits(own)).then_some(())?;
        let Lowered::Requantized(own) = self.take(x)? else { return None };
        Some(own)
    }

    /// The grid of a value, if it can be had in bytes.
    pub(super) fn grid_of(&self, value: Value) -> Option<Grid> {
        match self.pending(value)? {
            Lowered::Requantized(own) => Some(own.grid()),
            Lowered::Bytes(_, grid) => Some(*grid),
            _ => None,
        }
    }

    /// Those bytes. This adds their step, if that is still pending.
    pub(super) fn bytes(&mut self, value: Value) -> Option<(View, Grid)> {
        let grid = self.grid_of(value)?;
        let reader = std::mem::take(&mut self.builder.sources);
        let view = match self.take(value)? {
            Lowered::Requantized(own) => own.emit(&mut self.builder, DType::U8),
            Lowered::Bytes(view, _) => view,
            _ => unreachable!("only those have a grid"),
        };
        self.builder.sources = reader;
        self.set(value, Lowered::Bytes(view.clone(), grid));
        Some((view, grid))
    }

    /// Whether all that read a value are likely to take bytes.
    pub(super) fn is_read_as_bytes(&self, value: Value) -> bool {
        self.leads_to_products(value, MAX_MOVES)
    }

    fn leads_to_products(&self, value: Value, moves: usize) -> bool {
        let takes_bytes = |node: &&Node| match node.op {
            Op::IntegerMatMul(_) => node.inputs[0] == value,
            Op::Reshape(_) | Op::Slice(_) => {
                moves > 0 && self.leads_to_products(node.outputs[0], moves - 1)
            }
            _ => self.snapping_after(node).is_some(),
        };
        self.all_readers(value).is_some_and(|nodes| nodes.iter().all(takes_bytes))
    }
}
