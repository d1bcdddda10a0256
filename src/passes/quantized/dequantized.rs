//! Finds the float layers of a QDQ graph whose operands were both dequantised.
//!
//! Values stay floats between the layers, so whatever lies there runs as in a float model. A layer
//! gets the bytes of its operand back by quantising it again, which is exact.

use super::centred::{Centred, centred};
use super::patches::{matrix, patches, varies_only_along, will_be_folded};
use crate::error::Result;
use crate::graph::primitive::{Binary, Conv, IntegerMatMul, Transpose};
use crate::graph::{Op, Value};
use crate::ops::{Builder, Quantization};
use crate::passes::pattern::{binary, number, source, transposed};
use crate::tensor::DType;

/// Sums of more products could overflow 32 bits.
const MAX_DEPTH: usize = i32::MAX as usize / (255 * 255);
/// With less depth, scaling the sums costs more than bytes save.
const MIN_DEPTH: usize = 16;
/// On a smaller image, Winograd's algorithm spends its gain on transforming the weights.
const WINOGRAD_PIXELS: usize = 100;
/// Within this range, multiplying a byte by a step and dividing again loses nothing.
const STEPS: std::ops::Range<f64> = 1e-30..1e30;

/// `centred` times `scale`.
#[derive(Clone, Copy)]
struct Dequantized {
    centred: Centred,
    scale: Value,
}

/// Makes such a layer a product of bytes, where that is the faster way on a device with or
/// without instructions for such products.
pub fn recognise_dequantized(
    builder: &mut Builder,
    value: Value,
    has_byte_products: bool,
) -> Result<Option<Value>> {
    let (op, x, weights) = match source(builder, value) {
        Some((op @ (Op::MatMul(_) | Op::Conv(_)), &[x, weights]))
            if builder[x].dtype == DType::F32 =>
        {
            (op.clone(), x, weights)
        }
        _ => return Ok(None),
    };
    let Some(grid) = grid(builder, x)? else { return Ok(None) };
    let layer = match op {
        Op::Conv(conv) if suits_bytes(builder, &conv, [x, weights], has_byte_products)? => {
            convolution(builder, &conv, (x, &grid), weights)?
        }
        Op::MatMul(matmul) => product(builder, matmul.transposed, (x, &grid), weights)?,
        _ => None,
    };
    let Some((rows, Dequantized { centred: weights, scale })) = layer else { return Ok(None) };
    let scale = builder.ravel(scale)?;
    let scales = builder.mul(scale, grid.step)?;
    builder.apply(IntegerMatMul, &[rows, weights.bytes, grid.zero, weights.zero, scales]).map(Some)
}

/// The numbers that a dequantised tensor can hold.
struct Grid {
    step: Value,
    zero: Value,
}

impl Grid {
    fn bytes(&self, builder: &mut Builder, x: Value) -> Result<Value> {
        let how = Quantization { scale: self.step, zero_point: Some(self.zero), axis: 0, block: 0 };
        builder.quantize(&how, x, builder[self.zero].dtype)
    }
}

/// The grid of `x`, if it was dequantised with one constant step and one zero point.
fn grid(builder: &mut Builder, x: Value) -> Result<Option<Grid>> {
    let x = transposed(builder, x).map_or(x, |(_, x)| x);
    let Some(Dequantized { centred, scale }) = dequantized(builder, x)? else { return Ok(None) };
    let is_usable = number(builder, scale, x).is_some_and(|step| STEPS.contains(&step))
        && [scale, centred.zero].iter().all(|&one| builder[one].rank() == 0);
    Ok(is_usable.then_some(Grid { step: scale, zero: centred.zero }))
}

fn dequantized(builder: &mut Builder, value: Value) -> Result<Option<Dequantized>> {
    let Some([wide, scale]) = binary(builder, Binary::Mul, value) else { return Ok(None) };
    let centred = centred(builder, wide)?.filter(|_| builder[wide].dims == builder[value].dims);
    Ok(centred.map(|centred| Dequantized { centred, scale }))
}

/// Constant weights whose scale and zero point vary only along the axis of the outputs.
fn constant_weights(
    builder: &mut Builder,
    value: Value,
    outputs: usize,
) -> Result<Option<Dequantized>> {
    let Some(shape) = builder[value].known_shape() else { return Ok(None) };
    let depth = shape.iter().product::<usize>() / shape[outputs].max(1);
    Ok(dequantized(builder, value)?.filter(|Dequantized { centred, scale }| {
        [*scale, centred.zero].iter().all(|&x| varies_only_along(builder, x, outputs, shape.len()))
            && (MIN_DEPTH..=MAX_DEPTH).contains(&depth)
            && will_be_folded(builder, value)
    }))
}

/// The left operand in bytes, and the weights as a matrix.
type Layer = (Value, Dequantized);

fn product(
    builder: &mut Builder,
    is_transposed: bool,
    (x, grid): (Value, &Grid),
    weights: Value,
) -> Result<Option<Layer>> {
    if builder[weights].rank() != 2 {
        return Ok(None);
    }
    let (is_transposed, weights) = match transposed(builder, weights) {
        Some((Transpose { order }, source)) => (is_transposed ^ (order[0] == 1), source),
        None => (is_transposed, weights),
    };
    let Some(mut found) = constant_weights(builder, weights, usize::from(!is_transposed))? else {
        return Ok(None);
    };
    found.centred.zero = builder.ravel(found.centred.zero)?;
    if is_transposed {
        found.centred.bytes = builder.transpose(found.centred.bytes, &[1, 0])?;
    }
    Ok(Some((grid.bytes(builder, x)?, found)))
}

/// Without instructions for products of bytes, Winograd's algorithm in floats is the faster.
fn suits_bytes(
    builder: &Builder,
    conv: &Conv,
    [x, weights]: [Value; 2],
    has_byte_products: bool,
) -> Result<bool> {
    let (shape, window) = (builder.shape(weights)?, &conv.window);
    let image = &builder[x].dims[1..shape.len() - 1];
    let pixels = image.iter().try_fold(1, |pixels, size| size.known()?.checked_mul(pixels));
    let suits_winograd = shape[2..] == [3, 3]
        && shape[1] >= MIN_DEPTH
        && window.strides.iter().chain(&window.dilations).all(|&step| step == 1)
        && pixels.is_none_or(|pixels| pixels >= WINOGRAD_PIXELS);
    Ok(conv.groups == 1 && (has_byte_products || !suits_winograd))
}

fn convolution(
    builder: &mut Builder,
    Conv { window, .. }: &Conv,
    (x, grid): (Value, &Grid),
    weights: Value,
) -> Result<Option<Layer>> {
    let Some(found) = constant_weights(builder, weights, 0)? else {
        return Ok(None);
    };
    let Some(centred) = matrix(builder, window, found.centred)? else { return Ok(None) };
    let taps = &builder.shape(weights)?[2..];
    let image = grid.bytes(builder, x)?;
    let rows = patches(builder, window, [image, grid.zero], taps, centred.bytes)?;
    Ok(Some((rows, Dequantized { centred, ..found })))
}
