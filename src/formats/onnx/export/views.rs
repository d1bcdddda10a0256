//! Writes the primitives that move elements, or make them out of sizes.

use super::writer::{Setting, Writer};
use super::{Site, unsupported};
use crate::error::Result;
use crate::graph::primitive::{Binary, Pad, Reshape, SizeProduct, Sizes, Slice};
use crate::tensor::DType;

pub fn reshape(w: &mut Writer, Reshape { zero_copies }: Reshape, s: &Site) -> String {
    let sizes = s.list(w, 1);
    w.op_with("Reshape", &[&s.inputs[0], &sizes], [("allowzero", (!zero_copies).into())])
}

pub fn broadcast(w: &mut Writer, s: &Site) -> String {
    let sizes = s.list(w, 1);
    w.op("Expand", &[&s.inputs[0], &sizes])
}

pub fn slice(w: &mut Writer, Slice { axis }: Slice, s: &Site) -> String {
    let ([start, end, step], axes) =
        ([1, 2, 3].map(|bound| s.list(w, bound)), w.ints(&[axis as i64]));
    w.op("Slice", &[&s.inputs[0], &start, &end, &axes, &step])
}

pub fn pad(w: &mut Writer, mode: Pad, s: &Site) -> String {
    let (amounts, fill) = (s.list(w, 1), w.reshape(&s.inputs[2], &[]));
    let mode = format!("{mode:?}").to_lowercase();
    w.op_with("Pad", &[&s.inputs[0], &amounts, &fill], [("mode", mode.as_str().into())])
}

pub fn sizes(w: &mut Writer, sizes: &Sizes, s: &Site) -> String {
    let product = |SizeProduct { factor, sizes }: &SizeProduct| {
        let size = |&(operand, axis): &(usize, usize)| {
            let range = [("start", axis.into()), ("end", (axis + 1).into())];
            w.op_with("Shape", &[&s.inputs[operand]], range)
        };
        let mut factors: Vec<String> = sizes.iter().map(size).collect();
        factors.extend((*factor != 1).then(|| w.ints(&[*factor])));
        factors.into_iter().reduce(|a, b| w.op("Mul", &[a, b])).unwrap_or_else(|| w.ints(&[1]))
    };
    let elements: Vec<String> = sizes.products.iter().map(product).collect();
    w.op_with("Concat", &elements, [("axis", 0.into())])
}

pub fn range(w: &mut Writer, s: &Site) -> String {
    let bounds: Vec<String> = s.inputs.iter().map(|bound| w.reshape(bound, &[])).collect();
    w.op("Range", &bounds)
}

/// An operator whose second operand is its indices.
pub fn indexed(w: &mut Writer, op_type: &str, s: &Site, settings: Vec<Setting<'static>>) -> String {
    let mut inputs = s.inputs.clone();
    inputs[1] = s.indices(w, 1);
    w.op_with(op_type, &inputs, settings)
}

pub fn scatter(
    w: &mut Writer,
    axis: Option<usize>,
    combine: Option<Binary>,
    s: &Site,
) -> Result<String> {
    let reduction = match combine {
        None => "none",
        Some(Binary::Add) => "add",
        Some(Binary::Mul) => "mul",
        Some(Binary::Max) => "max",
        Some(Binary::Min) => "min",
        Some(other) => {
            return Err(unsupported(format_args!("a scatter that combines by {other:?}")));
        }
    };
    let mut settings = vec![("reduction", reduction.into())];
    settings.extend(axis.map(|axis| ("axis", axis.into())));
    Ok(indexed(w, if axis.is_some() { "ScatterElements" } else { "ScatterND" }, s, settings))
}

pub fn non_zero(w: &mut Writer, s: &Site) -> String {
    let flags = w.cast(&s.inputs[0], DType::Bool);
    w.op("NonZero", &[flags])
}
