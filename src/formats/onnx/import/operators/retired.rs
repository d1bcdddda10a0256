//! Experimental operators that ONNX has dropped, and that old files still have.

use super::indexing::slice;
use super::{Call, Operator, one, same_rank};
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::graph::primitive::{Binary, Unary};
use crate::ops::{Builder, Layout};
use crate::tensor::Shape;

pub const OPERATORS: &[Operator] = &[
    one("Affine", |b, n| {
        let scaled = b.scale(n.input(0)?, n.or("alpha", 1.0)?)?;
        b.with_scalar(Binary::Add, scaled, n.or("beta", 0.0_f32)?)
    }),
    one("Crop", crop).foreseen(same_rank),
    one("DynamicSlice", slice).foreseen(same_rank),
    one("ImageScaler", scale_image),
    one("ParametricSoftplus", |b, n| stretched(b, n, Unary::Softplus)),
    one("Scale", |b, n| b.scale(n.input(0)?, n.or("scale", 1.0)?)),
    one("ScaledTanh", |b, n| stretched(b, n, Unary::Tanh)),
];

/// alpha · f(beta · x).
fn stretched(b: &mut Builder, n: &Call, f: Unary) -> Result<Value> {
    let x = b.scale(n.input(0)?, n.required("beta")?)?;
    b.apply(f, &[x]).and_then(|y| b.scale(y, n.required("alpha")?))
}

fn scale_image(b: &mut Builder, n: &Call) -> Result<Value> {
    let (x, bias) = (b.scale(n.input(0)?, n.or("scale", 1.0)?)?, n.or::<&[f32]>("bias", &[0.0])?);
    let bias = b.tabulate(b[x].dtype, &[bias.len()], |at| bias[at[0]])?;
    b.per_channel(bias, x, Layout::ChannelsFirst, "the bias").and_then(|bias| b.add(x, bias))
}

/// The border is left, top, right and bottom. A `scale` gives the height and the width instead.
fn crop(b: &mut Builder, n: &Call) -> Result<Value> {
    let (border, sizes): (Shape, _) = (n.required("border")?, n.or("scale", Shape::new())?);
    ensure!(border.len() == 4, "expected a border of 4 sides, found {border:?}");
    (0..2).try_fold(n.input(0)?, |x, axis| {
        let (size, start) = (b.size(x, 2 + axis as i64)?, border[1 - axis]);
        let end = sizes
            .get(axis)
            .map_or(size.saturating_sub(border[3 - axis]), |&len| start.saturating_add(len));
        ensure!(start <= end && end <= size, "cannot crop {start} to {end} from {size}");
        b.slice(x, 2 + axis as i64, [start as i64, end as i64, 1])
    })
}
