//! The operators that a stored computation marks its variables and gradients with.

use super::{Call, Operator, one};
use crate::error::Result;
use crate::graph::Value;
use crate::ops::{Builder, Training};

pub const OPERATORS: &[Operator] = &[
    one("Gradient", |b, n| b.apply(Training::Gradient, &[n.input(0)?])),
    one("IsTraining", |b, _| b.is_training()),
    one("State", |b, n| variable(b, n, false)),
    // No output may be an update, so the node's result is the operand.
    one("Update", |b, n| b.update(n.input(0)?, n.input(1)?).and_then(|_| n.input(1))),
    one("Variable", |b, n| variable(b, n, true)),
];

/// The node's name is the variable's id, and then a `#` and whatever makes it unique.
fn variable(b: &mut Builder, n: &Call, trainable: bool) -> Result<Value> {
    let id = n.label.rsplit_once('#').map_or(&*n.label, |(id, _)| id);
    b.set_source(id);
    let start = b.known(n.input(0)?)?;
    b.variable(id, trainable, start)
}

/// Whether the model was loaded to be trained. Its variables then are its first nodes.
pub fn is_trainable(b: &Builder) -> bool {
    b.nodes().first().is_some_and(|node| Training::of(&node.op).is_some())
}
