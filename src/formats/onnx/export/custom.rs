//! Writes the node of a registered kernel, so that loading finds the same kernel again.

use super::Site;
use super::writer::Writer;
use crate::formats::onnx::proto::{self, kind};
use crate::plan::outside::{Attribute, AttributeKind, Custom};

/// The domain of a kernel whose name has none.
const DOMAIN: &str = "custom";

pub fn write(w: &mut Writer, custom: &Custom, s: &Site) -> Vec<String> {
    let name = &custom.operator().name;
    let (domain, op_type) = name.rsplit_once('.').unwrap_or((DOMAIN, name));
    let named = |(name, value)| proto::Attribute { name, ..value };
    let attributes = custom.attributes().map(|(d, value)| (d.name.clone(), convert(d.kind, value)));
    let results = w.node(op_type, &s.inputs, [], custom.results().len());
    w.move_to(domain, attributes.map(named).collect());
    results
}

/// ONNX has only 32-bit floats for attributes.
fn convert(declared: AttributeKind, value: &Attribute) -> proto::Attribute {
    let none = proto::Attribute::default();
    match (declared, value) {
        (AttributeKind::Int, Attribute::Ints(list)) => {
            proto::Attribute { kind: kind::INT, int: list.first().copied(), ..none }
        }
        (_, Attribute::Ints(list)) => {
            proto::Attribute { kind: kind::INTS, ints: list.clone(), ..none }
        }
        (AttributeKind::Float, Attribute::Floats(list)) => (list[0] as f32).into(),
        (_, Attribute::Floats(list)) => list.iter().map(|&x| x as f32).collect::<Vec<_>>().into(),
        (_, Attribute::Text(text)) => (*text.to_string_lossy()).into(),
    }
}
