//! Reverse-mode differentiation.
//!
//! Each primitive has a rule that adds ordinary nodes, so a gradient is optimised, planned and
//! differentiated like any other value. A rule may compute something twice: the passes share it.

mod control;
mod deferred;
mod elementwise;
mod indexing;
mod layers;
mod recurrent;
mod reductions;
mod views;
mod windows;

pub use deferred::Backward;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Builder;
use crate::error::{Result, ensure};
use crate::graph::primitive::{AtMaxima, Training};
use crate::graph::{GradientSite as Site, Mark, Node, Op, Value, Values, no_gradient};

/// The gradient of each value that has one. It has the type of that value.
type Gradients = FxHashMap<Value, Value>;

/// Values, each with a gradient or a term of one.
type Terms = Vec<(Value, Value)>;

/// A node with all its operands and results.
#[derive(Clone, Copy)]
struct Whole<'a> {
    inputs: &'a [Value],
    /// The operands that need a gradient.
    wanted: &'a [Value],
    /// That of each result.
    gradients: &'a [Option<Value>],
}

impl Whole<'_> {
    /// Pairs the gradients with `results`, which equal those of the node.
    fn seeds(self, results: &[Value]) -> Terms {
        results.iter().zip(self.gradients).filter_map(|(&y, &g)| Some((y, g?))).collect()
    }
}

impl Builder {
    /// The gradient of the sum of `y` with respect to each of `xs`, or `None` where it is zero
    /// because `y` does not vary with that value.
    pub fn gradients(&mut self, y: Value, xs: &[Value]) -> Result<Vec<Option<Value>>> {
        let blame = |error| match self.producer(y) {
            Some(node) => node.blame(error),
            None => error,
        };
        self[y].expect_float().map_err(|error| blame(error.within("it has no gradient")))?;
        for &x in xs {
            self[x].expect_float()?;
            // What was computed from it may have been folded.
            ensure!(!self[x].is_constant(), "a constant has no gradient: use odla_CreateVariable");
        }
        let (one, source) = (self.scalar_like(y, 1)?, self.source().clone());
        let seed = self.broadcast(one, &self.dims(y)?)?;
        let gradients = self.pull(&[(y, seed)], xs, None)?;
        self.set_source(source);
        let found = |x: &Value| match gradients.get(x) {
            None => self.refuse_integer_path(*x, y).map(|()| None),
            Some(&gradient) => Ok(Some(gradient)),
        };
        xs.iter().map(found).collect()
    }

    /// `gradient`, or else zeros of the type of `x`.
    pub fn or_zeros(&mut self, gradient: Option<Value>, x: Value) -> Result<Value> {
        gradient.map_or_else(|| self.zeros(self[x].dtype, &self.dims(x)?), Ok)
    }

    /// Zeros would hide that `x` acts on `y`, if it does so through integers alone.
    fn refuse_integer_path(&self, x: Value, y: Value) -> Result<()> {
        let mut reached = FxHashSet::from_iter([x]);
        let nodes = self.needed_nodes(&[y], |_| false);
        let read: FxHashSet<&Value> = nodes.iter().flat_map(|node| &node.inputs).collect();
        for node in nodes.into_iter().filter(|node| node.op.reads_elements()) {
            if node.inputs.iter().any(|input| reached.contains(input)) {
                if node.outputs.iter().any(|n| self[*n].dtype.is_integer() && read.contains(n)) {
                    return Err(node.blame(no_gradient("an integer result")));
                }
                reached.extend(node.outputs.iter().filter(|n| self[**n].dtype.is_float()));
            }
        }
        Ok(())
    }

    /// Takes `seeds` back to `targets`, through the nodes that were added after `since`.
    fn pull(
        &mut self,
        seeds: &[(Value, Value)],
        targets: &[Value],
        since: Option<Mark>,
    ) -> Result<Gradients> {
        let results: Vec<Value> = seeds.iter().map(|&(y, _)| y).collect();
        let nodes = self.needed_nodes(&results, |x| since.is_some_and(|mark| mark.follows(x)));
        let mut varying: FxHashSet<Value> = targets.iter().copied().collect();
        let mut path = Vec::new();
        for node in nodes {
            let wanted = node.inputs.iter().copied().filter(|x| varying.contains(x));
            let wanted: Values = wanted.collect();
            if !wanted.is_empty() {
                varying.extend(node.outputs.iter().filter(|&&y| self[y].dtype.is_float()));
                path.push((node.clone(), wanted));
            }
        }
        let mut gradients = Gradients::default();
        self.accumulate(&mut gradients, seeds)?;
        for (node, wanted) in path.iter().rev() {
            let own: Vec<_> = node.outputs.iter().map(|y| gradients.get(y).copied()).collect();
            if own.iter().any(Option::is_some) {
                self.set_source(format!("{}:grad", node.source.trim_end_matches(":grad")));
                self.terms(node, Whole { inputs: &node.inputs, wanted, gradients: &own })
                    .and_then(|terms| self.accumulate(&mut gradients, &terms))
                    .map_err(|error| node.blame(error))?;
            }
        }
        Ok(gradients)
    }

