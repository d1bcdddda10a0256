//! Speeds up wide filters with few output channels, such as the last layer of an image generator.
//!
//! Those channels fill a small part of a vector, and each pixel is copied once for every tap. So
//! each column of the filter gets channels of its own, and their results are shifted and added.

use odla_kernels::Isa;

use crate::error::Result;
use crate::graph::primitive::Padding;
use crate::graph::{Dim, Op, Value};
use crate::ops::Builder;
use crate::passes::source;
use crate::tensor::DType;

/// Narrower filters are left to Winograd's method, and wider ones would make many nodes.
const WIDTHS: std::ops::RangeInclusive<usize> = 4..=32;
/// With fewer weights in a column, the additions cost what the convolution saves.
const MIN_COLUMN: usize = 32;

pub fn split_columns(builder: &mut Builder, value: Value, isa: Isa) -> Result<Option<Value>> {
    let Some((Op::Conv(conv), &[x, weights])) = source(builder, value) else { return Ok(None) };
    let (Some(filter), Padding::Explicit { front, back }) =
        (builder[weights].constant(), &conv.window.padding)
    else {
        return Ok(None);
    };
    let (shape, last) = (filter.shape(), front.len() - 1);
    let (outputs, width, dilation) = (shape[0], shape[last + 2], conv.window.dilations[last]);
    let lanes = |channels: usize| channels.next_multiple_of(isa.lanes());
    let pays = WIDTHS.contains(&width)
        && filter.len() >= MIN_COLUMN * width * outputs.max(1)
        && 2 * lanes(width * outputs) <= width * lanes(outputs);
    let is_plain = filter.dtype() == DType::F32
        && (conv.groups, conv.window.strides[last], conv.window.ceil) == (1, 1, false);
    // Slices would not refuse an image that the filter does not fit.
    let fits = builder[x].dims[last + 1].known().is_some()
        || front[last] + back[last] >= (width - 1) * dilation;
    if !(pays && is_plain && fits) {
        return Ok(None);
    }
    let mut dims = builder[weights].dims.clone();
    (dims[0], dims[last + 2]) = (Dim::from(width * outputs), Dim::ONE);
    let (conv, weights) = (conv.clone(), builder.move_axis(weights, -1, 0)?);
    let weights = builder.reshape(weights, &dims)?;
    let columns = builder.apply(conv, &[x, weights])?;
    let [outputs, width, dilation] = [outputs, width, dilation].map(|count| count as i64);
    let term = |builder: &mut Builder, tap: i64| {
        let end = if tap + 1 == width { i64::MAX } else { (tap + 1 - width) * dilation };
        let shifted = builder.slice(columns, -2, [tap * dilation, end, 1])?;
        builder.slice(shifted, -1, [tap * outputs, (tap + 1) * outputs, 1])
    };
    let first = term(builder, 0)?;
    (1..width)
        .try_fold(first, |sum, tap| term(builder, tap).and_then(|x| builder.add(sum, x)))
        .map(Some)
}
