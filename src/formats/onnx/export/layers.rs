//! Writes reductions, matrix products, convolutions, pools and normalisations.

use super::writer::{Setting, Writer};
use super::{Site, unsupported};
use crate::error::Result;
use crate::graph::primitive::{
    ArgReduce, Attention, Conv, ConvTranspose, Cumulative, MatMul, Normalize, Padding, Pool,
    Pooling, Reduce, Reduction, Softmax, TopK, Transpose, Window,
};
use crate::tensor::{DType, Shape};

pub fn reduce(w: &mut Writer, Reduce { kind, axes }: &Reduce, s: &Site) -> Result<String> {
    let (result, data) = (reduced(w, *kind, &s.inputs[0], axes), s.facts[0]);
    let may_be_empty = axes.iter().any(|&axis| data.dims[axis].known().is_none_or(|n| n == 0));
    // The extreme of no elements is a limit of their own type, and not of the wider one.
    let (op_type, limit) = match kind {
        _ if s.dtype == data.dtype || !may_be_empty => return Ok(result),
        Reduction::Max => ("Max", data.dtype.limits().0),
        Reduction::Min => ("Min", data.dtype.limits().1),
        _ => return Ok(result),
    };
    let limit = w.scalar(s.dtype, limit)?;
    Ok(w.op(op_type, &[result, limit]))
}

fn reduced(w: &mut Writer, kind: Reduction, x: &str, axes: &[usize]) -> String {
    let op_type = match kind {
        _ if axes.is_empty() => return x.into(),
        Reduction::Product => "ReduceProd".into(),
        _ => format!("Reduce{kind:?}"),
    };
    w.with_ints(&op_type, x, &axes.iter().map(|&axis| axis as i64).collect::<Vec<_>>())
}

pub fn arg_reduce(
    w: &mut Writer,
    ArgReduce { axis, greatest, last }: ArgReduce,
    s: &Site,
) -> String {
    let settings = [("axis", axis.into()), ("select_last_index", last.into())];
    w.op_with(if greatest { "ArgMax" } else { "ArgMin" }, &s.inputs, settings)
}

pub fn cumulative(w: &mut Writer, op: Cumulative, s: &Site) -> Result<String> {
    let op_type = match op.kind {
        Reduction::Sum | Reduction::Mean => "CumSum",
        Reduction::Product => {
            w.require(26);
            "CumProd"
        }
        Reduction::Max | Reduction::Min => return Err(unsupported("a running maximum or minimum")),
    };
    let axis = w.scalar(DType::I64, op.axis)?;
    let settings = [("exclusive", op.exclusive.into()), ("reverse", op.reverse.into())];
    Ok(w.op_with(op_type, &[&s.inputs[0], &axis], settings))
}

pub fn top_k(w: &mut Writer, TopK { axis, greatest }: TopK, s: &Site) -> Vec<String> {
    let k = s.list(w, 1);
    w.node("TopK", &[&s.inputs[0], &k], [("axis", axis.into()), ("largest", greatest.into())], 2)
}

pub fn matmul(w: &mut Writer, MatMul { transposed }: MatMul, s: &Site) -> String {
    let (mut b, rank) = (s.inputs[1].clone(), s.facts[1].rank());
    if transposed {
        b = w.transpose(&b, &Transpose::moving(rank, rank - 1, rank - 2));
    }
    w.op("MatMul", &[&s.inputs[0], &b])
}

/// Not as MatMulInteger, whose sums ONNX Runtime saturates on some processors.
pub fn integer_matmul(w: &mut Writer, s: &Site) -> String {
    let mut inputs = s.inputs.clone();
    if let Some(step) = s.inputs.get(5) {
        inputs[0] = w.op("QuantizeLinear", &[&inputs[0], step, &inputs[2]]);
    }
    let centred = [0, 1].map(|operand| {
        let pair = [operand, operand + 2].map(|at| w.cast(&inputs[at], DType::I32));
        w.op("Sub", &pair)
    });
    let sums = w.op("MatMul", &centred);
    let Some(scales) = s.inputs.get(4) else { return sums };
    let sums = w.cast(&sums, DType::F32);
    w.op("Mul", &[&sums, scales])
}

/// Applies `layer` to the operands with the image channels-first, which is ONNX's only layout.
fn channels_first(
    w: &mut Writer,
    s: &Site,
    layer: impl FnOnce(&mut Writer, &[String]) -> String,
) -> String {
    let (mut inputs, rank) = (s.inputs.clone(), s.facts[0].rank());
    let moving = Transpose::moving(rank, rank - 1, 1);
    inputs[0] = w.transpose(&inputs[0], &moving);
    let result = layer(w, &inputs);
    w.transpose(&result, &moving.inverse())
}

