//! Branches and loops. Their graphs are closed: what they use from outside is an operand.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Concat;
use crate::error::{Result, ensure};
use crate::graph::{Dim, Fact, Graph, Op, Primitive, Sizing, ValueType};
use crate::tensor::{DType, Tensor};

fn output_types(graph: &Graph) -> impl Iterator<Item = ValueType> {
    graph.outputs().iter().map(|port| graph[port.value].anonymous())
}

fn check_condition(condition: &ValueType) -> Result<()> {
    condition.expect(|dtype| dtype != DType::Str, "a condition that is a bool or a number")?;
    condition.expect_single("the condition")
}

/// Whether a condition holds.
fn holds(condition: &Tensor) -> Result<bool> {
    check_condition(&condition.into())?;
    Ok(condition.get(0).is_true())
}

/// `(condition, arguments..)`: the outputs of one of two graphs, which both take the arguments.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct If {
    /// The graph for a condition that holds, then the other.
    pub branches: [Arc<Graph>; 2],
}

impl If {
    /// Which of the branches runs.
    pub fn choose(condition: &Tensor) -> Result<usize> {
        Ok(usize::from(!holds(condition)?))
    }
}

impl Primitive for If {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [a, b] = &self.branches;
        let arity = |graph: &Graph| graph.inputs().len() + 1 == inputs.len();
        ensure!(arity(a) && arity(b), "the branches do not take the operands given");
        check_condition(inputs[0])?;
        let (first, second) = (a.outputs().len(), b.outputs().len());
        ensure!(first == second, "one branch has {first} results and the other {second}");
        output_types(a).zip(output_types(b)).map(|(a, b)| a.join(&b)).collect()
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let arguments: Vec<Tensor> = inputs[1..].iter().copied().cloned().collect();
        self.branches[Self::choose(inputs[0])?].evaluate(&arguments)
    }

    fn sizing(&self) -> Sizing {
        Sizing::Data
    }

    fn is_pure(&self) -> bool {
        self.branches.iter().all(|branch| branch.is_pure())
    }
}

/// `(trip count, condition, carried.., invariant..)`: the loop of ONNX.
///
/// The body takes the int64 iteration number, the condition, the carried values and the invariant
/// ones. It gives the next condition, the next carried values and then any number of others. The
/// loop gives the last carried values, then each of the others stacked along a new first axis.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Loop {
    /// The body. The types of its inputs admit the values of every iteration.
    pub body: Arc<Graph>,
    /// The number of carried values.
    pub carried: usize,
}

impl Loop {
    /// Runs the loop, with `run` in place of its body.
    pub fn iterate(
        &self,
        inputs: &[&Tensor],
        mut run: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let mut state: Vec<Tensor> = inputs.iter().copied().cloned().collect();
        ValueType::from(inputs[0]).expect_single("the trip count")?;
        let stacked = output_types(&self.body).skip(1 + self.carried);
        let mut stacks: Vec<_> = stacked.map(|ty| (ty, Vec::new())).collect();
        for iteration in 0..inputs[0].get(0).to_i64() {
            if !holds(&state[1])? {
                break;
            }
            state[0] = Tensor::from_slice(&[], &[iteration])?;
            state[1] = Tensor::from_scalars(DType::Bool, &[], [true])?;
            let mut results = run(&state)?.into_iter();
            for (slot, next) in state[1..2 + self.carried].iter_mut().zip(&mut results) {
                *slot = next;
            }
            for ((_, stack), item) in stacks.iter_mut().zip(results) {
                stack.try_reserve(1)?;
                stack.push(item.reshaped(&[&[1], item.shape()].concat())?);
            }
        }
        let stacks = stacks.iter().map(|(ty, items)| stack(ty, items));
        state.drain(2..2 + self.carried).map(Ok).chain(stacks).collect()
    }
}

fn stack(item: &ValueType, items: &[Tensor]) -> Result<Tensor> {
    if items.is_empty() {
        let sizes = item.dims.iter().map(|dim| dim.known().unwrap_or(0));
        return Tensor::zeros(item.dtype, &[0].into_iter().chain(sizes).collect::<Vec<_>>());
    }
    let (dtype, shape) = (items[0].dtype(), items[0].shape());
    if dtype != DType::Str
        && items.iter().all(|item| (item.dtype(), item.shape()) == (dtype, shape))
    {
        return Tensor::build(dtype, &[&[items.len()], &shape[1..]].concat(), |bytes| {
            let places = bytes.chunks_mut(items[0].bytes().len().max(1));
            places.zip(items).for_each(|(place, item)| place.copy_from_slice(item.bytes()));
            Ok(())
        });
    }
    Ok(Op::from(Concat { axis: 0 }).evaluate(&items.iter().collect::<Vec<_>>())?.remove(0))
}

impl Primitive for Loop {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let Self { body, carried } = self;
        let takes =
            body.inputs().len() == inputs.len() && inputs.len() >= carried.saturating_add(2);
        ensure!(takes && body.outputs().len() > *carried, "the body does not fit the operands");
        inputs[0].expect_integer()?;
        check_condition(inputs[1])?;
        let mut outputs = output_types(body);
        outputs.by_ref().take(1).try_for_each(|condition| check_condition(&condition))?;
        let result = |(position, output): (usize, ValueType)| match position < *carried {
            true => inputs[2 + position].anonymous().join(&output),
            false if !output.ranked => Ok(output),
            false => {
                Ok(ValueType::new(output.dtype, [Dim::UNKNOWN].into_iter().chain(output.dims)))
            }
        };
        outputs.enumerate().map(result).collect()
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        self.iterate(inputs, |arguments| self.body.evaluate(arguments))
    }

    fn sizing(&self) -> Sizing {
        Sizing::Data
    }

    fn is_pure(&self) -> bool {
        self.body.is_pure()
    }
}

/// Graphs are not compared, so no two branches are taken for the same.
impl PartialEq for If {
    fn eq(&self, _: &Self) -> bool {
        false
    }
}

/// Graphs are not compared, so no two loops are taken for the same.
impl PartialEq for Loop {
    fn eq(&self, _: &Self) -> bool {
        false
    }
}

impl fmt::Debug for If {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("If")
    }
}

impl fmt::Debug for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Loop")
    }
}
