//! Matrix products, normalisations and softmax.

use smallvec::smallvec;

use super::shapes::flattened;
use super::{Call, Operator, many, one};
use crate::error::Result;
use crate::graph::primitive::{Binary, Reduction, Unary};
use crate::graph::{Value, Values};
use crate::ops::{Builder, Layout, Training};
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    many("BatchNormalization", batch_norm),
    one("Gemm", gemm),
    one("GroupNormalization", |b, n| group_norm(b, n, Some(n.required("num_groups")?))),
    one("GroupedMatMul", grouped_matmul),
    one("Hardmax", |b, n| along_axis(b, n, Builder::hardmax)),
    one("InstanceNormalization", |b, n| group_norm(b, n, None)),
    one("LRN", local_response_norm),
    many("LayerNormalization", |b, n| layer_norm(b, n, true)),
    one("LogSoftmax", |b, n| along_axis(b, n, |b, x, axis| b.softmax(x, axis, true))),
    one("LpNormalization", lp_norm),
    one("MatMul", |b, n| b.matmul(n.input(0)?, n.input(1)?)),
    one("MeanVarianceNormalization", mean_variance_norm),
    many("RMSNormalization", |b, n| layer_norm(b, n, false)),
    // ONNX Runtime's optimiser writes this one into the default domain.
    many("SimplifiedLayerNormalization", |b, n| layer_norm(b, n, false)),
    one("Softmax", |b, n| along_axis(b, n, |b, x, axis| b.softmax(x, axis, false))),
];

pub fn gemm(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, w] = n.first()?;
    b.dims_of_rank::<2>(w, "the second matrix")?;
    let factors = [n.or("alpha", 1.0)?, n.or("beta", 1.0)?];
    b.gemm([(x, n.flag("transA")?), (w, n.flag("transB")?)], n.optional(2), factors)
}

/// Applies `operator` along one axis. Before opset 13, that is all axes from it on taken together.
fn along_axis(
    b: &mut Builder,
    n: &Call,
    operator: fn(&mut Builder, Value, i64) -> Result<Value>,
) -> Result<Value> {
    along_axis_of(b, n, (n.input(0)?, n.opset), operator)
}

/// The same for any value and opset.
pub fn along_axis_of(
    b: &mut Builder,
    n: &Call,
    (x, opset): (Value, i64),
    operator: fn(&mut Builder, Value, i64) -> Result<Value>,
) -> Result<Value> {
    let old = opset < 13;
    let axis = n.or("axis", if old { 1 } else { -1 })?;
    if !old || b.axis(x, axis)? + 1 == b.rank(x)? {
        return operator(b, x, axis);
    }
    let rows = flattened(b, x, axis)?;
    let result = operator(b, rows, 1)?;
    b.reshape(result, &b.dims(x)?)
}

/// The mean and the variance over `axes`, which stay with size 1.
fn moments(b: &mut Builder, x: Value, axes: &[i64]) -> Result<[Value; 2]> {
    let mean = b.reduce(Reduction::Mean, x, axes, true)?;
    let centred = b.sub(x, mean)?;
    let squares = b.mul(centred, centred)?;
    Ok([mean, b.reduce(Reduction::Mean, squares, axes, true)?])
}

/// The mean over `axes`, and one over what a norm divides by.
pub fn statistics(
    b: &mut Builder,
    x: Value,
    axes: &[i64],
    centred: bool,
    epsilon: f32,
) -> Result<[Value; 2]> {
    let [mean, variance] = moments(b, x, axes)?;
    let square = if centred { variance } else { b.affine(mean, Some(mean), Some(variance))? };
    let square = b.with_scalar(Binary::Add, square, epsilon)?;
    Ok([mean, b.apply(Unary::Rsqrt, &[square])?])
}

fn layer_norm(b: &mut Builder, n: &Call, centred: bool) -> Result<Values> {
    let ([x, scale], axis, epsilon) = (n.first()?, n.or("axis", -1)?, n.or("epsilon", 1e-5)?);
    let normal = b.normalize(x, axis, centred, epsilon)?;
    let normal = b.cast(normal, b[scale].dtype)?;
    let result = b.affine(normal, Some(scale), n.optional(2))?;
    if !(n.wants(1) || n.wants(2)) {
        return Ok(smallvec![result]);
    }
    let axes: Vec<i64> = (b.axis(x, axis)? as i64..b.rank(x)? as i64).collect();
    let stashed = b.cast(x, n.or("stash_type", DType::F32)?)?;
    let [mean, factor] = statistics(b, stashed, &axes, centred, epsilon)?;
    Ok(if centred { smallvec![result, mean, factor] } else { smallvec![result, factor] })
}

