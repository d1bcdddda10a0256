//! The `If`s and loops that a caller has begun and not yet ended.

use crate::graph::{Mark, Value};

/// An open `If` or loop. Its calls build in line, and its end extracts what they built.
pub enum Scope {
    /// From `odla_BeginIf`.
    If {
        /// What chooses the branch.
        condition: Value,
        /// Where its values begin.
        start: Mark,
        /// The branch that is being built.
        branch: Option<bool>,
        /// The results of the false branch and of the true one.
        results: [Vec<Value>; 2],
    },
    /// From `odla_BeginLoop`.
    Loop {
        /// The most iterations.
        trip_count: Option<Value>,
        /// Where its values begin.
        start: Mark,
        /// Each variable's initial value, and the placeholder for it in the body.
        variables: Vec<(Value, Value)>,
    },
}