fn window(window: &Window, taps: Option<Shape>, s: &Site) -> Result<Vec<Setting<'static>>> {
    let dims = &s.facts[0].dims;
    let spatial: Option<Shape> = dims[1..dims.len() - 1].iter().map(|dim| dim.known()).collect();
    let padding = match (&window.padding, spatial.zip(taps)) {
        (Padding::Explicit { front, back }, _) => ("pads", [&front[..], back].concat()[..].into()),
        // Runtimes disagree about automatic padding with dilations, so known sizes spell it out.
        (Padding::Same { .. }, Some((spatial, taps))) => {
            let sweeps = window.sweeps(&[&[1], &spatial[..]].concat(), &taps)?;
            let pads = sweeps.iter().map(|s| s.front).chain(sweeps.iter().map(|s| s.back));
            ("pads", pads.collect::<Shape>()[..].into())
        }
        (Padding::Same { extra_in_front: true }, None) => ("auto_pad", "SAME_LOWER".into()),
        (Padding::Same { .. }, None) => ("auto_pad", "SAME_UPPER".into()),
    };
    Ok(vec![
        padding,
        ("strides", window.strides[..].into()),
        ("dilations", window.dilations[..].into()),
    ])
}

pub fn conv(w: &mut Writer, conv: &Conv, s: &Site) -> Result<String> {
    if conv.window.ceil {
        return Err(unsupported("a convolution whose last window may overhang"));
    }
    let taps = s.facts[1].known_shape().map(|shape| shape[2..].into());
    let mut settings = window(&conv.window, taps, s)?;
    settings.push(("group", conv.groups.into()));
    Ok(channels_first(w, s, |w, inputs| w.op_with("Conv", inputs, settings)))
}

pub fn conv_transpose(w: &mut Writer, conv: &ConvTranspose, s: &Site) -> String {
    let settings = [
        ("strides", conv.strides[..].into()),
        ("dilations", conv.dilations[..].into()),
        ("group", conv.groups.into()),
    ];
    let side = |side: usize| {
        [0, 0].into_iter().chain(conv.crops.iter().map(move |crop| -i64::from(crop[side])))
    };
    let amounts: Vec<i64> = side(0).chain(side(1)).collect();
    channels_first(w, s, |w, inputs| {
        let whole = w.op_with("ConvTranspose", inputs, settings);
        if amounts.iter().all(|&amount| amount == 0) {
            whole
        } else {
            w.with_ints("Pad", &whole, &amounts)
        }
    })
}

/// The settings that all pools have.
pub fn pooling(pool: &Pool, s: &Site) -> Result<Vec<Setting<'static>>> {
    let mut settings = window(&pool.window, Some(pool.taps.clone()), s)?;
    settings
        .extend([("kernel_shape", pool.taps[..].into()), ("ceil_mode", pool.window.ceil.into())]);
    Ok(settings)
}

pub fn pool(w: &mut Writer, pool: &Pool, s: &Site) -> Result<String> {
    let mut settings = pooling(pool, s)?;
    let op_type = match pool.kind {
        Pooling::Max => "MaxPool",
        Pooling::Average { count_padding } => {
            settings.push(("count_include_pad", count_padding.into()));
            "AveragePool"
        }
    };
    Ok(channels_first(w, s, |w, inputs| w.op_with(op_type, inputs, settings)))
}

pub fn softmax(w: &mut Writer, Softmax { axis, log }: Softmax, s: &Site) -> String {
    w.op_with(if log { "LogSoftmax" } else { "Softmax" }, &s.inputs, [("axis", axis.into())])
}

pub fn normalize(w: &mut Writer, op: Normalize, s: &Site) -> Result<String> {
    let (mut x, axes): (_, Shape) =
        (s.inputs[0].clone(), (op.first_axis..s.facts[0].rank()).collect());
    if op.centred {
        let mean = reduced(w, Reduction::Mean, &x, &axes);
        x = w.op("Sub", &[x, mean]);
    }
    let (two, epsilon) = (w.scalar(s.dtype, 2)?, w.scalar(s.dtype, op.epsilon)?);
    let squares = w.op("Pow", &[&x, &two]);
    let variance = reduced(w, Reduction::Mean, &squares, &axes);
    let variance = w.op("Add", &[variance, epsilon]);
    let deviation = w.op("Sqrt", &[variance]);
    Ok(w.op("Div", &[x, deviation]))
}

pub fn attention(w: &mut Writer, op: Attention, s: &Site) -> Result<String> {
    let (products, scale) =
        (matmul(w, MatMul { transposed: true }, s), w.scalar(s.dtype, op.scale)?);
    let mut scores = w.op("Mul", &[products, scale]);
    if let Some(mask) = s.inputs.get(3) {
        scores = w.op("Add", &[&scores, mask]);
    }
    let mut weights = w.op("Softmax", &[&scores]);
    if op.zero_nan_rows {
        let (is_nan, zero) = (w.op("IsNaN", &[&weights]), w.scalar(s.dtype, 0)?);
        weights = w.op("Where", &[is_nan, zero, weights]);
    } else if op.zero_masked_rows && s.inputs.len() > 3 {
        let (nothing, zero) = (w.scalar(s.dtype, f64::NEG_INFINITY)?, w.scalar(s.dtype, 0)?);
        let masked = w.op("Equal", &[scores, nothing]);
        weights = w.op("Where", &[masked, zero, weights]);
    }
    Ok(w.op("MatMul", &[&weights, &s.inputs[2]]))
}
