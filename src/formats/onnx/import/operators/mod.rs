//! The operators, one family a file. Each family has a table from names to small functions, which
//! read a node's inputs and attributes and call the builder.

mod attention;
mod containers;
mod control;
mod custom;
mod elementwise;
mod images;
mod indexing;
mod layers;
mod microsoft;
mod ml;
mod quantized;
mod random;
mod rearranging;
mod recurrent;
mod reductions;
mod retired;
mod shapes;
mod signal;
mod text;
mod training;
mod unfolding;
mod windows;

use std::collections::HashMap;
use std::ptr;

pub use ml::labels as class_labels;

use super::{Call, Importer, Item};
use crate::error::Result;
use crate::formats::onnx::model::Node;
use crate::formats::onnx::proto::TRAINING_DOMAIN;
use crate::graph::onnx::{MICROSOFT_DOMAIN, ML_DOMAIN};
use crate::graph::{Dim, Value, ValueType, Values, check_rank};
use crate::ops::Builder;
use crate::sys::Lazy;

/// The families of each domain.
const DOMAINS: &[(&str, &[&[Operator]])] = &[
    (
        "",
        &[
            attention::OPERATORS,
            containers::OPERATORS,
            control::OPERATORS,
            elementwise::OPERATORS,
            images::OPERATORS,
            indexing::OPERATORS,
            layers::OPERATORS,
            quantized::OPERATORS,
            random::OPERATORS,
            rearranging::OPERATORS,
            recurrent::OPERATORS,
            reductions::OPERATORS,
            retired::OPERATORS,
            shapes::OPERATORS,
            signal::OPERATORS,
            text::OPERATORS,
            unfolding::OPERATORS,
            windows::OPERATORS,
        ],
    ),
    (ML_DOMAIN, &[ml::features::OPERATORS, ml::linear::OPERATORS, ml::trees::OPERATORS]),
    ("odla-rs", &[custom::OPERATORS]),
    (TRAINING_DOMAIN, &[training::OPERATORS]),
    (
        MICROSOFT_DOMAIN,
        &[
            microsoft::OPERATORS,
            microsoft::attention::OPERATORS,
            microsoft::blockwise::OPERATORS,
            microsoft::experts::OPERATORS,
            microsoft::fused::OPERATORS,
            microsoft::group_query::OPERATORS,
            microsoft::quantized::OPERATORS,
            microsoft::text::OPERATORS,
        ],
    ),
];

type BuildOne = fn(&mut Builder, &Call) -> Result<Value>;
type BuildMany = fn(&mut Builder, &Call) -> Result<Values>;
type BuildItems = fn(&mut Importer, &Node, &[Item]) -> Result<Vec<Item>>;
/// Gives the types of a node's results. They repeat if the node has more.
type Foresee = fn(&Builder, &Call) -> Result<Vec<ValueType>>;

/// How the nodes of an operator are added.
#[derive(Clone, Copy)]
pub(super) enum Build {
    /// From tensors to one tensor.
    One(BuildOne),
    /// From tensors to several.
    Many(BuildMany),
    /// With graphs, sequences or optionals.
    Items(BuildItems),
}

/// An ONNX operator.
pub struct Operator {
    pub name: &'static str,
    pub(super) build: Build,
    /// Lets a node that must wait for a run be deferred alone.
    pub(super) shape_query: Option<Foresee>,
}

impl Operator {
    /// The operator of this name, if we have it.
    pub fn find(domain: &str, name: &str) -> Option<&'static Self> {
        static TABLE: Lazy<HashMap<[&str; 2], &Operator>> = Lazy::new(|| {
            let of_domain = |&(domain, families): &(&'static str, &'static [&[Operator]])| {
                families.iter().copied().flatten().map(move |op| ([domain, op.name], op))
            };
            DOMAINS.iter().flat_map(of_domain).collect()
        });
        TABLE.get(&[if domain == "ai.onnx" { "" } else { domain }, name]).copied()
    }

    /// The domain in which [`Operator::find`] finds it.
    pub fn domain(&self) -> &'static str {
        let has = |domain: &&str| Self::find(domain, self.name).is_some_and(|op| ptr::eq(op, self));
        DOMAINS.iter().map(|&(domain, _)| domain).find(has).unwrap_or_default()
    }

    /// The operator of every node that has a registered kernel.
    pub fn custom() -> &'static Self {
        Self::find("odla-rs", "custom").expect("it is in the table")
    }

    const fn foreseen(self, shape_query: Foresee) -> Self {
        Self { shape_query: Some(shape_query), ..self }
    }
}

const fn one(name: &'static str, build: BuildOne) -> Operator {
    Operator { name, build: Build::One(build), shape_query: None }
}

const fn many(name: &'static str, build: BuildMany) -> Operator {
    Operator { name, build: Build::Many(build), shape_query: None }
}

const fn items(name: &'static str, build: BuildItems) -> Operator {
    Operator { name, build: Build::Items(build), shape_query: None }
}

/// Foresees results with the element type of the first input and `rank` unknown sizes.
fn of_rank(b: &Builder, n: &Call, rank: usize) -> Result<Vec<ValueType>> {
    check_rank(rank)?;
    Ok(vec![ValueType::new(b[n.input(0)?].dtype, vec![Dim::UNKNOWN; rank])])
}

/// Foresees results with the element type and the rank of the first input.
fn same_rank(b: &Builder, n: &Call) -> Result<Vec<ValueType>> {
    of_rank(b, n, b.rank(n.input(0)?)?)
}

/// Foresees results with the type of the first input.
fn same_type(b: &Builder, n: &Call) -> Result<Vec<ValueType>> {
    let x = n.input(0)?;
    Ok(vec![ValueType::new(b[x].dtype, b.dims(x)?)])
}
