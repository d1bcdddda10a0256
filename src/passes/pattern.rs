//! Questions that rules ask about how a value was computed.

use crate::error::Result;
use crate::graph::primitive::{Binary, Transpose, Unary};
use crate::graph::{Graph, Op, Value};
use crate::ops::Builder;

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
