//! Follows small integer tensors through a graph, so that a shape which a model computes from
//! other shapes is as well known as they are.

use smallvec::SmallVec;

use super::primitive::{Binary, Cast};
use super::{Contents, Dim, Fact, Op, ValueType};
use crate::error::Result;
use crate::tensor::{DType, Scalar, Tensor, shape};

/// All that can cheaply be known about the results of a node.
pub(super) fn deduce(op: &Op, inputs: &[&Fact]) -> Result<Vec<Fact>> {
    let types = op.result_types(inputs)?;
    let few = ValueType::has_few_elements;
    let free = matches!(op, Op::Reshape(_));
    let cheap = free || (types.iter().all(few) && inputs.iter().all(|input| few(input)));
    // An error waits until the node runs, since it may be in a branch that is never taken.
    if cheap
        && let Some(constants) =
            inputs.iter().map(|input| input.constant()).collect::<Option<SmallVec<[_; 4]>>>()
        && op.is_pure()
        && !op.is_control_flow()
        && let Ok(tensors) = op.eval(&constants, &types)
    {
        return Ok(tensors.into_iter().map(Fact::from).collect());
    }
    if let [ty] = &types[..]
        && few(ty)
        && let Some(elements) = elements(op, inputs, ty)
    {
        return Ok(vec![fact_of(ty, elements)?]);
    }
    Ok(types.into_iter().map(Fact::from).collect())
}

fn fact_of(ty: &ValueType, elements: Vec<Dim>) -> Result<Fact> {
    let known: Option<Vec<i64>> = elements.iter().map(|element| element.as_int()).collect();
    match (known, ty.known_shape()) {
        (Some(known), Some(shape)) => Ok(Tensor::from_scalars(ty.dtype, &shape, known)?.into()),
        (None, Some(_)) => Ok(Fact { ty: ty.clone(), contents: Contents::Symbolic(elements) }),
        (_, None) => Ok(ty.clone().into()),
    }
}

/// Whether a type is taken to hold any size exactly.
fn holds_sizes(dtype: DType) -> bool {
    matches!(dtype, DType::I64 | DType::I32)
}

fn elements(op: &Op, inputs: &[&Fact], result: &ValueType) -> Option<Vec<Dim>> {
    if let Op::Sizes(sizes) = op {
        return Some(sizes.of(|operand, axis| inputs[operand].dims[axis]));
    }
    inputs.iter().find(|input| matches!(input.contents, Contents::Symbolic(_)))?;
    match op {
        Op::Cast(Cast { to }) if holds_sizes(*to) => {
            let wrap = |n: i64| Dim::int(to.round(n.into()).to_i64());
            Some(inputs[0].elements()?.into_iter().map(|n| n.as_int().map_or(n, wrap)).collect())
        }
        Op::Binary(binary) if holds_sizes(inputs[0].dtype) => combine(*binary, inputs, result),
        Op::Concat(_) => rearrange(op, inputs, 0..inputs.len()),
        Op::Select(_) => rearrange(op, inputs, 1..3),
        Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_) | Op::Slice(_) | Op::Gather(_) => {
            rearrange(op, inputs, 0..1)
        }
        _ => None,
    }
}

/// Runs a node that only moves the elements of its `moved` operands, on a ticket for each.
fn rearrange(op: &Op, inputs: &[&Fact], moved: std::ops::Range<usize>) -> Option<Vec<Dim>> {
    let (mut table, mut operands) = (Vec::new(), Vec::new());
    for (position, input) in inputs.iter().enumerate() {
        operands.push(if moved.contains(&position) {
            let first = table.len();
            table.extend(input.elements()?);
            Tensor::from_scalars(DType::I64, &input.known_shape()?, first..table.len()).ok()?
        } else {
            input.constant()?.clone()
        });
    }
    let tickets = op.evaluate(&operands.iter().collect::<Vec<_>>()).ok()?;
    Some(tickets[0].scalars().map(|ticket| table[ticket.int() as usize]).collect())
}

fn combine(binary: Binary, inputs: &[&Fact], result: &ValueType) -> Option<Vec<Dim>> {
    let (a, a_shape) = (inputs[0].elements()?, inputs[0].known_shape()?);
    let (b, b_shape) = (inputs[1].elements()?, inputs[1].known_shape()?);
    let mut elements = Vec::new();
    shape::for_each_index(&result.known_shape()?, |index| {
        let (a, b) = (a[shape::offset(&a_shape, index)], b[shape::offset(&b_shape, index)]);
        elements.push(combine_pair(binary, a, b, result.dtype).unwrap_or(Dim::UNKNOWN));
        Ok(())
    })
    .ok()?;
    Some(elements)
}

fn combine_pair(binary: Binary, a: Dim, b: Dim, dtype: DType) -> Option<Dim> {
    if let Some((a, b)) = a.as_int().zip(b.as_int()) {
        let result = binary.apply(Scalar::from(a), Scalar::from(b)).ok()?;
        return Some(Dim::int(dtype.round(result).to_i64()));
    }
    if a == Dim::UNKNOWN || b == Dim::UNKNOWN {
        return None;
    }
    let never_equal = |size: Dim, n: Dim| size.factor() > 0 && n.as_int().is_some_and(|n| n < 0);
    match binary {
        Binary::Mul => Some(a * b),
        Binary::Div if b.as_int().is_some() => a.exact_div(b),
        Binary::Add => Some(a + b),
        Binary::Sub => Some(a + b * Dim::int(-1)),
        Binary::Equal if a == b => Some(Dim::ONE),
        Binary::Equal if never_equal(a, b) || never_equal(b, a) => Some(Dim::int(0)),
        _ => None,
    }
}
