//! A model as the importer sees it: names resolved, nodes sorted, functions inlined, tensors read.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::import::Operator;
use super::proto;
use super::stored::{declared_type, float_value, value};
use crate::backend::external::registry;
use crate::error::{Result, invalid};
use crate::formats::executable::optional_kernel;
use crate::graph::ValueType;
use crate::tensor::{DType, Shape, Tensor};

/// A value of the model. No two are alike, whichever graphs they are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name(pub usize);

impl Name {
    /// Stands for an optional input or output that is left out.
    pub const OMITTED: Self = Self(0);
}

/// An input or output of a graph.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Port {
    pub name: Name,
    /// The name in the file.
    pub label: Arc<str>,
    /// The declared type, or why there is none that we have.
    #[serde(rename = "type", with = "declared_type")]
    pub ty: Result<ValueType>,
}

/// The main graph, a branch, or the body of a loop.
#[derive(Clone)]
pub struct Body {
    pub inputs: Vec<Port>,
    pub constants: Vec<(Name, Tensor)>,
    /// Each comes after those that it reads.
    pub nodes: Vec<Arc<Node>>,
    pub outputs: Vec<Port>,
    /// What it reads from the graphs around it.
    pub captures: Vec<Name>,
    /// For the main graph, what the file calls the results of its nodes, oldest first.
    pub labels: Vec<(Name, Arc<str>)>,
}

/// One use of an operator.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    /// What messages call it.
    pub label: Arc<str>,
    pub operator: &'static Operator,
    /// What computes it, if the operator is [`Operator::custom`].
    #[serde(default, with = "optional_kernel")]
    pub kernel: Option<Arc<registry::Operator>>,
    /// The version of the default domain where it stands.
    pub opset: i64,
    pub inputs: Vec<Name>,
    pub outputs: Vec<Name>,
    pub attributes: Vec<(String, Attribute)>,
}

/// The value of an attribute.
#[derive(Clone, Serialize, Deserialize)]
pub enum Attribute {
    #[serde(with = "value")]
    Int(i64),
    #[serde(with = "float_value")]
    Float(f32),
    #[serde(with = "value")]
    Text(String),
    #[serde(with = "value")]
    Ints(Vec<i64>),
    #[serde(with = "float_value")]
    Floats(Vec<f32>),
    #[serde(with = "value")]
    Texts(Vec<String>),
    #[serde(with = "value")]
    Tensor(Tensor),
    #[serde(with = "value")]
    Body(Arc<Body>),
    /// A type or a list of messages, which no operator looks into.
    Other,
}

impl Attribute {
    /// Its numbers or strings.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor.clone()),
            &Self::Int(number) => Tensor::from_slice(&[], &[number]),
            &Self::Float(number) => Tensor::from_slice(&[], &[number]),
            Self::Text(text) => Tensor::from_strings(&[], [text]),
            Self::Ints(list) => Tensor::from_slice(&[list.len()], list),
            Self::Floats(list) => Tensor::from_slice(&[list.len()], list),
            Self::Texts(list) => Tensor::from_strings(&[list.len()], list),
            Self::Body(_) | Self::Other => Err(invalid!("the value is not data")),
        }
    }
}

impl Node {
    /// A flag of our own: the first input had a narrow type in the file.
    pub const WIDENED: &str = "odla-rs.widened";

    /// The inputs, then what the node's graphs capture.
    pub fn reads(&self) -> impl Iterator<Item = Name> {
        let captures = self.attributes.iter().flat_map(|(_, attribute)| match attribute {
            Attribute::Body(body) => &body.captures[..],
            _ => &[],
        });
        self.inputs.iter().chain(captures).copied()
    }

    /// Whether the node names its output at `position`.
    pub fn wants(&self, position: usize) -> bool {
        self.outputs.get(position).is_some_and(|&name| name != Name::OMITTED)
    }

    /// An attribute, if the node has it.
    pub fn get<'a, T: FromAttribute<'a>>(&'a self, name: &str) -> Result<Option<T>> {
        let found = self.attributes.iter().find(|(own, _)| own == name);
        let converted = found.map(|(_, attribute)| T::convert(attribute)).transpose();
        converted.map_err(|error| error.within(format_args!("attribute {name}")))
    }

    /// An attribute, or its default.
    pub fn or<'a, T: FromAttribute<'a>>(&'a self, name: &str, default: T) -> Result<T> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    /// An attribute that has no default.
    pub fn required<'a, T: FromAttribute<'a>>(&'a self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| invalid!("the attribute {name} is missing"))
    }

    /// An attribute that is off by default.
    pub fn flag(&self, name: &str) -> Result<bool> {
        self.or(name, false)
    }

    /// What a text attribute picks from `options`, of which the first is the default.
    pub fn choice<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<T> {
        let text = self.get(name)?.filter(|text: &&str| !text.is_empty()).unwrap_or(options[0].0);
        let found = options.iter().find(|(option, _)| option.eq_ignore_ascii_case(text));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<&str> = options.iter().map(|(option, _)| *option).collect();
            invalid!("the attribute {name} must be one of {names:?}, found {text:?}")
        })
    }
}

/// A type that attributes are read as.
pub trait FromAttribute<'a>: Sized {
    /// The attribute's value, or an error if it is of another type.
    fn convert(attribute: &'a Attribute) -> Result<Self>;
}

macro_rules! conversions {
    ($($rust:ty, $wanted:literal: $pattern:pat => $value:expr;)+) => {
        $(impl<'a> FromAttribute<'a> for $rust {
            fn convert(attribute: &'a Attribute) -> Result<Self> {
                match attribute {
                    $pattern => $value,
                    _ => Err(invalid!("expected {}", $wanted)),
                }
            }
        })+
    };
}

conversions! {
    i64, "an integer": &Attribute::Int(n) => Ok(n);
    bool, "an integer": &Attribute::Int(n) => Ok(n != 0);
    usize, "an integer": &Attribute::Int(n) => size(n);
    DType, "an element type": &Attribute::Int(code) => proto::dtype(code);
    f32, "a float": &Attribute::Float(x) => Ok(x);
    &'a str, "a string": Attribute::Text(text) => Ok(text);
    &'a [i64], "integers": Attribute::Ints(list) => Ok(list);
    Shape, "integers": Attribute::Ints(list) => sizes(list);
    &'a [f32], "floats": Attribute::Floats(list) => Ok(list);
    &'a [String], "strings": Attribute::Texts(list) => Ok(list);
    &'a Tensor, "a tensor": Attribute::Tensor(tensor) => Ok(tensor);
    &'a Body, "a graph": Attribute::Body(body) => Ok(body);
}

/// An integer of the file as a size or a count.
pub fn size(n: i64) -> Result<usize> {
    n.try_into().map_err(|_| invalid!("expected a number that is not negative, found {n}"))
}

/// Integers of the file as sizes or counts.
pub fn sizes(list: &[i64]) -> Result<Shape> {
    list.iter().copied().map(size).collect()
}
