//! Writes the node of a registered kernel, so that loading finds the same kernel again.

use super::writer::Writer;
use super::{Site, unsupported};
use crate::backend::external::{Attribute, AttributeKind, Custom};
use crate::error::Result;
use crate::formats::onnx::proto::{self, kind};

/// The domain of a kernel whose name has none.
const DOMAIN: &str = "custom";

pub fn write(w: &mut Writer, custom: &Custom, s: &Site) -> Result<Vec<String>> {
    let name = &custom.operator().name;
    let (domain, op_type) = name.rsplit_once('.').unwrap_or((DOMAIN, name));
    let attributes = custom.attributes().map(|(declared, value)| {
        Ok(proto::Attribute { name: declared.name.clone(), ..convert(declared.kind, value)? })
    });
    let results = w.node(op_type, &s.inputs, [], custom.results().len());
    w.move_to(domain, attributes.collect::<Result<_>>()?);
    Ok(results)
}

fn convert(declared: AttributeKind, value: &Attribute) -> Result<proto::Attribute> {
    let none = proto::Attribute::default();
    Ok(match (declared, value) {
        (AttributeKind::Int, Attribute::Ints(list)) => {
            proto::Attribute { kind: kind::INT, int: list.first().copied(), ..none }
        }
        (_, Attribute::Ints(list)) => {
            proto::Attribute { kind: kind::INTS, ints: list.clone(), ..none }
        }
        (AttributeKind::Float, Attribute::Floats(list)) => narrow(list[0])?.into(),
        (_, Attribute::Floats(list)) => {
            list.iter().map(|&x| narrow(x)).collect::<Result<Vec<_>>>()?.into()
        }
        (_, Attribute::Text(text)) => {
            text.to_str().map_err(|_| unsupported("an attribute that is not UTF-8"))?.into()
        }
    })
}

/// ONNX has only 32-bit floats for attributes, so one beyond their range is refused.
fn narrow(x: f64) -> Result<f32> {
    let narrow = x as f32;
    let holds = narrow.is_normal() || x.is_nan() || f64::from(narrow) == x;
    holds.then_some(narrow).ok_or_else(|| unsupported(format_args!("an attribute of {x:e}")))
}