    fn accumulate(&mut self, gradients: &mut Gradients, terms: &[(Value, Value)]) -> Result<()> {
        for &(x, term) in terms {
            // This also tells the graph that the open sizes of the two are equal.
            let term = self.reshape(term, &self.dims(x)?)?;
            let sum = gradients.get(&x).map_or(Ok(term), |&sum| self.add(sum, term))?;
            gradients.insert(x, sum);
        }
        Ok(())
    }

    /// What a node adds to the gradients of its operands.
    fn terms(&mut self, node: &Node, whole: Whole) -> Result<Terms> {
        match &node.op {
            Op::If(op) => return control::branch(self, op, whole),
            Op::Loop(op) => return control::repeat(self, op, whole),
            Op::Deferred(op) => return deferred::defer(self, op, whole),
            _ => {}
        }
        let mark = self.mark();
        if let Some(results) = expansion(self, node)? {
            let mut found = self.pull(&whole.seeds(&results), whole.wanted, Some(mark))?;
            return Ok(whole.wanted.iter().filter_map(|&x| Some((x, found.remove(&x)?))).collect());
        }
        let (g, y) =
            (whole.gradients[0].ok_or_else(|| no_gradient(node.op.name()))?, node.outputs[0]);
        let mut terms = Terms::new();
        for (operand, &x) in node.inputs.iter().enumerate() {
            if whole.wanted.contains(&x) {
                let term = rule(self, node, Site { inputs: &node.inputs, operand, x, y, g })?;
                terms.extend(term.map(|term| (x, term)));
            }
        }
        Ok(terms)
    }
}

/// The results of a node in terms of simpler ones, if that is how it gets its gradients.
fn expansion(b: &mut Builder, node: &Node) -> Result<Option<Values>> {
    let result = match &node.op {
        Op::Recurrent(op) => return b.recurrent_as_loop(op, &node.inputs).map(Some),
        Op::Attention(op) => Some(layers::attention(b, *op, &node.inputs)?),
        Op::Pool(op) => windows::average_as_conv(b, op, node.inputs[0])?,
        Op::Conv(op) => windows::padded_first(b, op, &node.inputs, node.outputs[0])?,
        op => b.unfold(op, &node.inputs)?,
    };
    Ok(result.map(|result| Values::from_elem(result, 1)))
}

/// What a node adds to the gradient of one operand, in any shape with as many elements.
fn rule(b: &mut Builder, node: &Node, s: Site) -> Result<Option<Value>> {
    Ok(Some(match &node.op {
        Op::Unary(op) => return elementwise::of_unary(b, *op, s),
        Op::Binary(op) => elementwise::of_binary(b, *op, s)?,
        Op::Select(_) => elementwise::of_select(b, s)?,
        Op::Cast(_) => b.cast(s.g, b[s.x].dtype)?,
        Op::Reshape(_) => s.g,
        Op::Transpose(op) => b.transpose(s.g, &op.inverse().order)?,
        Op::Broadcast(_) => views::sum_to(b, s.g, s.x)?,
        Op::Slice(op) => views::slice(b, *op, s)?,
        Op::Concat(op) => views::concat(b, *op, s)?,
        Op::Pad(op) => views::pad(b, *op, s)?,
        Op::Range(_) => return reductions::range(b, s),
        Op::Gather(op) => indexing::add_slices(b, s.x, op.axis, s.inputs[1], s.g)?,
        Op::GatherElements(op) => indexing::add_elements(b, op.axis, s.inputs[1], s)?,
        Op::TopK(op) => indexing::add_elements(b, op.axis, node.outputs[1], s)?,
        Op::GatherNd(op) => indexing::gather_nd(b, *op, s)?,
        Op::ScatterElements(op) => indexing::scatter(b, Some(op.axis), op.combine, s)?,
        Op::ScatterNd(op) => indexing::scatter(b, None, op.combine, s)?,
        Op::Reduce(op) => reductions::reduce(b, op, s)?,
        Op::Cumulative(op) => reductions::cumulative(b, *op, s)?,
        Op::MatMul(op) => layers::matmul(b, *op, s)?,
        Op::Softmax(op) => layers::softmax(b, *op, s)?,
        Op::Normalize(op) => layers::normalize(b, *op, s)?,
        Op::Conv(op) => windows::conv(b, op, s)?,
        Op::ConvTranspose(op) => windows::conv_transpose(b, op, s)?,
        Op::Pool(op) => b.apply(AtMaxima { pool: op.clone(), spreads: true }, &[s.x, s.g])?,
        Op::AtMaxima(_) if s.operand == 0 => return Ok(None),
        Op::AtMaxima(op) => {
            b.apply(AtMaxima { spreads: !op.spreads, ..op.clone() }, &[s.inputs[0], s.g])?
        }
        Op::Training(Training::Gradient) => s.g,
        Op::Other(op) => return op.gradient(b, s),
        op => return Err(no_gradient(op.name())),
    }))
}
