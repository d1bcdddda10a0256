//! Writes random numbers.

use super::Site;
use super::writer::Writer;
use crate::formats::onnx::proto;
use crate::graph::primitive::{Distribution, Random};
use crate::tensor::DType;

pub fn write(w: &mut Writer, how: &Random, s: &Site) -> String {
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
