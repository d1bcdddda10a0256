//! Mixtures of experts.

use super::super::elementwise::swish;
use super::super::{Call, Operator, one};
use super::blockwise::may_round;
use super::refuse;
use crate::error::{Result, ensure, error};
use crate::graph::primitive::{BlockFormat, ExpertMatMul, GatherElements, Reduction, Unary};
use crate::graph::{Dim, Value, operands};
use crate::ops::Builder;
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[one("MoE", plain), one("QMoE", quantized)];

/// One layer of all the experts.
struct Layer {
    op: ExpertMatMul,
    weights: Vec<Value>,
    bias: Option<Value>,
}

fn plain(b: &mut Builder, n: &Call) -> Result<Value> {
    let op = ExpertMatMul { format: None, may_round: false };
    let layer =
        |at| n.optional(at).map(|own| Layer { op, weights: vec![own], bias: n.optional(at + 1) });
    mixture(b, n, [2, 4, 6].map(layer), None)
}

fn quantized(b: &mut Builder, n: &Call) -> Result<Value> {
    n.choice("quant_type", &[("int", ())])?;
    if n.or("weights_prepacked", 0)? == 1_i64 {
        return Err(error!(UnsupportedOp, "weights_prepacked is not supported"));
    }
    let mut layer = |index: usize| {
        let Some(codes) = n.optional(2 + 3 * index) else { return Ok(None) };
        let name = format!("fc{}_expert_weight_bits", index + 1);
        let bits: usize = n.or(&name, n.or("expert_weight_bits", 4)?)?;
        ensure!(matches!(bits, 2 | 4 | 8), "expected 2, 4 or 8 bits, found {bits}");
        b[codes].expect_rank(3, "the weights of the experts")?;
        let ([experts, rows, bytes], scales) =
            (operands(&b.shape(codes)?)?, n.input(3 + 3 * index)?);
        let (depth, mut zeros) = (bytes * (8 / bits), n.optional(11 + index));
        let block = if b.rank(scales)? == 3 { depth / b.size(scales, 2)?.max(1) } else { depth };
        let format = BlockFormat { bits, depth, block: block.max(1), codebook: None };
        // With one block in a row, the zero points of neighbouring rows share a byte.
        if let Some(packed) = zeros.filter(|&zeros| b[zeros].rank() == 2) {
            b[packed].expect_like(&b[codes])?;
            b[packed].expect_dims(
                &[experts, (rows * bits).div_ceil(8)].map(Dim::from),
                "the zero points",
            )?;
            let spread = b.spread_codes(BlockFormat { depth: rows, ..format }, packed)?;
            zeros = Some(b.cast(spread, DType::F32)?);
        }
        let weights = b.block_weights((format, &[experts, rows]), [codes, scales], zeros)?;
        let op = ExpertMatMul { format: Some(format), may_round: may_round(n)? };
        Ok(Some(Layer { op, weights: weights.operands.to_vec(), bias: n.optional(4 + 3 * index) }))
    };
    let layers = [layer(0)?, layer(1)?, layer(2)?];
    mixture(b, n, layers, n.optional(14))
}

/// The layers are the first, the last, and one beside the first. `shares` take the place of the
/// router's softmax.
fn mixture(
    b: &mut Builder,
    n: &Call,
    layers: [Option<Layer>; 3],
    shares: Option<Value>,
) -> Result<Value> {
    refuse(n, &["use_sparse_mixer", "swiglu_limit_after_activation"], &[])?;
    let [Some(first), Some(last), beside] = layers else {
        return Err(error!(Invalid, "the weights of the first or of the second layer are missing"));
    };
    let ([x, logits], count) = (n.first()?, b.scalar(DType::I64, n.or("k", 1_i64)?)?);
    let dims = b.dims(x)?;
    let (width, tokens) = (b.dim(x, -1)?, dims[..dims.len() - 1].iter().copied().product());
    b[logits].expect_dims(&[tokens, b.dim(first.weights[0], 0)?], "the router's scores")?;
    let (logits, rows) = (b.widen(logits)?, b.reshape(x, &[tokens, Dim::ONE, width])?);
    let choices = b.top_k(logits, count, -1, true)?[1];
    let shares = shares.map_or_else(|| b.softmax(logits, -1, false), Ok)?;
    let mut shares = b.apply(GatherElements { axis: 1 }, &[shares, choices])?;
    if n.flag("normalize_routing_weights")? {
        let total = b.reduce(Reduction::Sum, shares, &[-1], true)?;
        shares = b.div(shares, total)?;
    }
    let apply = |b: &mut Builder, Layer { op, weights, bias }: Layer, rows: Value| {
        let product = b.apply(op, &[&[rows], &weights[..], &[choices]].concat())?;
        let bias = bias.map(|bias| b.gather(bias, choices, 0)).transpose()?;
        b.affine(product, None, bias)
    };
    let (hidden, beside) = (apply(b, first, rows)?, beside.map(|own| apply(b, own, rows)));
    let hidden = activated(b, n, hidden, beside.transpose()?)?;
    let (results, shares) = (apply(b, last, hidden)?, b.cast(shares, b[x].dtype)?);
    let terms = b.along_axis(shares, 1).and_then(|shares| b.mul(results, shares))?;
    b.reduce(Reduction::Sum, terms, &[1], false).and_then(|sum| b.reshape(sum, &dims))
}

/// The activation of the first layer, times any that lies `beside` it or is fused with it.
fn activated(
    b: &mut Builder,
    n: &Call,
    mut gate: Value,
    mut beside: Option<Value>,
) -> Result<Value> {
    let kinds = ["relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"];
    let kind = n.choice("activation_type", &kinds.map(|kind| (kind, kind)))?;
    if kind.ends_with("glu") && beside.is_none() {
        let size = b.size(gate, -1)? as i64;
        let halves = match n.or("swiglu_fusion", 0)? {
            2_i64 => [[0, size / 2, 1], [size / 2, size, 1]],
            _ => [[0, size, 2], [1, size, 2]],
        };
        (gate, beside) = (b.slice(gate, -1, halves[0])?, Some(b.slice(gate, -1, halves[1])?));
    }
    let relu = Unary::Clamp { low: 0.0, high: f32::INFINITY };
    let gate = match kind {
        "relu" => b.apply(relu, &[gate])?,
        "relu2" => b.apply(relu, &[gate]).and_then(|own| b.mul(own, own))?,
        "gelu" | "geglu" => b.apply(Unary::GeluTanh, &[gate])?,
        "silu" => swish(b, gate, 1.0)?,
        "swiglu" => {
            let (high, beta) =
                (n.or("swiglu_limit", f32::INFINITY)?, n.or("activation_beta", 0.0_f32)?);
            let linear = beside.map(|own| b.apply(Unary::Clamp { low: -high, high }, &[own]));
            let (linear, beta) = (linear.transpose()?, b.scalar_like(gate, beta)?);
            beside = linear.map(|own| b.add(own, beta)).transpose()?;
            let gate = b.apply(Unary::Clamp { low: f32::NEG_INFINITY, high }, &[gate])?;
            swish(b, gate, n.or("activation_alpha", 1.0)?)?
        }
        _ => gate,
    };
    b.affine(gate, beside, None)
}
