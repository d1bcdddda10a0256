//! Lowers the primitives that only move elements.

use super::indexed::place;
use super::{Lazy, Lowering};
use crate::backend::cuda::code::{Expr, Kind};
use crate::error::Result;
use crate::graph::primitive::{Pad, Slice, Transpose};
use crate::graph::{Node, Op};
use crate::plan::View;
use crate::tensor::{DType, Shape, Tensor};

impl<'a> Lowering<'a> {
    /// A reshape, transposition, broadcast or slice.
    pub(super) fn rearrange(&mut self, node: &Node) -> Result<Lazy> {
        let (x, shape) = (self.take(node.inputs[0])?, self.result_shape(node)?);
        match &node.op {
            // Rows stay whole, so the kernel can as well write each where it goes.
            Op::Transpose(by)
                if x.producer.is_some() && by.order.last() == Some(&(x.rank().max(1) - 1)) =>
            {
                self.written_in_order(x, by)
            }
            Op::Transpose(by) => self.transposed(x, by),
            Op::Broadcast(_) => self.broadcast(x, &shape),
            Op::Slice(Slice { axis }) => {
                let [start, end, step] =
                    [1, 2, 3].map(|at| self.graph.planned_integers(node.inputs[at]));
                let bounds = [start?[0], end?[0], step?[0]];
                self.rearranged(x, &shape, |view| view.slice(*axis, bounds))
            }
            _ => Ok(x),
        }
    }

    /// The transposition of a value, which is stored dense unless no element moves.
    pub(super) fn written_in_order(&mut self, x: Lazy, by: &Transpose) -> Result<Lazy> {
        let moving = by.order.iter().filter(|&&axis| x.shape[axis] != 1 || x.open >> axis & 1 == 1);
        if moving.is_sorted() {
            return self.transposed(x, by);
        }
        let (shape, dtype): (Shape, _) = (by.permute(&x.shape), x.expr.dtype);
        let whole = self.builder.allocate(self.storage(&x, false), &shape);
        self.write(x, &whole.transpose(&by.inverse())).map(|()| Lazy::of(&whole, dtype))
    }

    /// Has each part written to its place. If an earlier concatenation has all but the last, as in
    /// a dense block, one kernel copies that.
    pub(super) fn concat(&mut self, node: &'a Node, axis: usize) -> Result<Lazy> {
        let last = node.inputs.len() - 1;
        let earlier = self.joined.get(&(&node.inputs[..last], axis)).cloned();
        let others = &node.inputs[if earlier.is_some() { last } else { 0 }..];
        let parts = earlier.map(Ok).into_iter().chain(others.iter().map(|&part| self.take(part)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let (dtype, is_output) = (
            parts[0].expr.dtype,
            self.readers[node.outputs[0].index()].iter().any(Option::is_none),
        );
        let narrow = parts
            .iter()
            .map(|part| self.storage(part, false))
            .find(|own| *own != dtype && !is_output);
        let whole = self.builder.allocate(narrow.unwrap_or(dtype), &self.result_shape(node)?);
        let places = Vec::from_iter(whole.split(axis, parts.iter().map(|part| part.shape[axis])));
        parts.into_iter().zip(&places).try_for_each(|(part, place)| self.write(part, place))?;
        self.joined.insert((&node.inputs, axis), Lazy::of(&whole, dtype));
        Ok(Lazy::of(&whole, dtype))
    }

    /// A gather, with a table of positions for each padded axis.
    pub(super) fn pad(&mut self, node: &Node, pad: Pad) -> Result<Lazy> {
        let (amounts, shape) =
            (self.graph.planned_integers(node.inputs[1])?, self.result_shape(node)?);
        let (x, fill) = (self.take(node.inputs[0])?, self.operand(node.inputs[2])?);
        let fill = self.broadcast(fill.reshaped(&[]), &shape).and_then(|fill| self.absorb(fill))?;
        if x.len() == 0 {
            return Ok(self.lazy(fill, &shape));
        }
        let (dtype, x) = (x.expr.dtype, self.view(x)?);
        let (mut strides, mut indices, mut insides) = (x.strides.clone(), Vec::new(), Vec::new());
        for axis in 0..shape.len() {
            let amounts = [amounts[axis], amounts[shape.len() + axis]];
            if amounts == [0, 0] {
                continue;
            }
            let origins: Vec<_> =
                (0..shape[axis]).map(|at| pad.origin(at, x.shape[axis], amounts)).collect();
            let mut table = |dtype, entry: fn(&Option<usize>) -> usize| {
                let mut along = Shape::from_elem(1, shape.len());
                along[axis] = shape[axis];
                let table = Tensor::from_scalars(dtype, &along, origins.iter().map(entry))?;
                Result::<_>::Ok(Expr::load(&self.builder.constant(&table).broadcast(&shape), dtype))
            };
            indices.push((table(DType::I32, |origin| origin.unwrap_or(0))?, axis));
            if origins.contains(&None) {
                insides.push(table(DType::Bool, |origin| origin.is_some().into())?);
            }
            strides[axis] = 0;
        }
        let place = place(node, &x, View { shape: shape.clone(), strides, ..x }, indices);
        let select =
            |inner, is_inside| Expr::new(Kind::Select, dtype, [is_inside, inner, fill.clone()]);
        let inner = Expr::new(Kind::LoadAt(x), dtype, [place]);
        Ok(self.lazy(insides.into_iter().fold(inner, select), &shape))
    }
}
