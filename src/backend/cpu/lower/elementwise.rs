//! Lowers elementwise nodes: into the step before them, into one vector map, or to a scalar loop.

use odla_kernels::{self as kernels, Activation, ByteMap, Comparison, Map, MapStep, Operand};

use super::builder::CpuBuilder;
use super::{Lowered, Lowering};
use crate::backend::cpu::kernels::{Convert, Mapping, OnIsa, ScalarMap, ScalarOp};
use crate::error::Result;
use crate::graph::primitive::{Binary, Cast, Unary};
use crate::graph::{Node, Op, Value};
use crate::plan::View;
use crate::tensor::{DType, Shape};

/// Longer chains are cut, so that joining two stays cheap. By then the pass over memory is a small
/// part of the time.
const MAX_STEPS: usize = 32;

/// How often a mask is used for a copy of it in floats to pay, and how large it can be for that
/// to stay in L2.
const REPEATS: usize = 8;
const MAX_MASK: usize = 1 << 16;

const TRUE: Operand = Operand::Constant(1.0);
const FALSE: Operand = Operand::Constant(0.0);

/// A chain of `f32` functions of views, which have the shape of the result and hold floats or bytes.
/// Without steps, it is its one input as floats.
pub struct Expression {
    /// `f32`, or bool if it ends in a selection of [`TRUE`] or [`FALSE`].
    dtype: DType,
    shape: Shape,
    inputs: Vec<View>,
    steps: Vec<MapStep>,
}

impl Expression {
    fn floats_of(bytes: View) -> Self {
        Self {
            dtype: DType::F32,
            shape: bytes.shape.clone(),
            inputs: vec![bytes],
            steps: Vec::new(),
        }
    }

    fn input(&mut self, view: &View) -> Operand {
        let view = view.broadcast(&self.shape);
        Operand::Input(self.inputs.iter().position(|own| *own == view).unwrap_or_else(|| {
            self.inputs.push(view);
            self.inputs.len() - 1
        }))
    }

    /// Takes in the steps of `other`, and gives its result.
    fn append(&mut self, other: &Self) -> Operand {
        let inputs: Vec<Operand> = other.inputs.iter().map(|view| self.input(view)).collect();
        if other.steps.is_empty() {
            return inputs[0];
        }
        let first = self.steps.len();
        let moved = |operand| match operand {
            Operand::Input(index) => inputs[index],
            Operand::Step(index) => Operand::Step(first + index),
            other => other,
        };
        self.steps.extend(other.steps.iter().map(|step| match *step {
            MapStep::Unary(op, x) => MapStep::Unary(op, moved(x)),
            MapStep::Binary(op, a, b) => MapStep::Binary(op, moved(a), moved(b)),
            MapStep::Select(test, all) => MapStep::Select(test, all.map(moved)),
        }));
        Operand::Step(self.steps.len() - 1)
    }

    /// Whether `other` can be appended, and leave room for one more input.
    fn has_room_for(&self, other: &Self) -> bool {
        self.shape == other.shape
            && self.inputs.len() + other.inputs.len() < Map::MAX_INPUTS
            && self.steps.len() + other.steps.len() < MAX_STEPS
    }

    /// Whether the last step keeps every result within the range of the byte type `dtype`.
    fn fits_bytes(&self, dtype: DType) -> bool {
        let (least, most) = match dtype {
            DType::U8 => (0.0, 255.0),
            DType::I8 => (-128.0, 127.0),
            _ => return false,
        };
        matches!(
            self.steps.last(),
            Some(MapStep::Unary(kernels::Unary::Activation(
                Activation::Clamp { low, high } | Activation::Snap { step: 1.0, low, high }
            ), _))
                if [low, high].iter().all(|bound| (least..=most).contains(*bound))
        )
    }

    fn map(&self) -> Map {
        let strides: Vec<Shape> = self.inputs.iter().map(View::steps).collect();
        let copy =
            [MapStep::Unary(kernels::Unary::Activation(Activation::None), Operand::Input(0))];
        let bytes =
            Vec::from_iter((0..strides.len()).filter(|&at| self.inputs[at].dtype != DType::F32));
        Map::with_bytes(
            &self.shape,
            &strides,
            if self.steps.is_empty() { &copy } else { &self.steps },
            &bytes,
        )
    }

    pub fn emit(self, builder: &mut CpuBuilder) -> View {
        let dtype = self.dtype;
        self.emit_as(builder, dtype)
    }

