//! Takes quantised layers to the integer kernels. The rules that find them must run before constant
//! folding widens the weights.

mod centred;
mod dequantized;
mod patches;
mod scaling;

use centred::{Centred, centred};
pub use dequantized::recognise_dequantized;
pub use patches::unfold_patches;
pub use scaling::fuse_scaling;

use super::pattern::source;
use crate::error::Result;
use crate::graph::primitive::{Conv, IntegerMatMul, MatMul};
use crate::graph::{Dim, Op, Value};
use crate::ops::Builder;
use crate::tensor::DType;

/// So many products of two differences of bytes sum exactly in `f32`.
pub const EXACT_IN_FLOATS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);

/// Finds products and convolutions of 8-bit operands in `i32` arithmetic.
pub fn recognise(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let (op, operands) = match source(builder, value) {
        Some((op @ (Op::MatMul(_) | Op::Conv(_)), &[a, b])) if builder[a].dtype == DType::I32 => {
            (op.clone(), [a, b])
        }
        _ => return Ok(None),
    };
    let (Some(a), Some(b)) = (centred(builder, operands[0])?, centred(builder, operands[1])?)
    else {
        return Ok(None);
    };
    let is_short = |depth: Dim| depth.known().is_some_and(|depth| depth <= EXACT_IN_FLOATS);
    let (dims, is_constant) = (builder.dims(b.bytes)?, builder[b.bytes].is_constant());
    let suits_floats = match &op {
        // Dense convolutions in floats may use Winograd's algorithm, which is not exact.
        Op::Conv(Conv { groups: 1, .. }) => false,
        Op::Conv(_) => is_short(dims[1..].iter().fold(Dim::ONE, |depth, &dim| depth * dim)),
        _ => is_short(builder.dim(a.bytes, -1)?) && !(is_constant && dims.len() == 2),
    };
    match op {
        _ if suits_floats => {
            let operands = [in_floats(builder, a)?, in_floats(builder, b)?];
            let sums = builder.apply(op, &operands)?;
            builder.cast(sums, DType::I32).map(Some)
        }
        Op::Conv(conv) => patches::convolve(builder, &conv, a, b),
        Op::MatMul(MatMul { transposed: false })
            if is_level(builder, a.zero, -1) && is_level(builder, b.zero, -2) =>
        {
            Ok(builder.apply(IntegerMatMul, &[a.bytes, b.bytes, a.zero, b.zero]).ok())
        }
        _ => Ok(None),
    }
}

/// Whether a zero point is sure to be the same all along an axis, which counts from the end.
fn is_level(builder: &Builder, zero: Value, axis: i64) -> bool {
    builder.dim(zero, axis).unwrap_or(Dim::ONE) == Dim::ONE
}

fn in_floats(builder: &mut Builder, x: Centred) -> Result<Value> {
    let (bytes, zero) = (builder.cast(x.bytes, DType::F32)?, builder.cast(x.zero, DType::F32)?);
    builder.sub(bytes, zero)
}
