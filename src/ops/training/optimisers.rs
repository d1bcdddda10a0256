//! Optimisers: updates that move the variables against the gradients of a loss.

use super::Training;
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::graph::primitive::Unary;
use crate::ops::Builder;
use crate::ops::term::{Term, unary};
use crate::tensor::{DType, Tensor};

/// How a gradient becomes a step.
#[derive(Clone, Copy, Debug)]
pub enum Optimiser {
    /// Stochastic gradient descent. The weight decay is a part of the gradient.
    Sgd {
        /// The share of the last step that is in the next.
        momentum: f32,
    },
    /// Adam. The weight decay is apart from the gradient, as in AdamW.
    Adam {
        /// The shares that the running means of the gradient and of its square keep.
        betas: [f32; 2],
        /// Added to the root of the latter.
        epsilon: f32,
    },
}

impl Optimiser {
    fn check(self) -> Result<()> {
        let (what, shares, epsilon) = match self {
            Self::Sgd { momentum } => ("a momentum", [momentum; 2], 0.0),
            Self::Adam { betas, epsilon } => ("betas", betas, epsilon),
        };
        for share in shares {
            ensure!(
                (0.0..1.0).contains(&share),
                "expected {what} from 0 to below 1, found {share}"
            );
        }
        ensure!(epsilon >= 0.0, "expected an epsilon of 0 or more, found {epsilon}");
        Ok(())
    }
}

impl Builder {
    /// Declares an update for each trainable variable that `loss` varies with, and that has none.
    pub fn minimise(&mut self, loss: Value, how: Optimiser, rate: Value, decay: f32) -> Result<()> {
        how.check()?;
        ensure!(decay >= 0.0, "expected a weight decay of 0 or more, found {decay}");
        self[rate].expect_float()?;
        self[rate].expect_single("the learning rate")?;
        let (rate, updates) = (self.reshape(rate, &[])?, Training::updates(self));
        let mut variables = self.trainable_variables();
        variables.retain(|(_, value)| !updates.contains_key(value));
        let values: Vec<Value> = variables.iter().map(|&(_, value)| value).collect();
        let gradients = self.gradients(loss, &values)?;
        let has_work = gradients.iter().any(Option::is_some);
        ensure!(has_work, "the loss varies with no variable that has no update yet");
        for ((id, variable), gradient) in variables.into_iter().zip(gradients) {
            let Some(gradient) = gradient else { continue };
            self.set_source(format!("{id}:update"));
            let next = self.widened(variable, |b, weights| {
                let (g, rate) = (b.widen(gradient)?, b.cast(rate, b[weights].dtype)?);
                let step = State { builder: b, id: &id, like: weights }.step(how, g, decay)?;
                b.compute(weights - step * rate, weights)
            })?;
            self.update(variable, next)?;
        }
        Ok(())
    }
}

/// Makes what an optimiser remembers of one variable.
struct State<'a> {
    builder: &'a mut Builder,
    id: &'a str,
    /// The weights, in the type that the step is computed in.
    like: Value,
}

impl State<'_> {
    /// The step for a learning rate of 1.
    fn step(&mut self, how: Optimiser, g: Value, decay: f32) -> Result<Term> {
        let (weights, dtype) = (self.like, self.builder[self.like].dtype);
        let decayed =
            |term: Term| if decay == 0.0 { term } else { term + weights * f64::from(decay) };
        let shape = self.builder.shape(weights)?;
        let zeros = || Tensor::zeros(dtype, &shape);
        match how {
            Optimiser::Sgd { momentum: 0.0 } => Ok(decayed(g.into())),
            Optimiser::Sgd { momentum } => {
                let next = |last: Value| last * f64::from(momentum) + decayed(g.into());
                self.running("velocity", zeros()?, next).map(Term::from)
            }
            Optimiser::Adam { betas, epsilon } => {
                let [first, second] = betas.map(f64::from);
                let mean = self.running("mean", zeros()?, |m| m * first + g * (1.0 - first))?;
                let square =
                    self.running("square", zeros()?, |s| s * second + g * g * (1.0 - second))?;
                // The means start at zero. These are what they would be if every gradient were 1.
                let shares =
                    self.builder.tabulate(DType::F64, &[2], |at| [first, second][at[0]])?;
                let next = |last: Value| last * shares + (1.0 - shares);
                let filled = self.running("filled", Tensor::zeros(DType::F64, &[2])?, next)?;
                let filled = self.builder.cast(filled, dtype)?;
                let [of_mean, of_square] = [0, 1].map(|at| {
                    let at = self.builder.scalar(DType::I64, at)?;
                    self.builder.gather(filled, at, 0)
                });
                let deviation = unary(Unary::Sqrt, square / of_square?) + f64::from(epsilon);
                Ok(decayed(mean / of_mean? / deviation))
            }
        }
    }

    /// Adds a variable that each step changes by `next`, and gives its value after the step.
    fn running(
        &mut self,
        name: &str,
        start: Tensor,
        next: impl FnOnce(Value) -> Term,
    ) -> Result<Value> {
        let last = self.builder.variable(&format!("{}:{name}", self.id), false, start)?;
        let next = self.builder.compute(next(last), last)?;
        self.builder.update(last, next).map(|_| next)
    }
}