    /// The result is `f32`, or else bytes. If the inputs lie transposed, so does it: a map reads
    /// across rows an element at a time, and a copy that a reader may need moves whole blocks.
    fn emit_as(mut self, builder: &mut CpuBuilder, dtype: DType) -> View {
        let mut whole = self.inputs.iter().filter(|view| !view.repeats());
        let order =
            whole.clone().next().filter(|_| whole.all(View::is_transposed)).map(View::memory_order);
        if let Some(order) = &order {
            self.shape = order.permute(&self.shape);
            self.inputs.iter_mut().for_each(|view| *view = view.transpose(order));
        }
        let (isa, inputs, shape) = (builder.isa, &self.inputs, &self.shape);
        let (map, types) = (self.map(), inputs.iter().map(|view| view.dtype).collect());
        let result = match dtype {
            DType::F32 => builder.compute(OnIsa(isa, Mapping(map, types)), inputs, dtype, shape),
            _ => builder.compute(
                OnIsa(isa, Mapping(ByteMap::from(map), types)),
                inputs,
                dtype,
                shape,
            ),
        };
        match order {
            Some(order) => result.transpose(&order.inverse()),
            None => result,
        }
    }
}

/// The function as the last stage of a product's step.
pub fn activation(op: Unary) -> Option<Activation> {
    Some(match op {
        Unary::Clamp { low, high } if !low.is_nan() && !high.is_nan() => {
            Activation::Clamp { low, high }
        }
        Unary::LeakyRelu { alpha } => Activation::LeakyRelu { alpha },
        Unary::Snap { step, low, high } => Activation::Snap { step, low, high },
        Unary::Gelu => Activation::Gelu,
        Unary::GeluTanh => Activation::GeluTanh,
        Unary::Silu => Activation::Silu,
        Unary::Sigmoid => Activation::Sigmoid,
        Unary::Tanh => Activation::Tanh,
        Unary::HardSwish => Activation::HardSwish,
        Unary::HardSigmoid { alpha, beta } => Activation::HardSigmoid { alpha, beta },
        _ => return None,
    })
}

pub fn vector_unary(op: Unary) -> Option<kernels::Unary> {
    Some(match op {
        Unary::Neg => kernels::Unary::Neg,
        Unary::Abs => kernels::Unary::Abs,
        Unary::Exp => kernels::Unary::Exp,
        Unary::Log => kernels::Unary::Log,
        Unary::Sqrt => kernels::Unary::Sqrt,
        Unary::Rsqrt => kernels::Unary::Rsqrt,
        Unary::Reciprocal => kernels::Unary::Reciprocal,
        Unary::Erf => kernels::Unary::Erf,
        Unary::Floor => kernels::Unary::Floor,
        Unary::Ceil => kernels::Unary::Ceil,
        Unary::Round => kernels::Unary::Round,
        Unary::Sign => kernels::Unary::Sign,
        Unary::Sin => kernels::Unary::Sin,
        Unary::Cos => kernels::Unary::Cos,
        Unary::Atan => kernels::Unary::Atan,
        Unary::Asin => kernels::Unary::Asin,
        Unary::Acos => kernels::Unary::Acos,
        Unary::Tan => kernels::Unary::Tan,
        Unary::Cosh => kernels::Unary::Cosh,
        Unary::Sinh => kernels::Unary::Sinh,
        Unary::Asinh => kernels::Unary::Asinh,
        Unary::Acosh => kernels::Unary::Acosh,
        Unary::Atanh => kernels::Unary::Atanh,
        Unary::Softplus => kernels::Unary::Softplus,
        Unary::Softsign => kernels::Unary::Softsign,
        Unary::Elu { alpha } => kernels::Unary::Elu { alpha },
        _ => kernels::Unary::Activation(activation(op)?),
    })
}

fn vector_binary(op: Binary) -> Option<kernels::Binary> {
    Some(match op {
        Binary::Add => kernels::Binary::Add,
        Binary::Sub => kernels::Binary::Sub,
        Binary::Mul => kernels::Binary::Mul,
        Binary::Div => kernels::Binary::Div,
        Binary::Pow => kernels::Binary::Pow,
        Binary::Max => kernels::Binary::Max,
        Binary::Min => kernels::Binary::Min,
        Binary::PRelu => kernels::Binary::Prelu,
        _ => return None,
    })
}

