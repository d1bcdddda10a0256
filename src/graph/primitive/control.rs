//! Branches and loops. Their graphs are closed: what they use from outside is an operand.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::graph::{Dim, Fact, Graph, Primitive, Sizing, ValueType};
use crate::tensor::{DType, Shape, Strings, Tensor};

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
        let mut stacks: Vec<_> = stacked.map(Stack::new).collect();
        let going = Tensor::from_scalars(DType::Bool, &[], [true])?;
        for iteration in 0..inputs[0].get(0).to_i64() {
            if !holds(&state[1])? {
                break;
            }
            state[0].overwrite(DType::I64, &[])?.copy_from_slice(&iteration.to_ne_bytes());
            state[1] = going.clone();
            let mut results = run(&state)?.into_iter();
            for (slot, next) in state[1..2 + self.carried].iter_mut().zip(&mut results) {
                *slot = next;
            }
            stacks.iter_mut().zip(results).try_for_each(|(stack, item)| stack.push(&item))?;
        }
        state
            .drain(2..2 + self.carried)
            .map(Ok)
            .chain(stacks.into_iter().map(Stack::finish))
            .collect()
    }
}

/// What the iterations of a loop have given for one of its stacked results.
struct Stack {
    dtype: DType,
    /// The number of items, and then the shape of each.
    shape: Shape,
    bytes: Vec<u8>,
    strings: Strings,
}

impl Stack {
    fn new(item: ValueType) -> Self {
        let sizes = item.dims.iter().map(|dim| dim.known().unwrap_or(0));
        let shape = [0].into_iter().chain(sizes).collect();
        Self { dtype: item.dtype, shape, bytes: Vec::new(), strings: Strings::default() }
    }

    fn push(&mut self, item: &Tensor) -> Result<()> {
        if self.shape[0] == 0 {
            self.dtype = item.dtype();
            self.shape.truncate(1);
            self.shape.extend_from_slice(item.shape());
        }
        let (dtype, shape) = (self.dtype, &self.shape[1..]);
        let is_alike = (dtype, shape) == (item.dtype(), item.shape());
        ensure!(is_alike, "cannot stack {} on {dtype}{shape:?}", ValueType::from(item));
        self.shape[0] += 1;
        self.bytes.try_reserve(item.bytes().len())?;
        self.bytes.extend_from_slice(item.bytes());
        item.strings().iter().try_for_each(|text| self.strings.push([text]))
    }

    fn finish(self) -> Result<Tensor> {
        match self.dtype {
            DType::Str => Tensor::with_strings(&self.shape, self.strings),
            dtype => Tensor::from_bytes(dtype, &self.shape, &self.bytes),
        }
    }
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
