//! How the nodes that wait for a run are described in a stored executable.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::import::Operator;
use super::model::{Body, Name, Node, Port};
use crate::error::{Result, error, invalid};
use crate::formats::executable::{Part, Record, Restorer, Saver, catch, through_record};
use crate::graph::ValueType;
use crate::graph::stored::{Floats, named_field};
use crate::tensor::Tensor;

through_record!(Body: usize, &'static Operator: [String; 2]);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct BodyRecord {
    inputs: Vec<Port>,
    constants: Vec<(Name, Tensor)>,
    nodes: Vec<Arc<Node>>,
    outputs: Vec<Port>,
    captures: Vec<Name>,
}

/// Its number among the nested parts.
impl Record<Body> for usize {
    fn of(body: &Body) -> Result<Self> {
        let Body { inputs, constants, nodes, outputs, captures, .. } = body.clone();
        Saver::nest(&BodyRecord { inputs, constants, nodes, outputs, captures })
    }

    fn restore(self) -> Result<Body> {
        match Restorer::nested(self)? {
            Part::Body(body) => Ok(body),
            Part::Graph(_) => Err(invalid!("nested part {self} is not the body of an ONNX node")),
        }
    }
}

/// The body that a nested part describes.
pub fn read_body(text: &str) -> Result<Body> {
    let BodyRecord { inputs, constants, nodes, outputs, captures } =
        catch(|| serde_json::from_str(text))?;
    Ok(Body { inputs, constants, nodes, outputs, captures, labels: Vec::new() })
}

/// Its domain and its name.
impl Record<&'static Operator> for [String; 2] {
    fn of(operator: &&'static Operator) -> Result<Self> {
        Ok([operator.domain().into(), operator.name.into()])
    }

    fn restore(self) -> Result<&'static Operator> {
        let [domain, name] = self;
        let unknown =
            || error!(UnsupportedOp, "{name:?} of {domain:?} is not known to this release");
        Operator::find(&domain, &name).ok_or_else(unknown)
    }
}

named_field!(pub value);

/// Like [`value`], for floats.
pub mod float_value {
    use super::{Deserializer, Floats, Serializer, de, value};

    pub fn serialize<T: Floats, S: Serializer>(x: &T, to: S) -> Result<S::Ok, S::Error> {
        value::serialize(&x.text(), to)
    }

    pub fn deserialize<'de, T: Floats, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        T::parse(value::deserialize(from)?).map_err(de::Error::custom)
    }
}

/// A declared type, or the reason why there is none.
pub mod declared_type {
    use super::{Deserialize, Deserializer, Result, Serialize, Serializer, ValueType, de, error};

    pub fn serialize<S: Serializer>(ty: &Result<ValueType>, to: S) -> Result<S::Ok, S::Error> {
        match ty {
            Ok(ty) => ty.serialize(to),
            Err(reason) => to.collect_str(reason),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Result<ValueType>, D::Error> {
        match serde_json::Value::deserialize(from)? {
            serde_json::Value::String(reason) => Ok(Err(error!(UnsupportedType, "{reason}"))),
            ty => ValueType::deserialize(ty).map(Ok).map_err(de::Error::custom),
        }
    }
}
