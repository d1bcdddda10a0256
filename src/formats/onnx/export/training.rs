//! Writes variables, their updates and their gradients.
//!
//! Each is marked by a call of a function of the model's own, which other runtimes inline: they see
//! constants, and run as in inference.

use super::writer::Writer;
use super::{Site, layers};
use crate::error::Result;
use crate::formats::onnx::proto::{self, TRAINING_DOMAIN};
use crate::graph::primitive::{AtMaxima, Training, Transpose};
use crate::tensor::DType;

pub fn write(w: &mut Writer, op: &Training, s: &Site) -> Result<String> {
    let (op_type, inputs) = match op {
        Training::Read(variable) => {
            w.begin(variable.id.clone())?;
            (
                if variable.trainable { "Variable" } else { "State" },
                vec![w.constant(variable.get())],
            )
        }
        Training::Update if s.inputs.len() == 1 => return Ok(s.inputs[0].clone()),
        Training::Update => ("Update", s.inputs.clone()),
        Training::IsOn => ("IsTraining", vec![w.scalar(DType::Bool, false)?]),
        Training::Gradient => ("Gradient", s.inputs.clone()),
    };
    let result = w.op(op_type, &inputs);
    w.move_to(TRAINING_DOMAIN);
    Ok(result)
}

/// Defines the functions, each of which gives its last input.
pub fn define(model: &mut proto::Model) {
    let names = ["Variable", "State", "Update", "IsTraining", "Gradient"];
    for name in names {
        let mut inputs = vec!["variable".into(), "x".to_owned()];
        let (inputs, outputs) = (inputs.split_off(usize::from(name != "Update")), vec!["y".into()]);
        let (op_type, x) = ("Identity".into(), vec!["x".into()]);
        let node =
            proto::Node { inputs: x, outputs: outputs.clone(), op_type, ..Default::default() };
        model.functions.push(proto::Function {
            name: name.into(),
            domain: TRAINING_DOMAIN.into(),
            inputs,
            outputs,
            nodes: vec![node],
            opsets: vec![proto::Opset { domain: String::new(), version: model.opsets[0].version }],
            ..Default::default()
        });
    }
}

/// A gather or a scatter at the indices that a max pool gives.
pub fn at_maxima(w: &mut Writer, op: &AtMaxima, s: &Site) -> Result<String> {
    let rank = s.facts[0].rank();
    let moving = Transpose::moving(rank, rank - 1, 1);
    let [image, values] = [0, 1].map(|operand| w.transpose(&s.inputs[operand], &moving));
    let places = w.node("MaxPool", &[&image], layers::pooling(&op.pool, s)?, 2).remove(1);
    let values = w.reshape(&values, &[-1]);
    let moved = if op.spreads {
        let (zero, shape) = (w.scalar(s.dtype, 0)?, w.op("Shape", &[&image]));
        let (zeros, places) = (w.op("Expand", &[&zero, &shape]), w.reshape(&places, &[-1]));
        let operands = [w.reshape(&zeros, &[-1]), places, values];
        let sums = w.op_with("ScatterElements", &operands, [("reduction", "add".into())]);
        w.op_with("Reshape", &[&sums, &shape], [("allowzero", true.into())])
    } else {
        w.op("Gather", &[&values, &places])
    };
    Ok(w.transpose(&moved, &moving.inverse()))
}
