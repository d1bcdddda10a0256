//! Lowers matrix products.

use super::product::{Factor, Product, Shapes};
use super::{Lazy, Lowering, Size};
use crate::backend::cuda::code::{Expr, Kind};
use crate::backend::cuda::weights::Layout;
use crate::error::Result;
use crate::graph::primitive::{Binary, MatMul, Reduction, Transpose, Unary};
use crate::graph::{Node, Op, Value};
use crate::tensor::{DType, Scalar, Shape, Tensor};

/// The rows of `a` times those of `b`, where both are stacks of matrices that broadcast to `batch`.
pub fn paired_shape(batch: &[usize], a: &Lazy, b: &Lazy) -> Shape {
    batch.iter().copied().chain([a, b].map(|own| own.shape[own.rank() - 2])).collect()
}

impl Lowering<'_> {
    pub(super) fn matmul_node(&mut self, node: &Node, op: MatMul) -> Result<Lazy> {
        let (a, mut b) = (self.take(node.inputs[0])?, self.take(node.inputs[1])?);
        let (shape, constant) = (self.result_shape(node)?, self.graph[node.inputs[1]].constant());
        if !op.transposed {
            b = self.with_rows_as_columns(b)?;
        }
        if a.expr.dtype != DType::F32 || a.len() == 0 {
            return self.plain_matmul(a, b, &shape[..shape.len() - 2]);
        }
        let product =
            self.matmul(a, b, constant.map(|own| (own, op)), &shape[..shape.len() - 2])?;
        match self.with_blas(node, &product)? {
            Some(result) => Ok(result),
            None => self.multiply(product, &shape, self.ends_in_norm(node.outputs[0])),
        }
    }

    pub(super) fn with_rows_as_columns(&mut self, x: Lazy) -> Result<Lazy> {
        let rank = x.rank();
        self.transposed(x, &Transpose::moving(rank, rank - 1, rank - 2))
    }

    /// Whether a value is only added to, and then normalised.
    fn ends_in_norm(&self, value: Value) -> bool {
        let readers = std::iter::successors(self.sole_reader(value), |node| {
            self.sole_reader(node.outputs[0])
        });
        let last = readers.take(3).find(|node| !matches!(node.op, Op::Binary(Binary::Add)));
        last.is_some_and(|node| matches!(node.op, Op::Normalize(_)))
    }

    /// The product of the rows of `a` with those of `b`, which may be a `constant` as the node has it.
    pub(super) fn matmul(
        &mut self,
        a: Lazy,
        b: Lazy,
        constant: Option<(&Tensor, MatMul)>,
        batch: &[usize],
    ) -> Result<Product> {
        let last = |own: &Lazy, back: usize| own.size(own.rank() - back..own.rank() - back + 1);
        let (columns, depth, one) = (last(&b, 2), last(&b, 1), Size::fixed(1));
        if b.len() == columns.count * depth.count {
            let rows = a.size(0..a.rank() - 1);
            let weights = match constant {
                Some((tensor, MatMul { transposed: true })) => Factor::Constant(
                    tensor,
                    Layout {
                        shape: [columns.count, 1, depth.count],
                        order: [0, 1, 2],
                        channels: 0,
                    },
                ),
                Some((tensor, _)) => Factor::Constant(
                    tensor,
                    Layout {
                        shape: [depth.count, 1, columns.count],
                        order: [2, 1, 0],
                        channels: 0,
                    },
                ),
                None => Factor::Variable(b.reshaped(&[one, columns, depth])),
            };
            let shapes = Shapes { groups: one, rows, columns, depth, window: None };
            return self.product(a.reshaped(&[one, rows, depth]), weights, shapes);
        }
        let is_open = [&a, &b].iter().any(|own| own.size(0..own.rank() - 2).is_open());
        let (groups, rows) =
            (Size { count: batch.iter().product(), common: is_open.then_some(1) }, last(&a, 2));
        let mut stack = |own: Lazy, height: Size| {
            let shape = [batch, &[height.count, depth.count]].concat();
            super::check_size(&shape)?;
            Result::<_>::Ok(self.broadcast(own, &shape)?.reshaped(&[groups, height, depth]))
        };
        let (a, b) = (stack(a, rows)?, stack(b, columns)?);
        self.product(a, Factor::Variable(b), Shapes { groups, rows, columns, depth, window: None })
    }

    /// The same without tensor cores, for any type: a sum over a product that is never stored.
    fn plain_matmul(&mut self, a: Lazy, b: Lazy, batch: &[usize]) -> Result<Lazy> {
        let (mut shape, depth) = (paired_shape(batch, &a, &b), a.shape[a.rank() - 1]);
        if depth == 0 {
            return Ok(self.lazy(Expr::number(Scalar::ZERO, a.expr.dtype), &shape));
        }
        let (mut a, mut b) = (self.stored(a)?, self.stored(b)?);
        a.shape.insert(a.rank() - 1, 1);
        b.shape.insert(b.rank() - 2, 1);
        shape.push(depth);
        let multiply = |terms| Expr::new(Kind::Binary(Binary::Mul), a.expr.dtype, terms);
        let mut terms = self.combine(vec![a.clone(), b], &shape, multiply)?;
        terms.open = if self.open.is_empty() { 0 } else { u32::MAX >> (33 - shape.len().min(32)) };
        self.reduce(terms, Reduction::Sum, &[shape.len() - 1])
    }

    pub(super) fn integer_matmul(&mut self, node: &Node) -> Result<Lazy> {
        let mut centred = Vec::new();
        for side in [0, 1] {
            let (x, zero) = (self.take(node.inputs[side])?, self.operand(node.inputs[side + 2])?);
            let (shape, byte, mut operands) = (x.shape.clone(), zero.expr.dtype, vec![x, zero]);
            operands.extend(
                node.inputs
                    .get(5)
                    .filter(|_| side == 0)
                    .map(|&step| self.operand(step))
                    .transpose()?,
            );
            centred.push(self.combine(operands, &shape, |terms| {
                let (mut x, zero) = (terms[0].clone(), terms[1].clone());
                if let Some(step) = terms.get(2) {
                    let unary = |op, x| Expr::new(Kind::Unary(op), DType::F32, [x]);
                    let steps = unary(Unary::Round, x.binary(Binary::Div, step.clone()));
                    x = unary(
                        Unary::saturating(byte),
                        steps.binary(Binary::Add, zero.clone().cast(DType::F32)),
                    );
                }
                x.cast(DType::I32).binary(Binary::Sub, zero.cast(DType::I32))
            })?);
        }
        let (shape, b) = (self.result_shape(node)?, self.with_rows_as_columns(centred.remove(1))?);
        let sums = self.plain_matmul(centred.remove(0), b, &shape[..shape.len() - 2])?;
        let Some(&scales) = node.inputs.get(4) else { return Ok(sums) };
        let operands = vec![sums.map(|sums| sums.cast(DType::F32)), self.operand(scales)?];
        self.combine(operands, &shape, |terms| {
            Expr::new(Kind::Binary(Binary::Mul), DType::F32, terms)
        })
    }
}
