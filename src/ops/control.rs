//! Branches, loops, and operators that wait for a run.
//!
//! A branch or a body is built in line, after a [`Mark`], and then moved into its node.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Builder, Late};
use crate::error::{ErrorKind, Result, ensure};
use crate::graph::primitive::{Deferred, If, Loop, Recipe};
use crate::graph::{Graph, Mark, Op, Value, ValueType, Values};

impl Builder {
    /// Chooses between the results of two branches that were built since `mark`. Only the chosen
    /// branch runs.
    pub fn branch(
        &mut self,
        mark: Mark,
        condition: Value,
        results: [&[Value]; 2],
    ) -> Result<Values> {
        let captures = self.captures(mark, &results.concat());
        let [taken, other] = results.map(|results| self.extract(&captures, results).map(Arc::new));
        let operands = [&[condition], &captures[..]].concat();
        let mut chosen = self.apply_many(If { branches: [taken?, other?] }, &operands)?;
        // Sizes from outside the branches on which both agree are those of the result too.
        for ((chosen, &a), &b) in chosen.iter_mut().zip(results[0]).zip(results[1]) {
            let ty = self[a].ty.clone();
            let outside = ty
                .dims
                .iter()
                .flat_map(|dim| dim.symbols())
                .all(|symbol| mark.follows(self.origin(symbol).0));
            if ty.ranked && ty == self[b].ty && outside {
                *chosen = self.reshape(*chosen, &ty.dims)?;
            }
        }
        Ok(chosen)
    }

    /// A [`Loop`] whose body was built since `mark`.
    ///
    /// `start` is the trip count, the first condition and the first carried values. `parameters`
    /// are placeholders for the iteration number, the condition and the carried values. `results`
    /// are the next condition, the next carried values and the values to stack.
    pub fn repeat(
        &mut self,
        mark: Mark,
        start: &[Value],
        parameters: &[Value],
        results: &[Value],
    ) -> Result<Values> {
        let (expected, found) = (start.len(), parameters.len());
        ensure!(expected == found && found >= 2, "expected {expected} parameters, found {found}");
        let captures = self.invariants(mark, results);
        let body = Arc::new(self.extract(&[parameters, &captures].concat(), results)?);
        self.apply_many(Loop { body, carried: found - 2 }, &[start, &captures].concat())
    }

    /// What a loop's body takes from outside: what it captures, and the arithmetic on that alone, which
    /// is then done once. Whatever can fail on its data stays, since the body may never run.
    fn invariants(&self, mark: Mark, results: &[Value]) -> Vec<Value> {
        let mut hoisted = FxHashSet::default();
        for node in self.needed_nodes(results, |value| mark.follows(value)) {
            let is_safe = match node.op {
                Op::Binary(_) | Op::Unary(_) | Op::Cast(_) => self[node.inputs[0]].dtype.is_float(),
                Op::MatMul(_) | Op::Conv(_) | Op::Transpose(_) | Op::Reshape(_) | Op::Slice(_) => {
                    true
                }
                Op::Softmax(_) | Op::Normalize(_) | Op::Reduce(_) | Op::Concat(_) => true,
                _ => false,
            };
            let is_fixed =
                |x: &Value| mark.follows(*x) || self[*x].is_constant() || hoisted.contains(x);
            if is_safe && node.inputs.iter().all(is_fixed) {
                hoisted.extend(node.outputs.iter().copied());
            }
        }
        self.frontier(results, |value| mark.follows(value) || hoisted.contains(&value))
    }

    /// Applies `operator` now if it can be, and else in each run, to the shapes of that run and the
    /// elements of the operands for which `by_value` holds. `results` is only asked for then.
    pub fn deferrable(
        &mut self,
        operands: &[Value],
        by_value: impl Fn(usize) -> bool,
        results: impl FnOnce(&Self) -> Result<Vec<ValueType>>,
        operator: Late,
    ) -> Result<Values> {
        match operator.apply(self, operands) {
            Err(error) if error.kind() == ErrorKind::Unresolved => {
                self.defer(operands, by_value, results(self)?, operator)
            }
            built => built,
        }
    }

    /// Follows `recipe` in each run. See [`Builder::deferrable`].
    pub fn defer(
        &mut self,
        operands: &[Value],
        by_value: impl Fn(usize) -> bool,
        results: Vec<ValueType>,
        recipe: impl Recipe,
    ) -> Result<Values> {
        let by_value = |at: usize| by_value(at) || self[operands[at]].is_constant();
        let by_value = (0..operands.len()).map(by_value).collect();
        let (recipe, source) = (Arc::new(recipe), self.source().clone());
        self.apply_many(Deferred { by_value, results, recipe, source }, operands)
    }

    /// `graph`, with what `add` adds to it as its outputs.
    pub fn complete(graph: Graph, add: impl FnOnce(&mut Self) -> Result<Values>) -> Result<Graph> {
        let mut builder = Self(graph);
        for result in add(&mut builder)? {
            builder.output("", result);
        }
        Ok(builder.finish())
    }
}