fn batch_norm(b: &mut Builder, n: &Call) -> Result<Values> {
    let ([x, scale, offset, mean, variance], epsilon) = (n.first()?, n.or("epsilon", 1e-5)?);
    // Up to opset 8, each element of a sample may have statistics of its own.
    if !n.or("spatial", true)? && b.rank(mean)? > 1 {
        let statistics = [b.ravel(mean)?, b.ravel(variance)?, b.ravel(scale)?, b.ravel(offset)?];
        let rows = flattened(b, x, 1)?;
        let result = b.batch_norm(rows, Layout::ChannelsFirst, statistics, epsilon)?;
        return Ok(smallvec![b.reshape(result, &b.dims(x)?)?]);
    }
    let learns = [mean, variance].iter().all(|&x| Training::variable(b, x).is_some());
    let momentum = n.or("momentum", 0.9)?;
    let normalise = |b: &mut Builder, [m, v]: [Value; 2]| match learns {
        true => b.running_batch_norm(
            x,
            Layout::ChannelsFirst,
            [mean, variance, scale, offset],
            [epsilon, momentum],
        ),
        false => b.batch_norm(x, Layout::ChannelsFirst, [m, v, scale, offset], epsilon),
    };
    if !n.flag("training_mode")? {
        return Ok(smallvec![normalise(b, [mean, variance])?]);
    }
    let axes: Vec<i64> = (0..b.rank(x)? as i64).filter(|&axis| axis != 1).collect();
    let current = moments(b, x, &axes)?;
    let mut results = smallvec![normalise(b, current)?];
    for (running, current) in [mean, variance].into_iter().zip(current) {
        let current = b.reshape(current, &b.dims(running)?)?;
        let current = b.cast(current, b[running].dtype)?;
        let (kept, taken) = (b.scale(running, momentum)?, b.scale(current, 1.0 - momentum)?);
        Values::push(&mut results, b.add(kept, taken)?);
    }
    Ok(results)
}

fn grouped_matmul(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, weights, groups] = n.first()?;
    let (rows, chosen) = (b.unsqueeze(x, &[1, 2])?, b.gather(weights, groups, 0)?);
    let product = b.gemm([(rows, false), (chosen, n.flag("transB")?)], None, [1.0, 0.0])?;
    let product = b.squeeze(product, &[2])?;
    let bias = n.optional(3).map(|bias| b.gather(bias, groups, 0)).transpose()?;
    b.affine(product, None, bias)
}

fn group_norm(b: &mut Builder, n: &Call, groups: Option<usize>) -> Result<Value> {
    let x = n.input(0)?;
    let [scale, offset] = [1, 2].map(|position| {
        let vector = n.input(position)?;
        if groups.is_none() || n.opset >= 21 {
            return Ok(vector);
        }
        // Opset 18 has a scale and an offset for each group, not for each channel.
        let row = b.unsqueeze(vector, &[0])?;
        b.repeat_heads(row, b.size(x, 1)?)
    });
    let epsilon = n.or("epsilon", 1e-5)?;
    b.group_norm(x, Layout::ChannelsFirst, groups, [Some(scale?), Some(offset?)], epsilon)
}

fn lp_norm(b: &mut Builder, n: &Call) -> Result<Value> {
    b.lp_normalize(n.input(0)?, n.or("p", 2)?, &[n.or("axis", -1)?], 0.0)
}

fn local_response_norm(b: &mut Builder, n: &Call) -> Result<Value> {
    let constants = [n.or("alpha", 1e-4)?, n.or("beta", 0.75)?, n.or("bias", 1.0)?];
    b.local_response_norm(n.input(0)?, Layout::ChannelsFirst, n.required("size")?, constants)
}

fn mean_variance_norm(b: &mut Builder, n: &Call) -> Result<Value> {
    let (x, mut axes) = (n.input(0)?, n.or::<&[i64]>("axes", &[0, 2, 3])?.to_vec());
    if axes.is_empty() {
        axes.extend(0..b.rank(x)? as i64);
    }
    b.widened(x, |b, x| {
        let [mean, variance] = moments(b, x, &axes)?;
        let (centred, deviation) = (b.sub(x, mean)?, b.apply(Unary::Sqrt, &[variance])?);
        let divisor = b.with_scalar(Binary::Add, deviation, n.or::<f32>("epsilon", 1e-9)?)?;
        b.div(centred, divisor)
    })
}
