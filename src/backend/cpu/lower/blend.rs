//! Makes one step of a weighted sum of gathers with constant tables, as a resize is.

use smallvec::SmallVec;

use super::{Lowered, Lowering};
use crate::backend::cpu::kernels::Blend;
use crate::error::Result;
use crate::graph::primitive::{Binary, Gather};
use crate::graph::{Node, Op, Value};
use crate::tensor::shape::{resolve_index, split_at_axis};
use crate::tensor::{DType, Tensor, try_collect};

/// Those of a cubic filter.
const MAX_TERMS: usize = 4;

/// `gather(x, positions) * weights`, with a weight for each position.
struct Term<'a> {
    x: Value,
    axis: usize,
    positions: &'a Tensor,
    weights: &'a [f32],
}

/// Terms that are added from the first to the last, and the nodes before the last addition.
#[derive(Default)]
pub struct Sum<'a> {
    terms: SmallVec<[Term<'a>; 2]>,
    pub members: Vec<&'a Node>,
}

impl<'a> Lowering<'a> {
    pub(super) fn find_blend(&self, node: &'a Node) -> Option<Sum<'a>> {
        self.sum(node, MAX_TERMS)
    }

    fn sum(&self, node: &'a Node, most: usize) -> Option<Sum<'a>> {
        let (Op::Binary(Binary::Add), &[earlier, last], 2..) = (&node.op, &node.inputs[..], most)
        else {
            return None;
        };
        let (mut sum, (term, members)) = (Sum::default(), self.term(last)?);
        match self.term(earlier) {
            Some((first, members)) => {
                sum.terms.push(first);
                sum.members.extend(members);
            }
            None => {
                let addition = self.member(earlier)?;
                sum = self.sum(addition, most - 1)?;
                sum.members.push(addition);
            }
        }
        let key = |term: &Term| (term.x, term.axis, term.weights.len());
        (key(&sum.terms[0]) == key(&term)).then_some(())?;
        sum.terms.push(term);
        sum.members.extend(members);
        Some(sum)
    }

    fn term(&self, value: Value) -> Option<(Term<'a>, [&'a Node; 2])> {
        let (graph, product) = (self.graph, self.member(value)?);
        let (Op::Binary(Binary::Mul), &[picked, weights]) = (&product.op, &product.inputs[..])
        else {
            return None;
        };
        let gather = self.member(picked)?;
        let (&Op::Gather(Gather { axis }), &[x, positions]) = (&gather.op, &gather.inputs[..])
        else {
            return None;
        };
        let (positions, weights) = (graph[positions].constant()?, graph[weights].constant()?);
        let (shape, along) = (graph[x].known_shape()?, weights.shape());
        let own_axis = (along.len() + axis).checked_sub(shape.len())?;
        let suits = graph[value].dtype == DType::F32
            && along.len() <= shape.len()
            && !(positions.is_empty() || shape.contains(&0))
            && positions.shape() == [weights.len()]
            && along[own_axis] == weights.len()
            && positions.scalars().all(|at| resolve_index(at.to_i64(), shape[axis]).is_ok());
        let term = Term { x, axis, positions, weights: weights.as_slice()? };
        suits.then_some((term, [gather, product]))
    }

    /// Adds the step of a sum, whose last addition is `node`.
    pub(super) fn blend(&mut self, node: &Node, Sum { terms, members }: Sum) -> Result<()> {
        let (x, shape) = (self.dense(terms[0].x)?, self.result_shape(node)?);
        let [_, size, inner] = split_at_axis(&x.shape, terms[0].axis);
        let table = |Term { positions, weights, .. }: &Term| {
            let rows = positions.scalars().zip(*weights);
            try_collect(rows.map(|(at, &weight)| Ok((resolve_index(at.to_i64(), size)?, weight))))
        };
        let kernel = Blend { size, inner, terms: try_collect(terms.iter().map(table))? };
        self.builder.sources.extend(members.iter().map(|member| member.source.clone()));
        let result = self.builder.compute(kernel, [&x], DType::F32, &shape);
        self.set(node.outputs[0], Lowered::View(result));
        Ok(())
    }
}
