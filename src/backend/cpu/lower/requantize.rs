//! Has an integer product take its sums to the grid of the next layer, with or without a residual.
//!
//! In the graph a quantised value is a float that was snapped to a grid.

use odla_kernels::{Activation, Form, Grid};

use super::builder::CpuBuilder;
use super::elementwise::activation;
use super::narrow::dtype_of;
use super::{Lowered, Lowering};
use crate::backend::cpu::kernels::{Ending, IntegerMatMul, Requantizing};
use crate::error::Result;
use crate::graph::primitive::{Binary, Unary};
use crate::graph::{Node, Op, Value};
use crate::plan::View;
use crate::tensor::Shape;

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
    pub fn grid(&self) -> Grid {
        self.how.residual.map_or(self.how.grid, |(_, grid)| grid)
    }

    /// The same with other scales, which apply to the bias too.
    pub fn rescaled(mut self, scales: View) -> Self {
        (self.operands[2], self.how.is_bias_first) = (scales, true);
        self
    }

    /// Adds the step, whose result is floats or the bytes of its grid.
    pub fn emit(self, builder: &mut CpuBuilder, output: Form) -> View {
        let ending = Ending::Requantized { how: self.how, output };
        builder.compute(
            IntegerMatMul { ending, ..self.kernel },
            &self.operands,
            dtype_of(output),
            &self.shape,
        )
    }
}

impl Lowering<'_> {
    /// The grid that `node` snaps to, perhaps with the next one after a clamp, and how many they are.
    pub(super) fn snapping(&self, node: &Node) -> Option<(Grid, usize)> {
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
    pub(super) fn snapping_after(&self, node: &Node) -> Option<(Grid, usize)> {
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
            return Ok(self.requantized(x, grid, nodes - 1));
        }
        let (Some((grid, ahead)), &[a, b]) = (self.snapping_after(node), &node.inputs[..]) else {
            return Ok(None);
        };
        for [x, term] in [[a, b], [b, a]] {
            let shape = self.graph[term].shape()?;
            let fits = |own: &Requantized| own.how.residual.is_none() && own.shape == shape;
            if let Some(mut own) = self.take_requantized(x, fits) {
                let (view, form) = self.stored(term, |form| form != Form::Bfloats)?;
                own.operands.push(view);
                own.how.residual = Some((form, grid));
                return Ok(Some(Requantized { ahead, ..own }));
            }
        }
        Ok(None)
    }

    /// The integer product that computes `x`, made to take its results to a grid.
    pub(super) fn requantized(
        &mut self,
        x: Value,
        grid: Grid,
        ahead: usize,
    ) -> Option<Requantized> {
        let (kernel, shape, operands, bias) = self.take_integer_product(x)?;
        Some(Requantized {
            kernel,
            how: Requantizing { bias, is_bias_first: false, grid, residual: None },
            shape,
            operands,
            ahead,
        })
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
}
