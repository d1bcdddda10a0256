//! Questions that rules ask about how a value was computed.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::graph::primitive::{Binary, Transpose, Unary};
use crate::graph::{Dim, Graph, Op, Value};
use crate::ops::Builder;
use crate::tensor::{DType, Shape};

/// The primitive that computes `value`, and its operands.
pub fn source(graph: &Graph, value: Value) -> Option<(&Op, &[Value])> {
    graph.producer(value).map(|node| (&node.op, &node.inputs[..]))
}

/// x, if `value` is `op` of x.
pub fn unary(builder: &Builder, op: Unary, value: Value) -> Option<Value> {
    match source(builder, value)? {
        (Op::Unary(found), &[x]) if *found == op => Some(x),
        _ => None,
    }
}

/// a and b, if `value` is `op` of a and b.
pub fn binary(builder: &Builder, op: Binary, value: Value) -> Option<[Value; 2]> {
    match source(builder, value)? {
        (Op::Binary(found), &[a, b]) if *found == op => Some([a, b]),
        _ => None,
    }
}

/// The first answer of `matches` for the operands of a commutative `op`, in either order.
pub fn either_order<T>(
    builder: &Builder,
    op: Binary,
    value: Value,
    matches: impl Fn(Value, Value) -> Option<T>,
) -> Option<T> {
    let [a, b] = binary(builder, op, value)?;
    matches(a, b).or_else(|| matches(b, a))
}

/// The number that `operand` holds, if combining it with `x` leaves the shape of `x`.
pub fn number(builder: &Builder, operand: Value, x: Value) -> Option<f64> {
    let number =
        builder.single(operand).filter(|_| builder[operand].rank() <= builder[x].rank())?;
    Some(number.float())
}

/// `value` as a finite number times another value, with the number 1 if it is no such product.
pub fn scaled(builder: &Builder, value: Value) -> (f64, Value) {
    let product =
        either_order(builder, Binary::Mul, value, |x, by| Some((number(builder, by, x)?, x)));
    let quotient = || {
        let [x, by] = binary(builder, Binary::Div, value)?;
        Some((number(builder, by, x)?.recip(), x))
    };
    product.or_else(quotient).filter(|(factor, _)| factor.is_normal()).unwrap_or((1.0, value))
}

/// The transposition and x, if `value` is a transposition of x.
pub fn transposed(builder: &Builder, value: Value) -> Option<(Transpose, Value)> {
    match source(builder, value)? {
        (Op::Transpose(transpose), &[x]) => Some((transpose.clone(), x)),
        _ => None,
    }
}

/// `value` transposed, in one step from where an earlier transposition started.
pub fn transpose(builder: &mut Builder, value: Value, by: &Transpose) -> Result<Value> {
    match transposed(builder, value) {
        Some((first, x)) => builder.transpose(x, &by.permute::<_, Vec<_>>(&first.order)),
        None => builder.transpose(value, &by.order),
    }
}

/// For each value whose elements are read once and which is no output, the index of that node.
pub fn sole_readers(graph: &Graph) -> Vec<Option<usize>> {
    let (counts, mut readers) = (graph.reader_counts(), vec![None; graph.value_count()]);
    for (index, node) in graph.nodes().iter().enumerate() {
        let once = |value: &&Value| node.op.reads_elements() && counts[value.index()] == 1;
        node.inputs.iter().filter(once).for_each(|value| readers[value.index()] = Some(index));
    }
    readers
}

/// The axis of `to` that each axis of `from` becomes, if they differ only in axes of size 1.
pub fn same_axes(from: &[Dim], to: &[Dim]) -> Option<impl Fn(usize) -> Option<usize> + use<>> {
    let axes =
        |dims: &[Dim]| Shape::from_iter((0..dims.len()).filter(|&axis| dims[axis] != Dim::ONE));
    let (old, new) = (axes(from), axes(to));
    let is_same = old.iter().map(|&axis| from[axis]).eq(new.iter().map(|&axis| to[axis]));
    is_same.then_some(move |axis| old.iter().position(|&own| own == axis).map(|at| new[at]))
}

/// An int64 as a constant plus multiples of other values, each of one element.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Linear {
    pub constant: i64,
    pub terms: BTreeMap<Value, i64>,
}

impl Linear {
    /// The form of `value`, if that has one element.
    pub fn of(graph: &Graph, value: Value) -> Option<Self> {
        let is_single =
            graph[value].dtype == DType::I64 && graph[value].element_count() == Dim::ONE;
        is_single.then(|| Self::within(graph, value, 6))
    }

    fn within(graph: &Graph, value: Value, depth: usize) -> Self {
        let of = |x| Self::within(graph, x, depth - 1);
        match (graph.single(value), source(graph, value).filter(|_| depth > 0)) {
            (Some(number), _) => Self { constant: number.to_i64(), ..Self::default() },
            (_, Some((Op::Reshape(_), &[x, _]))) => of(x),
            (_, Some((Op::Binary(Binary::Add), &[a, b]))) => of(a).plus(&of(b), 1),
            (_, Some((Op::Binary(Binary::Sub), &[a, b]))) => of(a).plus(&of(b), -1),
            _ => Self { constant: 0, terms: [(value, 1)].into() },
        }
    }

    /// It, plus `other` so many times.
    #[must_use]
    pub fn plus(mut self, other: &Self, times: i64) -> Self {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(times));
        for (&value, count) in &other.terms {
            *self.terms.entry(value).or_default() += count * times;
        }
        self.terms.retain(|_, count| *count != 0);
        self
    }

    /// Adds the nodes that compute it, with rank 0.
    pub fn compute(&self, builder: &mut Builder) -> Result<Value> {
        let mut sum = None;
        for (&value, &count) in &self.terms {
            let value = builder.reshape(value, &[])?;
            let term =
                if count == 1 { value } else { builder.with_scalar(Binary::Mul, value, count)? };
            sum = Some(builder.affine(term, None, sum)?);
        }
        match sum {
            Some(sum) if self.constant == 0 => Ok(sum),
            _ => builder
                .scalar(DType::I64, self.constant)
                .and_then(|own| builder.affine(own, None, sum)),
        }
    }
}
