//! Writes the nodes that are built in the run. ONNX has each of them as one operator.

use std::any::Any;
use std::collections::HashMap;

use super::writer::{Setting, Writer};
use super::{Site, unsupported};
use crate::error::{Result, error};
use crate::formats::onnx::import::{Form, Remainder};
use crate::formats::onnx::model::{Attribute, Name, Node};
use crate::formats::onnx::proto;
use crate::graph::primitive::Deferred;
use crate::ops::{Coordinates, Interpolation, Late, Resize, Rounding};
use crate::tensor::DType;

/// The operators whose form or meaning last changed with an opset after 6, other than by a list of
/// integers becoming an input. An older node cannot stand in the model that we write.
const CHANGED: [(i64, &[&str]); 8] = [
    (9, &["BatchNormalization"]),
    (10, &["Slice", "TopK"]),
    (11, &["Clip", "Pad", "Resize"]),
    (13, &["Dropout", "Hardmax", "LogSoftmax", "Softmax"]),
    (16, &["RoiAlign"]),
    (20, &["DFT", "GridSample"]),
    (21, &["GroupNormalization"]),
    (i64::MAX, &["Scatter", "Upsample"]),
];

pub fn write(w: &mut Writer, deferred: &Deferred, s: &Site) -> Result<Vec<String>> {
    let recipe: &dyn Any = &*deferred.recipe;
    match (recipe.downcast_ref(), recipe.downcast_ref()) {
        (Some(remainder), _) => nodes(w, remainder, s),
        (_, Some(late)) => Ok(vec![operator(w, late, s)?]),
        _ => Err(unsupported("an operator that is built anew in each run")),
    }
}

/// Writes nodes of a loaded model as they were.
fn nodes(w: &mut Writer, remainder: &Remainder, s: &Site) -> Result<Vec<String>> {
    if remainder.captured.iter().any(|(_, form)| matches!(form, Form::Sequence { .. })) {
        return Err(unsupported("a sequence that only a run can build on"));
    }
    let tensors = remainder.captured.iter().filter(|(_, form)| *form == Form::Tensor);
    let mut names: HashMap<Name, String> =
        tensors.map(|&(name, _)| name).zip(s.inputs.clone()).collect();
    for node in &remainder.nodes {
        let inputs = node.inputs.iter().map(|name| names.get(name).cloned().unwrap_or_default());
        let results = verbatim(w, node, inputs.collect())?;
        let named = node.outputs.iter().copied().zip(results);
        names.extend(named.filter(|&(name, _)| name != Name::OMITTED));
    }
    let result =
        |name| names.get(name).cloned().ok_or_else(|| error!(Internal, "{name:?} is lost"));
    remainder.ports.iter().map(|port| result(&port.name)).collect()
}

fn verbatim(w: &mut Writer, node: &Node, mut inputs: Vec<String>) -> Result<Vec<String>> {
    let (name, opset) = (node.operator.name, node.opset);
    let is_old = CHANGED.iter().any(|(since, names)| opset < *since && names.contains(&name));
    if is_old || opset < 7 || !node.operator.domain().is_empty() {
        return Err(unsupported(format_args!("{name} in this form, when it is built in the run,")));
    }
    w.require(opset);
    let (mut settings, count) = (Vec::new(), node.outputs.len());
    let moved = |key: &str| match name {
        "Split" => key == "split",
        _ => {
            key == "axes" && (name.starts_with("Reduce") || matches!(name, "Squeeze" | "Unsqueeze"))
        }
    };
    for (key, value) in &node.attributes {
        match value {
            Attribute::Ints(list) if moved(key) => inputs.push(w.ints(list)),
            _ => settings.push((&**key, attribute(value)?)),
        }
    }
    if name == "Split" && opset < 18 && inputs.get(1).is_none_or(String::is_empty) {
        settings.push(("num_outputs", count.into()));
    }
    if name == "Resize" {
        // Opset 11 had no other way to leave out the scales than an empty tensor.
        let has_sizes = inputs.get(3).is_some_and(|sizes| !sizes.is_empty());
        inputs.iter_mut().skip(2).take(usize::from(has_sizes)).for_each(String::clear);
    }
    Ok(w.node(name, &inputs, settings, count))
}

