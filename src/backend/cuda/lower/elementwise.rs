//! Lowers the elementwise primitives, which only make expressions longer.

use super::{Lazy, Lowering};
use crate::backend::cuda::code::{Expr, Kind};
use crate::error::Result;
use crate::graph::{Node, Op, Value};

/// An operand with more terms is computed first, which bounds a kernel's registers and arguments.
const MAX_TERMS: usize = 24;

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, node: &Node) -> Result<Lazy> {
        let kind = match node.op {
            Op::Unary(op) => Kind::Unary(op),
            Op::Binary(op) => Kind::Binary(op),
            Op::Select(_) => Kind::Select,
            _ => Kind::Cast,
        };
        let operands =
            node.inputs.iter().map(|&value| self.operand(value)).collect::<Result<_>>()?;
        let (shape, dtype) = (self.result_shape(node)?, self.graph[node.outputs[0]].dtype);
        self.combine(operands, &shape, |terms| Expr::new(kind, dtype, terms).of_node(node))
    }

    /// Like [`Lowering::take`], where a single constant is a number.
    pub(super) fn operand(&mut self, value: Value) -> Result<Lazy> {
        match self.graph[value].constant().filter(|own| own.len() == 1 && self.open.of(value) == 0)
        {
            Some(single) => {
                Ok(Lazy::new(Expr::number(single.get(0), single.dtype()), single.shape()))
            }
            None => self.take(value),
        }
    }

    /// What `join` makes of operands that broadcast to `shape`. It is the epilogue of the last that
    /// has a producer.
    pub(super) fn combine(
        &mut self,
        operands: Vec<Lazy>,
        shape: &[usize],
        join: impl FnOnce(Vec<Expr>) -> Expr,
    ) -> Result<Lazy> {
        let (mut terms, mut producer, mut sources) =
            (Vec::new(), None, self.builder.sources.clone());
        for mut operand in operands.into_iter().rev() {
            if operand.expr.terms().len() > MAX_TERMS
                || (operand.producer.is_some() && producer.is_some())
            {
                operand = self.stored(operand)?;
            }
            let operand = self.broadcast(operand, shape)?;
            // The producer's node names the step.
            let at = if producer.is_some() { sources.len() } else { 0 };
            sources.insert_many(at, operand.sources);
            producer = producer.or(operand.producer);
            terms.insert(0, operand.expr);
        }
        Ok(Lazy { producer, sources, ..Lazy::new(join(terms), shape) })
    }
}
