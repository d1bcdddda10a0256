//! Operators that make tensors out of sizes, or give elements another arrangement.

use super::{Call, Operator, of_rank, one};
use crate::error::{Result, ensure, invalid};
use crate::graph::primitive::{Broadcast, Range, Reshape, Slice};
use crate::graph::{Dim, Dims, Value, ValueType};
use crate::ops::Builder;
use crate::tensor::{DType, Shape, Tensor};

pub const OPERATORS: &[Operator] = &[
    one("Concat", |b, n| b.concat(&n.all()?, n.required("axis")?)),
    one("Constant", constant),
    one("ConstantOfShape", constant_of_shape),
    one("Expand", |b, n| b.apply(Broadcast, &n.all()?)),
    one("EyeLike", eye),
    one("Flatten", flatten).foreseen(|b, n| of_rank(b, n, 2)),
    one("Range", |b, n| b.apply(Range, &n.all()?)),
    one("Reshape", reshape),
    one("Shape", shape),
    one("Size", size).foreseen(|_, _| Ok(vec![ValueType::fixed(DType::I64, &[])])),
    one("Squeeze", squeeze),
    one("Transpose", transpose),
    one("Unsqueeze", unsqueeze),
];

fn constant(b: &mut Builder, n: &Call) -> Result<Value> {
    let [(_, value)] = &n.attributes[..] else {
        return Err(invalid!("expected one attribute, found {}", n.attributes.len()));
    };
    Ok(b.constant(value.to_tensor()?))
}

fn constant_of_shape(b: &mut Builder, n: &Call) -> Result<Value> {
    let value =
        n.get("value")?.map_or(Tensor::zeros(DType::F32, &[]), |t: &Tensor| t.reshaped(&[]));
    let value = b.constant(value?);
    b.apply(Broadcast, &[value, n.input(0)?])
}

fn flatten(b: &mut Builder, n: &Call) -> Result<Value> {
    flattened(b, n.input(0)?, n.or("axis", 1)?)
}

/// `x` as a matrix whose columns are the axes from `axis` on.
pub fn flattened(b: &mut Builder, x: Value, axis: i64) -> Result<Value> {
    let dims = b.dims(x)?;
    let split = if axis == dims.len() as i64 { dims.len() } else { b.axis(x, axis)? };
    b.reshape(x, &[&dims[..split], &dims[split..]].map(|part| part.iter().copied().product()))
}

fn reshape(b: &mut Builder, n: &Call) -> Result<Value> {
    let (x, sizes) = (n.input(0)?, n.vector(b, 1, "shape")?);
    match n.flag("allowzero")? {
        true => b.apply(Reshape { zero_copies: false }, &[x, sizes]),
        false => b.reshape_copying(x, sizes),
    }
}

fn shape(b: &mut Builder, n: &Call) -> Result<Value> {
    let dims = b.dims(n.input(0)?)?;
    let (first, count) = Slice::select(dims.len(), [n.or("start", 0)?, n.or("end", i64::MAX)?, 1]);
    b.sizes(&dims[first..][..count])
}

fn size(b: &mut Builder, n: &Call) -> Result<Value> {
    b.size_value(b[n.input(0)?].element_count())
}

fn squeeze(b: &mut Builder, n: &Call) -> Result<Value> {
    let x = n.input(0)?;
    if let Some(axes) = n.list(b, 1, "axes")?.filter(|axes| !axes.is_empty()) {
        return b.squeeze(x, &axes);
    }
    let kept: Dims = b.shape(x)?.into_iter().filter(|&size| size != 1).map(Dim::from).collect();
    b.reshape(x, &kept)
}

fn unsqueeze(b: &mut Builder, n: &Call) -> Result<Value> {
    let axes = n.list(b, 1, "axes")?.ok_or_else(|| invalid!("the axes are missing"))?;
    b.unsqueeze(n.input(0)?, &axes)
}

fn transpose(b: &mut Builder, n: &Call) -> Result<Value> {
    let x = n.input(0)?;
    let order: Shape = match n.get::<&[i64]>("perm")? {
        Some(order) => order.iter().map(|&axis| b.axis(x, axis)).collect::<Result<_>>()?,
        None => (0..b.rank(x)?).rev().collect(),
    };
    ensure!(order.len() == b.rank(x)?, "{order:?} is not an order of the axes of {}", b[x].ty);
    b.transpose(x, &order)
}

fn eye(b: &mut Builder, n: &Call) -> Result<Value> {
    let x = n.input(0)?;
    b.eye(n.or("dtype", b[x].dtype)?, b.dims_of_rank(x, "the input")?, n.or("k", 0)?)
}