fn attribute(value: &Attribute) -> Result<proto::Attribute> {
    Ok(match value {
        &Attribute::Int(number) => proto::Attribute::integer(number),
        &Attribute::Float(number) => number.into(),
        Attribute::Text(text) => text.as_str().into(),
        Attribute::Ints(list) => list.clone().into(),
        Attribute::Floats(list) => list.clone().into(),
        Attribute::Texts(list) => list.iter().map(String::as_str).collect::<Vec<_>>().into(),
        Attribute::Tensor(tensor) => tensor.clone().into(),
        Attribute::Body(_) | Attribute::Other => {
            return Err(unsupported("a graph or a type that only a run can build on"));
        }
    })
}

/// Writes an ODLA call.
fn operator(w: &mut Writer, late: &Late, s: &Site) -> Result<String> {
    let x = &s.inputs[0];
    Ok(match *late {
        Late::CumulativeSum { exclusive, reverse } => {
            let axis = s.indices(w, 1);
            let axis = w.reshape(&axis, &[]);
            let settings = [("exclusive", exclusive.into()), ("reverse", reverse.into())];
            w.op_with("CumSum", &[x, &axis], settings)
        }
        Late::Tile => {
            let counts = s.list(w, 1);
            w.op("Tile", &[x, &counts])
        }
        Late::Resize { ref how, ref sizes } => {
            let (axes, sizes): (Vec<_>, Vec<_>) = sizes.iter().copied().unzip();
            let (sizes, mut settings) = (w.ints(&sizes), resampling(how)?);
            settings.push(("axes", axes.into()));
            w.op_with("Resize", &[x, "", "", &sizes], settings)
        }
        Late::ResizeBy { ref how, scales: true } => {
            let scales = w.cast(&s.inputs[1], DType::F32);
            w.op_with("Resize", &[x, "", &scales], resampling(how)?)
        }
        Late::ResizeBy { ref how, scales: false } => {
            let sizes = s.list(w, 1);
            w.op_with("Resize", &[x, "", "", &sizes], resampling(how)?)
        }
        Late::Split { .. } => return Err(unsupported("a split along an axis that is an input")),
        Late::TfIdf { .. } => return Err(unsupported("TfIdfVectorizer")),
    })
}

fn resampling(how: &Resize) -> Result<Vec<Setting<'static>>> {
    let (mode, detail): (_, Option<Setting>) = match how.interpolation {
        Interpolation::Linear => ("linear", None),
        Interpolation::Cubic { a } => ("cubic", Some(("cubic_coeff_a", a.into()))),
        Interpolation::Nearest(rounding) => {
            let name = match rounding {
                Rounding::HalfDown => "round_prefer_floor",
                Rounding::HalfUp => "round_prefer_ceil",
                Rounding::Floor => "floor",
                Rounding::Ceil => "ceil",
            };
            ("nearest", Some(("nearest_mode", name.into())))
        }
    };
    let coordinates = match how.coordinates {
        Coordinates::Asymmetric => "asymmetric",
        Coordinates::HalfPixel => "half_pixel",
        Coordinates::HalfPixelSymmetric => "half_pixel_symmetric",
        Coordinates::PytorchHalfPixel => "pytorch_half_pixel",
        Coordinates::AlignCorners => "align_corners",
        Coordinates::TfHalfPixel | Coordinates::Crop { .. } => {
            return Err(unsupported("this resizing, at a size that only a run shows,"));
        }
    };
    let settings = [
        ("mode", mode.into()),
        ("coordinate_transformation_mode", coordinates.into()),
        ("antialias", how.antialias.into()),
        ("exclude_outside", how.exclude_outside.into()),
    ];
    Ok(settings.into_iter().chain(detail).collect())
}
