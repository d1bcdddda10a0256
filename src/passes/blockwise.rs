//! Finds the products and the embeddings whose weights are dequantised block by block. It must run
//! before constant folding widens those.

use super::pattern::{binary, source, transposed};
use crate::error::Result;
use crate::graph::primitive::{Binary, Gather, MatMul};
use crate::graph::{Dim, Op, Value};
use crate::ops::{BlockWeights, Builder};
use crate::tensor::{DType, Tensor};

/// A matrix of `(codes − zero points) · scales`, whose blocks lie along an axis.
struct Dequantized {
    codes: Tensor,
    scales: Value,
    zero_points: Option<Value>,
    axis: usize,
    block: usize,
}

pub fn recognise(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let dtype = builder[value].dtype;
    match source(builder, value).filter(|_| dtype.is_float() && dtype != DType::F64) {
        Some((&Op::MatMul(MatMul { transposed }), &[x, matrix])) => {
            let weights = weights(builder, matrix, usize::from(transposed))?;
            weights.map(|weights| builder.block_matmul(x, &weights, false)).transpose()
        }
        Some((Op::Gather(Gather { axis: 0 }), &[table, indices])) => {
            let Some(weights) = weights(builder, table, 1)? else { return Ok(None) };
            builder
                .block_gather(indices, &weights)
                .and_then(|rows| builder.cast(rows, dtype))
                .map(Some)
        }
        _ => Ok(None),
    }
}

/// The weights of a matrix whose blocks lie along `axis`.
fn weights(builder: &mut Builder, matrix: Value, axis: usize) -> Result<Option<BlockWeights>> {
    let Some(found) = dequantized(builder, matrix, axis) else { return Ok(None) };
    let Dequantized { codes, scales, zero_points, axis, block } = found;
    let mut in_rows = |factors| builder.move_axis(factors, axis as i64, 1);
    let scales = in_rows(scales)?;
    let zero_points = match zero_points {
        Some(single) if builder[single].rank() == 0 => {
            Some(builder.broadcast(single, &builder.dims(scales)?)?)
        }
        other => other.map(|zeros| builder.move_axis(zeros, axis as i64, 1)).transpose()?,
    };
    builder.narrowed_weights((&codes, axis == 0), block, scales, zero_points).map(Some)
}

fn dequantized(builder: &Builder, mut matrix: Value, mut axis: usize) -> Option<Dequantized> {
    (builder[matrix].rank() == 2).then_some(())?;
    // To skip a rounding to 16 bits only makes the result more exact.
    loop {
        match source(builder, matrix)? {
            (Op::Cast(_), &[x]) if builder[x].dtype.is_float() => matrix = x,
            _ if let Some((by, x)) = transposed(builder, matrix) => {
                (matrix, axis) = (x, by.order[axis])
            }
            _ => break,
        }
    }
    let [centred, scales] = binary(builder, Binary::Mul, matrix)?;
    let difference = binary(builder, Binary::Sub, centred);
    let (Op::Cast(_), &[codes]) = source(builder, difference.map_or(centred, |[x, _]| x))? else {
        return None;
    };
    let is_bytes = |own: &&Tensor| matches!(own.dtype(), DType::I8 | DType::U8) && !own.is_empty();
    let codes = builder[codes].constant().filter(is_bytes).filter(|own| own.shape().len() == 2)?;
    let (scales, block) = repeated(builder, scales, codes.shape(), axis)?;
    let zero_points = match difference {
        Some([_, zero]) if builder[zero].rank() == 0 && builder[zero].is_constant() => Some(zero),
        Some([_, zeros]) => {
            let (zeros, own) = repeated(builder, zeros, codes.shape(), axis)?;
            Some((own == block && builder.known(zeros).is_ok()).then_some(zeros)?)
        }
        None => None,
    };
    Some(Dequantized { codes: codes.clone(), scales, zero_points, axis, block })
}

/// The factors that `value` repeats to fill a shape, and how often each is repeated along `axis`.
fn repeated(
    builder: &Builder,
    value: Value,
    shape: &[usize],
    axis: usize,
) -> Option<(Value, usize)> {
    let (&Op::Gather(gather), &[factors, places]) = source(builder, value)? else { return None };
    (gather.axis == axis && builder[places].rank() == 1).then_some(())?;
    (builder[value].known_shape()?[..] == *shape).then_some(())?;
    let places = builder.known_ints(places).ok()?;
    let block = places.iter().take_while(|&&place| place == 0).count().max(1);
    let is_even = places.iter().enumerate().all(|(at, &place)| place == (at / block) as i64);
    let is_whole = builder[factors].dims[axis] == Dim::from(places.len().div_ceil(block));
    (is_even && is_whole).then_some((factors, block))
}
