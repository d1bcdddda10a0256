//! Products, convolutions and norms with their neighbours fused in.

use smallvec::smallvec;

use super::super::layers::gemm;
use super::super::ml::linear::squared_distances;
use super::super::windows::{conv, window};
use super::super::{Build, Call, Operator, many, one};
use crate::error::{Result, error};
use crate::formats::onnx::model::{Attribute, Node};
use crate::graph::primitive::{Conv, Unary};
use crate::graph::{Value, Values, operands};
use crate::ops::{Builder, Layout};

pub const OPERATORS: &[Operator] = &[
    one("BiasAdd", |b, n| b.add(n.input(0)?, n.input(1)?).and_then(|sum| b.add(sum, n.input(2)?))),
    one("BiasSplitGelu", |b, n| {
        let sum = b.add(n.input(0)?, n.input(1)?)?;
        let [x, gate] = operands(&b.split_evenly(sum, -1, 2)?)?;
        b.apply(Unary::Gelu, &[gate]).and_then(|gate| b.mul(x, gate))
    }),
    one("CDist", |b, n| {
        let squares = squared_distances(b, n.input(0)?, n.input(1)?)?;
        let is_squared = n.choice("metric", &[("sqeuclidean", true), ("euclidean", false)])?;
        if is_squared { Ok(squares) } else { b.apply(Unary::Sqrt, &[squares]) }
    }),
    one("FusedConv", fused_conv),
    one("FusedGemm", |b, n| {
        let own = n.attributes.iter().filter_map(|(name, value)| {
            Some((name.strip_prefix("activation_")?.into(), value.clone()))
        });
        gemm(b, n).and_then(|product| activated(b, n, product, own.collect()))
    }),
    one("FusedMatMul", fused_matmul),
    one("GemmFastGelu", |b, n| {
        let product = b.matmul(n.input(0)?, n.input(1)?)?;
        b.affine(product, None, n.optional(2)).and_then(|sum| b.apply(Unary::GeluTanh, &[sum]))
    }),
    many("GroupNorm", group_norm),
    one("Inverse", |b, n| b.inverse(n.input(0)?)),
    one("NhwcConv", |b, n| {
        let weights = b.move_axis(n.input(1)?, -1, 1)?;
        let conv = Conv {
            window: window(n, b.rank(weights)?.saturating_sub(2))?,
            groups: n.or("group", 1)?,
        };
        let x = b.move_axis(n.input(0)?, -1, 1)?;
        b.conv(conv, Layout::ChannelsFirst, [x, weights], n.optional(2))
            .and_then(|y| b.move_axis(y, 1, -1))
    }),
    many("SkipGroupNorm", group_norm),
    one("TransposeMatMul", fused_matmul),
];

/// Applies the operator that the attribute `activation` names, with these attributes.
fn activated(
    b: &mut Builder,
    n: &Call,
    x: Value,
    attributes: Vec<(String, Attribute)>,
) -> Result<Value> {
    let name = n.or("activation", "")?;
    match Operator::find("", name) {
        _ if name.is_empty() => Ok(x),
        Some(operator @ Operator { build: Build::One(build), .. }) => {
            let (label, opset, inputs, outputs) =
                (n.label.clone(), n.opset, Vec::new(), Vec::new());
            let node = Node { label, operator, kernel: None, opset, inputs, outputs, attributes };
            build(b, &Call::new(&node, smallvec![Some(x)]))
        }
        _ => Err(error!(UnsupportedOp, "the activation {name:?} is not supported")),
    }
}

fn fused_conv(b: &mut Builder, n: &Call) -> Result<Value> {
    let result = conv(b, n, n.first()?, n.optional(2))?;
    let sum = b.affine(result, None, n.optional(3))?;
    let names = if n.or("activation", "")? == "Clip" { ["min", "max"] } else { ["alpha", "beta"] };
    let parameters = names.into_iter().zip(n.or::<&[f32]>("activation_params", &[])?);
    activated(
        b,
        n,
        sum,
        parameters.map(|(name, &value)| (name.into(), Attribute::Float(value))).collect(),
    )
}

/// A transposed batch has the rows of its matrices on the first axis.
fn fused_matmul(b: &mut Builder, n: &Call) -> Result<Value> {
    let mut operand = |at: usize, name: &str| {
        let x = n.input(at)?;
        let x = if n.flag(&format!("transBatch{name}"))? { b.move_axis(x, 0, -2)? } else { x };
        n.flag(&format!("trans{name}")).map(|is_transposed| (x, is_transposed))
    };
    let operands = [operand(0, "A")?, operand(1, "B")?];
    b.gemm(operands, None, [n.or("alpha", 1.0)?, 0.0])
}

fn group_norm(b: &mut Builder, n: &Call) -> Result<Values> {
    let [mut x, scale, offset] = n.first()?;
    let layout =
        if n.or("channels_last", true)? { Layout::ChannelsLast } else { Layout::ChannelsFirst };
    if let Some(mut skip) = n.optional(3) {
        if b.rank(skip)? == 2 {
            skip =
                b.unsqueeze(skip, if layout == Layout::ChannelsLast { &[1, 2] } else { &[2, 3] })?;
        }
        let bias =
            n.optional(4).map(|bias| b.per_channel(bias, x, layout, "the bias")).transpose()?;
        x = b.add(x, skip).and_then(|sum| b.affine(sum, None, bias))?;
    }
    let terms = [Some(b.cast(scale, b[x].dtype)?), Some(b.cast(offset, b[x].dtype)?)];
    let y = b.group_norm(x, layout, Some(n.required("groups")?), terms, n.or("epsilon", 1e-5)?)?;
    Ok(smallvec![if n.flag("activation")? { b.apply(Unary::Silu, &[y])? } else { y }, x])
}
