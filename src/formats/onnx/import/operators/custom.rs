//! The nodes that a registered kernel computes.

use super::{Operator, many};
use crate::backend::external::{Attribute, Custom};
use crate::error::{Result, error, invalid};
use crate::formats::onnx::import::Call;
use crate::formats::onnx::model;
use crate::graph::Values;
use crate::ops::Builder;

/// One stands for all of them. The node says which kernel it has.
pub const OPERATORS: &[Operator] = &[many("custom", build)];

fn build(b: &mut Builder, n: &Call) -> Result<Values> {
    let kernel =
        n.kernel.as_ref().ok_or_else(|| error!(UnsupportedOp, "the node has no kernel"))?;
    // Only the last inputs can be left out, since a kernel has no tensor that stands for none.
    let count = (0..n.inputs.len()).rfind(|&at| n.optional(at).is_some()).map_or(0, |at| at + 1);
    let inputs = (0..count).map(|position| n.input(position)).collect::<Result<Values>>()?;
    let mut attributes = Vec::new();
    for (name, value) in &n.attributes {
        let place = format_args!("the attribute {name:?}");
        attributes.push((&**name, convert(value).map_err(|error| error.within(place))?));
    }
    Custom::add(b, kernel, &inputs, &attributes, n.outputs.len())
}

fn convert(attribute: &model::Attribute) -> Result<Attribute> {
    Ok(match attribute {
        model::Attribute::Int(n) => Attribute::Ints(vec![*n]),
        model::Attribute::Ints(list) => Attribute::Ints(list.clone()),
        model::Attribute::Float(x) => Attribute::Floats(vec![f64::from(*x)]),
        model::Attribute::Floats(list) => {
            Attribute::Floats(list.iter().map(|&x| x.into()).collect())
        }
        model::Attribute::Text(text) => Attribute::text(&**text)?,
        _ => return Err(invalid!("expected numbers or a string, which are what a kernel takes")),
    })
}
