//! How the nodes that wait for a run are described in a stored executable.

use std::sync::Arc;

use super::import::{Form, Operator, Remainder};
use super::model::{Attribute, Body, Name, Node, Port};
use crate::error::{Result, error};
use crate::formats::executable::{Json, Restorer, Saver, Stored, record, variants};
use crate::graph::ValueType;
use crate::tensor::Tensor;

/// A [`Body`], which is nested.
struct BodyRecord {
    inputs: Vec<Port>,
    constants: Vec<(Name, Tensor)>,
    nodes: Vec<Arc<Node>>,
    outputs: Vec<Port>,
    captures: Vec<Name>,
}

record! {
    BodyRecord { inputs, constants, nodes, outputs, captures }
    Node { label, operator, kernel = None, opset, inputs, outputs, attributes }
    Port { name, label, ty as "type" }
    Remainder { nodes, captured, ports, deferrals }
}

variants! {
    Attribute {
        Int(value), Float(value), Text(value), Ints(value), Floats(value), Texts(value),
        Tensor(value), Body(value), Other,
    }
    Form { Tensor, Sequence { len }, Absent }
}

impl Stored for Body {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        let Self { inputs, constants, nodes, outputs, captures, .. } = self.clone();
        to.nest(&BodyRecord { inputs, constants, nodes, outputs, captures })
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        let BodyRecord { inputs, constants, nodes, outputs, captures } = from.nested(json)?;
        Ok(Self { inputs, constants, nodes, outputs, captures, labels: Vec::new() })
    }
}

impl Stored for Name {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        self.0.save(to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        usize::restore(json, from).map(Self)
    }
}

/// A declared type, or the reason why there is none.
impl Stored for Result<ValueType> {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        self.as_ref().map_or_else(|reason| Ok(reason.to_string().into()), |ty| ty.save(to))
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        match json.as_str() {
            Some(reason) => Ok(Err(error!(UnsupportedType, "{reason}"))),
            None => ValueType::restore(json, from).map(Ok),
        }
    }
}

impl Stored for &'static Operator {
    fn save(&self, _: &mut Saver) -> Result<Json> {
        Ok([self.domain(), self.name].into_iter().collect())
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        let [domain, name]: [String; 2] = Stored::restore(json, from)?;
        let unknown =
            || error!(UnsupportedOp, "{name:?} of {domain:?} is not known to this release");
        Operator::find(&domain, &name).ok_or_else(unknown)
    }
}