fn comparison(op: Binary) -> Option<Comparison> {
    Some(match op {
        Binary::Less => Comparison::Less,
        Binary::LessOrEqual => Comparison::LessOrEqual,
        Binary::Equal => Comparison::Equal,
        _ => return None,
    })
}

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, node: &Node) -> Result<Lowered> {
        if self.graph[node.outputs[0]].dtype == DType::F32 {
            if let Some(same) = self.already_snapped(node) {
                return Ok(same);
            }
            if let Some(requantized) = self.requantize(node)? {
                return Ok(Lowered::Requantized(requantized));
            }
            if let Some(product) = self.extend_product(node)? {
                return Ok(Lowered::Product(product));
            }
            if let Some(normalized) = self.extend_normalized(node)? {
                return Ok(Lowered::Normalized(normalized));
            }
            if let Some(own) = self
                .rounded_product(node)?
                .map_or_else(|| self.tabulate(node), |own| Ok(Some(own)))?
            {
                return Ok(Lowered::Tabulated(own));
            }
        }
        let numbers = &node.inputs[usize::from(matches!(node.op, Op::Select(_)))..];
        if numbers.iter().all(|&value| self.graph[value].dtype == DType::F32)
            && let Some(expression) = self.expression(node)?
        {
            return Ok(Lowered::Expression(expression));
        }
        self.scalar_map(node).map(Lowered::View)
    }

    fn expression(&mut self, node: &Node) -> Result<Option<Expression>> {
        let (dtype, shape) = (self.graph[node.outputs[0]].dtype, self.result_shape(node)?);
        let mut expression = Expression { dtype, shape, inputs: Vec::new(), steps: Vec::new() };
        let mut operand = |at: usize| self.operand(&mut expression, node.inputs[at]);
        let step = match node.op {
            Op::Unary(op) if let Some(op) = vector_unary(op) => MapStep::Unary(op, operand(0)?),
            Op::Binary(op) if let Some(op) = vector_binary(op) => {
                MapStep::Binary(op, operand(0)?, operand(1)?)
            }
            Op::Binary(op) if let Some(test) = comparison(op) => {
                MapStep::Select(test, [operand(0)?, operand(1)?, TRUE, FALSE])
            }
            Op::Unary(Unary::IsNan) => {
                let x = operand(0)?;
                MapStep::Select(Comparison::Equal, [x, x, FALSE, TRUE])
            }
            Op::Select(_) => self.selection(node, &mut expression)?,
            _ => return Ok(None),
        };
        expression.steps.push(step);
        Ok(Some(expression))
    }

    /// A selection. A comparison that is still pending needs no bools.
    fn selection(&mut self, node: &Node, expression: &mut Expression) -> Result<MapStep> {
        if let Some(Lowered::Expression(test)) = self.pending(node.inputs[0])
            && expression.has_room_for(test)
            && test.inputs.len() + 2 <= Map::MAX_INPUTS
        {
            expression.append(test);
        }
        let (test, [a, b, holds, fails]) = match expression.steps.pop() {
            Some(MapStep::Select(test, operands)) => (test, operands),
            _ => {
                let mut bools = self.view_that(node.inputs[0], View::runs_forward)?;
                // A mask that repeats is converted only once.
                if (2..=MAX_MASK).contains(&bools.len())
                    && bools.len() * REPEATS <= expression.shape.iter().product()
                {
                    bools = Expression::floats_of(bools).emit(&mut self.builder);
                }
                let bools = expression.input(&bools);
                (Comparison::Equal, [bools, FALSE, FALSE, TRUE])
            }
        };
        let yes = self.operand(expression, node.inputs[1])?;
        let no = self.operand(expression, node.inputs[2])?;
        let chosen = |truth| if truth == TRUE { yes } else { no };
        Ok(MapStep::Select(test, [a, b, chosen(holds), chosen(fails)]))
    }

    fn operand(&mut self, expression: &mut Expression, value: Value) -> Result<Operand> {
        if let Some(&[number]) = self.graph[value].constant().and_then(|tensor| tensor.as_slice()) {
            return Ok(Operand::Constant(number));
        }
        match self.pending(value) {
            Some(Lowered::Expression(inner)) if expression.has_room_for(inner) => {
                let result = expression.append(inner);
                self.credit(value);
                Ok(result)
            }
            _ => Ok(expression.input(&self.view_that(value, View::runs_forward)?)),
        }
    }

    fn scalar_map(&mut self, node: &Node) -> Result<View> {
        let (dtype, shape) = (self.graph[node.outputs[0]].dtype, self.result_shape(node)?);
        let op = match node.op {
            Op::Unary(op) => ScalarOp::Unary(op),
            Op::Binary(op) => ScalarOp::Binary(op),
            _ => ScalarOp::Select,
        };
        let view =
            |&value: &Value| Ok(self.view_that(value, View::runs_forward)?.broadcast(&shape));
        let views = node.inputs.iter().map(view).collect::<Result<Vec<_>>>()?;
        let operands = views.iter().map(|view| (view.dtype, view.steps()));
        let kernel = ScalarMap::new(op, dtype, &shape, operands);
        Ok(self.builder.compute(kernel, &views, dtype, &shape))
    }

    pub(super) fn cast(&mut self, node: &Node, cast: Cast) -> Result<Lowered> {
        let (x, to_floats) = (node.inputs[0], cast.to == DType::F32);
        if matches!(self.pending(x), Some(Lowered::Expression(x)) if to_floats || x.fits_bytes(cast.to))
            && let Some(Lowered::Expression(x)) = self.take(x)
        {
            // A test gives 0 or 1 already.
            return Ok(match to_floats {
                true => Lowered::Expression(Expression { dtype: cast.to, ..x }),
                false => Lowered::View(x.emit_as(&mut self.builder, cast.to)),
            });
        }
        if to_floats && matches!(self.graph[x].dtype, DType::U8 | DType::I8) {
            let x = self.view_that(x, View::runs_forward)?;
            return Ok(Lowered::Expression(Expression::floats_of(x)));
        }
        let x = self.dense(x)?;
        Ok(Lowered::View(self.builder.compute(
            Convert { from: x.dtype, cast },
            [&x],
            cast.to,
            &x.shape,
        )))
    }
}
