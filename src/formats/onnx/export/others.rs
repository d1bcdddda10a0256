//! Writes the primitives that only one operator uses.

use std::any::Any;

use super::writer::{Setting, Writer};
use super::{Site, custom, training, unsupported};
use crate::error::Result;
use crate::formats::onnx::proto;
use crate::graph::Primitive;
use crate::ops::{
    BitCast, Case, Distinct, Distribution, Elimination, Fourier, NonMaxSuppression, Random,
    RoiAlign, RoiMaxPool, Text,
};
use crate::tensor::DType;

pub fn write(w: &mut Writer, primitive: &dyn Primitive, s: &Site) -> Result<Vec<String>> {
    let any: &dyn Any = primitive;
    if let Some(node) = any.downcast_ref() {
        return custom::write(w, node, s);
    }
    if let Some(&Distinct { sorted }) = any.downcast_ref() {
        let settings = [("axis", 0.into()), ("sorted", sorted.into())];
        let rows = w.cast(&s.inputs[0], if s.dtype == DType::BF16 { DType::F32 } else { s.dtype });
        return Ok(w.node("Unique", &[rows], settings, 4).split_off(1));
    }
    if let Some(operation) = any.downcast_ref() {
        return Ok(text(w, operation, s));
    }
    Ok(vec![if let Some(Elimination::Determinant) = any.downcast_ref() {
        w.op("Det", &s.inputs)
    } else if let Some(&Fourier { inverse }) = any.downcast_ref() {
        fourier(w, inverse, s)?
    } else if let Some(&BitCast { to }) = any.downcast_ref() {
        w.require(26);
        w.op_with("BitCast", &s.inputs, [("to", to.into())])
    } else if let Some(&NonMaxSuppression { centred }) = any.downcast_ref() {
        suppress(w, centred, s)?
    } else if let Some(how) = any.downcast_ref() {
        roi_align(w, how, s)
    } else if let Some(&RoiMaxPool { bins, scale }) = any.downcast_ref() {
        let settings = [("pooled_shape", bins[..].into()), ("spatial_scale", scale.into())];
        pool_regions(w, "MaxRoiPool", s, None, settings)
    } else if let Some(how) = any.downcast_ref() {
        random(w, how, s)
    } else if let Some(op) = any.downcast_ref() {
        training::write(w, op, s)?
    } else if let Some(op) = any.downcast_ref() {
        training::at_maxima(w, op, s)?
    } else {
        let name = format!("{primitive:?}");
        return Err(unsupported(name.split([' ', '(']).next().unwrap_or_default()));
    }])
}

fn text(w: &mut Writer, operation: &Text, s: &Site) -> Vec<String> {
    match operation {
        Text::Join => w.node("StringConcat", &s.inputs, [], 1),
        Text::Match { regex } => {
            w.node("RegexFullMatch", &s.inputs, [("pattern", regex.as_str().into())], 1)
        }
        Text::Split { delimiter, limit } => {
            let cuts = (*limit != usize::MAX).then(|| ("maxsplit", limit.saturating_sub(1).into()));
            let settings = [("delimiter", delimiter.as_str().into())].into_iter().chain(cuts);
            w.node("StringSplit", &s.inputs, settings, 2)
        }
        Text::Normalize { stop_words, case_sensitive, case } => {
            let action = match case {
                Case::Keep => "NONE",
                Case::Lower => "LOWER",
                Case::Upper => "UPPER",
            };
            let words: Vec<&str> = stop_words.iter().map(String::as_str).collect();
            let words = (!words.is_empty()).then(|| ("stopwords", words.into()));
            let settings = [
                ("case_change_action", action.into()),
                ("is_case_sensitive", (*case_sensitive).into()),
            ];
            w.node("StringNormalizer", &s.inputs, settings.into_iter().chain(words), 1)
        }
    }
}

/// A transform needs a batch axis, which may be all that is missing.
fn fourier(w: &mut Writer, inverse: bool, s: &Site) -> Result<String> {
    let (signals, axis) = (w.with_ints("Unsqueeze", &s.inputs[0], &[0]), w.scalar(DType::I64, -2)?);
    let spectra = w.op_with("DFT", &[&signals, "", &axis], [("inverse", inverse.into())]);
    Ok(w.with_ints("Squeeze", &spectra, &[0]))
}

fn suppress(w: &mut Writer, centred: bool, s: &Site) -> Result<String> {
    let dtypes = [DType::F32, DType::F32, DType::I64, DType::F32, DType::F32];
    let mut inputs: Vec<String> =
        s.inputs.iter().zip(dtypes).map(|(x, to)| w.cast(x, to)).collect();
    // A floor of NaN stands for none.
    if s.facts[4].to_tensor()?.is_some_and(|floor| floor.get(0).is_nan()) {
        inputs.pop();
    }
    Ok(w.op_with("NonMaxSuppression", &inputs, [("center_point_box", centred.into())]))
}

fn roi_align(w: &mut Writer, how: &RoiAlign, s: &Site) -> String {
    let coordinates = if how.half_pixel { "half_pixel" } else { "output_half_pixel" };
    let settings = [
        ("output_height", how.bins[0].into()),
        ("output_width", how.bins[1].into()),
        ("sampling_ratio", how.samples.into()),
        ("spatial_scale", how.scale.into()),
        ("coordinate_transformation_mode", coordinates.into()),
        ("mode", if how.max { "max" } else { "avg" }.into()),
    ];
    let indices = s.indices(w, 2);
    pool_regions(w, "RoiAlign", s, Some(indices), settings)
}

/// ONNX has one type for the image and the regions, and 16 bits would move the regions.
fn pool_regions<'a>(
    w: &mut Writer,
    op_type: &str,
    s: &Site,
    indices: Option<String>,
    settings: impl IntoIterator<Item = Setting<'a>>,
) -> String {
    let wide = if s.dtype == DType::F64 { DType::F64 } else { DType::F32 };
    let inputs: Vec<String> =
        s.inputs[..2].iter().map(|x| w.cast(x, wide)).chain(indices).collect();
    let pooled = w.op_with(op_type, &inputs, settings);
    w.cast(&pooled, s.dtype)
}

fn random(w: &mut Writer, how: &Random, s: &Site) -> String {
    let (op_type, parameters) = match how.distribution {
        Distribution::Uniform { low, high } => {
            ("RandomUniformLike", [("low", low), ("high", high)])
        }
        Distribution::Normal { mean, deviation } => {
            ("RandomNormalLike", [("mean", mean), ("scale", deviation)])
        }
    };
    let like = w.op("ConstantOfShape", &s.inputs);
    // Every type is rounded from float64, so going through that changes no number.
    let drawn = if how.dtype == DType::F32 { DType::F32 } else { DType::F64 };
    let parameters = parameters.into_iter().chain(how.seed.map(|seed| ("seed", seed)));
    let settings = parameters.map(|(name, value)| (name, proto::Attribute::from(value)));
    let mut numbers = w.op_with(op_type, &[like], settings.chain([("dtype", drawn.into())]));
    if how.dtype.is_integer() {
        numbers = w.op("Floor", &[numbers]);
    }
    w.cast(&numbers, how.dtype)
}
